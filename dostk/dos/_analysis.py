"""What the networks of a level are like: their test errors and their overlaps."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_flag, check_int
from dostk._validation.pipelines import final_input, final_step
from dostk.dos._base import BaseDoS, final_counter
from dostk.dos._testing import Asked, of_module, of_network
from dostk.dos._torch import TorchDoS
from dostk.networks._architecture import Architecture
from dostk.sampling._budget import Budget

KINDS = "WangLandauDoS, JointWangLandauDoS, ExactDoS or TorchDoS"
# With fewer independent walkers behind a level, its scatter gives no standard error.
LEAST_GROUPS = 4
# The votes are counted in up to so many groups, which are drawn again so many times.
MOST_VOTING_GROUPS, N_RESAMPLED = 16, 100


def generalization_curve(
    model: BaseEstimator,
    X_test: ArrayLike,
    y_test: ArrayLike | None = None,
    *,
    n_networks: int = 200,
    energies: ArrayLike | None = None,
    random_state: RandomState = None,
    max_steps: int | str = "auto",
    max_time: float | None = None,
    verbose: int | None = None,
) -> Bunch:
    """Measure the test error of networks drawn uniformly from each level of training error.

    Parameters
    ----------
    model : estimator, Pipeline or GridSearchCV
        A fitted density-of-states estimator, or one that ends in it. A ``TorchDoS`` must classify;
        after :func:`dostk.load`, give it its module with ``set_params(module=...)``.
    X_test : array-like of shape (n_test, n_features)
        Rows that the model has not seen.
    y_test : array-like of shape (n_test,) or None, default=None
        Their labels, unless ``X_test`` is a torch data set that holds them.
    n_networks : int, default=200
        About this many networks are drawn per level, or fewer, with a warning, if the budget ends.
    energies : array-like or None, default=None
        The levels to draw from. None is all that the fit found; but if those that it did not
        measure are out of reach, they are left out with a warning. For a ``TorchDoS`` it is the
        measured levels that annealing reached or a plain draw hits with a chance above e^-10.
    random_state : int, RandomState, Generator or None, default=None
        None falls back on the estimator's.
    max_steps, max_time, verbose
        As in :meth:`dostk.WangLandauDoS.sample_networks`.

    Returns
    -------
    Bunch
        Arrays that line up with ``dos_.energies``, NaN at levels that were not drawn from.
        Test errors are fractions of the test rows, from 0 to 1.

        energies
            The training errors, or the bins of the loss.
        mean, std
            The mean and the spread of the test error over the level's networks.
        se
            The standard error of ``mean`` as an estimate for these test rows. The noise of a
            finite test set comes on top. After a rough fit (see ``rtol``), it is the whole
            scatter between the populations.
        vote_error, vote_error_se
            The test error of the vote of the networks drawn, and how much other draws would differ.
        n_networks
            How many were drawn.

    Examples
    --------
    >>> from dostk import WangLandauDoS
    >>> from dostk.datasets import make_teacher
    >>> from dostk.dos import generalization_curve
    >>> X, y = make_teacher(520, 21, random_state=0)
    >>> model = WangLandauDoS(random_state=0).fit(X[:20], y[:20])
    >>> curve = generalization_curve(model, X[20:], y[20:])
    >>> bool(curve.mean[0] < curve.mean[5] < 0.5)
    True
    """
    estimator: Any = final_step(model, (BaseDoS, TorchDoS), KINDS)  # type: ignore[arg-type]
    n_networks, X = check_int("n_networks", n_networks, 10), final_input(model, X_test)
    budget = Budget.for_drawing(estimator, max_steps, max_time, verbose)
    asked = Asked(n_networks, energies, random_state, budget)
    test = of_module if isinstance(estimator, TorchDoS) else of_network
    labels, levels = test(estimator, X, y_test, asked)

    curve = Bunch(energies=estimator.dos_.energies)
    for name in ("mean", "std", "se", "vote_error", "vote_error_se"):
        curve[name] = np.full(len(curve.energies), np.nan)
    curve.n_networks = np.zeros(len(curve.energies), np.int64)
    for energy, origins, rough, evaluate in levels:
        groups = np.unique(origins, return_inverse=True)[1]
        errors, votes = np.zeros(len(groups)), []
        for first in range(min(groups.max() + 1, MOST_VOTING_GROUPS)):
            counts, own = evaluate(part := groups % MOST_VOTING_GROUPS == first)
            errors[part] = counts / len(labels)
            votes.append(own)
        curve.mean[energy], curve.std[energy] = errors.mean(), errors.std(ddof=len(errors) > 1)
        curve.se[energy] = _standard_error(errors, groups) * np.sqrt(groups.max() * rough + 1)
        curve.vote_error[energy], curve.vote_error_se[energy] = _vote(np.array(votes), labels)
        curve.n_networks[energy] = len(groups)
    return curve


def _vote(votes: Array, labels: Array) -> tuple[float, float]:
    """Return the error of the groups' joint vote, and its bootstrap error.

    A vote is not smooth enough for the jackknife.
    """
    n, rng = len(votes), np.random.default_rng(0)
    times = np.vstack([np.ones(n), rng.multinomial(n - 1, np.full(n, 1 / n), N_RESAMPLED)])
    flat = votes.reshape(n, -1).astype(np.float32)
    totals = (each.astype(np.float32) @ flat for each in times)
    errors = [np.mean(each.reshape(len(labels), -1).argmax(axis=1) != labels) for each in totals]
    return float(errors[0]), float(np.std(errors[1:])) if n >= LEAST_GROUPS else np.inf


def _standard_error(values: Array, groups: Array) -> float:
    """Return the jackknife error of a mean, leaving out one group at a time."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < LEAST_GROUPS:
        return np.inf
    means = (values.sum() - np.bincount(groups, values)) / (len(values) - sizes)
    return float(np.sqrt(len(sizes) - 1) * means.std())


