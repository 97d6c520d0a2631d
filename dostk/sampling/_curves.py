"""From the outcome of a run to a density of states over energies or bins."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dostk._simd.arrays import Array
from dostk.sampling._binning import Binning
from dostk.sampling._levels import Levels
from dostk.sampling._model import Model
from dostk.sampling._outcome import Outcome
from dostk.sampling._result import DensityOfStates, with_spectrum
from dostk.sampling._spectrum import Spectrum

# A part whose share of its level is this uncertain has had a handful of visits.
THIN_ERROR = 0.5


def entropies(log_share: Array, se: Array, wanted: Array, log_volume: float) -> tuple[Array, Array]:
    """Return entropies and errors, with NaN where they were not asked for."""
    entropy = np.where(wanted, log_share + log_volume, np.nan)
    return entropy, np.where(np.isfinite(entropy), se, np.nan)


def make_curve(
    outcome: Outcome,
    model: Model,
    wanted: Array,
    binning: Binning | None = None,
    quantity: str = "errors",
    extremes: Array | None = None,
    rounding: float = 0.0,
) -> DensityOfStates:
    """Return the entropy over the energy alone. Without a binning, the levels are 0, 1, 2 ...

    ``extremes`` are the lowest and highest energy seen by any means.
    """
    log_share, levels = np.logaddexp.reduce(outcome.log_share, axis=1), model.levels
    entropy, se = entropies(log_share, outcome.se_by_energy, wanted, model.log_volume)
    found = log_share > -np.inf
    spectrum: Spectrum | None = None
    if wanted[found].all():
        spectrum = Spectrum.of_levels(levels.middles, entropy, se, outcome.deviations)
        if not levels.on_grid and outcome.parts is not None and spectrum.deviations is not None:
            spectrum = _in_parts(spectrum, spectrum.deviations, levels, outcome.parts, found)
            spectrum = _with_witnesses(replace(spectrum, rounding=rounding), extremes)
    if binning is None:
        return with_spectrum(DensityOfStates(entropy, se, model.n_sites), spectrum)

    edges, energies = binning.edges, binning.energies
    if edges is not None:
        index = binning.bin_of(levels.middles)
        entropy, se = _summed(entropy, se, outcome.deviations, index, len(energies))
        found = np.isin(np.arange(len(energies)), index[found])
    first, last = np.flatnonzero(found)[[0, -1]] if binning.trimmed else (0, len(found) - 1)
    shown = slice(first, last + 1)
    curve = DensityOfStates(
        entropy[shown],
        se[shown],
        model.n_sites,
        energies=energies[shown],
        bin_edges=None if edges is None else edges[first : last + 2],
        log_volume=model.log_volume,
        quantity=quantity,
    )
    return with_spectrum(curve, spectrum)


def _summed(
    entropy: Array, se: Array, deviations: Array | None, index: Array, n_bins: int
) -> tuple[Array, Array]:
    """Add up the levels of each bin."""
    members = np.flatnonzero((index >= 0) & np.isfinite(entropy))
    bins, total = index[members], np.full(n_bins, -np.inf)
    np.logaddexp.at(total, bins, entropy[members])
    shares = np.exp(entropy[members] - total[bins])
    adding = sparse.csr_array((shares, (bins, members)), shape=(n_bins, len(entropy)))
    errors = np.full(n_bins, np.inf)
    if deviations is not None:
        errors = np.linalg.norm(adding @ deviations, axis=1)
        errors[bins[np.isinf(se[members])]] = np.inf
    total[index[(index >= 0) & np.isnan(entropy)]] = np.nan
    return total, np.where(np.isfinite(total), errors, np.nan)


def _in_parts(
    coarse: Spectrum, deviations: Array, levels: Levels, parts: Array, found: Array
) -> Spectrum:
    """Share each level out among its parts. The bias is even within a level, so visits count."""
    visits, energies, variances = (each[found] for each in levels.moments(parts))
    by_lane, n_lanes = parts[found][..., 2:], parts.shape[2] - 2
    # A level that only earlier rounds saw has no error bar, and is spread evenly.
    visits = np.where(visits.any(axis=1, keepdims=True), visits, 1.0)
    shares = visits / visits.sum(axis=1, keepdims=True)
    level, part = np.nonzero(shares)
    surplus = by_lane - shares[..., None] * by_lane.sum(axis=1, keepdims=True)
    within = surplus[level, part] / visits[level, part, None] * np.sqrt(n_lanes / (n_lanes - 1))
    deviations = deviations[level]
    deviations[:, :n_lanes] += within
    width = levels.width / levels.n_parts
    lower = coarse.energies[level] - levels.width / 2 + width * part
    return Spectrum(
        energies=energies[level, part],
        entropy=coarse.entropy[level] + np.log(shares[level, part]),
        se=coarse.se[level],
        deviations=deviations,
        variances=variances[level, part],
        ends=np.array([lower, lower + width]),
        thin=np.linalg.norm(within, axis=1) > THIN_ERROR,
    )


def _with_witnesses(spectrum: Spectrum, extremes: Array | None) -> Spectrum:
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
