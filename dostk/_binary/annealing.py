"""ln Z by annealed importance sampling, run in both directions so that it can tell when it fails.

Chains that anneal from a simple model toward the target tend to underestimate ln Z, badly if they
miss a mode. Chains that start in the target's modes and anneal back tend to overestimate it. When
the two agree, Bennett's acceptance ratio combines them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import SlowMixingWarning

FIRST_TEMPERATURES = 500
GOOD_ERROR = 0.03
LARGEST_RELIABLE_ERROR = 0.5


class LogRatio(NamedTuple):
    value: float
    se: float
    disagreement: float  # between the directions, if it is beyond their errors; else 0


def combine(forward: Array, backward: Array, compare: bool = True) -> LogRatio:
    """Combine equally many log weights, whose exponentials average to Z1/Z0 and to Z0/Z1.

    Without ``compare``, either average may rest on weights too rare to be seen, and is not checked.
    """

    def imbalance(value: float) -> float:
        ahead, back = -np.logaddexp(0, value - forward), -np.logaddexp(0, -value - backward)
        return float(logsumexp(ahead) - logsumexp(back))

    everything = np.concatenate([forward, -backward])
    value = brentq(imbalance, everything.min() - 1, everything.max() + 1)
    se = math.hypot(
        _relative_error(expit(forward - value) + 1e-300),
        _relative_error(expit(backward + value) + 1e-300),
    )
    gap = abs(logsumexp(forward) + logsumexp(backward) - 2 * math.log(len(forward)))
    noise = math.hypot(*(_relative_error(np.exp(w - w.max())) for w in (forward, backward)))
    if compare and gap > 4 * noise + 1e-3:
        return LogRatio(value, max(se, gap / 2), gap)
    return LogRatio(value, se, 0.0)


def _relative_error(weights: Array) -> float:
    return float((weights / weights.mean()).std(ddof=1) / math.sqrt(len(weights)))


def anneal_until_precise(
    anneal: Callable[[Array], Array], most_temperatures: int, what: str
) -> LogRatio:
    """Anneal ever more slowly. ``anneal`` takes inverse temperatures and returns log weights."""
    count = FIRST_TEMPERATURES
    while True:
        betas = np.linspace(0, 1, count + 1)
        result = combine(anneal(betas), anneal(betas[::-1].copy()))
        if (result.se <= GOOD_ERROR and not result.disagreement) or 4 * count > most_temperatures:
            break
        count *= 4
    warn_if_unreliable(result, count, what)
    return result


def warn_if_unreliable(result: LogRatio, count: int, what: str) -> None:
    if result.se > LARGEST_RELIABLE_ERROR or result.disagreement > GOOD_ERROR:
        cause = f"annealing up and down give values that differ by {result.disagreement:.2g} nats"
        warn(
            SlowMixingWarning,
            f"ln Z of {what} is unreliable: "
            f"{cause if result.disagreement else f'its standard error is {result.se:.2g} nats'}, "
            f"even over {count:,} temperatures. The model mixes slowly, and every log-likelihood "
            "shares this error.",
        )
