"""What the networks of a level are like: their test errors and their overlaps."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils import Bunch, check_consistent_length, column_or_1d

from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.checks import check_flag, check_int, index_labels
from dostk._validation.pipelines import final_input
from dostk.dos._base import open_ensemble
from dostk.dos._input import read_rows
from dostk.networks._sign.architecture import SignNetwork

# With fewer independent walkers behind a level, its scatter gives no standard error.
LEAST_GROUPS = 4


def generalization_curve(
    model: Any,
    X_test: ArrayLike,
    y_test: ArrayLike,
    *,
    n_networks: int = 200,
    random_state: RandomState = None,
) -> Bunch:
    """Measure the test error of networks drawn uniformly from each level of training error.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted density-of-states estimator, or a pipeline that ends in one.
    X_test : array-like of shape (n_test, n_features)
        Rows that the model has not seen.
    y_test : array-like of shape (n_test,)
        Their labels.
    n_networks : int, default=200
        About this many networks are drawn per level.
    random_state : int, RandomState, Generator or None, default=None
        None falls back on the estimator's.

    Returns
    -------
    Bunch
        Arrays indexed by the number of training errors, NaN at levels that the fit did not find.
        Test errors are shares of the test rows, from 0 to 1.

        energies
            0 to the number of training rows.
        mean, std
            The mean and the spread of the test error over the level's networks.
        se
            The standard error of ``mean`` as an estimate for these test rows. The noise of a
            finite test set comes on top.
        vote_error
            The test error of the vote of the networks drawn.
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
    estimator, ensemble = open_ensemble(model)
    n_networks = check_int("n_networks", n_networks, 10)
    rows, targets = read_rows(estimator, final_input(model, X_test)), column_or_1d(y_test)
    check_consistent_length(rows, targets)
    labels = index_labels("y_test", targets, estimator.classes_)

    network, dos = ensemble.network, ensemble.curve
    energies, packed, groups = ensemble.draw_from_each(n_networks, random_state)

    curve = Bunch(energies=dos.energies)
    for name in ("mean", "std", "se", "vote_error"):
        curve[name] = np.full(len(dos.energies), np.nan)
    curve.n_networks = np.bincount(energies, minlength=len(dos.energies))
    for energy in np.flatnonzero(curve.n_networks):
        here = energies == energy
        errors, votes = network.evaluate(rows, network.unpack(packed[here]), labels)
        errors = errors / len(rows)
        curve.mean[energy], curve.std[energy] = errors.mean(), errors.std(ddof=len(errors) > 1)
        curve.se[energy] = _standard_error(errors, groups[here])
        curve.vote_error[energy] = np.mean(votes.argmax(axis=1) != labels)
    return curve


def _standard_error(values: Array, groups: Array) -> float:
    """Return the jackknife error of a mean, leaving out one group at a time."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < LEAST_GROUPS:
        return np.inf
    means = (values.sum() - np.bincount(groups, values)) / (len(values) - sizes)
    return float(np.sqrt(len(sizes) - 1) * means.std())


def overlaps(
    model: Any,
    energy: int,
    n_pairs: int = 100,
    *,
    align: bool = True,
    random_state: RandomState = None,
) -> Array:
    """Draw pairs of networks from one level and return their overlaps.

    The overlap is the mean product of corresponding weights: 1 for equal networks, and about 0
    for unrelated ones.

    Renumbering hidden units changes no output, and neither does negating a hidden unit's incoming
    and outgoing weights (unless its input is exactly 0). So raw overlaps of networks with hidden
    layers scatter around 0 on every level. With ``align``, the second network's units are first
    renumbered and negated to match the first's incoming weights best, layer by layer from the
    input. Matching raises the overlap of unrelated networks too: compare with a level in the
    bulk. Networks without hidden layers are compared as they are.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted density-of-states estimator, or a pipeline that ends in one.
    energy : int
        A level that the fit found.
    n_pairs : int, default=100
        The number of independent pairs.
    align : bool, default=True
        Whether to match hidden units first.
    random_state : int, RandomState, Generator or None, default=None
        None falls back on the estimator's.

    Returns
    -------
    ndarray of shape (n_pairs,)
        The overlaps, from -1 to 1.
    """
    ensemble, align = open_ensemble(model)[1], check_flag("align", align)
    networks = ensemble.draw(energy, 2 * check_int("n_pairs", n_pairs), random_state)
    first, second = networks[::2], networks[1::2]
    if align and len(ensemble.network.sizes) > 2:
        for pair in zip(first, second, strict=True):
            _align(ensemble.network, *pair)
    return np.asarray(np.mean(first * second, axis=1))


def _align(network: SignNetwork, target: Array, weights: Array) -> None:
    """Renumber and negate the hidden units of ``weights``, in place."""
    layers = list(network.layers(weights))
    for goal, incoming, outgoing in zip(network.layers(target), layers, layers[1:], strict=False):
        match = goal.astype(np.float64) @ incoming.T
        units, order = linear_sum_assignment(np.abs(match), maximize=True)
        signs = np.where(match[units, order] < 0, -1, 1)
        incoming[:] = incoming[order] * signs[:, None]
        outgoing[:] = outgoing[:, order] * signs
