"""WangLandauDoS."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._counting import CountedLevels, count_networks
from dostk.dos._input import read_problem
from dostk.dos._parameters import SampledNetworks, described
from dostk.networks._cliffs import Hazards
from dostk.networks._data import Data
from dostk.networks._engines import model_of
from dostk.networks._sign.classic import ClassicSchedule, run_classic
from dostk.sampling._budget import Budget
from dostk.sampling._catalogue import SCHEDULES, draw_sampled
from dostk.sampling._drawing import Draws, Fit, Order
from dostk.sampling._run import Run
from dostk.sampling._schedule import Schedule
from dostk.sampling._settings import Settings


@stored("WangLandauDoS", FITTED)
@described
@dataclass(eq=False, repr=False, kw_only=True)
class WangLandauDoS(BaseDoS, SampledNetworks):
    """Count the networks that make each number of errors, by sampling.

    By default every weight is ±1, units are signs and there are no biases. Two classes have one
    output, and above 0 means ``classes_[1]``; more classes have one output each, and the first
    largest wins. No layer is rescaled. The energy E is the number of misclassified rows, or a loss.

    The adaptive schedule learns a bias under which walkers visit all levels, freezes it, and
    reweights the visits. Independent walkers give each level a standard error. Annealing cools
    independent populations from random networks down to the lowest level; it is the faster where
    that level lies hundreds of nats deep.

    As a classifier, it predicts by the vote of networks from the lowest level found.

    Parameters
    ----------
    schedule : {"adaptive", "anneal", "classic"} or ClassicSchedule, default="adaptive"
        "anneal" is for deep spectra, at ``tol=1`` and often an ``rtol``; it ignores ``n_windows``.
        The classic one is the published protocol. It has one walker and no error estimate, and
        ignores ``tol``, ``n_walkers``, ``n_windows`` and ``n_jobs``.

    Attributes
    ----------
    dos_ : DensityOfStates
        The entropy of each level, with standard errors.
    coefs_ : list of ndarray
        A network of the lowest level found. Dense layers have the shape (n_below, n_above), and
        convolutions (out, in, height, width).
    classes_ : ndarray of shape (n_classes,)
        The labels.
    converged_ : bool
        False if the budget ran out first, or if the rows may hide levels from the walk. A
        warning from :mod:`dostk.exceptions` then names the doubtful levels.
    n_steps_ : int
        The proposals made, over all walkers.
    n_round_trips_ : int
        The journeys from the bulk to the least visited level that lie behind the estimate; 0 under
        annealing, which goes one way.
    resumed_from_step_ : int
        The proposals that a checkpoint supplied; 0 for a fresh run.
    min_log_probability_ : float
        The floor that was used.
    n_features_in_ : int
        The number of features.

    See Also
    --------
    ExactDoS : Enumeration, for small networks.

    Examples
    --------
    >>> from dostk import WangLandauDoS
    >>> from dostk.datasets import make_teacher
    >>> X, y = make_teacher(30, 41, random_state=0)
    >>> model = WangLandauDoS(tol=0.05, random_state=0).fit(X, y)
    >>> model.converged_, model.dos_.min_energy, bool(model.dos_.entropy_se.max() <= 0.05)
    (True, 0, True)
    """

    schedule: str | ClassicSchedule = "adaptive"

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the density of states.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. Without biases, centre them if need be.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            What each row's error or loss counts for.

        Returns
        -------
        self
            The fitted estimator.
        """
        settings, schedule = Settings.of(self), _schedule_of(self.schedule)
        problem = read_problem(self, X, y, sample_weight)
        data = problem.data(fastest=schedule not in SCHEDULES.values())  # classic has one engine
        run = count_networks(schedule, Hazards(data, problem.rows), self, settings)
        self._keep_run(run, data, problem.classes, energy_range=self.energy_range)
        return self

    def _keep_run(self, run: Run, data: Data, classes: Array, **ranges: object) -> None:
        outcome = run.outcome(data.quantity, "network", **ranges)
        self._keep(outcome._replace(states=run.measurement.best_states), data, classes)
        self._levels, self._learned = CountedLevels.of(run), outcome.memory
        self.min_log_probability_ = run.measurement.floors.anywhere

    def _draw(self, order: Order, budget: Budget, rng: np.random.Generator) -> Draws:
        model = model_of(self._data.training_part(), self._levels.binning.levels)
        fit = Fit(Settings.of(self, budget), self.n_steps_, self.converged_, self._levels.rarest)
        return draw_sampled(model, order, fit, self._learned, rng)


def _schedule_of(given: object) -> Schedule:
    if isinstance(given, ClassicSchedule):
        return partial(run_classic, given)
    if not isinstance(given, str) or given not in (*SCHEDULES, "classic"):
        raise ValueError(
            f"schedule must be 'adaptive', 'anneal', 'classic' or a ClassicSchedule, got {given!r}."
        )
    return partial(run_classic, ClassicSchedule()) if given == "classic" else SCHEDULES[given]
