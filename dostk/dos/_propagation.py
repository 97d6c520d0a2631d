"""ExpectationPropagationDoS."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_sample_weight, validate_data

from dostk._density.assembly import Census, density_of
from dostk._density.binning import Binning, binning_of_errors
from dostk._density.density_of_states import DensityOfStates
from dostk._density.thermodynamics import Spectrum
from dostk._io.schema import stored
from dostk._runtime.running import Checkpoint, check_checkpointing, fingerprint
from dostk._simd.arrays import Array
from dostk._validation.checks import check_int, check_limit, name_runs
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.dos._input import read_rows
from dostk.dos._parameters import Limited, Weights, described
from dostk.exceptions import ApproximationWarning, NotConvergedWarning
from dostk.networks import _options
from dostk.networks._problem import row_weights
from dostk.sampling._budget import Budget
from dostk.theory import _approximation
from dostk.theory._cooling import Annealer, Cooling
from dostk.theory._gaussian import Gaussian, Sites
from dostk.theory._propagation import Perceptron

MAX_ROWS = 30_000
MAX_ENTRIES = 2 * 10**8
MAX_SMALLER_SIDE = 10_000
# Real weights of rows are rounded to whole units: this many in all, or at least so many per row.
UNITS, UNITS_PER_ROW = 200_000, 40


@stored("Posterior", "rows sites intercept")
@dataclass(frozen=True, eq=False)
class Posterior:
    """The Gaussian over the weights at the lowest temperature reached."""

    rows: Array
    sites: tuple[Array, ...]
    intercept: float


@stored(
    "ExpectationPropagationDoS",
    "resumed_ dos_ betas_ log_partitions_ magnetization_ classes_ converged_ n_iter_ _posterior",
)
@described
@dataclass(eq=False, repr=False, kw_only=True)
class ExpectationPropagationDoS(ClassifierMixin, BaseEstimator, Limited, Weights):
    """Approximate the density of states of a two-class perceptron with thousands of weights.

    Expectation propagation gives ln Z at each temperature, by treating the weights as jointly
    Gaussian. That holds for correlated rows too, but not for few weights or a few dominant
    features, and then there is a warning. **The result has no error bar**: where a problem is small
    enough, measure it with :class:`WangLandauDoS`.

    As a classifier it is the Bayes point: the mean of the networks with the fewest errors.

    Parameters
    ----------
    tol : float, default=0.003
        The RMS mismatch of the moments, in standard deviations, that counts as a fixed point. It
        says nothing of how good the approximation is.
    max_iter : int, default=200
        The most updates at one temperature.
    max_time : float or None, default=None
        The most seconds. The update under way is finished.
    checkpoint_dir : str, path or None, default=None
        A folder in which the run is saved as it goes, and from which it resumes.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    dos_ : DensityOfStates
        Marked ``approximate``, with NaN for ``entropy_se``. The entropy is ``-inf`` where less than
        one network is expected, and NaN on levels that were not reached.
    betas_, log_partitions_ : ndarray
        The finite inverse temperatures that were solved, from 0 up, and ln Z at each.
    magnetization_ : ndarray of shape (n_weights,)
        Each weight's mean at the lowest temperature reached. A bias comes last.
    classes_ : ndarray of shape (2,)
        The labels.
    converged_ : bool
        False if a temperature had no fixed point or time ran out; a ``ConvergenceWarning`` says
        which.
    n_iter_ : int
        The updates made in this call.
    resumed_ : bool
        Whether it went on from a checkpoint.
    n_features_in_ : int
        The number of features.

    Examples
    --------
    >>> from dostk import ExpectationPropagationDoS
    >>> from dostk.datasets import make_teacher
    >>> dos = ExpectationPropagationDoS().fit(*make_teacher(150, 301, random_state=0)).dos_
    >>> dos
    <DensityOfStates: 150 rows, 301 weights, approximate>
    >>> round(float(dos.entropy[0]) / 301, 1)
    0.4
    """

    tol: float = 0.003
    max_iter: int = 200
    verbose: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.classifier_tags.poor_score = False, True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dos_")

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Approximate the density of states.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels, of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            What each row's error counts for.

        Returns
        -------
        self
            The fitted estimator.
        """
        budget = Budget.of(self)
        values = _options.check_weight_values(self.weight_values)
        intercept = _options.check_intercept(self.fit_intercept, self.intercept_scaling)
        rows, targets = validate_data(self, X, y)
        _check_size(*rows.shape)
        classes, labels = _options.read_labels(targets, self.classes, None)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(classes)} classes. "
                "WangLandauDoS takes any number."
            )
        given = _check_sample_weight(
            sample_weight, rows, dtype=np.float64, ensure_non_negative=True
        )
        weights = row_weights(labels, classes, given, self.class_weight)
        costs = np.ones(len(rows)) if weights is None else weights
        binning = binning_of_errors(costs)
        unit = (
            binning.levels.width
            if binning.edges is None
            else costs.sum() / max(UNITS, UNITS_PER_ROW * len(costs))
        )
        # A row of zeros has the same outcome for every network.
        blank = ~rows.any(axis=1) & (not intercept)
        used, certain = (costs > 0) & ~blank, float(costs[blank] @ labels[blank])
        if not used.any():
            raise ValueError("Every row is zero or has no weight, so there is nothing to count.")
        whole = np.maximum(np.rint(costs[used] / unit), 1).astype(np.int64)
        rows, signs = rows if used.all() else rows[used], 2.0 * labels[used] - 1
        perceptron = _approximation.make_perceptron(rows, signs, unit * whole, values, intercept)
        whole = np.rint(perceptron.costs / unit).astype(np.int64)

        sample = _approximation.random_errors(perceptron, whole)
        sides, self.n_iter_ = self._cool(perceptron, unit**2 * (sample.var() + 0.01), budget)
        result = _approximation.invert(perceptron, sides, whole, sample)
        n_weights, energies = perceptron.rows.shape[1], certain + unit * np.arange(whole.sum() + 1)
        log_volume = n_weights * math.log(len(values)) if values else 0.0
        self.dos_ = _curve(
            result.entropy, energies, binning, n_weights, log_volume, weights is None
        )
        betas, log_partitions, _ = np.reshape(sides[0].points, (-1, 3)).T
        self.betas_, self.classes_ = betas[np.isfinite(betas)], classes
        self.log_partitions_ = log_partitions[np.isfinite(betas)] - self.betas_ * certain
        means = sides[0].means
        self.magnetization_ = np.full(n_weights, perceptron.prior[0]) if means is None else means
        self._posterior = Posterior(perceptron.rows, tuple(sides[0].last), intercept)
        self.converged_ = all(side.ending in ("cold", "void") for side in sides)
        _warn(self.dos_, perceptron, sides, result)
        return self

    def _cool(
        self, perceptron: Perceptron, variance: float, budget: Budget
    ) -> tuple[list[Cooling], int]:
        most, checkpoint = check_int("max_iter", self.max_iter), None
        state = fresh = Annealer.start(perceptron)
        check_checkpointing(self.checkpoint_dir, 0)
        if self.checkpoint_dir is not None:
            arrays = perceptron.rows, perceptron.thresholds, perceptron.costs, perceptron.values
            key = fingerprint(*arrays, budget.tolerance.tol, most)
            checkpoint = Checkpoint(self.checkpoint_dir, "ep", key)
            state = checkpoint.read() or state
        annealer = Annealer(perceptron, state, variance, budget.tolerance.tol, most)
        budget.run(annealer, checkpoint)
        self.resumed_ = state is not fresh
        return state, annealer.n_updates

    def _with_intercept(self, X: ArrayLike) -> Array:
        rows, intercept = read_rows(self, X).astype(np.float64), self._posterior.intercept
        rows = np.column_stack([rows, np.full(len(rows), intercept)]) if intercept else rows
        return rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)

    def predict(self, X: ArrayLike) -> Array:
        """Return the class that the mean weights give each row of ``X``."""
        positive = self._with_intercept(X) @ self.magnetization_ > 0
        return np.asarray(self.classes_[positive.astype(np.intp)])

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the approximate share of the best networks that vote for each class.

        That is for new rows; on the training rows it is too cautious. Each call costs about as
        much as one update of the fit.
        """
        rows = self._with_intercept(X)
        gaussian = Gaussian(self._posterior.rows, Sites(*self._posterior.sites))
        z = rows @ self.magnetization_ / np.sqrt(np.maximum(gaussian.variances_along(rows), 1e-12))
        return np.column_stack([ndtr(-z), ndtr(z)])


def _check_size(n_rows: int, n_features: int) -> None:
    advice = "Use fewer rows or features."
    check_limit("rows", n_rows, MAX_ROWS, advice)
    check_limit("rows × features", n_rows * n_features, MAX_ENTRIES, advice)
    check_limit("rows and features at once", min(n_rows, n_features), MAX_SMALLER_SIDE, advice)


def _curve(
    entropy: Array, energies: Array, binning: Binning, n_weights: int, volume: float, plain: bool
) -> DensityOfStates:
    """Gather the entropies of these energies in the levels or bins that the sampler would use."""
    if not np.isnan(entropy).any() and entropy.max() > -np.inf:
        entropy = entropy + volume - np.logaddexp.reduce(entropy)
    census = Census.plain(np.clip(energies, 0, binning.energies[-1]), entropy, entropy * np.nan)
    lines = None if np.isnan(entropy).any() else Spectrum.of_levels(energies, entropy, census.se)
    census = census._replace(lines=lines, approximate=True)
    return density_of(census, binning, n_weights, volume, "errors" if plain else "weighted_errors")


def _warn(
    dos: DensityOfStates,
    perceptron: Perceptron,
    sides: list[Cooling],
    result: _approximation.Approximation,
) -> None:
    for side in sides:
        if side.ending not in ("cold", "void"):
            cause = "found no fixed point" if side.ending else "reached max_time"
            names = None if dos.quantity == "errors" else dos.energies
            missing = name_runs(np.flatnonzero(np.isnan(dos.entropy)), names=names)
            warn(
                NotConvergedWarning,
                f"Expectation propagation did not converge: it {cause} at beta = {side.beta:.3g}. "
                f"These levels are left as NaN: {missing or 'none'}.",
            )
            break
    if result.void:
        warn(
            ApproximationWarning,
            "The approximate entropy turns negative, as it does past the capacity or a teacher's "
            "transition. Those levels are given as -inf, though single networks such as a teacher "
            "may lie there, and the levels next to them are unreliable.",
        )
    if cause := _approximation.doubt(perceptron, sides, result):
        warn(
            ApproximationWarning,
            f"The Gaussian picture of expectation propagation is unreliable here: {cause}. Check "
            "with WangLandauDoS or ExactDoS.",
        )
