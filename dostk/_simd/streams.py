"""From a user's ``random_state`` to NumPy generators and the kernels' per-lane streams."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from dostk._simd.arrays import LANES, Array

RandomState = int | np.random.RandomState | np.random.Generator | None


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
