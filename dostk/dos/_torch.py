"""TorchDoS."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Bunch, ClassifierTags, RegressorTags, Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from dostk._density import volumes
from dostk._density.binning import Range, check_range
from dostk._io.schema import stored
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, drawing_generator
from dostk._torch.loading import import_torch
from dostk._torch.records import SampledModule
from dostk._validation.checks import check_flag, check_int, check_limit, check_real, is_auto
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.dos._parameters import Limited, Running, described
from dostk.exceptions import ApproximationWarning, NotConvergedWarning
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Fit
from dostk.sampling._settings import Settings

if TYPE_CHECKING:
    from torch.nn import Module

LOSSES = ("errors", "log_loss", "squared_error")
AUTO_MEMORY = 2**31
MAX_DRAWN_WEIGHTS = 10**9


@stored("TorchDoS", "dos_ classes_ converged_ max_beta_ n_steps_ resumed_from_step_ _sampled")
@described
@dataclass(eq=False, repr=False)
class TorchDoS(BaseEstimator, Running, Limited):
    """Measure how much of a torch module's prior has each number of errors, or each loss.

    It draws parameters from the prior and, where that does not reach deep enough, anneals them with
    gradient moves. The same curve gives the fraction of solutions, the evidence, the volume of a
    basin and the learning coefficient.

    Parameters
    ----------
    module : torch.nn.Module
        Every parameter that requires a gradient is sampled, in evaluation mode. The module itself
        is never changed.
    loss : {"errors", "log_loss", "squared_error"} or callable, default="errors"
        The energy: a count, the mean cross-entropy of logits, the mean over rows and outputs, or
        ``function(outputs, y)`` giving a scalar tensor. For the first two, a single output means
        two classes, and above 0 is the second.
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
    device : str or torch.device, default="cpu"
        Where to compute.
    max_memory : int or "auto", default="auto"
        The bytes that the chains and their gradients may take. "auto" is 2 GiB.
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
    converged_ : bool
        False if the budget ran out first; a ``ConvergenceWarning`` then says what is doubtful.
    max_beta_ : float
        The value of ``max_beta``; ``inf`` for errors.
    n_steps_, resumed_from_step_ : int
        The draws and trajectories made, and those of them that a checkpoint held.
    """

    module: "Module"
    _: KW_ONLY
    loss: Any = "errors"
    prior: object = "he"
    local: bool = False
    max_beta: float | str = "auto"
    tol: float = 0.5
    rtol: float = 0.0
    energy_range: Range | None = None
    device: object = "cpu"
    max_memory: int | str = "auto"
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
        return self.loss in LOSSES[:2]

    def _params_without_code(self) -> dict[str, object]:
        """A file keeps the text of a distribution; the fit has what it needs of it as arrays."""

        def plain(value: object) -> object:
            if isinstance(value, Mapping):
                return {name: plain(each) for name, each in value.items()}
            return value if isinstance(value, str | Real) else repr(value)

        loss = None if callable(self.loss) else self.loss
        return {
            "module": None,
            "loss": loss,
            "prior": plain(self.prior),
            "device": str(self.device),
        }

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the density of states.

        Parameters
        ----------
        X : array-like or tensor of shape (n_samples, ...)
            The rows, in the shape that the module takes. They are cast as it needs.
        y : array-like or tensor of shape (n_samples, ...)
            Their labels or targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        import_torch("TorchDoS")
        from dostk._torch import networks, reading, schedule

        if not callable(self.loss) and self.loss not in LOSSES:
            raise ValueError(f"loss must be one of {LOSSES} or a function, got {self.loss!r}.")
        settings, ends = Settings.of(self), check_range(self.energy_range)
        local, device = check_flag("local", self.local), reading.check_device(self.device)
        rows, targets = self._read_rows(X, reset=True), _read_targets(y)
        if len(targets) != len(rows):
            raise ValueError(f"X has {len(rows)} rows, but y has {len(targets)}.")
        beta = len(rows) if is_auto(self.max_beta) else self.max_beta
        beta = check_real("max_beta", beta, 0, strict=True, also="'auto'")
        memory = AUTO_MEMORY if is_auto(self.max_memory) else self.max_memory
        memory = int(check_real("max_memory", memory, 0, strict=True, also="'auto'"))

        with _using_torch():
            module = reading.check_module(self.module)
            options = self.loss, self.prior, local, beta, device, memory, settings.n_populations
            read = reading.read(module, rows, targets, *options)
            problem, fitting = read.problem, schedule.Fitting(read, settings)
            if problem.task.loss == "errors":
                result, beta = fitting.count_errors(self.energy_range, ends, local), math.inf
            else:
                result = fitting.measure_loss(beta, ends)
            kept = result.spectrum, result.voters, networks.signature(problem, result.voters)
        sizes = problem.batch, read.size, read.most_threads
        self._sampled = SampledModule(
            problem.task, *kept, result.ladder, result.units, sizes, module, problem.function
        )
        if read.classes is not None:
            self.classes_ = read.classes
        elif hasattr(self, "classes_"):
            del self.classes_
        self.dos_, self.converged_, self.max_beta_ = result.dos, result.converged, beta
        self.n_steps_, self.resumed_from_step_ = result.n_steps, result.resumed_from
        return self

    def _read_rows(self, X: ArrayLike, reset: bool) -> Array:
        X = _from_tensor(X)
        options = {"allow_nd": True, "ensure_2d": np.ndim(X) > 1, "copy": reset}
        rows: Array = validate_data(self, X, reset=reset, **options)
        return rows

    def _problem(self, module: "Module | None", loss: Any = None) -> tuple[Any, Any]:
        """Return the fitted problem, and the module in its own precision."""
        from dostk._torch import networks, reading

        fit = self._sampled
        if module is None and fit.module is None:
            raise ValueError("A file holds no code, so pass the module again, as module=.")
        module = fit.module if module is None else reading.check_module(module)
        function = (loss or fit.function) if fit.task.loss == "loss" else None
        return networks.rebuild(fit, module, function, reading.check_device(self.device)), module

    def _mean_outputs(self, X: ArrayLike, module: "Module | None") -> Array:
        check_is_fitted(self)
        rows, fitted = self._read_rows(X, reset=False), self._sampled.task.X
        if fitted.dtype.kind != "f" and np.any(rows % 1):
            raise ValueError("X must hold whole numbers, as it did in fit.")
        with _using_torch():
            from dostk._torch.networks import mean_outputs

            problem, _ = self._problem(module)
            rows = rows.astype(np.float64 if fitted.dtype.kind == "f" else np.int64)
            return mean_outputs(problem, self._sampled.voters, rows)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike, module: "Module | None" = None) -> Array:
        """Return the networks' votes for each class or, for the log loss, their mean probabilities.

        The arguments are those of :meth:`predict`.
        """
        return self._mean_outputs(X, module)

    def predict(self, X: ArrayLike, module: "Module | None" = None) -> Array:
        """Predict with up to 63 networks of the lowest level found or, for a loss, of ``max_beta``.

        Parameters
        ----------
        X : array-like or tensor of shape (n_samples, ...)
            The rows.
        module : torch.nn.Module or None, default=None
            Needed only after :func:`dostk.load`, because files hold no code.

        Returns
        -------
        ndarray
            The likeliest labels or, for other losses, the mean outputs.
        """
        outputs, task = self._mean_outputs(X, module), self._sampled.task
        if task.loss in LOSSES[:2]:
            return np.asarray(self.classes_[outputs.argmax(axis=1)])
        flat = task.loss == "squared_error"
        return outputs.reshape(len(outputs), *task.y.shape[1:]) if flat else outputs

    def score(self, X: ArrayLike, y: ArrayLike, module: "Module | None" = None) -> float:
        """Return the accuracy of :meth:`predict` or, if it gives no labels, its R²."""
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        return float(metric(_read_targets(y), self.predict(X, module)))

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
        fit, n, budget = (
            self._sampled,
            check_int("n", n),
            Budget.for_drawing(self, max_steps, max_time, verbose),
        )
        check_limit("weights to draw", n * self.dos_.n_weights, MAX_DRAWN_WEIGHTS)
        ends, log_probability = self._bin_of(check_real("energy", energy))
        rng = drawing_generator(random_state, self.random_state, "networks")
        walk = Fit(Settings.of(self, budget), self.n_steps_, self.converged_)
        with _using_torch():
            from dostk._torch import networks, reading

            problem, module = self._problem(module, loss)
            if fit.task.loss == "loss" and problem.function is None:
                raise ValueError("A file holds no code, so pass the loss again, as loss=.")
            problem.batch, size, most_threads = fit.sizes
            read = reading.Reading(problem, None, size, most_threads)
            states = networks.draw_states(read, fit, walk, ends, log_probability, n, rng)
            return networks.state_dicts(problem, module, states)

    def _bin_of(self, energy: float) -> tuple[tuple[float, float], float]:
        """Return the ends of a level or bin that was found, and its log probability."""
        dos, edges = self.dos_, self.dos_.bin_edges
        lows, highs = (dos.energies,) * 2 if edges is None else (edges[:-1], edges[1:])
        found = np.isfinite(dos.entropy)
        if not len(held := np.flatnonzero(found & (lows <= energy) & (energy <= highs))):
            span = f"{lows[found][0]:g} to {highs[found][-1]:g}" if found.any() else "none"
            raise ValueError(
                f"The fit found no network with the energy {energy:g}. It measured {span}."
            )
        return (float(lows[held[-1]]), float(highs[held[-1]])), float(dos.entropy[held[-1]])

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
        if dos._spectrum is None and counted.any():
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


@contextmanager
def _using_torch() -> Iterator[None]:
    import_torch("TorchDoS")
    from dostk._torch.paths import forget_graphs
    from dostk._torch.running import steady_torch

    try:
        with steady_torch():
            yield
    finally:
        forget_graphs()


def _from_tensor(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    short = values.is_floating_point() and values.element_size() < 4
    return (values.float() if short else values).detach().cpu().numpy()


def _read_targets(y: ArrayLike) -> Array:
    if y is None:
        raise ValueError("TorchDoS requires y to be passed, but the target y is None.")
    options = {"ensure_2d": False, "allow_nd": True, "dtype": None, "input_name": "y"}
    targets: Array = check_array(_from_tensor(y), **options)
    return np.array(targets.tolist()) if targets.dtype.hasobject else targets
