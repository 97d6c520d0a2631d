"""From a user's ``random_state`` to NumPy generators and the kernels' per-lane streams."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from dostk._simd.arrays import LANES, Array

RandomState = int | np.random.RandomState | np.random.Generator | None

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # the increment of SplitMix64


def make_generator(random_state: RandomState, purpose: str) -> np.random.Generator:
    """Return a generator for one purpose.

    The same integer gives unrelated numbers for different purposes. Otherwise data and a model
    seeded alike would be correlated: a walker could start on the teacher.
    """
    if isinstance(random_state, np.random.Generator):
        seed = random_state.integers(2**32, size=4).tolist()
    elif random_state is None or isinstance(random_state, np.random.RandomState):
        seed = check_random_state(random_state).randint(2**32, size=4, dtype=np.int64).tolist()
    elif isinstance(random_state, Integral) and random_state >= 0:
        seed = [int(random_state)]
    else:
        raise ValueError(
            "random_state must be None, a non-negative integer, a RandomState or a Generator, "
            f"got {random_state!r}."
        )
    return np.random.default_rng([*purpose.encode(), *seed])


def drawing_generator(
    random_state: RandomState, fallback: RandomState, purpose: str
) -> np.random.Generator:
    """Return the generator of a method that draws: its own seed, or else its estimator's."""
    return make_generator(fallback if random_state is None else random_state, purpose)


def make_streams(rng: np.random.Generator, *shape: int) -> Array:
    """Return xoshiro128++ states of shape ``(*shape, 4, LANES)``."""
    return rng.integers(1, 2**32, size=(*shape, 4, LANES), dtype=np.uint32)


def split_mix(keys: Array) -> Array:
    """Apply the output function of Steele, Lea and Flood's SplitMix64."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ keys >> np.uint64(31))


def resample(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` ascending indices by systematic resampling, which has the least noise."""
    points = (np.arange(count) + rng.random()) / count
    return np.searchsorted(np.cumsum(probabilities)[:-1], points, "right")