def overlaps(
    model: BaseEstimator,
    energy: float,
    n_pairs: int = 100,
    *,
    align: bool = True,
    random_state: RandomState = None,
    max_steps: int | str = "auto",
    max_time: float | None = None,
    verbose: int | None = None,
) -> Array:
    """Draw pairs of networks from one level and return their overlaps.

    The overlap is the cosine of the angle between their weights, which for ±1 is the mean
    product: 1 for equal networks, and about 0 for unrelated ones.

    Renumbering hidden units changes no output, and neither does negating a sign unit's incoming
    and outgoing weights (unless its input is exactly 0). So raw overlaps of networks with hidden
    layers scatter around 0 on every level. With ``align``, the second network's units are first
    renumbered and negated to match the first's incoming weights best, layer by layer from the
    input. Matching raises the overlap of unrelated networks too: compare with a level in the
    bulk. Networks without hidden layers are compared as they are.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted density-of-states estimator, or a pipeline that ends in one.
    energy : int or float
        A level that the fit found, or any energy within a bin.
    n_pairs : int, default=100
        The number of independent pairs.
    align : bool, default=True
        Whether to match hidden units first.
    random_state : int, RandomState, Generator or None, default=None
        None falls back on the estimator's.
    max_steps, max_time, verbose
        As in :meth:`dostk.WangLandauDoS.sample_networks`.

    Returns
    -------
    ndarray of shape (n_pairs,)
        The overlaps, from -1 to 1.
    """
    estimator, align = final_counter(model), check_flag("align", align)
    budget = Budget.for_drawing(estimator, max_steps, max_time, verbose)
    ensemble = estimator._ensemble(random_state, budget)
    networks = ensemble.from_one(energy, 2 * check_int("n_pairs", n_pairs))
    first, second = networks[::2], networks[1::2]
    if align:
        for pair in zip(first, second, strict=True):
            _align(estimator._data.architecture, *pair)
    products = [
        np.einsum("ij,ij->i", *pair, dtype=np.float64)
        for pair in [(first, second), (first, first), (second, second)]
    ]
    return products[0] / np.maximum(np.sqrt(products[1] * products[2]), 1e-300)


def _align(architecture: Architecture, target: Array, weights: Array) -> None:
    """Renumber the hidden units of ``weights``, and negate those that allow it, in place."""
    goals, layers = list(architecture.layers(target)), list(architecture.layers(weights))
    for index, negatable in enumerate(architecture.negatable[:-1]):
        incoming, above = layers[index], architecture.stages[index + 1]
        match = goals[index].astype(np.float64) @ incoming.T
        units, order = linear_sum_assignment(np.abs(match) if negatable else match, maximize=True)
        signs = np.where(negatable & (match[units, order] < 0), -1, 1)[:, None]
        incoming[:] = incoming[order] * signs
        outgoing = layers[index + 1][:, : above.fan_in - above.has_bias]
        by_unit = outgoing.reshape(len(outgoing), len(order), -1)
        outgoing[:] = (by_unit[:, order] * signs).reshape(outgoing.shape)
