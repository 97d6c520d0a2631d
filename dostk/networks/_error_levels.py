"""The levels of a count of errors, plain or weighted. Their range is known beforehand."""

import numpy as np

from dostk._density.binning import Binning, Bins, Range, plan_binning
from dostk._density.levels import Levels, common_step
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import BinningWarning

# Sums of weights on a grid with more steps than this are binned.
MOST_STEPS = 10_000


def check_no_bins(bins: Bins) -> None:
    if bins is not None:
        raise ValueError("bins is for a loss or for weighted errors; each error count is a level.")


def binning_of_errors(row_costs: Array, bins: Bins, ends: Range) -> Binning:
    """Cover all sums of the rows' weights, which is a range known beforehand."""
    span = 0.0, float(row_costs.sum())
    step = common_step(row_costs, MOST_STEPS, 1e-13 * row_costs.max())
    if np.all(row_costs % 1 == 0) and span[1] <= max(MOST_STEPS, 4 * len(row_costs)):
        step = 1.0  # as if the rows were repeated
    elif step and span[1] > step * MOST_STEPS:
        step = None
    if step and bins is None:
        levels = Levels(-step / 2, step, round(span[1] / step) + 1, 0, True)
        return Binning(levels, trimmed=False)
    # If it can be had, the lowest level holds the solutions alone.
    n_auto = round(min(2 * span[1] / row_costs[row_costs > 0].min(), 8 * len(row_costs)))
    binning = plan_binning(span, span, step, n_auto, bins, ends, 0.0)
    inside = (binning.levels.middles >= -binning.levels.width / 2) & (
        binning.levels.middles <= span[1]
    )
    return binning.around(inside) if binning.trimmed else binning


def warn_of_light_rows(row_costs: Array, labels: Array, levels: Levels) -> None:
    """Warn if half of some class weighs too little to lift a network out of the lowest level."""
    light = (row_costs > 0) & (row_costs < levels.width) & (not levels.on_grid)
    if np.any(2 * np.bincount(labels, light) > np.bincount(labels, row_costs > 0)):
        warn(
            BinningWarning,
            f"Bins {levels.width:.3g} wide do not resolve the low energies: {light.sum()} rows "
            "weigh less than that, so the lowest bin and coefs_ mix networks that fit them with "
            "networks that do not. Pass edges for the low part as bins, or make the weights less "
            "uneven.",
        )
