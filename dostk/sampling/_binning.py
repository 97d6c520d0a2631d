"""From the energies seen so far and a user's ``bins`` to the sampler's levels and the result's."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_limit, is_auto
from dostk.sampling._levels import Levels

MAX_LEVELS = 2**19
MAX_BINS = 100_000
LEAST_AUTO_BINS = 100
# Levels reach this share of the span beyond the energies seen.
MARGIN = 0.26
# Outer edges lie this share of the span beyond the energies that they are to hold.
SLACK = 1e-6

Bins = int | Array | None  # a number of bins, their edges, or None for "auto"
Range = tuple[float, float]


def check_bins(bins: Any) -> Bins:
    if is_auto(bins):
        return None
    if isinstance(bins, Integral):
        return check_int("bins", bins, 1, MAX_BINS)
    edges = np.asarray(bins if np.ndim(bins) == 1 else [])
    if len(edges) < 2 or edges.dtype.kind not in "iuf" or not np.isfinite(edges).all():
        raise ValueError(f"bins must be 'auto', a number of bins or their edges, got {bins!r}.")
    check_limit("bins", len(edges) - 1, MAX_BINS)
    widths = np.diff(edges := edges.astype(np.float64))
    if widths.min() <= 0 or np.ptp(widths) > 1e-6 * widths.max():
        raise ValueError("The edges in bins must rise in equal steps, as from numpy.linspace.")
    return edges


def check_range(ends: Any) -> Range:
    """Return a user's ``energy_range`` of real numbers, either of which may be infinite."""
    if ends is None:
        return -math.inf, math.inf
    if np.shape(ends) != (2,) or not all(isinstance(end, Real) for end in ends):
        raise ValueError(f"energy_range must be None or two numbers (low, high), got {ends!r}.")
    if not ends[0] <= ends[1]:
        raise ValueError(f"energy_range must run from low to high, got {ends!r}.")
    return float(ends[0]), float(ends[1])


@stored("Binning", "levels edges trimmed")
@dataclass(frozen=True, eq=False)
class Binning:
    """The result reports each level by itself, or sums them within ``edges``."""

    levels: Levels
    edges: Array | None = None
    trimmed: bool = True  # empty bins at both ends are left out

    @property
    def energies(self) -> Array:
        return self.levels.middles if self.edges is None else (self.edges[1:] + self.edges[:-1]) / 2

    def bin_of(self, energies: Array) -> Array:
        """Return the bins that hold these energies, or -1. As in NumPy, the last bin is closed."""
        noise = SLACK * self.levels.width
        if self.edges is None:
            index = self.levels.index(energies)
            return np.where(np.abs(self.levels.middles[index] - energies) <= noise, index, -1)
        index = np.searchsorted(self.edges[:-1], energies + noise, "right") - 1
        return np.where(energies <= self.edges[-1] + noise, index, -1)

    def wanted(self, ends: Range) -> Array:
        """Mark the levels in a range, or of the bins that reach into it."""
        middles, noise = self.levels.middles, SLACK * self.levels.width
        wanted = (ends[0] - noise <= middles) & (middles <= ends[1] + noise)
        if self.edges is not None:
            slack = 2 * SLACK * min(ends[1] - ends[0], self.edges[-1] - self.edges[0])
            reached = (self.edges[1:] > ends[0] + slack) & (self.edges[:-1] <= ends[1] - slack)
            index = self.bin_of(middles)
            wanted = np.where(index < 0, wanted, reached[index])
        if not wanted.any():
            raise ValueError(
                f"energy_range={ends} holds no level. The levels lie {self.levels.width:g} apart, "
                f"and none was seen outside {middles[0]:g} to {middles[-1]:g}."
            )
        return wanted


def plan_binning(
    seen: Range, bounds: Range | None, step: float | None, n_auto: int, bins: Bins, ends: Range
) -> Binning:
    """Lay levels over the energies ``seen`` and a margin, but not far past any rigorous bounds.

    ``step`` is the spacing of the grid through ``seen[0]``, if there is one. Without it, no level
    is wider than the span over ``n_auto``, however wide the user's bins are: a walker crosses a
    wide bin too rarely.
    """
    low, high = seen
    span = high - low or step or (abs(low) or 1.0) * 1e-6
    first, last = low - MARGIN * span, high + MARGIN * span
    if bounds is not None:
        first, last = max(first, min(bounds[0], low)), min(last, max(bounds[1], high))
    n_auto = max(n_auto, LEAST_AUTO_BINS)

    if isinstance(bins, np.ndarray):
        start, stop, n_bins = float(bins[0]), float(bins[-1]), len(bins) - 1
    else:
        start, stop, n_bins = low, low + span, bins or n_auto
        if bins and max(low, ends[0]) < min(high, ends[1]):
            start, stop = max(low, ends[0]), min(high, ends[1])
    slack = SLACK * (stop - start)
    bin_width = (stop - start + 2 * slack) / n_bins
    if step:
        anchor, width = low - step / 2, step
    else:
        anchor, width = start - slack, bin_width / math.ceil(0.999 * bin_width * n_auto / span)
    below, above = math.ceil((anchor - first) / width) + 1, math.ceil((last - anchor) / width) + 1
    check_limit("levels", below + above, MAX_LEVELS, "Use fewer or wider bins.")
    origin = anchor - below * width
    reach = 0.0 if bounds is None else max(abs(end - origin) for end in bounds)
    levels = Levels.spanning(origin, width, below + above, bool(step), reach)

    if isinstance(bins, np.ndarray):
        return Binning(levels, bins, trimmed=False)
    if step and bins is None:
        return Binning(levels)
    outer = np.array([origin, origin + levels.count * width]) - (start - slack)
    numbers = np.arange(math.floor(outer[0] / bin_width), math.ceil(outer[1] / bin_width) + 1)
    return Binning(levels, start - slack + bin_width * numbers)
