"""LocalLearningCoefficient, and its curve over training."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch, Tags

from dostk._density.diagnostics import ChainsApart, Diagnostic, ReachedTolerance
from dostk._density.verdict import passes
from dostk._io.schema import stored
from dostk._runtime.parallel import Workers, count_jobs
from dostk._runtime.running import check_checkpointing, fingerprint
from dostk._simd.streams import make_generator
from dostk._torch.records import arrays_of
from dostk._validation.checks import check_real, is_auto
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.dos._modules import ModuleEstimator, using_torch
from dostk.dos._parameters import described
from dostk.exceptions import ApproximationWarning
from dostk.sampling._budget import Budget
from dostk.sampling._tolerance import Errors, rounded_up

if TYPE_CHECKING:
    from dostk._torch.langevin import Tethering

LOSSES = ("log_loss", "squared_error", "module")
# The arrays as long as a state that the fewest chains need, with their steps and a checkpoint.
N_ARRAYS = 64
AUTO_WORK, MOST_AUTO_STEPS = 12 * 10**13, 4 * 10**6
# The chains have left the basin if their loss has come this part of the way to that of a guess.
TOWARD_CHANCE = 0.5


@stored(
    "LocalLearningCoefficient",
    "value_ se_ converged_ beta_ center_loss_ mean_loss_ distance_ traces_",
    "first_counted_ n_steps_ resumed_from_step_",
)
@described
@dataclass(eq=False, repr=False)
class LocalLearningCoefficient(ModuleEstimator):
    """Estimate the local learning coefficient of a trained torch module (Lau et al. 2023).

    It is ``beta * (<L> - L(w*))``, where L is the mean loss over all rows, w* the module's present
    parameters, and the average is over ``exp(-beta * L(w) - localization * |w - w*|^2 / 2)``.
    Langevin chains measure it, and tune their own step size.

    Parameters
    ----------
    loss : {"log_loss", "squared_error", "module"} or callable, default="log_loss"
        The mean cross-entropy of logits, over rows or over the tokens whose label is not -100; the
        mean over rows and outputs; the ``.loss`` that the module gives when passed ``labels``; or
        ``function(outputs, y)``, such as one of torch's.
    beta : float or "auto", default="auto"
        The inverse temperature, which is devinterp's ``nbeta``. "auto" is n / ln n for n rows.
    localization : float, default=100.0
        The strength γ of the tether. Alone, it lets each parameter stray by 1 / sqrt(γ).
    rtol : float, default=0.03
        The run stops when ``se_ <= tol + rtol * abs(value_)``.
    tol : float, default=0.05
        The error allowed beside that, which matters for a value near 0.
    max_steps : int or "auto", default="auto"
        The most gradients on all rows, over all chains. "auto" is about an hour of one core or,
        with a ``max_time``, no limit.

    Attributes
    ----------
    value_, se_ : float
        The estimate, which is negative if w* is far from a minimum, and its standard error. That
        covers the noise, the start and the step size. It is ``inf`` if the chains have not met.
    converged_ : bool
        False if the budget ran out first; a ``ConvergenceWarning`` then says so.
    beta_ : float
        The value of ``beta``.
    center_loss_, mean_loss_ : float
        L(w*) and <L>.
    distance_ : float
        The root mean square of ``|w - w*|``.
    traces_ : ndarray of shape (n_chains, n_times)
        Each chain's ``beta * (L - L(w*))`` after each step. The even chains start at w*, and the
        odd ones far from it.
    first_counted_ : int
        The first of those steps that counts.
    n_steps_, resumed_from_step_ : int
        The gradients taken, and those of them that a checkpoint held.
    """

    _: KW_ONLY
    loss: Any = "log_loss"
    beta: float | str = "auto"
    localization: float = 100.0
    rtol: float = 0.03
    tol: float = 0.05
    max_steps: int | str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.target_tags.required = True, self.loss != "module"
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the coefficient.

        Parameters
        ----------
        X : array, tensor, dict, Dataset or DataLoader
            The rows. A dict is passed as keywords. The last two give ``(x, y)`` or dicts, and are
            read once. A dict's ``"labels"`` are ``y``.
        y : array-like, tensor or None, default=None
            The labels or targets, unless ``X`` holds them.

        Returns
        -------
        self
            The fitted estimator.
        """
        budget, data = Budget.of(self), self._read_data(X, y, LOSSES)
        check_checkpointing(self.checkpoint_dir, self.random_state)
        n_rows = max(map(len, arrays_of(data[0]).values()))
        beta = n_rows / (math.log(n_rows) or 1) if is_auto(self.beta) else self.beta
        beta = check_real("beta", beta, 0, strict=True, also="'auto'")
        width = check_real("localization", self.localization, 0, strict=True) ** -0.5
        with using_torch(self):
            from dostk._torch import langevin, paths, smoothness

            reading = self._read_module(data, width, True, beta, N_ARRAYS)[0]
            problem, n_chains = reading.problem, langevin.n_chains_of(reading)
            center = float(problem.energies(0 * problem.noise(0, 1, problem.n_sites))[0])
            if center == math.inf:
                raise ValueError("The loss is infinite at the module's present parameters.")
            smoothness.check_smoothness(problem)
            if budget.deadline == math.inf:
                cost = paths.gradient_cost(problem, reading.size, n_chains) // n_chains
                budget = budget._replace(auto_steps=min(AUTO_WORK // cost, MOST_AUTO_STEPS))
            seed = int(make_generator(self.random_state, "tether").integers(2, 2**60))
            n_jobs = min(count_jobs(self.n_jobs), reading.most_threads)
            with Workers(n_jobs, n_chains, problem) as workers:
                job, self.resumed_from_step_ = budget.resume(
                    partial(langevin.Tethering, reading, beta, center, budget, workers),
                    langevin.Tethering.start(seed, n_chains),
                    lambda: fingerprint(*reading.key(), "tether", beta, width, self.random_state),
                    workers.remote,
                )
        self._take_result(job, width)
        return self

    def _take_result(self, job: "Tethering", width: float) -> None:
        from dostk._torch.targets import chance_loss

        (value, se, have_met, _), window, budget = job.estimate(), job.window(), job.budget
        self.value_, self.se_ = value, se if have_met or job.converged else math.inf
        self.beta_, self.center_loss_ = job.beta, job.center_loss
        self.mean_loss_ = job.center_loss + value / job.beta
        self.distance_ = width * math.sqrt(job.chains.trace[window, :, 1].mean())
        self.traces_, self.first_counted_ = job.heights.T, window.start
        self.n_steps_ = job.n_steps

        reasons: list[Diagnostic] = [budget.spent(job.n_steps, job.is_finished())]
        if not have_met:
            reasons.append(ChainsApart(*np.sort(job.heights[window].mean(axis=0))[[0, -1]]))
        elif (rtol := budget.tolerance.least_rtol(Errors(*np.array([[se], [value]])))) < 1:
            reasons.append(ReachedTolerance(rounded_up(rtol)))
        self.converged_ = job.converged or passes(reasons)
        problem = job.reading.problem
        chance = chance_loss(problem.task, problem.function)
        if self.center_loss_ < TOWARD_CHANCE * chance < self.mean_loss_ - self.center_loss_ / 2:
            warn(
                ApproximationWarning,
                f"The chains have left the basin: their loss is {self.mean_loss_:.3g}, where the "
                f"module has {self.center_loss_:.3g} and a constant guess {chance:.3g}. The value "
                "is right, but says little of this minimum. Raise localization or beta.",
            )


def learning_coefficient_curve(
    estimator: LocalLearningCoefficient,
    checkpoints: Mapping[Any, Any],
    X: Any,
    y: Any = None,
    *,
    groups: Mapping[str, Any] | None = None,
) -> Bunch:
    """Estimate the local learning coefficient through training, and for parts of a module.

    Parameters
    ----------
    estimator : LocalLearningCoefficient
        It gives the module and all options. It is not changed, and its budget is for each point.
    checkpoints : dict
        From steps of training to state dicts, or to files of them that ``torch.save`` wrote.
    X, y
        As in :meth:`dostk.LocalLearningCoefficient.fit`.
    groups : dict or None, default=None
        From names to values of ``parameters``. None is the estimator's own.

    Returns
    -------
    Bunch
        ``steps``, in rising order, and the names of the ``groups``. ``value``, ``se`` and
        ``converged`` have the shape (n_groups, n_checkpoints).
    """
    if not isinstance(estimator, LocalLearningCoefficient):
        raise TypeError(f"estimator must be a LocalLearningCoefficient, got {estimator!r}.")
    if not (isinstance(checkpoints, Mapping) and checkpoints):
        raise ValueError("checkpoints must be a dict from steps to state dicts or their files.")
    if groups is not None and not (isinstance(groups, Mapping) and groups):
        raise ValueError("groups must be None, or a dict from names to values of parameters.")
    model, steps = clone(estimator), sorted(checkpoints)
    rows, targets = model._read_data(X, y, LOSSES)
    from dostk._torch.modules import check_module, load_checkpoint, select

    groups = {"all": estimator.parameters} if groups is None else groups
    for parameters in groups.values():
        select(check_module(model.module), parameters)
    for each in checkpoints.values():
        if not isinstance(each, Mapping):
            Path(each).stat()
    results = []
    with Budget.of(model)._replace(title="Checkpoints").progress() as progress:
        for step in steps:
            load_checkpoint(model.module, checkpoints[step], step)
            for parameters in groups.values():
                model.set_params(parameters=parameters).fit(rows, targets if targets.size else None)
                results.append((model.value_, model.se_, model.converged_))
                progress.update(len(results) / len(steps) / len(groups), f"step {step}")
    value, se, converged = np.reshape(results, (len(steps), len(groups), 3)).T
    return Bunch(
        steps=np.array(steps), groups=list(groups), value=value, se=se, converged=converged > 0
    )
