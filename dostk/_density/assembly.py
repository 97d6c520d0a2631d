"""From what any method has found to the user's density of states."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dostk._density.binning import Binning, Cells
from dostk._density.density_of_states import DensityOfStates, JointDensityOfStates
from dostk._density.levels import Levels
from dostk._density.log_arrays import log_sum
from dostk._density.measurement import Measurement
from dostk._density.thermodynamics import Spectrum
from dostk._simd.arrays import Array

# A part whose fraction of its level is this uncertain has had a handful of visits.
THIN_ERROR = 0.5
# The entropy is gentle if it rises by fewer nats than this, from so many levels below to above.
GENTLE_RISE, GENTLE_REACH = 16.0, 16


class Census(NamedTuple):
    """The entropies of a method's own levels. All arrays are by level."""

    energies: Array
    entropy: Array  # -inf where nothing was found
    se: Array
    wanted: Array
    measured: Array
    deviations: Array | None = None  # each replica's part in the errors
    lines: Spectrum | None = None  # the finest view of the whole spectrum, if there is one
    counts: Array | None = None  # if it is exact. Its levels are then the bins
    n_seen: Array | None = None  # as in a Measurement, like the next
    errs_low: bool = False
    approximate: bool = False

    @classmethod
    def plain(cls, energies: Array, entropy: Array, se: Array) -> Self:
        """Of levels that were all wanted, unless their entropy is NaN."""
        return cls(energies, entropy, se, ~np.isnan(entropy), np.isfinite(entropy))

    @classmethod
    def exact(cls, binning: Binning, counts: Array, lines: Spectrum | None) -> Self:
        entropy = np.log(counts, where=counts > 0, out=np.full(len(counts), -np.inf))
        census = cls.plain(binning.energies, entropy, np.zeros(len(counts)))
        return census._replace(lines=lines, counts=counts)

    @classmethod
    def of(
        cls,
        measurement: Measurement,
        levels: Levels,
        wanted: Array,
        log_volume: float,
        extremes: Array | None = None,
        rounding: float = 0.0,
    ) -> Self:
        """``extremes`` are the outermost energies seen, and ``rounding`` how far any may be off."""
        entropy, deviations = (
            measurement.log_probability_by_level + log_volume,
            measurement.deviations,
        )
        found, measured = entropy > -np.inf, measurement.measured_levels
        se, lines = np.where(measured, measurement.se_by_level, 1.0), None
        if (kept := found & wanted).any():
            # Nobody knows what lies below the lower floor, or how high the last level's states are.
            unknown = found & ~np.logical_or.accumulate(measured)
            unknown[-1] |= levels.open_top
            errors, cuts = np.where(unknown, np.inf, se), _cuts(measurement, levels, wanted)
            own = np.where(kept, entropy, -np.inf)
            lines = Spectrum.of_levels(levels.middles, own, errors, deviations)
            lines = replace(lines, thin=~measured[kept], rounding=rounding, cuts=cuts)
            if (
                not levels.on_grid
                and measurement.parts is not None
                and lines.deviations is not None
            ):
                lines = _in_parts(lines, lines.deviations, levels, measurement.parts, kept)
                lines = _with_extremes(lines, extremes)
        census = cls(levels.middles, entropy, se, wanted, measured, deviations, lines)
        n_seen = measurement.n_seen if log_volume else None
        return census._replace(n_seen=n_seen, errs_low=measurement.errs_low)


def density_of(
    census: Census, binning: Binning, n_sites: int, log_volume: float, quantity: str
) -> DensityOfStates:
    """Sum the levels into the bins. This is where every ``dos_`` is made."""
    columns = [
        each[:, None] for each in (census.entropy, census.se, census.wanted, census.measured)
    ]
    cells = Cells(columns[0], columns[1], columns[2], columns[3], census.deviations)
    entropy, se = (each[:, 0] for each in binning.sum(census.energies, cells))
    if census.counts is not None:
        se = np.where(np.isnan(entropy), np.nan, 0.0)
    bins, bound = binning.bin_of(census.energies), None
    if census.n_seen is not None:
        seen = np.bincount(bins[bins >= 0], census.n_seen[bins >= 0], len(entropy))
        bound = np.log(seen, where=seen > 0, out=np.full(len(seen), -np.inf))
    edges, shown = binning.edges, slice(None)
    if binning.trimmed:
        first, last = bins[census.entropy > -np.inf][[0, -1]]
        shown, edges = slice(first, last + 1), None if edges is None else edges[first : last + 2]
    dos = DensityOfStates(
        entropy[shown],
        se[shown],
        n_sites,
        None if census.counts is None else census.counts[shown],
        energies=None if quantity == "errors" else binning.energies[shown],
        bin_edges=edges,
        log_volume=log_volume,
        quantity=quantity,
        approximate=census.approximate,
        entropy_lower_bound=None if bound is None else bound[shown],
        probably_too_low=np.isinf(se[shown]) if census.errs_low else None,
    )
    vars(dos)["_spectrum"] = census.lines  # no user builds this, and replace() must not keep it
    return dos


