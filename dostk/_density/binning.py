"""Bins: choosing their edges and the sampler's levels within them, and summing levels into them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from dostk._density.combs import find_comb
from dostk._density.levels import Levels, common_step
from dostk._density.log_arrays import log_sum, quantile
from dostk._density.thermodynamics import Spectrum
from dostk._density.volumes import gibbs_weights, least_energy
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
MOST_AUTO_BINS = 9 * MAX_BINS // 10  # the walk may go a little beyond the scouts
# Sums of the rows' weights on a grid with more steps than this are binned.
MOST_STEPS = 10_000
# The bins of annealed losses are about this many nats apart, within limits on their number. The
# lowest holds this much of the weight at the coldest beta, and the highest this much of all.
BIN_NATS, N_BINS, LOWEST_BIN, HIGHEST_BIN = 2.0, (16, 120), 0.3, 0.02

Bins = int | Array | None  # a number of bins, their edges, or None for "auto"
Range = tuple[float, float]
ANY_ENERGY = -math.inf, math.inf


class Cells(NamedTuple):
    """Arrays by level and by the value of a second axis, and each replica's part in the errors."""

    entropy: Array
    se: Array
    wanted: Array
    measured: Array
    deviations: Array | None


def check_bins(bins: object) -> Bins:
    if is_auto(bins):
        return None
    if isinstance(bins, Integral):
        return check_int("bins", bins, 1, MAX_BINS)
    edges = np.asarray(bins)
    if (
        edges.ndim != 1
        or edges.size < 2
        or edges.dtype.kind not in "iuf"
        or not np.isfinite(edges).all()
    ):
        raise ValueError(f"bins must be 'auto', a number of bins or their edges, got {bins!r}.")
    check_limit("bins", len(edges) - 1, MAX_BINS)
    widths = np.diff(edges := edges.astype(np.float64))
    if widths.min() <= 0 or np.ptp(widths) > 1e-6 * widths.max():
        raise ValueError("The edges in bins must rise in equal steps, as from numpy.linspace.")
    return edges


def check_range(ends: Range | None) -> Range:
    """Return a user's ``energy_range`` of real numbers, either of which may be infinite."""
    if ends is None:
        return ANY_ENERGY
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

    def sum(self, energies: Array, cells: Cells) -> tuple[Array, Array]:
        """Return entropies and errors by bin and value: NaN if not wanted, or beyond a floor."""
        entropy, se, wanted, measured, deviations = cells
        rare = (entropy > -np.inf) & ~measured
        # Past a level that lies beyond a floor, nothing was looked for.
        for side in (slice(None), slice(None, None, -1)):
            outer = ~np.logical_or.accumulate(measured[side].any(axis=1))
            rare[side][outer] = rare[side][outer].any()
        se = np.where(measured, se, 1.0)
        if self.edges is None and len(energies) == self.levels.count:
            entropy = np.where(wanted & ~rare, entropy, np.nan)
            return entropy, np.where(np.isfinite(entropy), se, np.nan)

        shape, bins = (len(self.energies), entropy.shape[1]), self.bin_of(energies)
        level, value = np.nonzero((bins >= 0)[:, None] & (entropy > -np.inf))
        total = np.full(shape, -np.inf)
        np.logaddexp.at(total, (bins[level], value), entropy[level, value])
        fractions = np.exp(entropy[level, value] - total[bins[level], value])
        errors = np.zeros(shape)  # as if the levels of a bin erred together
        np.add.at(errors, (bins[level], value), np.maximum(fractions, 1e-300) * se[level, value])
        if deviations is not None:
            places = bins[level] * shape[1] + value, level * shape[1] + value
            adding = sparse.csr_array((fractions, places), (total.size, entropy.size))
            together = np.linalg.norm(adding @ deviations, axis=1).reshape(shape)
            errors = np.where(np.isinf(errors), np.inf, together)

        def any_in_bin(marks: Array) -> Array:
            result = np.zeros(shape, bool)
            np.logical_or.at(result, bins[bins >= 0], marks[bins >= 0])
            return result

        total[any_in_bin(~wanted) | (any_in_bin(rare) & ~any_in_bin(measured))] = np.nan
        return total, np.where(np.isfinite(total), errors, np.nan)

    def fractions(self, log_weights: Array) -> Array:
        """Return the fraction that each level has of its bin."""
        bins, totals = self.bin_of(self.levels.middles), np.full(len(self.energies) + 1, -1e300)
        np.logaddexp.at(totals, bins, log_weights)
        return np.exp(log_weights - totals[bins])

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
    seen: Array | Range,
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


