"""The spectrum of a real loss, from weighted records of it, and what is read off that spectrum.

A loss spans many orders of magnitude above a minimum that nobody knows beforehand, so no levels can
be laid in advance. The records are instead sorted into narrow *lines* afterwards.
"""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from dostk._density.hysteresis import Rough, bracket, interpolator
from dostk._density.log_arrays import log_sum
from dostk._density.populations import MOST_SPREAD, Consensus, consensus
from dostk._density.thermodynamics import Spectrum
from dostk._simd.arrays import Array

# No line holds more than this fraction of the records or, while they are few enough, spans more
# than a nat of the weights.
LINE_FRACTION, MOST_LINES = 1 / 2000, 20_000
N_BETAS = 80
# A learning coefficient has levelled off if the later slope is within this fraction, or errors.
LEVEL_FRACTION, LEVEL_ERRORS = 0.02, 3.0
END_FRACTION = 0.1


class Sample(NamedTuple):
    """Records that estimate the prior: within each population, their weights sum to about 1."""

    energies: Array
    populations: Array
    log_weights: Array
    log_rarity: Array  # by how much the run has favoured each energy; it falls as that rises


def spectrum_of(
    sample: Sample, n_populations: int, coldest: float, rough: list[Rough] | None = None
) -> tuple[Spectrum, float]:
    """Return the lines, and the widest spread of the populations' ln Z up to ``coldest``.

    ``rough`` is as in ``bracket``, if the sample is from a rough pass.
    """
    energies, variances, ends, entropy, fractions = lines_of(sample, n_populations)
    if rough is None:
        entropy, se, spread, deviations = _consensus(energies, entropy, fractions, coldest)
    else:
        entropy, se, spread, deviations = bracket((energies, entropy), fractions, rough, True)
    lines = energies, entropy, se, deviations, variances, ends
    return Spectrum(*lines, reach=(0.0, coldest)), float(spread.max())


def _consensus(energies: Array, entropy: Array, fractions: Array, coldest: float) -> Consensus:
    """A line has few records, so the populations are compared over whole temperatures."""
    n_populations, width = fractions.shape[1], np.ptp(energies) + 1e-300
    betas = np.geomspace(min(0.1 / width, coldest), coldest, N_BETAS) if coldest else np.zeros(1)
    weights = gibbs_weights(energies, entropy, betas)
    by_population = weights @ fractions
    with np.errstate(divide="ignore"):
        agreed = consensus(np.log(by_population * n_populations), normalise=False)
    linear = np.linalg.norm(by_population - 1 / n_populations, axis=1)
    widening = np.where(np.isfinite(agreed.se) & (linear > 1e-9), agreed.se / (linear + 1e-300), 1)
    by_line = interpolator(energies, weights @ energies)
    entropy = entropy + by_line(agreed.log_probability)
    entropy -= log_sum(entropy)
    deviations = (fractions - 1 / n_populations) * by_line(widening)[:, None]
    deviations -= np.exp(entropy) @ deviations
    reliable = by_line(np.minimum(agreed.spread, 1e9)) <= MOST_SPREAD
    se = np.where(reliable, np.linalg.norm(deviations, axis=1), np.inf)
    return Consensus(entropy, se, agreed.spread, deviations.astype(np.float32))


def lines_of(sample: Sample, n_populations: int) -> tuple[Array, ...]:
    """Return means, variances, ends, log probabilities, and each population's fraction of these."""
    order = np.argsort(sample.energies, kind="stable")
    energies, populations, log_weights, log_rarity = (each[order] for each in sample)
    # Equal energies get their middle rank, so a value that many states share has a line of its own.
    ranks = sum(np.searchsorted(energies, energies, side) for side in ("left", "right")) / 2
    places = ranks / (LINE_FRACTION * len(energies))
    places -= log_rarity * min(MOST_LINES / (np.ptp(log_rarity) + 1e-300), 1)
    begins = np.diff(np.floor(places), prepend=-np.inf) != 0
    starts, line = np.flatnonzero(begins), begins.cumsum() - 1

    tops = np.maximum.reduceat(log_weights, starts)
    weights = np.exp(log_weights - tops[line])
    totals, above = np.bincount(line, weights), energies - energies[starts][line]
    means = np.bincount(line, weights * above) / totals
    variances = np.bincount(line, weights * (above - means[line]) ** 2) / totals
    sums = np.bincount(line * n_populations + populations, weights, len(starts) * n_populations)
    ends = energies[np.array([starts, np.r_[starts[1:], len(line)] - 1])]
    fractions = sums.reshape(-1, n_populations) / totals[:, None]
    return ends[0] + means, variances, ends, tops + np.log(totals / n_populations), fractions


