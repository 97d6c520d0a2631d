"""The few columns of a layer report to read first."""

from collections.abc import Sequence

from dostk.representation._report import Row

MEASURES = ("kl_pairwise", "kl_hfm", "g")
FLAGS = {
    "undersampled": "counts are undersampled",
    "subsets_undersampled": "so are the subsets'",
}


def summarize_report(report: Sequence[Row]) -> list[Row]:
    """Return a short table of a layer report: measures that can be compared across layers.

    Parameters
    ----------
    report : list of dict or DataFrame
        From :func:`layer_report`.

    Returns
    -------
    list of dict
        For each layer: its width; ``kl_pairwise``, ``kl_hfm`` and ``g`` on subsets of equal width,
        each with its standard error; ``interaction_3`` beside its pairwise null; and ``cautions``.
    """
    rows = report.to_dict("records") if hasattr(report, "to_dict") else report
    names = ["layer", "n_units", *(f"{m}_subset{end}" for m in MEASURES for end in ("", "_se"))]
    names += ["interaction_3", "interaction_3_pairwise"]
    return [
        {name: row.get(name, float("nan")) for name in names} | {"cautions": _cautions(row)}
        for row in rows
    ]


def _cautions(row: Row) -> str:
    flagged = [text for flag, text in FLAGS.items() if row.get(flag)]
    notes = [*flagged, row.get("pairwise_note"), row.get("control_note")]
    return "; ".join(note for note in notes if isinstance(note, str) and note)
