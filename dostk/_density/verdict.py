"""The one place that decides whether a run has converged: it has, if no diagnostic objects."""

from collections.abc import Sequence

import numpy as np

from dostk._density.diagnostics import Diagnostic, EmptyRange
from dostk._density.levels import Levels
from dostk._density.measurement import Measurement
from dostk._simd.arrays import Array
from dostk._validation.warning import warn


def has_converged(
    measurement: Measurement, levels: Levels, wanted: Array, noun: str, ranges: dict[str, object]
) -> bool:
    """Say whether the run gave what was asked. If not, give one warning with all the reasons.

    ``ranges`` are the user's parameters behind ``wanted``, and ``noun`` is what was counted.
    """
    diagnostics = measurement.diagnostics
    if not diagnostics and not measurement.measured[wanted].any():
        given = " and ".join(f"{name}={ends}" for name, ends in ranges.items() if ends is not None)
        numbers = np.flatnonzero(measurement.measured_levels)
        at_floor = bool(np.any((measurement.log_probability > -np.inf) & ~measurement.measured))
        ends = levels.name(numbers[:1]), levels.name(numbers[-1:])
        diagnostics = (EmptyRange(noun, given, *ends, at_floor),)
    return passes(diagnostics)


def passes(diagnostics: Sequence[Diagnostic]) -> bool:
    """Say whether no diagnostic objects, and warn otherwise."""
    if diagnostics:
        warn(diagnostics[0].category, " ".join(map(str, diagnostics)))
    return not diagnostics