def gibbs_weights(energies: Array, entropy: Array, betas: Array) -> Array:
    log_weights = entropy - betas[:, None] * (energies - energies[0])
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def least_energy(spectrum: Spectrum) -> float:
    """Estimate the minimum, as if the volume above it were a power of the distance."""
    beta = spectrum.reach[1]
    weights = gibbs_weights(spectrum.energies, spectrum.entropy, np.array([beta]))[0]
    mean = weights @ spectrum.energies
    return float(min(mean - beta * weights @ (spectrum.energies - mean) ** 2, spectrum.energies[0]))


def log_probability_below(spectrum: Spectrum, energies: Array) -> Bunch:
    """Return ln P(E <= energy) for each, with its error; -inf below all that was seen."""
    lows, highs = (spectrum.energies,) * 2 if spectrum.ends is None else spectrum.ends
    if not len(lows):
        return Bunch(value=np.full(len(energies), -np.inf), se=np.full(len(energies), np.inf))
    line = np.searchsorted(lows, energies, "right") - 1
    seen, line = line >= 0, np.maximum(line, 0)
    width = (highs - lows)[line]
    part = np.divide(energies - lows[line], width, out=np.ones(len(line)), where=width > 0)
    values, errors = np.full(len(line), -np.inf), np.full(len(line), np.inf)
    for index in np.flatnonzero(seen):
        terms = spectrum.entropy[: line[index] + 1].copy()
        # A line's weight lies toward its top, as far as the volume grows across it.
        growth = np.logaddexp(0, terms[-1] - log_sum(terms[:-1])) if line[index] else 1e-9
        growth = float(np.clip(growth, 1e-9, 30))
        terms[-1] += np.log(np.expm1(growth * np.clip(part[index], 1e-3, 1)) / np.expm1(growth))
        values[index] = log_sum(terms)
        weights = np.exp(terms - values[index])
        if weights @ np.isinf(spectrum.se[: len(terms)]) < 1e-3:
            errors[index] = np.linalg.norm(weights @ np.asarray(spectrum.deviations)[: len(terms)])
            # Nothing shows how the volume grows across the lowest line.
            unknown = (spectrum.entropy[0] - terms[0]) * (line[index] == 0)
            errors[index] = np.hypot(errors[index], unknown)
    return Bunch(value=np.minimum(values, 0), se=errors)


def learning_coefficient(spectrum: Spectrum, beta: float) -> Bunch:
    """Return the slope of the mean energy against 1 / beta over the last decade, and its error.

    ``later`` is the slope over the second half of that decade.
    """
    betas = beta * np.array([0.1, 0.1**0.5, 1])
    means, deviations = spectrum.mean_energies(betas)
    steps = 1 / betas[:2] - 1 / beta
    value, later = (means[:2] - means[2]) / steps
    parts = (deviations[:2] - deviations[2]) / steps[:, None]
    measured = np.isfinite((state := spectrum.thermodynamics(betas)).energy_se).all()
    allowed = max(LEVEL_FRACTION * abs(value), LEVEL_ERRORS * np.linalg.norm(parts[0] - parts[1]))
    # Both slopes are alike on top of a hump too. That at the end, the heat capacity, is not.
    flat = abs(state.heat_capacity[2] - value) <= max(
        END_FRACTION * abs(value), LEVEL_ERRORS * state.heat_capacity_se[2]
    )
    return Bunch(
        value=float(value),
        se=float(np.linalg.norm(parts[0])) if measured else np.inf,
        later=float(later),
        levelled_off=bool(measured and flat and abs(later - value) <= allowed),
    )
