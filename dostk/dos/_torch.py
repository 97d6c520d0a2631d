"""TorchDoS."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Bunch, ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dostk._density import volumes
from dostk._density.binning import Range, check_range
from dostk._density.measurement import N_BEST_STATES
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._torch.records import IGNORED, Inputs, SampledModule, arrays_of, is_for_classes
from dostk._validation.checks import check_flag, check_int, check_limit, check_real, is_auto
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.dos._modules import ModuleEstimator, using_torch
from dostk.dos._parameters import described
from dostk.exceptions import ApproximationWarning, NotConvergedWarning
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Draws, Fit
from dostk.sampling._settings import Settings

if TYPE_CHECKING:
    from torch.nn import Module

    from dostk._torch.problem import Problem

LOSSES = ("errors", "log_loss", "squared_error", "module")
# The arrays as long as a state that a chain needs, and that a network which a fit keeps needs.
ARRAYS_PER_CHAIN, ARRAYS_PER_VOTER = 12, 3
MAX_DRAWN_WEIGHTS = 10**9


@stored(
    "TorchDoS",
    "dos_ classes_ center_loss_ converged_ max_beta_ n_steps_ resumed_from_step_ _sampled",
)
@described
@dataclass(eq=False, repr=False)
class TorchDoS(ModuleEstimator):
    """Measure how much of a torch module's prior has each number of errors, or each loss.

    It draws parameters from the prior and, where that does not reach deep enough, anneals them with
    gradient moves. The same curve gives the fraction of solutions, the evidence, the volume of a
    basin and the learning coefficient.

    Parameters
    ----------
    loss : {"errors", "log_loss", "squared_error", "module"} or callable, default="errors"
        The energy: a count, or a loss as for :class:`LocalLearningCoefficient`. For the first two,
        a single output means two classes, and above 0 is the second. A loss of ``inf`` marks
        parameters that have no weight.
    prior : {"he", "torch"}, float, Distribution or dict, default="he"
        "he" is normal, of variance 2 / fan-in, and "torch" is uniform within 1 / sqrt(fan-in), both
        for a layer's bias too. Under these, normalisation layers keep their present parameters. A
        number is a normal's standard deviation. A dict gives one of these by parameter name.
    local : bool, default=False
        Whether to centre the prior on the module's present parameters.
    max_beta : float or "auto", default="auto"
        The largest inverse temperature of a loss. "auto" is the number of rows, which for the log
        loss is the Bayes posterior. Errors ignore it, and go on to the lowest level.
    tol : float, default=0.5
        The run stops when no level from the bulk down, and for a loss no ln Z up to ``max_beta``,
        has a larger standard error, in nats.
    rtol : float, default=0.0
        They may have the error ``tol`` plus this fraction of their own size. Above 0, annealing
        also heats back, which gives an error bar at any depth.
    energy_range : (float, float) or None, default=None
        The lowest and highest energy wanted; other levels are NaN. For errors, ``(0, 0)`` is much
        faster than the whole curve.
    n_walkers : int, "auto" or "cores", default="auto"
        The number of independent populations, rounded up to a multiple of 16. "auto" is 16, and
        "cores" is 16 for each two of ``n_jobs``.
    max_steps : int or "auto", default="auto"
        The most draws and trajectories. "auto" is about an hour of one core or, with a
        ``max_time``, no limit.

    Attributes
    ----------
    dos_ : DensityOfStates
        Its entropy is the log of a probability. Above the bulk it goes as far as the draws reach.
        The bins of a loss narrow toward its minimum.
    classes_ : ndarray of shape (n_classes,)
        For errors and the log loss: the label of each output. Whole numbers from 0 name outputs, as
        in torch; other labels must all be present, and are taken in sorted order.
    center_loss_ : float
        With ``local=True``: the energy of the module's present parameters.
    converged_ : bool
        False if the budget ran out first; a ``ConvergenceWarning`` then says what is doubtful.
    max_beta_ : float
        The value of ``max_beta``; ``inf`` for errors.
    n_steps_, resumed_from_step_ : int
        The draws and trajectories made, and those of them that a checkpoint held.
    """

    _: KW_ONLY
    loss: Any = "errors"
    prior: object = "he"
    local: bool = False
    max_beta: float | str = "auto"
    tol: float = 0.5
    rtol: float = 0.0
    energy_range: Range | None = None
    n_walkers: int | str = "auto"
    max_steps: int | str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = (
                "classifier",
                ClassifierTags(poor_score=True),
            )
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        return tags

    def _classifies(self) -> bool:
        return self.loss in LOSSES[:2] or is_for_classes(self.loss)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the density of states.

        Parameters
        ----------
        X, y
            The rows, and their labels or targets, as in :meth:`LocalLearningCoefficient.fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        settings, ends = Settings.of(self), check_range(self.energy_range)
        local, data = check_flag("local", self.local), self._read_data(X, y, LOSSES)
        n_rows = max(map(len, arrays_of(data[0]).values()))
        beta = n_rows if is_auto(self.max_beta) else self.max_beta
        beta = check_real("max_beta", beta, 0, strict=True, also="'auto'")
        n_arrays = ARRAYS_PER_CHAIN * settings.n_populations + ARRAYS_PER_VOTER * N_BEST_STATES
        self._forget("classes_", "center_loss_")

        with using_torch(self):
            from dostk._torch import networks, schedule

            read, module = self._read_module(data, self.prior, local, beta, n_arrays)
            problem, fitting = read.problem, schedule.Fitting(read, settings)
            if local:
                self.center_loss_ = problem.energies(
                    0 * problem.noise(0, 1, problem.n_sites)
                ).item()
            if problem.task.loss == "errors":
                result, beta = fitting.count_errors(self.energy_range, ends, local), math.inf
            else:
                result = fitting.measure_loss(beta, ends)
            kept = result.spectrum, result.voters, networks.signature(problem, result.voters)
        sizes = problem.batch, read.size, read.most_threads
        function = self.loss if callable(self.loss) else None
        self._sampled = SampledModule(
            problem.task, *kept, result.ladder, result.units, sizes, module, function
        )
        if read.classes is not None:
            self.classes_ = read.classes
        self.dos_, self.converged_, self.max_beta_ = result.dos, result.converged, beta
        self.n_steps_, self.resumed_from_step_ = result.n_steps, result.resumed_from
        return self

    def _problem(self, module: "Module | None", loss: Any = None) -> tuple["Problem", "Module"]:
        """Return the fitted problem, and the module in its own precision."""
        from dostk._torch import modules, networks, reading

        fit = self._sampled
        if module is None and fit.module is None:
            raise ValueError("A file holds no code, so pass the module again, as module=.")
        module = fit.module if module is None else modules.check_module(module)
        function = (loss or fit.function) if fit.task.loss == "loss" else None
        return networks.rebuild(fit, module, function, reading.check_device(self.device)), module

    def _new_rows(self, X: Any, y: Any = None) -> tuple[Inputs, Array | None]:
        check_is_fitted(self)
        (rows, targets), fitted = self._read_rows(X, y, reset=False), self._sampled.task.X
        if isinstance(rows, np.ndarray) and isinstance(fitted, np.ndarray):
            if fitted.dtype.kind != "f" and np.any(rows % 1):
                raise ValueError("X must hold whole numbers, as it did in fit.")
            rows = rows.astype(np.float64 if fitted.dtype.kind == "f" else np.int64)
        return rows, targets

    def _mean_outputs(self, X: Any, module: "Module | None") -> Array:
        rows, voters = self._new_rows(X)[0], self._sampled.voters
        with using_torch(self):
            from dostk._torch.networks import outputs_of

            outputs = outputs_of(*self._problem(module), voters, rows, hasattr(self, "classes_"))
            return np.asarray(sum(outputs)) / len(voters)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, module: "Module | None" = None) -> Array:
        """Return the networks' votes for each class or, for the log loss, their mean probabilities.

        The arguments are those of :meth:`predict`.
        """
        return self._mean_outputs(X, module)

    def predict(self, X: Any, module: "Module | None" = None) -> Array:
        """Predict with up to 63 networks of the lowest level found or, for a loss, of ``max_beta``.

        Parameters
        ----------
        X : array, tensor, dict, Dataset or DataLoader
            The rows.
        module : torch.nn.Module or None, default=None
            Needed only after :func:`dostk.load`, because files hold no code.

        Returns
        -------
        ndarray
            The likeliest labels or, for other losses, the mean outputs.
        """
        outputs, task = self._mean_outputs(X, module), self._sampled.task
        if hasattr(self, "classes_"):
            return np.asarray(self.classes_[outputs.argmax(axis=-1)])
        flat = task.loss == "squared_error"
        return outputs.reshape(len(outputs), *task.y.shape[1:]) if flat else outputs

    def score(self, X: Any, y: Any = None, module: "Module | None" = None) -> float:
        """Return the accuracy of :meth:`predict` or, if it gives no labels, its R²."""
        check_is_fitted(self)
        rows, targets = self._read_rows(X, y, reset=False)
        if targets is None:
            raise ValueError("score needs y, or an X that holds the labels.")
        predicted = self.predict(
            rows if isinstance(rows, dict) else X if y is not None else rows, module
        )
        if not hasattr(self, "classes_"):
            return float(r2_score(targets, predicted))
        counted = (targets != IGNORED) | (predicted.ndim == 1)
        return float(accuracy_score(targets[counted], predicted.reshape(targets.shape)[counted]))

    def sample_networks(
        self,
        energy: float,
        n: int = 1,
        *,
        module: "Module | None" = None,
        loss: Any = None,
        random_state: RandomState = None,
        max_steps: int | str = "auto",
        max_time: float | None = None,
        verbose: int | None = None,
    ) -> list[dict[str, Any]]:
        """Draw networks from the prior, given their level or bin. Deep ones may repeat.

        Parameters
        ----------
        energy : int or float
            A level that the fit found, or any loss within a bin.
        n : int, default=1
            How many to draw.
        module, loss : default=None
            Needed only after :func:`dostk.load`: the module, and a loss that is a function.
        random_state, max_steps, max_time, verbose
            As in :meth:`dostk.WangLandauDoS.sample_networks`.

        Returns
        -------
        list of dict
            For the module's ``load_state_dict``.
        """
        check_is_fitted(self)
        budget = Budget.for_drawing(self, max_steps, max_time, verbose)
        rng = drawing_generator(random_state, self.random_state, "networks")
        with using_torch(self):
            from dostk._torch.networks import state_dicts

            problem, module = self._problem(module, loss)
            drawn = self._draw(
                problem, check_real("energy", energy), check_int("n", n), budget, rng
            )
            return state_dicts(problem, module, drawn.states)

    def _draw(
        self, problem: "Problem", energy: float, n: int, budget: Budget, rng: np.random.Generator
    ) -> Draws:
        from dostk._torch import networks, reading

        check_limit("weights to draw", n * self.dos_.n_weights, MAX_DRAWN_WEIGHTS)
        if (fit := self._sampled).task.loss == "loss" and problem.function is None:
            raise ValueError("A file holds no code, so pass the loss again, as loss=.")
        problem.batch, size, most_threads = fit.sizes
        read = reading.Reading(problem, None, size, most_threads, [])
        walk = Fit(Settings.of(self, budget), self.n_steps_, self.converged_)
        return networks.draw_states(read, fit, walk, *self._bin_of(energy)[1:], n, rng)

    def _bin_of(self, energy: float) -> tuple[int, tuple[float, float], float]:
        """Return the number, the ends and the log probability of a level or bin that was found."""
        dos, edges = self.dos_, self.dos_.bin_edges
        lows, highs = (dos.energies,) * 2 if edges is None else (edges[:-1], edges[1:])
        found = np.isfinite(dos.entropy)
        if not len(held := np.flatnonzero(found & (lows <= energy) & (energy <= highs))):
            span = f"{lows[found][0]:g} to {highs[found][-1]:g}" if found.any() else "none"
            raise ValueError(
                f"The fit found no network with the energy {energy:g}. It measured {span}."
            )
        level = int(held[-1])
        return level, (float(lows[level]), float(highs[level])), float(dos.entropy[level])

    def log_probability_below(self, energy: ArrayLike) -> Bunch:
        """Return ln P(E <= energy) under the prior, between the edges of bins too.

        Parameters
        ----------
        energy : float or array-like
            Numbers of errors, or losses.

        Returns
        -------
        Bunch
            ``value`` and ``se``, shaped like ``energy``. Below all that was seen, they are ``-inf``
            and ``inf``. In the lowest bin of a loss the error may exceed ``tol``.
        """
        check_is_fitted(self)
        energies, dos = np.asarray(energy, np.float64), self.dos_
        if np.isnan(energies).any():
            raise ValueError(f"energy must hold numbers, got {energy!r}.")
        counted = np.isnan(dos.entropy[dos.energies <= energies.max(initial=-np.inf)])
        if counted.any() and (dos._spectrum is None or np.isfinite(dos._spectrum.cuts).any()):
            raise ValueError(
                f"ln P(E <= {energies.max():g}) needs all levels up to that, but energy_range left "
                "some out."
            )
        result = volumes.log_probability_below(self._sampled.spectrum, energies.ravel())
        return Bunch(**{name: each.reshape(energies.shape)[()] for name, each in result.items()})

    def learning_coefficient(self, beta: float | None = None) -> Bunch:
        """Return the slope of the mean loss against 1 / beta, from ``beta / 10`` to ``beta``.

        As beta grows, it tends to the learning coefficient λ, by which the volume with a loss
        within ε of the least goes as ε^λ. With ``local=True`` it is the local one.

        Parameters
        ----------
        beta : float or None, default=None
            At most ``max_beta``, which None means. There, it warns if λ has not levelled off.

        Returns
        -------
        Bunch
            ``value`` and ``se``, which is ``inf`` if the run has not converged. ``later`` is the
            slope over the second half of the decade, and ``levelled_off`` says whether it agrees.
        """
        check_is_fitted(self)
        if self._sampled.task.loss == "errors":
            raise ValueError("A learning coefficient needs a loss, and this fit counted errors.")
        beta = self.max_beta_ if beta is None else check_real("beta", beta, 0, strict=True)
        if beta > self.max_beta_ * (1 + 1e-9):
            raise ValueError(f"beta must be at most max_beta, {self.max_beta_:g}, got {beta:g}.")
        result = volumes.learning_coefficient(self._sampled.spectrum, beta)
        result.levelled_off &= result.value - 3 * result.se < 0.51 * self.dos_.n_weights
        if not self.converged_:
            result.se, result.levelled_off = math.inf, False
            warn(
                NotConvergedWarning,
                "The run has not converged, so the learning coefficient has no error bar. A "
                "hurried run tends to give one that is too high.",
            )
        elif beta >= self.max_beta_ * (1 - 1e-9) and not result.levelled_off:
            warn(
                ApproximationWarning,
                f"The learning coefficient has not levelled off at max_beta={beta:g}: it is "
                f"{result.value:.4g} over the last decade, but {result.later:.4g} over its second "
                "half. The error bar is not that of the limit. Raise max_beta.",
            )
        return result
