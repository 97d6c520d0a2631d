"""Single measures of a layer, as Orientale Caputo (2023) defines them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted

from dostk._binary.counts import count_rows, entropy_of
from dostk._binary.rows import check_bits
from dostk._binary.walsh import spin_histogram, walsh_hadamard
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_int, check_option, check_real
from dostk._validation.pipelines import last_step

NORMS = ("rms", "l2", "relative")
MAX_INTERACTION_UNITS = 20


def _weights(name: str, model: BaseEstimator) -> list[Array]:
    model = last_step(model)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model, "coefs_")
    layers = getattr(model, "coefs_", model)
    layers = [layers] if isinstance(layers, np.ndarray) and layers.ndim == 2 else layers
    return [
        check_array(layer, dtype=np.float64, allow_nd=True, input_name=name) for layer in layers
    ]


def plasticity(before: BaseEstimator, after: BaseEstimator, *, norm: str = "rms") -> Array:
    """Return how much each layer's weights changed.

    The norms can give opposite trends with depth, and training on the same data changes the
    weights too. :func:`layer_report` gives all three beside that control.

    Parameters
    ----------
    before, after : fitted estimator with ``coefs_``, or list of arrays
        The weights. Take ``copy.deepcopy(stack)`` before training it further.
    norm : {"rms", "l2", "relative"}, default="rms"
        The root mean square change per weight; the Euclidean norm of the change, as in the
        thesis; or that norm over the norm of ``before``.

    Returns
    -------
    ndarray of shape (n_layers,)
        One value per layer.

    Examples
    --------
    >>> from dostk.representation import plasticity
    >>> plasticity([[[1, 1], [1, 1]]], [[[4, 1], [1, 5]]], norm="l2")
    array([5.])
    """
    check_option("norm", norm, NORMS)
    if before is after and isinstance(before, BaseEstimator):
        raise ValueError(
            "before and after are one object, since fit changes an estimator in place. Take "
            "copy.deepcopy of it before training further."
        )
    old, new = _weights("before", before), _weights("after", after)
    shapes = [[layer.shape for layer in layers] for layers in (old, new)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The layers differ in shape: {shapes[0]} before, and {shapes[1]} after.")
    change = np.array([np.linalg.norm(b - a) for a, b in zip(old, new, strict=True)])
    if norm == "l2":
        return change
    scale = np.array([np.sqrt(a.size) if norm == "rms" else np.linalg.norm(a) for a in old])
    if not scale.all():
        raise ValueError("norm='relative' is undefined for a layer whose weights were all zero.")
    return np.asarray(change / scale)


def random_subsets(width: int, size: int, count: int, rng: np.random.Generator) -> list[Array]:
    if width <= size:
        return [np.arange(width)]
    return [rng.choice(width, size, replace=False) for _ in range(count)]


def interaction_strengths(
    H: ArrayLike,
    *,
    n_units: int = 10,
    n_subsets: int = 20,
    pseudocount: float = 0.5,
    random_state: RandomState = None,
) -> Array:
    """Return G_k, the RMS of the interactions of order k in ln p, averaged over subsets of units.

    The values depend on the pseudocount, and part of a pairwise model has real higher orders.
    Compare them with a null, as :func:`layer_report` does.

    Parameters
    ----------
    H : array-like of shape (n_samples, width)
        0/1, ±1 or boolean states.
    n_units : int, default=10
        The size of a subset, at most 20. A layer that is no wider is taken whole.
    n_subsets : int, default=20
        The number of random subsets.
    pseudocount : float, default=0.5
        Added to the count of every state.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the subsets.

    Returns
    -------
    ndarray of shape (min(n_units, width),)
        Entry ``k - 1`` is G_k.
    """
    bits = check_bits(H)
    size = min(check_int("n_units", n_units, 1, MAX_INTERACTION_UNITS), bits.shape[1])
    check_real("pseudocount", pseudocount, 0)
    rng = make_generator(random_state, "subsets")
    orders, strengths = np.bitwise_count(np.arange(2**size)), []
    for units in random_subsets(bits.shape[1], size, check_int("n_subsets", n_subsets), rng):
        counts = spin_histogram(bits[:, units]) + pseudocount
        if not counts.all():
            raise ValueError("Some states never occur, so pseudocount must be above 0.")
        interactions = walsh_hadamard(np.log(counts)) / 2**size
        strengths.append(np.sqrt(np.bincount(orders, interactions**2) / np.bincount(orders)))
    return np.asarray(np.mean(strengths, axis=0)[1:])


def resolution(H: ArrayLike) -> float:
    """Return the entropy of the frequencies of the binary rows of ``H``, in nats.

    It cannot exceed the log of the number of rows.

    Examples
    --------
    >>> from dostk.representation import resolution
    >>> round(resolution([[0, 1], [0, 1], [1, 1], [1, 1]]), 3)
    0.693
    """
    return entropy_of(count_rows(check_bits(H)))


def relevance(H: ArrayLike) -> float:
    """Return the entropy of how often a random row of ``H`` occurs in it, in nats.

    With ``m_k`` patterns that occur k times among N rows, it is minus the sum of ``q ln q`` over
    ``q = k m_k / N``.
    """
    frequencies, patterns = np.unique(count_rows(check_bits(H)), return_counts=True)
    return entropy_of(frequencies * patterns)


def unit_entropies(H: ArrayLike) -> Array:
    """Return the entropy of each column of the binary array ``H``, in nats."""
    means = check_bits(H).mean(axis=0)
    return np.asarray(entr(means) + entr(1 - means))
