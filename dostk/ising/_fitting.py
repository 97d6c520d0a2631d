"""A fit by any method, and the reasons to doubt it."""

import math
from typing import NamedTuple

import numpy as np

from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import ApproximationWarning
from dostk.ising import _exact
from dostk.ising._boltzmann import Boltzmann
from dostk.ising._data import Data
from dostk.ising._model import Terms, centred, sampling_errors
from dostk.ising._penalty import Penalty
from dostk.ising._pseudolikelihood import fit_pseudolikelihood
from dostk.ising._sampler import NOT_CROSSED, Sampler

AUTO_TOL = {"exact": 1e-6, "pseudolikelihood": 0.02, "pcd": 0.7}
WARM_UP_ITERATIONS = 40
# A model does not resemble its data if a mean or a connected correlation is off by this much, and
# by this many sampling errors.
LARGEST_GAP, LARGEST_SCORE = 0.15, 6
RESEMBLANCE_SWEEPS = 20


class Settings(NamedTuple):
    method: str
    penalty: Penalty
    tol: float
    max_iter: int
    sweeps: tuple[int, int]
    aim: float = 1.0  # the share of tol that Boltzmann learning tries to reach


class Report(NamedTuple):
    n_iter: int
    doubt: str  # empty if the fit converged
    gap: float  # between the model and the optimum, in sampling errors (RMS)


def fit_model(
    data: Data, start: Terms | None, settings: Settings, sampler: Sampler, progress: Progress
) -> tuple[Terms, Report]:
    method, penalty, tol, max_iter, sweeps, aim = settings
    noise, more, detail, gap = 1 / math.sqrt(data.n_samples), "max_iter", "", 0.0
    if method == "exact":
        model, n_iter, converged = _exact.fit_exact(
            data.moments, start, penalty, tol * noise, max_iter, progress
        )
    elif method == "pseudolikelihood":
        model, n_iter, converged = fit_pseudolikelihood(
            data, penalty, tol * noise, max_iter, progress
        )
    else:
        if start is None:
            rough = 3 * AUTO_TOL["pseudolikelihood"] * noise
            start = fit_pseudolikelihood(data, penalty, rough, WARM_UP_ITERATIONS, progress)[0]
        fit = Boltzmann(data, penalty, sampler).fit(
            start, aim * tol, max_iter, sweeps, sampler.rng, progress
        )
        model, n_iter, converged = fit.model, max(fit.n_iter, 1), fit.error <= tol
        gap = fit.gap
        if not fit.crossed:
            doubt = (
                f"PairwiseIsing has not converged: {NOT_CROSSED}. Raise alpha, or use fewer spins."
            )
            return model, Report(n_iter, doubt, math.inf)
        more = "max_iter or n_chains"
        detail = f" Its moments are off by {fit.error:.2g} sampling errors (RMS)."
    doubt = (
        f"PairwiseIsing did not reach tol={tol:g} in {n_iter} iterations.{detail} "
        f"Raise {more}, or alpha."
    )
    return model, Report(n_iter, "" if converged else doubt, gap)


def warn_if_unlike_data(data: Data, model: Terms, sampler: Sampler, names: list[object]) -> None:
    if cause := _difference(data, model, sampler, names):
        warn(ApproximationWarning, cause)


def _difference(data: Data, model: Terms, sampler: Sampler, names: list[object]) -> str:
    """Say where a model that was not fitted to the moments is far from them; or return ""."""
    if len(model.matrix) <= _exact.AUTO_SPINS:
        ours, n_drawn = _exact.exact_moments(model).matrix, math.inf
    elif sampler.settle(model):
        ours, n_drawn = sampler.moments(model, RESEMBLANCE_SWEEPS).matrix, len(sampler)
    else:
        return f"Whether the model resembles its data is unknown: {NOT_CROSSED}."
    theirs: Array = data.moments.matrix
    errors = sampling_errors(theirs, 1 / (1 / data.n_samples + 1 / n_drawn))
    gaps = np.abs(centred(ours - theirs, theirs.diagonal()))
    gaps *= (gaps > LARGEST_GAP) & (gaps > LARGEST_SCORE * errors)
    if not gaps.any():
        return ""
    worst = np.diag(gaps.diagonal()) if gaps.diagonal().any() else gaps
    i, j = np.unravel_index(worst.argmax(), worst.shape)
    what = f"spin {names[i]!r} is on" if i == j else f"spins {names[i]!r} and {names[j]!r} agree"
    return (
        f"The model does not resemble its data: {what} in {(1 + ours[i, j]) / 2:.0%} of its "
        f"samples, and in {(1 + theirs[i, j]) / 2:.0%} of the rows. Pseudolikelihood matches the "
        "moments only if the data are pairwise; use method='auto'."
    )
