"""Synthetic data sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_int, check_limit, check_option, check_real
from dostk.networks import Network, _options
from dostk.networks._general.arithmetic import Arithmetic

MAX_ENTRIES = 2 * 10**9
TEACHER_ATTEMPTS = 200


def _check_shape(n_samples: int, n_features: int) -> tuple[int, int]:
    shape = check_int("n_samples", n_samples), check_int("n_features", n_features)
    check_limit("values", shape[0] * shape[1], MAX_ENTRIES)
    return shape


def _draw_inputs(shape: tuple[int, int], inputs: str, rng: np.random.Generator) -> Array:
    check_option("inputs", inputs, ("gaussian", "binary"))
    return rng.normal(size=shape) if inputs == "gaussian" else rng.choice([-1.0, 1.0], shape)


def make_teacher(
    n_samples: int,
    n_features: int,
    *,
    hidden_layer_sizes: tuple[int, ...] = (),
    activation: str = "sign",
    weight_values: str | Sequence[int] = "binary",
    fit_intercept: bool = False,
    intercept_scaling: float = 1.0,
    network: Network | None = None,
    n_classes: int = 2,
    inputs: str = "gaussian",
    return_teacher: bool = False,
    random_state: RandomState = None,
) -> tuple[Any, ...]:
    """Make random rows, labelled by a random network, so that zero errors are possible.

    The estimators take the number of outputs from the labels. So if there are at least as many
    rows as classes, the draw is repeated until every class occurs.

    Parameters
    ----------
    n_samples, n_features : int
        The shape of ``X``.
    hidden_layer_sizes : tuple of int, default=()
        The teacher's hidden widths.
    activation, weight_values, fit_intercept, intercept_scaling, network
        The rest of its description, as in :class:`dostk.WangLandauDoS`.
    n_classes : int, default=2
        The number of classes.
    inputs : {"gaussian", "binary"}, default="gaussian"
        Standard normal entries, or ±1.
    return_teacher : bool, default=False
        Whether to return the teacher too.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same data every time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        Labels from 0 to ``n_classes - 1``.
    teacher : list of ndarray
        Like ``coefs_`` or, with biases, ``coefs_ + intercepts_``. Only if ``return_teacher``.

    Examples
    --------
    >>> from dostk.datasets import make_teacher
    >>> X, y, teacher = make_teacher(8, 5, return_teacher=True, random_state=0)
    >>> bool(((X @ teacher[0] > 0).ravel() == y).all())
    True
    """
    shape, n_classes = _check_shape(n_samples, n_features), check_int("n_classes", n_classes, 2)
    layers = _options.check_network(network, hidden_layer_sizes, activation)
    values = _options.check_weight_values(weight_values)
    intercept = _options.check_intercept(fit_intercept, intercept_scaling)
    architecture = _options.make_architecture(layers, shape[1], n_classes, values, intercept)
    if max(architecture.n_outputs, 2) != n_classes:
        raise ValueError(
            f"The network has {architecture.n_outputs} outputs; set n_classes to match."
        )
    check_limit(
        "values", max(architecture.n_weights, shape[0] * architecture.n_activations), MAX_ENTRIES
    )
    arithmetic, rng = Arithmetic(architecture), make_generator(random_state, "teacher")
    shapes = [np.shape(each) for each in architecture.to_coefs(np.zeros(architecture.n_weights))]
    for _ in range(TEACHER_ATTEMPTS):
        teacher = [rng.choice(values, each) if values else rng.normal(size=each) for each in shapes]
        if intercept not in (0, 1):
            teacher = [each * intercept if each.ndim == 1 else each for each in teacher]
        X, weights = _draw_inputs(shape, inputs, rng), architecture.from_coefs(teacher, "teacher")
        batches = (arithmetic.to_rows(X[batch]) for batch in row_batches(*shape))
        y = np.concatenate([arithmetic.classify(rows, weights) for rows in batches])
        if n_samples < n_classes or len(np.unique(y)) == n_classes:
            return (X, y, teacher) if return_teacher else (X, y)
    raise ValueError(
        f"None of {TEACHER_ATTEMPTS} teachers used all {n_classes} classes on {n_samples} rows. "
        "Use more rows, wider layers or fewer classes."
    )


def make_random_labels(
    n_samples: int, n_features: int, *, inputs: str = "gaussian", random_state: RandomState = None
) -> tuple[Array, Array]:
    """Make random rows, labelled 0 or 1 by fair coins.

    Parameters
    ----------
    n_samples, n_features : int
        The shape of ``X``.
    inputs : {"gaussian", "binary"}, default="gaussian"
        Standard normal entries, or ±1.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same data every time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels.
    """
    rng = make_generator(random_state, "random labels")
    X = _draw_inputs(_check_shape(n_samples, n_features), inputs, rng)
    return X, rng.integers(2, size=n_samples)


def make_two_gaussians(
    n_samples: int | Sequence[int],
    n_features: int,
    *,
    separation: float = 1.0,
    alignment: float = -1.0,
    noise: float = 1.0,
    n_mislabeled: int = 0,
    random_state: RandomState = None,
) -> tuple[Array, Array]:
    """Make two isotropic Gaussian clouds, as in eq. 2 of the supplement of Mele et al. (2025).

    With random orthonormal ``m1`` and ``m2``, class 0 has the mean ``separation * m1`` and class
    1 has ``separation * (alignment * m1 + (1 - |alignment|) * m2)``.

    Parameters
    ----------
    n_samples : int or (int, int)
        The number of rows in all, or of each class.
    n_features : int
        The dimension, at least 2.
    separation : float, default=1.0
        The paper's Δμ.
    alignment : float, default=-1.0
        The paper's λ: the means are opposite at -1, orthogonal at 0 and equal at 1.
    noise : float, default=1.0
        The standard deviation of each feature. The paper's curves have ``n_features**-0.5``.
    n_mislabeled : int, default=0
        How many labels to flip. The rows do not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same data every time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows, in random order.
    y : ndarray of shape (n_samples,)
        Labels 0 and 1.
    """
    if np.ndim(n_samples) == 0:
        total = check_int("n_samples", n_samples, 2)
        counts = [total - total // 2, total // 2]
    else:
        counts = [check_int("Each entry of n_samples", n, 0) for n in np.ravel(n_samples)]
        if len(counts) != 2:
            raise ValueError(
                f"n_samples must be a total or one count per class, got {n_samples!r}."
            )
    shape = _check_shape(sum(counts), check_int("n_features", n_features, 2))
    check_real("separation", separation, 0)
    check_real("alignment", alignment, -1, 1)
    check_real("noise", noise, 0)
    check_int("n_mislabeled", n_mislabeled, 0, shape[0])
    rng = make_generator(random_state, "two gaussians")
    first, second = rng.normal(size=(2, n_features))
    first /= np.linalg.norm(first)
    second -= (second @ first) * first
    second /= np.linalg.norm(second)
    means = separation * np.array([first, alignment * first + (1 - abs(alignment)) * second])
    y = rng.permutation(np.repeat([0, 1], counts))
    X = means[y] + noise * rng.normal(size=shape)
    y[rng.permutation(len(y))[:n_mislabeled]] ^= 1
    return X, y