class Spread(NamedTuple):
    """What is known of an energy whose range had to be found."""

    seen: Array
    bounds: Range | None
    step: float | None  # of a grid through the energies seen, or 0 if they are all one
    most_steps: int  # the most levels of a grid that are worth keeping apart
    n_auto: int


def binning_of_spread(
    spread: Spread, bins: Bins, ends: Range, typical: Callable[[], Array | None]
) -> Binning:
    """If ``typical`` energies come in evenly spaced clusters, automatic edges lie between those.

    Bins of any other width would hold more and fewer clusters in turn, and show false notches.
    """
    seen, bounds, step, most_steps, n_auto = spread
    if step == 0:
        step = abs(float(seen.min())) or 1.0
    if step is not None and np.ptp(seen) > step * most_steps:
        step = None
    n_auto = min(n_auto, MOST_AUTO_BINS)
    if bins is None and step is None and (energies := typical()) is not None:
        low, high = min(seen.min(), energies.min()), max(seen.max(), energies.max())
        usual = (high - low) / max(n_auto, LEAST_AUTO_BINS)
        if comb := find_comb(energies, usual):
            tooth, spacing = comb
            width, anchor = spacing * max(round(usual / spacing), 1), tooth + spacing / 2
            first, last = math.floor((low - anchor) / width), math.ceil((high - anchor) / width)
            edges = anchor + width * np.arange(first, max(last, first + 1) + 1)
            return plan_binning(seen, bounds, None, len(edges), edges, ends).continued()
    return plan_binning(seen, bounds, step, n_auto, bins, ends)


def binning_of_errors(row_costs: Array, bins: Bins = None, ends: Range = ANY_ENERGY) -> Binning:
    """Cover all sums of the rows' weights, which is a range known beforehand."""
    span = 0.0, float(row_costs.sum())
    step = common_step(row_costs, MOST_STEPS, 1e-13 * row_costs.max())
    if np.all(row_costs % 1 == 0) and span[1] <= max(MOST_STEPS, 4 * len(row_costs)):
        step = 1.0  # as if the rows were repeated
    elif step and span[1] > step * MOST_STEPS:
        step = None
    if bins is not None and np.all(row_costs == 1):
        raise ValueError("bins is for a loss or for weighted errors; each error count is a level.")
    if step and bins is None:
        levels = Levels(-step / 2, step, round(span[1] / step) + 1, 0, True)
        return Binning(levels, trimmed=False)
    # If it can be had, the lowest level holds the solutions alone.
    n_auto = round(min(2 * span[1] / row_costs[row_costs > 0].min(), 8 * len(row_costs)))
    binning = plan_binning(span, span, step, n_auto, bins, ends, 0.0)
    middles = binning.levels.middles
    inside = (middles >= -binning.levels.width / 2) & (middles <= span[1])
    return binning.around(inside) if binning.trimmed else binning


def binning_of_span(span: Range, bins: Bins) -> Binning:
    """Cover energies whose lowest and highest are known."""
    binning = plan_binning(span, span, None, 0, bins, ANY_ENERGY)
    ends = np.isin(np.arange(binning.levels.count), binning.levels.index(np.array(span)))
    return binning.around(ends) if binning.trimmed else binning


