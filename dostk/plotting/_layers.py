"""A layer report: measures against depth, beside their controls."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dostk.plotting._canvas import (
    Panels,
    explain,
    finish,
    get_axes,
    whole_ticks,
)
from dostk.representation import layer_report

TITLES = {
    "kl_pairwise": "divergence from pairwise, per unit",
    "kl_hfm": "divergence from the HFM, per unit",
    "kl_hfm_sorted": "divergence from the HFM (sorted), per unit",
    "g_sorted": "g (sorted)",
    "g_sorted_in_sample": "g (sorted, in sample)",
    "critical_distance_sorted_in_sample": "distance from criticality (sorted, in sample)",
    "critical_distance": "distance from criticality",
    "critical_distance_sorted": "distance from criticality (sorted)",
    "unique_share": "share of unique rows",
    "unit_entropy": "mean entropy of a unit",
}
DEFAULT_MEASURES = (
    "kl_pairwise",
    "kl_hfm",
    "g",
    "critical_distance",
    "interaction_2",
    "interaction_3",
    "unit_entropy",
    "relevance",
    "unique_share",
)
# The ending of a column's name, its entry in the legend, and its style.
CONTROLS: dict[str, tuple[str, dict[str, Any]]] = {
    "_shuffled": ("columns shuffled", {"color": "0.5", "linestyle": ":"}),
    "_subset": ("equal-width subsets", {"color": "tab:orange", "linestyle": "--"}),
    "_pairwise": ("pairwise null", {"color": "tab:green", "linestyle": (0, (8, 2))}),
    "_mixture": ("from the mixture", {"color": "tab:purple", "linestyle": "-."}),
    "_same_data": ("same data", {"color": "tab:red", "linestyle": (0, (3, 1, 1, 1, 1, 1))}),
}


class LayerReportDisplay:
    """One panel per measure of a layer report. Open markers are undersampled divergences.

    Error bars are two standard errors.

    Parameters
    ----------
    report : list of dict
        From :func:`dostk.representation.layer_report`.
    measures : list of str or None, default=None
        The columns to draw; their controls are added. None is a selection of nine.

    Attributes
    ----------
    ax_, figure_
        Where it drew.
    """

    def __init__(
        self, report: list[dict[str, Any]], *, measures: Sequence[str] | None = None
    ) -> None:
        self.report = report
        self.measures = measures

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike, *, ax: Panels = None, **options: Any
    ) -> Self:
        """Make the report of a fitted stack, with ``options``, and draw it."""
        return cls(layer_report(estimator, X, **options)).plot(ax=ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw on one Axes per measure, or on a new figure."""
        measures = DEFAULT_MEASURES if self.measures is None else self.measures
        rows = self.report.to_dict("records") if hasattr(self.report, "to_dict") else self.report
        columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        if unknown := [name for name in measures if name not in columns]:
            raise ValueError(f"The report has no columns {unknown}.")
        self.ax_ = get_axes(ax, len(measures), 3 if len(measures) % 3 == 0 else None)
        layers = columns["layer"]
        for axes, name in zip(np.ravel(self.ax_), measures, strict=True):
            for ending, (label, style) in {
                "": ("as measured", {"color": "tab:blue"}),
                **CONTROLS,
            }.items():
                if name + ending not in columns:
                    continue
                values = columns[name + ending]
                axes.plot(layers, values, marker="o", markersize=4, label=label, **style)
                if (se := columns.get(f"{name}{ending}_se")) is not None:
                    axes.errorbar(layers, values, 2 * se, fmt="none", color=style["color"])
                    explain(axes)
                if name.startswith("kl_") and ending != "_subset":
                    doubtful = columns[
                        "mixture_undersampled" if ending == "_mixture" else "undersampled"
                    ]
                    if doubtful.any():
                        explain(axes, "undersampled", marker="o", mfc="white", linestyle="")
                    axes.plot(
                        layers[doubtful], values[doubtful], "o", ms=5, mfc="white", c=style["color"]
                    )
            if name.partition("_")[0] == "g":
                axes.axhline(np.log(2), color="k", linewidth=0.8, label="ln 2")
            axes.set(xlabel="layer", ylabel=TITLES.get(name, name.replace("_", " ")))
            whole_ticks(axes.xaxis)
            finish(axes)
        self.figure_ = axes.figure
        return self
