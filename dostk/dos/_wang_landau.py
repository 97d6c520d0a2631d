"""WangLandauDoS: parameters, budgets, checkpoints and fitted attributes around a schedule."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from dostk._core.archive import archived
from dostk._core.checks import check_int, check_limit, check_real, check_verbose, is_auto
from dostk._core.files import PathLike
from dostk._core.fitting import all_or_nothing
from dostk._core.parallel import Workers, count_jobs
from dostk._core.progress import Progress
from dostk._core.running import (
    SLICE_SECONDS,
    Checkpoint,
    check_checkpointing,
    fingerprint,
    run_job,
)
from dostk._core.simd import LANES, Array
from dostk._core.streams import RandomState, make_generator
from dostk.dos._adaptive import AdaptiveWalk
from dostk.dos._base import BaseDoS
from dostk.dos._classic import ClassicSchedule, ClassicState, ClassicWalk
from dostk.dos._compass import make_compasses
from dostk.dos._outcome import Outcome, conclude
from dostk.dos._problem import Dataset, Problem, make_dataset
from dostk.dos._result import DensityOfStates
from dostk.dos._sampling import Sampler
from dostk.dos._state import AdaptiveState

AUTO_WALKERS = 32
MAX_WALKERS = 2**16
MAX_WINDOWS = 64
MAX_WALKER_BYTES = 16 * 2**30
# A proposal costs about as much as (rows + OVERHEAD_IN_ROWS) row updates.
OVERHEAD_IN_ROWS = 100
AUTO_ROW_UPDATES = 2 * 10**13
CLUSTER_SLICE_SECONDS = 0.6

Walk = TypeVar("Walk", AdaptiveWalk, ClassicWalk)


@archived("WangLandauDoS")
class WangLandauDoS(BaseDoS):
    """Count the ±1 networks that make each number of errors, by flat-histogram sampling.

    Every weight is ±1 and there are no biases. A hidden unit outputs +1 if its input is above 0,
    else -1. Two classes have one output, and above 0 means ``classes_[1]``; more classes have one
    output each, and the first largest wins. The energy E is the number of misclassified rows.

    The adaptive schedule learns weights under which walkers visit all levels, freezes them, and
    reweights the visits. Independent walkers give each level a standard error.

    As a classifier, it predicts by the vote of networks from the lowest level found.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers. The default is a perceptron.
    tol : float, default=0.05
        The run stops when no level's entropy has a larger standard error, in nats. The time
        grows as ``1 / tol**2``.
    schedule : {"adaptive", "classic"} or ClassicSchedule, default="adaptive"
        The classic one is the published protocol. It has one walker and no error estimate, and
        ignores ``tol``, ``n_walkers``, ``n_windows`` and ``n_jobs``.
    energy_range : (int, int) or None, default=None
        The lowest and highest level wanted. The walk still bridges to the bulk, so the entropy
        stays absolute. Other levels are NaN.
    n_walkers : int or "auto", default="auto"
        Walkers per window, rounded up to a multiple of 16; "auto" is 32. Each 16 are one task,
        so **to use more than two cores, set this to 16 times their number**. Every walker must
        make three round trips, so more walkers suit a small ``tol``.
    n_windows : int or "auto", default="auto"
        Overlapping energy windows, with replica exchange. "auto" is 1, which has been the fastest
        wherever it was measured.
    max_steps : int or "auto", default="auto"
        The most proposals, over all walkers. "auto" is ``2e13 / (n_samples + 100)``, some ten
        minutes of one core; a sixteenth of that for the classic schedule.
    max_time : float or None, default=None
        The most seconds for this call of ``fit``.
    checkpoint_dir : str, path or None, default=None
        A folder in which the run is saved as it goes, and from which it resumes. Many runs can
        share it. It needs an integer ``random_state``.
    n_jobs : int or None, default=None
        Threads, or workers of the active joblib backend. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same result every time.
    verbose : int, default=0
        1 shows a progress bar with the present error against ``tol``.

    Attributes
    ----------
    dos_ : DensityOfStates
        The entropy of each level, with standard errors.
    coefs_ : list of ndarray
        A network of the lowest level found, as ±1 matrices of shape (n_below, n_above).
    classes_ : ndarray of shape (n_classes,)
        The labels.
    converged_ : bool
        False if the budget ran out first; a ``ConvergenceWarning`` then names the doubtful levels.
    n_steps_ : int
        The proposals made, over all walkers.
    n_round_trips_ : int
        The journeys from the bulk to the least visited level that lie behind the estimate.
    resumed_from_step_ : int
        The proposals that a checkpoint supplied; 0 for a fresh run.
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

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (),
        *,
        tol: float = 0.05,
        schedule: str | ClassicSchedule = "adaptive",
        energy_range: tuple[int, int] | None = None,
        n_walkers: int | str = "auto",
        n_windows: int | str = "auto",
        max_steps: int | str = "auto",
        max_time: float | None = None,
        checkpoint_dir: PathLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.tol = tol
        self.schedule = schedule
        self.energy_range = energy_range
        self.n_walkers = n_walkers
        self.n_windows = n_windows
        self.max_steps = max_steps
        self.max_time = max_time
        self.checkpoint_dir = checkpoint_dir
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the density of states.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. The network has no biases, so centre them if need be.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        network, rows, labels, classes = self._read(X, y)
        wanted = mark_range("energy_range", self.energy_range, len(rows))
        data = make_dataset(network, rows, labels, len(rows))
        outcome = self._run(data, wanted, classes)
        self.dos_: Any = DensityOfStates(
            *self._entropies(outcome.log_share[:, 0], outcome.se[:, 0], wanted), network.n_weights
        )
        self._warn(outcome, wanted)
        return self

    def _classic_schedule(self) -> ClassicSchedule | None:
        if isinstance(self.schedule, ClassicSchedule):
            return self.schedule
        if not isinstance(self.schedule, str) or self.schedule not in ("adaptive", "classic"):
            raise ValueError(
                f"schedule must be 'adaptive', 'classic' or a ClassicSchedule, "
                f"got {self.schedule!r}."
            )
        return ClassicSchedule() if self.schedule == "classic" else None

    def _count_blocks(self) -> int:
        if is_auto(self.n_walkers):
            return AUTO_WALKERS // LANES
        return -(-check_int("n_walkers", self.n_walkers, 1, MAX_WALKERS, "'auto'") // LANES)

    def _budget(self, n_rows: int, classic: bool) -> int:
        steps: Any = self.max_steps
        if is_auto(steps):
            return AUTO_ROW_UPDATES // (n_rows + OVERHEAD_IN_ROWS) // (LANES if classic else 1)
        whole = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
        return min(check_int("max_steps", whole, also="'auto'"), 2**62)

    def _run(self, data: Dataset, wanted: Array, classes: Array) -> Outcome:
        """Run the schedule and set every fitted attribute but ``dos_``."""
        schedule = self._classic_schedule()
        tol = check_real("tol", self.tol, 0, strict=True)
        budget = self._budget(len(data.rows), schedule is not None)
        n_blocks = self._count_blocks()
        windows = 1 if is_auto(self.n_windows) else self.n_windows
        n_windows = check_int("n_windows", windows, 1, MAX_WINDOWS, "'auto'")
        if self.max_time is not None:
            check_real("max_time", self.max_time, 0, strict=True, also="None")
        count_jobs(self.n_jobs)
        check_checkpointing(self.checkpoint_dir, self.random_state)
        rng, problem = make_generator(self.random_state, "walk"), Problem(data)
        voting = rng.spawn(1)[0]

        if schedule is not None:
            single = self._walk(
                lambda state: ClassicWalk(problem, state, schedule, budget),
                ClassicState.start(problem, wanted, rng),
                (data, wanted, astuple(schedule)),
            )
            outcome = single.conclude()
        else:
            _check_memory(problem, n_blocks * n_windows * LANES)
            with Workers(self.n_jobs, n_blocks, problem) as workers:
                walk = self._walk(
                    lambda state: AdaptiveWalk(problem, state, workers, tol, budget),
                    AdaptiveState.start(problem, wanted, n_blocks, n_windows, rng),
                    (data, wanted, (n_blocks, n_windows)),
                    CLUSTER_SLICE_SECONDS if workers.remote else SLICE_SECONDS,
                )
            outcome = conclude(walk, voting)
        self.n_round_trips_ = outcome.n_round_trips
        self._keep(data, classes, outcome.voters)
        return outcome

    def _walk(
        self,
        make: Callable[[Any], Walk],
        fresh: Any,
        identity: tuple[Dataset, Array, tuple[Any, ...]],
        slice_seconds: float = SLICE_SECONDS,
    ) -> Walk:
        """Resume the walk that ``make`` builds from a state, or start it, and run it."""
        walk, checkpoint = make(fresh), None
        if self.checkpoint_dir is not None:
            data, wanted, settings = identity
            arrays = (data.rows, data.factors, data.labels, data.reference, wanted)
            key = fingerprint(
                *arrays, data.network.sizes, data.n_train, settings, self.random_state
            )
            # A checkpoint that has gone further than this run would is of no use to it. It is
            # left for the run that it belongs to, and this one gets a file of its own.
            for name in (key, fingerprint(key, self.tol, self.max_steps)):
                checkpoint = Checkpoint(self.checkpoint_dir, "dos", name)
                stored = checkpoint.read()
                resumed = walk if stored is None else make(stored)
                if not resumed.has_overshot():
                    walk = resumed
                    break
        resumed_from = walk.n_steps
        with Progress(type(self).__name__, check_verbose(self.verbose)) as progress:
            run_job(
                walk,
                progress,
                first_slice=10**4 // walk.problem.n_rows,
                slice_seconds=slice_seconds,
                max_time=self.max_time,
                checkpoint=checkpoint,
            )
        self.converged_, self.n_steps_ = walk.converged, walk.n_steps
        self.resumed_from_step_ = resumed_from
        return walk

    def _entropies(self, log_share: Array, se: Array, wanted: Array) -> tuple[Array, Array]:
        entropy = log_share + self._data.network.n_weights * math.log(2)
        entropy[~wanted] = np.nan
        return entropy, np.where(np.isfinite(entropy), se, np.nan)

    def _shortcut(self) -> str:
        return "narrow energy_range"

    def _warn(self, outcome: Outcome, wanted: Array) -> None:
        limit = "max_steps" if outcome.finished else "max_time"
        if not self.converged_:
            message = (
                f"{type(self).__name__} reached {limit} after {self.n_steps_:,} steps, before it "
                f"converged. {outcome.doubt} Raise {limit} or tol, or {self._shortcut()}."
            )
        elif not np.isfinite(outcome.log_share[wanted]).any():
            found = np.flatnonzero(np.isfinite(outcome.log_share).any(axis=1))
            self.converged_ = False
            ranges = [
                f"{k}={v}" for k, v in self.get_params().items() if "range" in k and v is not None
            ]
            message = (
                f"No network was found in {' and '.join(ranges)}. The walk found levels "
                f"from {found[0]} to {found[-1]}."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=4)

    @contextmanager
    def _sampler(self, wanted: Array, rng: np.random.Generator) -> Iterator[Sampler]:
        sampler = Sampler(self._data, wanted, self._count_blocks(), rng)
        least = 10**11 // (self._data.n_train + OVERHEAD_IN_ROWS)
        with (
            Workers(self.n_jobs, self._count_blocks(), sampler.problem) as workers,
            Progress("Drawing networks", check_verbose(self.verbose)) as progress,
        ):
            sampler.equilibrate(workers, max(20 * self.n_steps_, least), progress)
            yield sampler

    def _draw_from_level(self, energy: int, n: int, rng: np.random.Generator) -> Array:
        with self._sampler(self._curve().energies == energy, rng) as sampler:
            return sampler.from_level(energy, n)

    def _draw_from_all_levels(self, n: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        with self._sampler(np.isfinite(self._curve().entropy), rng) as sampler:
            return sampler.from_all_levels(n)


def mark_range(name: str, ends: Any, largest: int) -> Array:
    """Mark the numbers from 0 to ``largest`` that lie within a user's range."""
    numbers = np.arange(largest + 1)
    if ends is None:
        return numbers >= 0
    if np.shape(ends) != (2,):
        raise ValueError(f"{name} must be None or (low, high), got {ends!r}.")
    low = check_int(f"The low end of {name}", ends[0], 0, largest)
    high = check_int(f"The high end of {name}", ends[1], low)
    return (low <= numbers) & (numbers <= min(high, largest))


def _check_memory(problem: Problem, n_walkers: int) -> None:
    network = problem.network
    sums = 4 * problem.columns.shape[1] * (sum(network.sizes[1:]) + 5)
    each = sums + 5 * network.n_weights + 8 * make_compasses(problem).n_cells
    advice = "Lower n_walkers or n_windows."
    check_limit("bytes for the walkers", n_walkers * each, MAX_WALKER_BYTES, advice)
