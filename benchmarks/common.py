"""Clocks, data and peers that the benchmarks share."""

import importlib
import time
import warnings

import numpy as np
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from dostk import GlobalScaler, ImageResizer
from dostk.datasets import fetch_fashion_mnist, fetch_mnist, select_classes


def unit(name):
    def decorate(function):
        function.unit = name
        return function

    return decorate


def seconds(function, *arguments, repeat=1):
    """Return the least wall-clock time of some calls."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def two_threads_over_one(model, *data):
    """Return the median over alternating runs, so that a change of load hits both alike."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        pairs = [[seconds(model.set_params(n_jobs=n).fit, *data) for n in (1, 2)] for _ in range(7)]
    return np.median([one / two for one, two in pairs])


def seconds_per_proposal(model, data, steps):
    """The difference of two budgets, which leaves out the set-up."""
    options = {"tol": 1e-9, "random_state": 0}
    models = [clone(model).set_params(max_steps=n, **options) for n in (steps // 5, steps)]
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        short, long = (seconds(each.fit, *data, repeat=2) for each in models)
    return (long - short) / (models[1].n_steps_ - models[0].n_steps_)


def optional(name):
    """Import a peer, or make asv skip the benchmark."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise NotImplementedError(f"{name} is not installed") from error


def teacher(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n))
    return X, X @ rng.choice([-1, 1], n) > 0


def fashion():
    try:
        return fetch_fashion_mnist(download_if_missing=False, return_X_y=True)
    except FileNotFoundError as error:
        raise NotImplementedError(error) from error


def small_digits(counts):
    """Return MNIST's test digits at 10×10, from the folder ``$SCIKIT_LEARN_DATA``."""
    try:
        X, y = fetch_mnist(subset="test", download_if_missing=False, return_X_y=True)
    except FileNotFoundError as error:
        raise NotImplementedError(error) from error
    return select_classes(GlobalScaler().fit_transform(ImageResizer().fit_transform(X)), y, counts)
