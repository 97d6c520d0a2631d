"""Thermal averages of a model, with standard errors: by enumeration, or from chains that cross."""

import math
from typing import NamedTuple

import numpy as np

from dostk._binary.annealing import GOOD_ERROR, LogRatio, warn_if_unreliable
from dostk._validation.warning import warn
from dostk.exceptions import SlowMixingWarning
from dostk.ising import _exact
from dostk.ising._chains import sweep_cost
from dostk.ising._model import Terms
from dostk.ising._sampler import N_PILOTS, NOT_CROSSED, Sampler

FIRST_PATH, LONGEST_PATH, LONGEST_JUMP = 100, 30_000, 800
COST_OF_ANNEALING = 4 * 10**10
AVERAGED_SWEEPS = 200


class Averages(NamedTuple):
    """Of the log weight w, which is minus beta times the energy."""

    log_partition: float
    log_partition_se: float
    mean: float
    mean_se: float
    variance: float
    variance_se: float

    @property
    def entropy(self) -> tuple[float, float]:
        return self.log_partition - self.mean, math.hypot(self.log_partition_se, self.mean_se)


def exact_averages(model: Terms) -> Averages:
    probabilities, log_partition = _exact.distribution(model)
    weights = _exact.all_log_weights(model)
    mean = float(probabilities @ weights)
    return Averages(log_partition, 0, mean, 0, float(probabilities @ (weights - mean) ** 2), 0)


def settle_or_warn(sampler: Sampler, model: Terms, what: str) -> bool:
    if not sampler.settle(model):
        warn(
            SlowMixingWarning,
            f"{what} cannot be trusted: {NOT_CROSSED}. A larger alpha gives a model that mixes "
            "faster.",
        )
    return sampler.crosses


def sampled_averages(sampler: Sampler, model: Terms) -> Averages:
    """The errors are infinite, with a warning, if the chains did not cross."""
    crossed = settle_or_warn(sampler, model, "The model's ln Z, entropy and other averages")
    weights = sampler.log_weights(model, max(AVERAGED_SWEEPS, 2 * sampler.lag))
    by_chain = weights.mean(axis=1), np.mean((weights - weights.mean()) ** 2, axis=1)
    mean, variance = (float(values.mean()) for values in by_chain)
    errors = [float(values.std(ddof=1)) / math.sqrt(len(values)) for values in by_chain]

    ratio, length = _log_partition(sampler, model, crossed)
    # Sweeps may reach a narrow well that annealing from independent spins passes by.
    if crossed and ratio.disagreement and sampler.mixture is None and sampler.start_jumping(model):
        ratio, length = _log_partition(sampler, model, crossed)
    if not crossed:
        return Averages(ratio.value, math.inf, mean, math.inf, variance, math.inf)
    warn_if_unreliable(ratio, length, "the Ising model")
    return Averages(ratio.value, ratio.se, mean, errors[0], variance, errors[1])


def _log_partition(sampler: Sampler, model: Terms, crossed: bool) -> tuple[LogRatio, int]:
    """Anneal ever more slowly. Return the last result, and its number of sweeps."""
    n_chains = N_PILOTS if sampler.mixture is None else 2 * len(sampler)
    most = COST_OF_ANNEALING // sweep_cost(len(model.matrix), n_chains)
    most = min(most, LONGEST_PATH if sampler.mixture is None else LONGEST_JUMP)
    length = FIRST_PATH if sampler.mixture is None else max(sampler.path, 3)
    while True:
        ratio = sampler.log_partition(model, length)
        precise = ratio.se <= GOOD_ERROR and not ratio.disagreement
        if precise or 4 * length > (most if crossed else most // 16):
            return ratio, length
        length *= 4