class OpenLosses(NamedTuple):
    """The bins of a loss that has no bound above, and that a floor cuts at both ends."""

    bins: Bins
    ends: Range

    @property
    def highest_asked(self) -> float:
        """It is 0 if the user named no upper end."""
        highest_edge = self.bins[-1] if isinstance(self.bins, np.ndarray) else 0
        return max(self.ends[1] if self.ends[1] < math.inf else 0, highest_edge)

    def before_run(self, typical: Array, rounding: float) -> Binning:
        """Lay levels from 0 to far above the ``typical`` losses; the last takes all beyond."""
        (bins, ends), asked, mean = self, self.highest_asked, max(float(typical.mean()), 1e-3)
        spread = float(typical.std()) + 1e-3 * mean
        top = max(mean + 30 * spread, 3 * typical.max(), min(asked, mean + 1000 * spread))
        width, edges = min(mean / 50, spread / 5), bins
        if bins is None:
            edges = width * np.arange(math.ceil(top / width) + 1)
        elif not isinstance(bins, np.ndarray):
            low = max(ends[0], 0)
            edges = np.linspace(low, asked or max(mean, low) + 5 * spread, bins + 1)
        seen, n_auto = np.r_[0, typical, top], math.ceil(top / width)
        binning = plan_binning(seen, (0, top), None, n_auto, edges, ends, rounding)
        binning = replace(binning, levels=replace(binning.levels, open_top=True))
        return binning.on_levels() if bins is None else binning

    def after_run(self, binning: Binning, log_probability: Array, measured: Array) -> Binning:
        """Let the outermost bins take in the tails beyond the floors. The arrays are by level."""
        (bins, ends), asked, wanted = self, self.highest_asked, binning.wanted(self.ends)
        reported = wanted & measured
        if not asked:  # the last bin starts at the first rare level, so that none is left as NaN
            rare = (log_probability > -math.inf) & ~measured
            rare[: quantile(log_probability, 0.5)] = False
            reported &= ~np.logical_or.accumulate(rare)
        last = math.inf if log_probability[-1] > -math.inf else float(binning.levels.middles[-1])
        outer = 0.0 if ends[0] <= 0 else None, None if asked else last
        if bins is None and reported.any():
            return binning.around(reported | ~wanted & binning.holds(), *outer)
        if isinstance(bins, int) and not asked and (reported & binning.holds()).any():
            return binning.around(np.logical_or.accumulate(reported[::-1])[::-1], None, outer[1])
        return binning


def binning_of_lines(spectrum: Spectrum) -> Binning:
    """Return bins that are even in ln(E - least E), for the lines of an annealed loss."""
    (lows, highs), entropy = np.asarray(spectrum.ends), spectrum.entropy
    coldest = gibbs_weights(spectrum.energies, entropy, np.array([spectrum.reach[1]]))[0]
    first = np.searchsorted(coldest.cumsum(), LOWEST_BIN)
    last = max(np.searchsorted(np.exp(entropy - log_sum(entropy)).cumsum(), 1 - HIGHEST_BIN), first)
    count = int(np.clip(-log_sum(entropy[: first + 1]) / BIN_NATS, *N_BINS))
    origin, top = least_energy(spectrum), max(highs[-1], lows[0] + 1e-9 * (abs(lows[0]) or 1))
    low, high = np.maximum(highs[[first, last]] - origin, 1e-12 * (top - origin))
    # Edges lie between lines, so that no line is split.
    starts = np.unique(np.r_[0, np.searchsorted(lows, origin + np.geomspace(low, high, count - 1))])
    starts = starts[starts < len(lows)]
    edges = np.r_[lows[0], (lows[starts[1:]] + highs[starts[1:] - 1]) / 2, top]
    return Binning(Levels(edges[0], np.diff(edges).min(), 1, 0, False), edges, trimmed=False)
