"""The stacks and reports that the thesis's figures share, so that each is computed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import sem

from dostk import StackedRBM
from dostk._simd.arrays import Array
from dostk.experiments._study import Findings, Options, Rows, Study
from dostk.plotting import LayerReportDisplay
from dostk.plotting._canvas import panels
from dostk.representation import layer_report

SETS = ("mnist", "fashion-mnist", "emnist")
WIDTHS = (500, 250, 120, 60, 30, 25, 20, 15, 10, 5)
QUICK_WIDTHS = (48, 20, 12, 8, 5)
THRESHOLD = 127
N_STACKS = 3


def binary_images(study: Study) -> dict[str, Array]:
    n_rows = study.choose(60_000, 4000)
    return {name: X[:n_rows] > THRESHOLD for name, (X, _) in study.images(SETS).items()}


def stack_options(study: Study) -> list[Options]:
    """Return the parameters of each of the stacks that are trained independently."""
    options = study.options(
        hidden_layer_sizes=study.choose(WIDTHS, QUICK_WIDTHS),
        n_updates=study.choose(20_000, 2000),
        method=study.method,
    )
    return [options | {"random_state": seed} for seed in study.seeds(study.choose(N_STACKS, 2))]


def with_spread(values: Array) -> str:
    """Write the mean over stacks, along the first axis, and the standard deviation."""
    with np.errstate(invalid="ignore"):
        pairs = zip(np.mean(values, axis=0), np.std(values, axis=0, ddof=1), strict=True)
    return "  ".join(
        "-" if np.isnan(mean) else f"{mean:.3g}±{spread:.1g}" for mean, spread in pairs
    )


def train(X: Array, options: Options) -> StackedRBM:
    return StackedRBM(**options).fit(X)


def stacks(study: Study) -> dict[str, tuple[Array, list[StackedRBM]]]:
    images, options = binary_images(study), stack_options(study)
    trained = iter(
        study.sweep("training", train, [(X, o) for X in images.values() for o in options])
    )
    return {name: (X, [next(trained) for _ in options]) for name, X in images.items()}


def _report(X: Array, options: Options, n_subsets: int, widest: int) -> Rows:
    # Training finds its finished checkpoint if another figure has made it.
    return layer_report(train(X, options), X, n_subsets=n_subsets, max_pairwise_units=widest)


def report_figure(study: Study, measures: Sequence[str]) -> Findings:
    """Draw some measures of the report, with their controls, for each image set."""
    images, options = binary_images(study), stack_options(study)
    sizes = study.choose(20, 5), study.max_pairwise_units
    cases = [(X, each, *sizes) for X in images.values() for each in options]
    results = iter(study.sweep("training and measuring", _report, cases))
    rows, axes = [], np.reshape(panels(len(images), len(measures)), (len(images), -1))
    context = ["layer", "n_units", "unique_share", "undersampled", "mixture_undersampled"]
    context += [
        "control_note",
        *["pairwise_converged", "pairwise_note"] * ("kl_pairwise" in measures),
    ]
    for name, ax in zip(images, axes, strict=True):
        reports = [next(results) for _ in options]
        LayerReportDisplay(_averaged(reports), measures=measures).plot(ax)
        ax[0].set_title(f"{name}, mean of {len(reports)} stacks")
        keys = [key for key in reports[0][0] if key in context or key.startswith(tuple(measures))]
        for stack, report in enumerate(reports):
            rows += [
                {"dataset": name, "stack": stack, **{k: row[k] for k in keys}} for row in report
            ]
        for key in keys:
            if key.startswith(tuple(measures)) and not key.endswith("_se"):
                values = np.array([[row[key] for row in report] for report in reports])
                study.notes.append(f"{name}, {key} by layer: {with_spread(values)}")
    return rows, axes


def _averaged(reports: list[Rows]) -> Rows:
    """Average the stacks. The errors are those of these means, and any stack's flag is raised."""
    rows = []
    for layers in zip(*reports, strict=True):
        row: dict[str, Any] = {}
        for key, first in layers[0].items():
            values = [each[key] for each in layers]
            if isinstance(first, float) and not key.endswith("_se"):
                with np.errstate(invalid="ignore"):
                    row[key], row[f"{key}_se"] = np.mean(values), sem(values)
            elif not isinstance(first, float):
                row[key] = max(values)
        rows.append(row)
    return rows
