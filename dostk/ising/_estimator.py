"""PairwiseIsing."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from dostk._binary.counts import divergence_from_counts
from dostk._binary.density import BinaryDensity
from dostk._binary.rows import BinaryRows, states_of
from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array, row_batches
from dostk._simd.streams import RandomState, drawing_generator, make_generator
from dostk._validation import checks
from dostk._validation.fitting import all_or_nothing
from dostk._validation.warning import warn
from dostk.exceptions import NotConvergedWarning, UndersampledWarning
from dostk.ising import _errors, _exact, _given
from dostk.ising._averages import Averages, exact_averages, sampled_averages, settle_or_warn
from dostk.ising._chains import sweep_cost
from dostk.ising._data import Data
from dostk.ising._expectation_maximisation import Seen, fit_around
from dostk.ising._fitting import AUTO_TOL, Report, Settings, fit_model, warn_if_unlike_data
from dostk.ising._marginal_likelihood import coverage, marginal_log_weights
from dostk.ising._model import Terms, join, log_weights
from dostk.ising._penalty import Penalty
from dostk.ising._sampler import Sampler

MAX_SPINS = 2000
MAX_CHAINS = 2**20
AUTO_CHAINS = 1024
AUTO_SWEEPS = 10
ITERATIONS_PER_ROUND = 360  # between two completions of missing values
COST_PER_ITERATION = 10**9 // 16
THERMAL_NAMES = ("log_partition", "energy", "heat_capacity", "entropy")


@stored(
    "PairwiseIsing",
    "couplings_ fields_ synchrony_ method_ n_iter_ converged_",
    "_anchors _evidence _centre _coding _seed _cache",
)
class PairwiseIsing(BinaryDensity):
    """The maximum-entropy model of binary data with given means and pair correlations.

    With spins s = ±1, ``ln p(s) = sum_{i<j} J_ij s_i s_j + h . s - ln Z``. The K-pairwise model of
    Tkačik et al. (2014) adds a term V(K), which also matches the share of rows with K spins on.

    Beyond 20 spins, all that is fitted, drawn or averaged comes from chains that jump between the
    model's modes. Where they could not be shown to, there is a ``ConvergenceWarning``.

    Parameters
    ----------
    method : {"auto", "exact", "pcd", "pseudolikelihood"}, default="auto"
        "exact" maximises the likelihood by enumeration, for up to 24 spins. "pcd" does so by
        Boltzmann learning with persistent chains, from the pseudolikelihood's estimate, for up to
        2,000. "auto" is "exact" up to 20 spins and "pcd" beyond. "pseudolikelihood" is fast, but
        matches the moments only if the data are truly pairwise, and warns if it is far from them.
    synchrony : bool, default=False
        Whether to fit the K-pairwise model. "pseudolikelihood" cannot.
    missing : {"error", "marginalize"}, default="error"
        "marginalize" maximises the likelihood of the values that are neither NaN nor masked. That
        is unbiased if whether a value is missing does not depend on that value.
    alpha : float or "auto", default="auto"
        The strength of an L2 penalty on the mean log-likelihood, which pulls toward independent
        spins with the data's means. "auto" is ``1 / n_samples``, which keeps constant and
        duplicated columns finite.
    n_chains : int or "auto", default="auto"
        Persistent chains, rounded up to a multiple of 16. "auto" is 1,024; the thesis has 64.
    n_sweeps : int or "auto", default="auto"
        The sweeps of each chain per iteration of "pcd". The thesis has 10. "auto" starts there,
        and doubles when noise stalls the fit, as long as sweeps are cheap.
    max_iter : int, default=1000
        The most iterations.
    tol : float or "auto", default="auto"
        The gradient at which to stop, in units of the data's sampling error. For "pcd" it is the
        RMS z-score of the model's moments against the data's, and "auto" is 0.7. The other methods
        go on to 0.02 and 1e-6.
    binarize : float, default=0.5
        Values above it are +1.
    n_jobs : int or None, default=None
        Threads for the chains. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same result every time.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_features, n_features)
        J, symmetric and with a zero diagonal.
    fields_ : ndarray of shape (n_features,)
        h.
    synchrony_ : ndarray of shape (n_features + 1,) or None
        V. Its linear and quadratic parts could as well be in h and J; ``alpha`` shares them out.
    method_ : str
        The method used.
    converged_ : bool
        Whether ``tol`` was reached; if not, there was a ``ConvergenceWarning``.
    n_iter_ : int
        The iterations made.
    n_features_in_ : int
        The number of spins.

    Examples
    --------
    >>> import numpy as np
    >>> from dostk import PairwiseIsing
    >>> X = np.repeat([[0, 0], [1, 1], [0, 1], [1, 0]], [400, 400, 100, 100], axis=0)
    >>> model = PairwiseIsing(alpha=0).fit(X)
    >>> bool(np.isclose(model.couplings_[0, 1], np.log(2)))
    True
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        synchrony: bool = False,
        missing: str = "error",
        alpha: float | str = "auto",
        n_chains: int | str = "auto",
        n_sweeps: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        binarize: float = 0.5,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.synchrony = synchrony
        self.missing = missing
        self.alpha = alpha
        self.n_chains = n_chains
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.tol = tol
        self.binarize = binarize
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    @classmethod
    def from_parameters(
        cls,
        couplings: ArrayLike,
        fields: ArrayLike,
        synchrony: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Return a model that can sample and score, without a fit. Its rows are coded ±1.

        Parameters
        ----------
        couplings : array-like of shape (n_features, n_features)
            J for spins of ±1: symmetric, with a zero diagonal.
        fields : array-like of shape (n_features,)
            h.
        synchrony : array-like of shape (n_features + 1,) or None, default=None
            V, for a K-pairwise model.
        **params
            The estimator's parameters, such as ``random_state``.

        Returns
        -------
        PairwiseIsing
            A model that counts as fitted, with ``method_="given"``.
        """
        model = cls(synchrony=synchrony is not None, **params)
        arrays = _given.check_parameters(couplings, fields, synchrony, MAX_SPINS)
        model.couplings_, model.fields_, model.synchrony_ = arrays
        model.method_, model.n_iter_, model.converged_ = "given", 0, True
        model.n_features_in_, model._coding = len(model.fields_), np.array([-1, 1])
        model._anchors = np.random.default_rng(0).random((AUTO_CHAINS, len(model.fields_))) < 0.5
        model._evidence = None
        model._remember(None)
        return model

    @all_or_nothing
    def fit(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the couplings and fields.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            0/1, ±1 or boolean rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How often each row was seen. The sum takes the place of the number of rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        checks.check_option("missing", self.missing, ("error", "marginalize"))
        rows = BinaryRows.validate(self, X, fitting=True)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, rows.X, dtype=np.float64, ensure_non_negative=True
            )
        method = self._method(rows.shape[0], rows.shape[1], weights)
        data = Data.of(rows.bits(), weights, self.synchrony)
        settings, n_chains = self._settings(method, data, rows.missing)
        names = getattr(self, "feature_names_in_", np.arange(rows.shape[1])).tolist()
        rng, order = make_generator(self.random_state, "ising"), data.bits
        covered = None if rows.missing is None else coverage(rows.missing, weights)
        _given.warn_of_poor_data(data, rows.missing, covered, names, settings.penalty.alpha)
        with (
            Threads(self.n_jobs, n_chains) as threads,
            Progress("PairwiseIsing", checks.check_verbose(self.verbose)) as progress,
        ):
            sampler = Sampler(data.some_rows(AUTO_CHAINS, rng), n_chains, rng, threads)

            def refit(data: Data, start: Terms | None) -> tuple[Terms, Report]:
                # A round moves the target by less than tol, and the model must follow.
                sampler.anchors = data.some_rows(AUTO_CHAINS, rng)
                most = (
                    settings.max_iter
                    if start is None
                    else min(settings.max_iter, ITERATIONS_PER_ROUND)
                )
                closer = settings._replace(aim=0.25, max_iter=most)
                return fit_model(data, start, closer, sampler, progress)

            if rows.missing is None or not np.average(rows.missing.any(axis=1), weights=weights):
                model, (n_iter, doubt, gap) = fit_model(data, None, settings, sampler, progress)
                seen = Seen(np.ones(()), "")
            else:
                data, model, (n_iter, doubt, gap), seen = fit_around(
                    data, rows.missing, refit, settings, sampler
                )
            if settings.method == "pseudolikelihood" and not doubt:
                warn_if_unlike_data(data, model, sampler, names)

        self.couplings_ = join(model.matrix, np.zeros(len(names)))
        self.fields_ = model.matrix.diagonal().copy()
        self.synchrony_: Array | None = model.synchrony.copy() if self.synchrony else None
        self.method_, self.n_iter_, self.converged_ = settings.method, n_iter, not doubt
        self._anchors = sampler.anchors
        factors, drift = _errors.serial_dependence(Data(order, weights, data.moments), rows.missing)
        self._centre = settings.penalty.means, data.n_samples
        n_seen = data.n_samples * seen.shares / (factors + gap**2)
        self._evidence: Any = settings.penalty.alpha, n_seen, f"{seen.doubt} {drift}".strip()
        self._remember(rows)
        if doubt:
            warn(NotConvergedWarning, doubt)
        return self

    def _method(self, n_rows: int, n_spins: int, weights: Array | None) -> str:
        checks.check_option("method", method := self.method, ("auto", *AUTO_TOL))
        if method == "auto":
            method = "exact" if n_spins <= _exact.AUTO_SPINS else "pcd"
        if checks.check_flag("synchrony", self.synchrony) and method == "pseudolikelihood":
            raise ValueError("synchrony=True needs method='auto', 'exact' or 'pcd'.")
        checks.check_limit("spins", n_spins, MAX_SPINS, "If X is transposed, pass X.T.")
        if method == "exact":
            checks.check_limit("spins to enumerate", n_spins, _exact.MAX_SPINS, "Use method='pcd'.")
        self._check_values(n_rows * n_spins)
        if weights is not None and not weights.any():
            raise ValueError("Every sample_weight is zero.")
        return method

    def _settings(self, method: str, data: Data, missing: Array | None) -> tuple[Settings, int]:
        n_spins = data.bits.shape[1]
        alpha = 1 / data.n_samples if checks.is_auto(self.alpha) else self.alpha
        tol = AUTO_TOL[method] if checks.is_auto(self.tol) else self.tol
        chain_count = AUTO_CHAINS if checks.is_auto(self.n_chains) else self.n_chains
        n_chains = checks.check_int("n_chains", chain_count, 1, MAX_CHAINS, "'auto'")
        sweeps = AUTO_SWEEPS, max(COST_PER_ITERATION // sweep_cost(n_spins, n_chains), AUTO_SWEEPS)
        if not checks.is_auto(self.n_sweeps):
            sweeps = (checks.check_int("n_sweeps", self.n_sweeps, also="'auto'"),) * 2
        settings = Settings(
            method=method,
            penalty=Penalty.of(checks.check_real("alpha", alpha, 0, also="'auto'"), data, missing),
            tol=checks.check_real("tol", tol, 0, strict=True, also="'auto'"),
            max_iter=checks.check_int("max_iter", self.max_iter),
            sweeps=sweeps,
        )
        return settings, n_chains

    def _model(self) -> Terms:
        check_is_fitted(self)
        synchrony = np.zeros(0) if self.synchrony_ is None else np.asarray(self.synchrony_, float)
        return Terms(join(np.asarray(self.couplings_, np.float64), self.fields_), synchrony)

    def _is_small(self) -> bool:
        return len(self.fields_) <= _exact.AUTO_SPINS or self.method_ == "exact"

    @contextmanager
    def _sampler(self, rng: np.random.Generator) -> Iterator[Sampler]:
        with Threads(self.n_jobs, AUTO_CHAINS) as threads:
            yield Sampler(self._anchors, AUTO_CHAINS, rng, threads)

    def _averages(self, model: Terms, rng: np.random.Generator) -> Averages:
        if self._is_small():
            return exact_averages(model)
        with self._sampler(rng) as sampler:
            return sampled_averages(sampler, model)

    def _partition_and_entropy(self) -> tuple[float, float, float, float]:
        model = self._model()

        def compute(rng: np.random.Generator) -> tuple[float, float, float, float]:
            averages = self._averages(model, rng)
            return averages.log_partition, float(averages.log_partition_se), *averages.entropy

        return self._cached([part for part in model if len(part)], compute)

    @property
    def log_partition_(self) -> float:
        """ln Z, computed on first use: exactly up to 20 spins, and by annealing beyond."""
        return self._partition_and_entropy()[0]

    @property
    def log_partition_se_(self) -> float:
        """The standard error of ``log_partition_``, and so of every score; 0 if it is exact."""
        return self._partition_and_entropy()[1]

    @property
    def entropy_(self) -> float:
        """The model's entropy in nats, computed on first use."""
        return self._partition_and_entropy()[2]

    @property
    def entropy_se_(self) -> float:
        """The standard error of ``entropy_``; 0 if it is exact."""
        return self._partition_and_entropy()[3]

    def _standard_errors(self) -> Array:
        model, n = self._model(), len(self.fields_)
        if self._evidence is None or n > _errors.MOST_SPINS:
            return np.full((n, n), np.nan)
        alpha, n_seen, doubt = self._evidence
        penalty = Penalty.around(alpha, *self._centre)
        if doubt:
            warn(UndersampledWarning, doubt)
        joint = n <= _errors.MOST_JOINT_SPINS and self.method_ != "pseudolikelihood"

        def compute(rng: np.random.Generator) -> Array:
            if joint and self._is_small():
                probabilities = _exact.distribution(model)[0]
                fisher = _exact.means_and_fisher(probabilities, self.synchrony_ is not None)[1]
                return _errors.joint_variances(fisher, penalty)
            bits = self._many_rows(_errors.n_rows_needed(n, joint), rng, "The standard errors")[0]
            if joint:
                return _errors.joint_variances(_errors.sampled_fisher(model, bits), penalty)
            return _errors.spinwise_variances(model, bits, penalty)

        with np.errstate(divide="ignore"):
            return np.sqrt(self._cached(model, compute, "errors") / n_seen)

    @property
    def couplings_se_(self) -> Array:
        """The standard errors of ``couplings_``, computed on first use.

        They allow for correlations between successive rows, as in a recording, and for the
        distance from the optimum at which "pcd" stopped.
        They are NaN beyond 500 spins, and for a model that was not fitted by this version.
        """
        return join(self._standard_errors(), np.zeros(len(self.fields_)))

    @property
    def fields_se_(self) -> Array:
        """The standard errors of ``fields_``; see ``couplings_se_``."""
        return self._standard_errors().diagonal().copy()

    def _many_rows(self, count: int, rng: np.random.Generator, what: str) -> tuple[Array, Array]:
        """Return rows to average over, and groups of them that are independent of each other."""
        model = self._model()
        if self._is_small():
            return _exact_rows(model, count, rng), np.arange(count) % AUTO_CHAINS
        with self._sampler(rng) as sampler:
            settle_or_warn(sampler, model, what)
            looks = sampler.states(model, math.ceil(count / AUTO_CHAINS), AUTO_SWEEPS)
            bits = np.concatenate(list(looks))
        return bits, np.arange(len(bits)) % AUTO_CHAINS

    def thermodynamics(self, beta: ArrayLike, *, random_state: RandomState = None) -> Bunch:
        """Average over the model with all its parameters multiplied by ``beta``.

        The energy is minus the unnormalised log-probability, so ``beta=1`` is the model itself.
        Beyond 20 spins each value has chains of its own; for a fine grid, use ``SystemDoS``.

        Parameters
        ----------
        beta : float or array-like
            Finite inverse temperatures.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        Bunch
            As from :meth:`dostk.DensityOfStates.thermodynamics`. The errors are the sampler's, for
            these parameters: 0 by enumeration, and ``inf`` where the chains did not cross.
        """
        model, betas = self._model(), np.asarray(beta, np.float64)
        if not np.isfinite(betas).all():
            raise ValueError(f"beta must be finite, got {beta!r}.")
        rng, table = drawing_generator(random_state, self.random_state, "thermodynamics"), []
        for value in betas.ravel().tolist():
            of = self._averages(model.times(value), rng)
            energy = (
                (-of.mean / value, of.mean_se / abs(value))
                if value
                else (_given.hottest_energy(model), 0)
            )
            table.append([of[:2], energy, (of.variance, of.variance_se), of.entropy])
        values = np.reshape(table, (*betas.shape, len(THERMAL_NAMES), 2))
        return Bunch(
            **{
                name + ending: values[..., index, column][()]
                for column, ending in enumerate(("", "_se"))
                for index, name in enumerate(THERMAL_NAMES)
            }
        )

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-likelihood of each row of ``X``, in nats.

        Missing values are summed out: exactly up to ten in a row, and beyond by annealing, which
        adds an error of about 0.05 nats or warns.
        """
        model, rows = self._model(), BinaryRows.validate(self, X, fitting=False)
        if rows.missing is None:
            return log_weights(model, rows.bits()) - self.log_partition_
        with Threads(self.n_jobs, rows.shape[0]) as threads:
            rng = np.random.default_rng(self._seed)
            weights = marginal_log_weights(model, rows.bits(), rows.missing, rng, threads)
        return weights - self.log_partition_

    def kl_divergence(self, X: ArrayLike) -> float:
        """Return the divergence of the model from the frequencies of the rows of ``X``, in nats.

        It is too high when many rows are rare, and then there is a warning.
        """
        return divergence_from_counts(self._bits(X), self.score(X))

    def sample(
        self,
        n_samples: int = 1,
        *,
        n_steps: int = 100,
        beta: float = 1.0,
        random_state: RandomState = None,
    ) -> Array:
        """Draw rows: exactly up to 20 spins, and otherwise each from its own chain.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        n_steps : int, default=100
            The least sweeps of each chain, after it has been brought to equilibrium.
        beta : float, default=1.0
            The inverse temperature, by which all parameters are multiplied.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the coding that ``fit`` saw.
        """
        model = self._model().times(checks.check_real("beta", beta))
        rng = self._sampling_generator(n_samples, random_state)
        checks.check_int("n_steps", n_steps)
        if self._is_small():
            return self._decode(_exact_rows(model, n_samples, rng))
        bits = np.empty((n_samples, len(model.matrix)), bool)
        with self._sampler(rng) as sampler:
            settle_or_warn(sampler, model, "The samples")
            for rows in row_batches(*bits.shape, 2**22):
                bits[rows] = sampler.independent_rows(model, rows.stop - rows.start, n_steps)
        return self._decode(bits)


def _exact_rows(model: Terms, count: int, rng: np.random.Generator) -> Array:
    probabilities, _ = _exact.distribution(model)
    return ~states_of(rng.choice(len(probabilities), count, p=probabilities), len(model.matrix))
