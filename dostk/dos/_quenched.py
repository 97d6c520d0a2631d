"""The average of the entropy over data sets."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch

from dostk._density.density_of_states import DensityOfStates
from dostk._runtime.parallel import count_jobs
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_int, check_verbose
from dostk._validation.pipelines import last_step
from dostk._validation.warning import warn
from dostk.dos._disorder import QuenchedAverage

MOST_WARNINGS = 5
OWN_NAMES = (
    "energies",
    "mean",
    "se",
    "share_found",
    "approximate",
    "n_unconverged",
    "samples",
    "jackknife",
)


def quenched_average(
    estimator: BaseEstimator,
    make_data: Callable[[int], object],
    n_datasets: int,
    *,
    statistic: Callable[[BaseEstimator], Mapping[str, ArrayLike]] | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> QuenchedAverage:
    """Average the entropy of each level, and any statistic, over independent data sets.

    A data set in which a level is empty has the entropy ``-inf`` there, and so would the average.
    So the mean is over the data sets in which the level was found, and ``share_found`` says how
    many those are. Where it is below 1, the mean is higher than that of a typical data set.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Of a density of states. Each data set gets a clone, with a seed of its own.
    make_data : callable
        ``make_data(random_state)`` takes an integer and returns ``X, y``, or a system.
    n_datasets : int
        How many to draw, at least 2.
    statistic : callable or None, default=None
        ``statistic(fitted)`` returns a dict of numbers or arrays, such as the ground energy. Use it
        for anything that levels lined up by their energy do not show.
    n_jobs : int or None, default=None
        Fits to run at once, by joblib. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data sets and the fits.
    verbose : int, default=0
        1 shows a progress bar over the data sets.

    Returns
    -------
    QuenchedAverage
        A Bunch of arrays that line up with ``energies``: ``mean``; ``se``, its standard error from
        the scatter of the data sets; and ``share_found``, among the fits that measured the level.
        They are NaN where too few data sets give them. Also ``approximate``, and ``n_unconverged``.
        For each entry of ``statistic``, ``NAME`` is its mean and ``NAME_se`` its error from the
        same scatter; if the data sets then got different bins, the arrays by level are left out.
        ``samples[NAME]`` has its values by data set, and ``jackknife`` gives any function of the
        means an error. The fits' warnings are repeated, each with its count.

    Examples
    --------
    >>> from dostk import ExactDoS
    >>> from dostk.datasets import make_teacher
    >>> from dostk.dos import quenched_average
    >>> def data(seed):
    ...     return make_teacher(10, 15, random_state=seed)
    >>> float(quenched_average(ExactDoS(), data, 8, random_state=0).share_found[0])
    1.0
    """
    n_datasets, rng = (
        check_int("n_datasets", n_datasets, 2),
        make_generator(random_state, "quenched"),
    )
    seeds = rng.choice(2**31, (n_datasets, 2), replace=False).tolist()
    with Progress("quenched_average", check_verbose(verbose)) as progress:
        parallel = Parallel(count_jobs(n_jobs), return_as="generator" if verbose else "list")
        fits = []
        for fit in parallel(delayed(_fit)(estimator, make_data, statistic, *two) for two in seeds):
            fits.append(fit)
            progress.update(len(fits) / n_datasets, f"{len(fits)} of {n_datasets} data sets")
    curves, converged, doubts, values = zip(*fits, strict=True)
    raised = Counter(doubt for each in doubts for doubt in each)
    for (category, message), count in raised.most_common(MOST_WARNINGS):
        warn(category, f"In {count} of {n_datasets} data sets: {message}")

    result = QuenchedAverage(approximate=curves[0].approximate, samples={})
    result.n_unconverged = converged.count(False)
    if all(np.array_equal(curve.bin_edges, curves[0].bin_edges) for curve in curves):
        result.update(_by_level(curves))
    elif statistic is None:
        raise ValueError("The data sets got different bins. Pass the same edges to all, as bins.")
    for name in values[0]:
        if len({np.shape(each[name]) if name in each else None for each in values}) > 1 or any(
            len(each) != len(values[0]) for each in values
        ):
            raise ValueError("statistic must give the same names and shapes for every data set.")
        result.samples[name] = table = np.array([each[name] for each in values])
        with np.errstate(invalid="ignore"):
            result[name] = table.mean(axis=0)
            result[f"{name}_se"] = table.std(axis=0, ddof=1) / np.sqrt(n_datasets)
    return result


def _by_level(curves: tuple[DensityOfStates, ...]) -> Bunch:
    digits = 9 - int(np.log10(max(np.abs(curve.energies).max() for curve in curves) or 1))
    energies = np.unique(np.concatenate([curve.energies.round(digits) for curve in curves]))
    table = np.full((len(curves), len(energies)), -np.inf)
    for row, curve in zip(table, curves, strict=True):
        row[np.searchsorted(energies, curve.energies.round(digits))] = curve.entropy
    found = np.ma.masked_invalid(table)
    n_found, n_measured = found.count(axis=0), np.sum(~np.isnan(table), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = found.sum(axis=0).filled(np.nan) / n_found
        squares = np.sum((found - mean) ** 2, axis=0).filled(np.nan)
        return Bunch(
            energies=energies,
            mean=mean,
            se=np.sqrt(squares / (n_found - 1) / n_found),
            share_found=n_found / n_measured,
        )


def _fit(
    estimator: BaseEstimator,
    make_data: Callable[[int], object],
    statistic: Callable[[BaseEstimator], Mapping[str, ArrayLike]] | None,
    data_seed: int,
    seed: int,
) -> tuple[DensityOfStates, bool, set[tuple[type[Warning], str]], dict[str, Array]]:
    """Fit one data set, and keep its warnings, which would be lost in a worker process."""
    model = clone(estimator)
    model.set_params(**{key: seed for key in model.get_params() if key.endswith("random_state")})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        data = make_data(data_seed)
        model.fit(*data) if isinstance(data, tuple | list) else model.fit(data)
        values = {} if statistic is None else _check_values(statistic(model))
    last = last_step(model)
    if not hasattr(last, "dos_"):
        raise TypeError(f"Expected an estimator of a density of states, got {type(last).__name__}.")
    doubts = {(each.category, str(each.message)) for each in caught}
    return getattr(last.dos_, "marginal", last.dos_), bool(last.converged_), doubts, values


def _check_values(values: object) -> dict[str, Array]:
    """A fit's own errors are left out, since the scatter of the data sets includes them."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise ValueError(f"statistic must return a dict of numbers by name, got {values!r}.")
    if taken := [name for name in values if name in OWN_NAMES]:
        raise ValueError(f"The result already uses the names {taken}; choose others in statistic.")
    kept = [name for name in values if not (name.endswith("_se") and name[:-3] in values)]
    return {name: np.asarray(values[name], np.float64) for name in kept}
