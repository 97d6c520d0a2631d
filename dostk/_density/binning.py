"""From the energies seen so far and a user's ``bins`` to the sampler's levels and the result's."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from dostk._density.levels import Levels
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_limit, is_auto
from dostk._validation.warning import warn
from dostk.exceptions import BinningWarning

MAX_LEVELS = 2**19
MAX_BINS = 100_000
LEAST_AUTO_BINS = 100
# Levels reach this fraction of the span beyond the energies seen.
MARGIN = 0.26
# Levels begin this fraction of the span below a user's edges, so what lies on one counts above it.
SLACK, UNITS_OF_SLACK = 1e-6, 2.0**-26
# Automatic edges keep this fraction of a level from the spectrum's ends, out of reach of rounding.
CLEARANCE = 0.05
# The gap at the top is this many times that at the bottom. An irrational number keeps all edges off
# simple fractions of the span, such as the middle of a symmetric spectrum, where many states tie.
LOPSIDED = (1 + math.sqrt(5)) / 2
# If the bins asked for would need more levels than this to reach the top, one level takes the rest.
MOST_IDLE_LEVELS = 20_000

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


@stored("Binning", "levels edges trimmed middles")
@dataclass(frozen=True, eq=False)
class Binning:
    """The result reports each level by itself, or sums them within ``edges``."""

    levels: Levels
    edges: Array | None = None
    trimmed: bool = True  # empty bins at both ends are left out
    middles: Array | None = None  # of the bins before ``around`` stretched them

    @property
    def energies(self) -> Array:
        if self.middles is not None:
            return self.middles
        return self.levels.middles if self.edges is None else (self.edges[1:] + self.edges[:-1]) / 2

    def bin_of(self, energies: Array) -> Array:
        """Return the bins that hold these energies, or -1. As in NumPy, the last bin is closed."""
        if self.edges is None:
            index = self.levels.index(energies)
            near = np.abs(self.levels.middles[index] - energies) <= 1e-3 * self.levels.width
            return np.where(near, index, -1)
        # The rounding of sums that end on an edge.
        noise = 1e-9 * self.levels.width + 2.0**-51 * np.abs(energies)
        index = np.searchsorted(self.edges[:-1], energies + noise, "right") - 1
        return np.where(energies <= self.edges[-1] + noise, index, -1)

    def holds(self) -> Array:
        """Mark the levels that lie in some bin."""
        return self.bin_of(self.levels.middles) >= 0

    def warn_of_ties(self, energies: Array) -> None:
        """Warn if a sample of energies shows states that the levels put in the wrong bin."""
        if self.edges is None or self.levels.on_grid:
            return
        counted = self.bin_of(self.levels.middles[self.levels.index(energies)])
        wrong = energies[counted != self.bin_of(energies)]
        wrong = wrong[wrong < self.levels.middles[-2]]
        edges = self.edges[np.searchsorted((self.edges[1:] + self.edges[:-1]) / 2, wrong)]
        by_chance = 10 * SLACK * len(self.edges) * len(energies)
        tied = np.any(np.diff(np.sort(wrong)) < 1e-9 * self.levels.width)
        if (
            tied
            or len(wrong) >= 3 + by_chance
            or np.any(np.abs(wrong - edges) < 1e-9 * self.levels.width)
        ):
            warn(
                BinningWarning,
                f"Many states lie on or next to edges in bins, such as {edges[0]:g}, and are "
                "counted on the wrong side. Move the edges.",
            )

    def on_levels(self) -> Self:
        """Move edges that no user has asked for to where the levels really end."""
        origin, width = self.levels.origin, self.levels.width
        return replace(
            self, edges=origin + width * np.rint((np.asarray(self.edges) - origin) / width)
        )

    def continued(self) -> Self:
        """Go on with bins of the same width over all levels, and report only those occupied."""
        edges, levels = np.asarray(self.on_levels().edges), self.levels
        width, top = edges[1] - edges[0], levels.origin + levels.count * levels.width
        numbers = np.arange((levels.origin - edges[0]) // width, (top - edges[0]) // width + 2)
        return replace(self, edges=edges[0] + width * numbers, trimmed=True)

    def around(self, marked: Array, low: float | None = None, high: float | None = None) -> Self:
        """Keep the bins from the first marked level to the last, and stretch the outer ones."""
        index = self.bin_of(self.levels.middles)[marked]
        first, last = index[index >= 0][[0, -1]]
        edges = np.array(self.edges)[first : last + 2]
        edges[0], edges[-1] = edges[0] if low is None else low, max(edges[-1], high or -math.inf)
        return replace(self, edges=edges, trimmed=False, middles=self.energies[first : last + 1])

    def wanted(self, ends: Range) -> Array:
        """Mark the levels in a range, or of the bins that reach into it."""
        middles, noise = self.levels.middles, 1e-3 * self.levels.width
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
    seen: Any,
    bounds: Range | None,
    step: float | None,
    n_auto: int,
    bins: Bins,
    ends: Range,
    rounding: float = math.inf,
) -> Binning:
    """Lay levels over the energies ``seen`` and a margin, but not far past any rigorous bounds.

    ``step`` is the spacing of the grid through the lowest, if there is one. Without it, no level
    is wider than the span over ``n_auto``, however wide the user's bins are: a walker crosses a
    wide bin too rarely. A small ``rounding`` of the energies lets levels keep closer to edges.
    """
    low, high = float(np.min(seen)), float(np.max(seen))
    span = high - low or step or (abs(low) or 1.0) * 1e-6
    n_auto = max(n_auto, LEAST_AUTO_BINS)
    if isinstance(bins, np.ndarray):
        start, stop, n_bins = float(bins[0]), float(bins[-1]), len(bins) - 1
    else:
        n_bins = bins or n_auto
        clearance = CLEARANCE * span / max(n_bins, n_auto)
        start, stop = low - clearance, low + span + LOPSIDED * clearance
        if bins and max(start, ends[0]) < min(stop, ends[1]):
            start, stop = max(start, ends[0]), min(stop, ends[1])
    slack = min(SLACK * (stop - start), rounding + UNITS_OF_SLACK * max(span, stop - start))
    # Evenly spaced levels can hold what lies on the last edge only by stretching past the others.
    closed = not isinstance(bins, np.ndarray) or np.abs(np.subtract(seen, stop)).min() < slack / 100
    bin_width = (stop - start + closed * (1 + LOPSIDED) * slack) / n_bins
    open_top = not step and low < stop and high - stop > MOST_IDLE_LEVELS * bin_width
    if open_top:
        high, span = stop, stop - low

    first, last = low - MARGIN * span, high + MARGIN * span
    if bounds is not None:
        first, last = max(first, min(bounds[0], low)), min(last, max(bounds[1], high))
    if step:
        anchor, width = low - step / 2, step
    else:
        anchor, width = start - slack, bin_width / math.ceil(0.99 * bin_width * n_auto / span)
    if abs(low) * 2.0**-52 > 1e-4 * width:
        raise ValueError(
            f"Near {low:g}, double precision cannot tell levels {width:g} apart. Take the constant "
            "offset out of the energy."
        )
    below, above = math.ceil((anchor - first) / width) + 1, math.ceil((last - anchor) / width) + 1
    check_limit("levels", below + above, MAX_LEVELS, "Use fewer or wider bins.")
    origin = anchor - below * width
    reach = 0.0 if bounds is None else max(abs(end - origin) for end in bounds)
    levels = Levels.spanning(origin, width, below + above, bool(step), reach)
    levels = replace(levels, open_top=open_top)

    if isinstance(bins, np.ndarray):
        return Binning(levels, bins, trimmed=False)
    if step and bins is None:
        return Binning(levels)
    outer = np.array([origin, origin + levels.count * width]) - (start - slack)
    numbers = np.arange(math.floor(outer[0] / bin_width), math.ceil(outer[1] / bin_width) + 1)
    return Binning(levels, start - slack + bin_width * numbers)
