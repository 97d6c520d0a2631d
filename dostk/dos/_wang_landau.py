"""WangLandauDoS."""

from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from dostk._io.files import PathLike
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._counting import CountedLevels, count_networks
from dostk.dos._ensemble import Ensemble, SampledEnsemble
from dostk.dos._input import read_problem
from dostk.networks import Network
from dostk.networks._cliffs import with_hidden_levels
from dostk.networks._engines import Data
from dostk.networks._sign.classic import ClassicSchedule, run_classic
from dostk.sampling._catalogue import SCHEDULES
from dostk.sampling._drawing import Fit
from dostk.sampling._run import Run
from dostk.sampling._schedule import Schedule
from dostk.sampling._settings import Settings


@stored("WangLandauDoS", FITTED)
class WangLandauDoS(BaseDoS):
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
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers. The default is a perceptron.
    activation : {"sign", "relu"}, default="sign"
        Of the hidden units. A sign is +1 above 0, and otherwise -1.
    weight_values : {"binary", "ternary", "gaussian"} or sequence of int, default="binary"
        Each value is equally likely. Gaussian weights are standard normal, and the entropy is then
        the log of a probability.
    fit_intercept : bool, default=False
        Whether each unit has one more weight, on a constant input.
    intercept_scaling : float, default=1.0
        The value of that constant input. ``intercepts_`` holds it times the weights.
    network : Network or None, default=None
        The hidden layers, in place of ``hidden_layer_sizes`` and ``activation``.
    loss : {"errors", "hinge", "log_loss"}, default="errors"
        The last two are means over rows, as in ``sklearn.metrics``. For them, the outputs are
        divided by the root of the inputs per unit, for each layer after the last sign unit.
    bins : "auto", int or array-like, default="auto"
        For a loss, or weighted errors that lie on no grid: the number of bins, or evenly spaced
        edges. They do not bias ``thermodynamics``.
    class_weight : dict, "balanced" or None, default=None
        What a row of each class counts for. Weighted errors are a sum over rows.
    classes : array-like or None, default=None
        All the labels, if ``y`` lacks some: ``[-1, 1]`` allows labels that are all +1.
    init : list of networks or None, default=None
        Known networks, each like ``coefs_`` or, with biases, like ``coefs_ + intercepts_``. Their
        levels are not empty, and the run does not converge before it has linked them to the bulk.
        They do not bias the counts.
    min_log_probability : float or "auto", default="auto"
        The floor: levels with a lower log probability are not measured. "auto" is -50 for
        a loss, ``-30 - 2 n_samples ln(n_classes)`` for the errors of Gaussian weights, and
        otherwise none.
    tol : float, default=0.05
        The run stops when no level's entropy has a larger standard error, in nats. The time
        grows as ``1 / tol**2``.
    schedule : {"adaptive", "anneal", "classic"} or ClassicSchedule, default="adaptive"
        "anneal" is for deep spectra, usually with a ``tol`` of about 1; it ignores ``n_windows``.
        The classic one is the published protocol. It has one walker and no error estimate, and
        ignores ``tol``, ``n_walkers``, ``n_windows`` and ``n_jobs``.
    energy_range : (float, float) or None, default=None
        The lowest and highest level wanted. The walk still bridges to the bulk, so the entropy
        stays absolute. Other levels are NaN. With ``(0, 0)``, annealing a large ±1 ReLU network
        takes a faster path.
    n_walkers : int, "auto" or "cores", default="auto"
        Walkers per window, rounded up to a multiple of 16; "auto" is 32. Each 16 are one task.
        **To use more than two cores, pass "cores"**, which takes enough for ``n_jobs``; the result
        then depends on that. The walkers must average three round trips, so more walkers suit a
        small ``tol``. Under annealing, this is the number of independent populations, and "auto"
        is 16.
    n_windows : int or "auto", default="auto"
        Overlapping energy windows, with replica exchange. "auto" is 1, which has been the fastest
        wherever it was measured.
    max_steps : int or "auto", default="auto"
        The most proposals, over all walkers. "auto" is some ten minutes of one core:
        ``2e13 / (n_samples + 100)`` for ±1 sign networks, and a sixteenth for the classic schedule.
    max_time : float or None, default=None
        The most seconds for this call of ``fit``. Setting up, which takes a second or two at a
        million weights, counts but is not cut short.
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

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (),
        *,
        activation: str = "sign",
        weight_values: Any = "binary",
        fit_intercept: bool = False,
        intercept_scaling: float = 1.0,
        network: Network | None = None,
        loss: str = "errors",
        bins: Any = "auto",
        class_weight: Any = None,
        classes: ArrayLike | None = None,
        init: Any = None,
        min_log_probability: float | str = "auto",
        tol: float = 0.05,
        schedule: str | ClassicSchedule = "adaptive",
        energy_range: tuple[float, float] | None = None,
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
        self.activation = activation
        self.weight_values = weight_values
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.network = network
        self.loss = loss
        self.bins = bins
        self.class_weight = class_weight
        self.classes = classes
        self.init = init
        self.min_log_probability = min_log_probability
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
        run = with_hidden_levels(count_networks(schedule, data, self, settings), data, problem.rows)
        self.dos_: Any = run.density(data.quantity)
        self._keep(run, data, problem.classes)
        self.converged_ = run.has_converged("network", energy_range=self.energy_range)
        return self

    def _keep(self, run: Run, data: Data, classes: Array) -> None:
        measurement = run.measurement
        self._data, self._voters = data, measurement.best_states
        self._levels, self._learned = CountedLevels.of(run), measurement.memory
        self.coefs_, self.classes_ = data.architecture.split(self._voters[0])[0], classes
        self.min_log_probability_ = measurement.floors.anywhere
        self.n_steps_, self.n_round_trips_ = measurement.n_steps, measurement.n_round_trips
        self.resumed_from_step_ = measurement.resumed_from_step

    def _ensemble(self) -> Ensemble:
        curve, rarest = (
            getattr(self.dos_, "marginal", self.dos_),
            getattr(self._levels, "rarest", None),
        )
        fit = Fit(Settings.of(self), self.n_steps_, self.converged_, self._learned, rarest)
        return SampledEnsemble(self._data, curve, self._levels, fit)


def _schedule_of(given: Any) -> Schedule:
    if isinstance(given, ClassicSchedule):
        return partial(run_classic, given)
    if not isinstance(given, str) or given not in (*SCHEDULES, "classic"):
        raise ValueError(
            f"schedule must be 'adaptive', 'anneal', 'classic' or a ClassicSchedule, got {given!r}."
        )
    return partial(run_classic, ClassicSchedule()) if given == "classic" else SCHEDULES[given]
