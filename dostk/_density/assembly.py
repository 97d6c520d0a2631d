"""From a measurement on the sampler's levels to a density of states over the user's bins."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dostk._density.binning import Binning
from dostk._density.density_of_states import DensityOfStates, with_spectrum
from dostk._density.levels import Levels
from dostk._density.log_arrays import log_sum
from dostk._density.measurement import Measurement
from dostk._density.thermodynamics import Spectrum
from dostk._simd.arrays import Array

# A part whose fraction of its level is this uncertain has had a handful of visits.
THIN_ERROR = 0.5


def assemble(
    measurement: Measurement,
    binning: Binning,
    wanted: Array,
    *,
    n_sites: int,
    log_volume: float,
    quantity: str,
    extremes: Array | None = None,
    rounding: float = 0.0,
) -> DensityOfStates:
    """Return the entropy over the energy alone. ``wanted`` marks levels.

    ``extremes`` are the lowest and highest energy seen by any means, and ``rounding`` is how far
    the sampler's energies may be off.
    """
    levels, entropy = binning.levels, measurement.log_probability_by_level + log_volume
    found, measured = entropy > -np.inf, measurement.measured_levels
    se = np.where(measured, measurement.se_by_level, 1.0)
    spectrum: Spectrum | None = None
    # A schedule that counts one level alone has found nothing unwanted, but lacks the bulk.
    if wanted[found].all() and log_sum(measurement.log_probability_by_level) > -1:
        # Nobody knows what lies below the lower floor, or how far up the last level's states are.
        unknown = found & ~np.logical_or.accumulate(measured)
        unknown[-1] |= levels.open_top
        lines = levels.middles, entropy, np.where(unknown, np.inf, se), measurement.deviations
        spectrum = replace(Spectrum.of_levels(*lines), thin=~measured[found], rounding=rounding)
        if not levels.on_grid and measurement.parts is not None and spectrum.deviations is not None:
            spectrum = _in_parts(spectrum, spectrum.deviations, levels, measurement.parts, found)
            spectrum = _with_extremes(spectrum, extremes)

    columns = (each[:, None] for each in (entropy, se, wanted, measured))
    entropy, se = (each[:, 0] for each in sum_into_bins(binning, measurement.deviations, *columns))
    bound = None
    if measurement.n_seen is not None and log_volume:
        bins = binning.bin_of(levels.middles)
        seen = np.bincount(bins[bins >= 0], measurement.n_seen[bins >= 0], len(entropy))
        bound = np.log(seen, where=seen > 0, out=np.full(len(seen), -np.inf))
    edges, shown = binning.edges, slice(None)
    if binning.trimmed:
        first, last = binning.bin_of(levels.middles[found][[0, -1]])
        shown, edges = slice(first, last + 1), None if edges is None else edges[first : last + 2]
    dos = DensityOfStates(
        entropy[shown],
        se[shown],
        n_sites,
        energies=None if quantity == "errors" else binning.energies[shown],
        bin_edges=edges,
        log_volume=log_volume,
        quantity=quantity,
        entropy_lower_bound=None if bound is None else bound[shown],
        probably_too_low=np.isinf(se[shown]) if measurement.errs_low else None,
    )
    return with_spectrum(dos, spectrum)


def sum_into_bins(binning: Binning, deviations: Array | None, *cells: Array) -> tuple[Array, Array]:
    """Return entropies and errors by bin and value: NaN if not wanted, or beyond a floor.

    ``cells`` are by level and value: entropies, errors, and marks of the wanted and the measured.
    """
    entropy, se, wanted, measured = cells
    rare = (entropy > -np.inf) & ~measured
    # Past a level that lies beyond a floor, nothing was looked for.
    for side in (slice(None), slice(None, None, -1)):
        outer = ~np.logical_or.accumulate(measured[side].any(axis=1))
        rare[side][outer] = rare[side][outer].any()
    se = np.where(measured, se, 1.0)
    if binning.edges is None:
        entropy = np.where(wanted & ~rare, entropy, np.nan)
        return entropy, np.where(np.isfinite(entropy), se, np.nan)

    shape = len(binning.energies), entropy.shape[1]
    bins = binning.bin_of(binning.levels.middles)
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
    return Spectrum(
        energies=energies[level, part],
        entropy=coarse.entropy[level] + np.log(fractions[level, part]),
        se=coarse.se[level],
        deviations=deviations,
        variances=variances[level, part],
        ends=np.array([lower, lower + width]),
        thin=(np.linalg.norm(within, axis=1) > THIN_ERROR) | np.asarray(coarse.thin)[level],
        rounding=coarse.rounding,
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
