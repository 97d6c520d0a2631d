"""Warnings that the lowest level is too wide to tell the best states from the next."""

import numpy as np

from dostk._density.levels import Levels
from dostk._density.measurement import Measurement
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import BinningWarning

# A run sees each state of its lowest level many times only if there are no more than these.
MOST_RESOLVED_STATES = 400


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


def warn_of_crowding(
    measurement: Measurement, levels: Levels, seen: Array, log_volume: float, rounding: float
) -> None:
    """Warn if many states of different energies share the lowest level that was ``seen``."""
    low, lowest = seen.min(), levels.index(seen.min())
    entropy = measurement.log_probability_by_level[lowest] + log_volume
    close = np.unique(seen[seen < low + levels.width / 100])
    crowded = np.count_nonzero(np.diff(close) > levels.noise_at(low)) > 1
    if entropy > np.log(MOST_RESOLVED_STATES) and measurement.parts is not None:
        # However many they are, states that share the lowest energy are seen often.
        visits, _, variances = (each[lowest] for each in levels.moments(measurement.parts))
        first, sharp = (visits > 0).argmax(), variances <= rounding**2
        crowded |= not (sharp[first] and visits[first] > 0.01 * visits.sum())
    if crowded and entropy > np.log(3):
        warn(
            BinningWarning,
            f"Bins {levels.width:.3g} wide do not resolve the low energies: the lowest "
            f"holds some e^{entropy:.0f} states. There may be lower ones than the lowest seen, and "
            "averages at low temperature are not reliable. Pass edges for the low part as bins, "
            "lower any penalties that set the range, or enumerate.",
        )