def with_second_axis(
    dos: DensityOfStates, measurement: Measurement, binning: Binning, wanted: Array, name: str
) -> JointDensityOfStates:
    """``dos`` is the measurement's sum over the second axis, and ``wanted`` marks cells."""
    entropy, errors = measurement.log_probability + dos.log_volume, measurement.cell_deviations
    cells = Cells(entropy, measurement.se, wanted, measurement.measured, errors)
    return JointDensityOfStates(
        *binning.sum(binning.levels.middles, cells), dos.n_weights, name, dos
    )


def _cuts(measurement: Measurement, levels: Levels, wanted: Array) -> tuple[float, float]:
    """Return the energies on either side from which on there are states that were not wanted."""
    log_probability, (first, last) = (
        measurement.log_probability_by_level,
        np.flatnonzero(wanted)[[0, -1]],
    )
    found, reach = log_probability > -np.inf, levels.width / (1 if levels.on_grid else 2)
    # A schedule that counts one level alone has found nothing unwanted, but lacks the bulk.
    above = found[last + 1 :].any() or log_sum(log_probability) <= -1
    low, high = levels.middles[[first, last]].tolist()
    return low - reach if found[:first].any() else -np.inf, high + reach if above else np.inf


def _in_parts(
    coarse: Spectrum, deviations: Array, levels: Levels, parts: Array, found: Array
) -> Spectrum:
    """Divide each level among its parts. The bias is even within a level, so visits count."""
    visits, energies, variances = (each[found] for each in levels.moments(parts))
    by_lane, n_lanes = parts[found][..., 2:], parts.shape[2] - 2
    # A level that only earlier rounds saw has no error bar, and is spread evenly.
    visits = np.where(visits.any(axis=1, keepdims=True), visits, 1.0)
    fractions = visits / visits.sum(axis=1, keepdims=True)
    level, part = np.nonzero(fractions)
    surplus = by_lane - fractions[..., None] * by_lane.sum(axis=1, keepdims=True)
    within = surplus[level, part] / visits[level, part, None] * np.sqrt(n_lanes / (n_lanes - 1))
    deviations = deviations[level]
    deviations[:, :n_lanes] += within
    width = levels.width / levels.n_parts
    lower = coarse.energies[level] - levels.width / 2 + width * part
    # Where the entropy is gentle, so is the beta that favours a level, and its parts hardly matter.
    padded = np.pad(coarse.entropy, GENTLE_REACH, constant_values=np.nan)
    gentle = np.abs(padded[2 * GENTLE_REACH :] - padded[: -2 * GENTLE_REACH]) < GENTLE_RISE
    thin = (np.linalg.norm(within, axis=1) > THIN_ERROR) & ~gentle[level]
    return replace(
        coarse,
        energies=energies[level, part],
        entropy=coarse.entropy[level] + np.log(fractions[level, part]),
        se=coarse.se[level],
        deviations=deviations,
        variances=variances[level, part],
        ends=np.array([lower, lower + width]),
        thin=thin | np.asarray(coarse.thin)[level],
    )


def _with_extremes(spectrum: Spectrum, extremes: Array | None) -> Spectrum:
    """Add a line of one state, with no error bar, for an extreme that no line accounts for."""
    lines = spectrum.variances, spectrum.deviations, spectrum.ends, spectrum.thin
    variances, deviations, ends, thin = map(np.asarray, lines)
    if extremes is None:
        return spectrum
    reach = 10 * np.sqrt(variances) + spectrum.rounding
    outer = (spectrum.energies - reach).min(), (spectrum.energies + reach).max()
    missed = extremes[(extremes < outer[0]) | (extremes > outer[1])]
    missed = missed[(missed > spectrum.cuts[0]) & (missed < spectrum.cuts[1])]
    extra = (0, len(missed))
    return replace(
        spectrum,
        energies=np.r_[spectrum.energies, missed],
        entropy=np.pad(spectrum.entropy, extra),
        se=np.pad(spectrum.se, extra, constant_values=np.inf),
        deviations=np.pad(deviations, (extra, (0, 0))),
        variances=np.pad(variances, extra),
        ends=np.c_[ends, [missed, missed]],
        thin=np.pad(thin, extra),
    )
