"""PairwiseIsing."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dostk._binary.counts import divergence_from_counts
from dostk._binary.density import BinaryDensity
from dostk._binary.rows import BinaryRows, states_of
from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation import checks
from dostk._validation.fitting import all_or_nothing
from dostk.ising import _exact
from dostk.ising._boltzmann import Boltzmann
from dostk.ising._chains import (
    SETTLING_SWEEPS,
    SPIN_COST,
    Chains,
    annealed_log_partition,
    mean_energy,
)
from dostk.ising._model import join, log_weights, moments_of
from dostk.ising._pseudolikelihood import fit_pseudolikelihood

MAX_SPINS = 2000
MAX_CHAINS = 2**20
AUTO_CHAINS = 1024
AUTO_TOL = {"exact": 1e-6, "pseudolikelihood": 0.02, "pcd": 0.7}
AUTO_SWEEPS = 10
COST_PER_ITERATION = 10**9
WARM_UP_ITERATIONS = 40


@stored(
    "PairwiseIsing", "couplings_ fields_ method_ n_iter_ converged_ _anchors _coding _seed _cache"
)
class PairwiseIsing(BinaryDensity):
    """The maximum-entropy model of binary data with given means and pair correlations.

    With spins s = ±1, ``ln p(s) = sum_{i<j} J_ij s_i s_j + h . s - ln Z``.

    Parameters
    ----------
    method : {"auto", "exact", "pcd", "pseudolikelihood"}, default="auto"
        "exact" maximises the likelihood by enumeration, for up to 24 spins. "pcd" does so by
        Boltzmann learning with persistent chains, from the pseudolikelihood's estimate, for up to
        2,000. "auto" is "exact" up to 20 spins and "pcd" beyond. "pseudolikelihood" is fast, but
        matches the moments only if the data are truly pairwise.
    alpha : float or "auto", default="auto"
        ``alpha / 2`` times the sum of squared parameters is taken from the mean log-likelihood.
        "auto" is ``1 / n_samples``, which keeps constant and duplicated columns finite.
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
        self.alpha = alpha
        self.n_chains = n_chains
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.tol = tol
        self.binarize = binarize
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit the couplings and fields.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            0/1, ±1 or boolean rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        checks.check_option("method", self.method, ("auto", *AUTO_TOL))
        rows = BinaryRows.validate(self, X, fitting=True)
        n_rows, n_spins = rows.shape
        method = self.method
        if method == "auto":
            method = "exact" if n_spins <= _exact.AUTO_SPINS else "pcd"
        checks.check_limit("spins", n_spins, MAX_SPINS)
        if method == "exact":
            checks.check_limit("spins to enumerate", n_spins, _exact.MAX_SPINS, "Use method='pcd'.")
        self._check_values(n_rows * n_spins)
        alpha = 1 / n_rows if checks.is_auto(self.alpha) else self.alpha
        alpha = checks.check_real("alpha", alpha, 0, also="'auto'")
        tol = AUTO_TOL[method] if checks.is_auto(self.tol) else self.tol
        tol = checks.check_real("tol", tol, 0, strict=True, also="'auto'")
        chain_count = AUTO_CHAINS if checks.is_auto(self.n_chains) else self.n_chains
        n_chains = checks.check_int("n_chains", chain_count, 1, MAX_CHAINS, "'auto'")
        sweeps = self._sweeps(n_spins, n_chains)
        max_iter = checks.check_int("max_iter", self.max_iter)
        rng = make_generator(self.random_state, "ising")

        bits, noise = rows.bits(), 1 / math.sqrt(n_rows)
        moments, detail = moments_of(bits), ""
        self._warn_of_degenerate_columns(moments, alpha)
        anchors = bits[rng.permutation(n_rows)[:AUTO_CHAINS]]
        with (
            Threads(self.n_jobs, n_chains) as threads,
            Progress("PairwiseIsing", checks.check_verbose(self.verbose)) as progress,
        ):
            if method == "exact":
                result = _exact.fit_exact(moments, alpha, tol * noise, max_iter, progress)
            elif method == "pseudolikelihood":
                result = fit_pseudolikelihood(bits, moments, alpha, tol * noise, max_iter, progress)
            else:
                rough = 3 * AUTO_TOL["pseudolikelihood"] * noise
                start = fit_pseudolikelihood(
                    bits, moments, alpha, rough, WARM_UP_ITERATIONS, progress
                )
                learner = Boltzmann(bits, moments, alpha, Chains(bits, n_chains, rng, threads))
                fit = learner.fit(start[0], tol, max_iter, sweeps, rng, progress)
                result = fit.parameters, max(fit.n_iter, 1), fit.error <= tol
                detail = f" Its moments are off by {fit.error:.2g} sampling errors (RMS)."
        parameters, self.n_iter_, self.converged_ = result
        self.fields_ = parameters.diagonal().copy()
        self.couplings_ = join(parameters, np.zeros(n_spins))
        self.method_, self._anchors = method, anchors
        self._remember(rows)
        if not self.converged_:
            more = "max_iter or n_chains" if method == "pcd" else "max_iter"
            warnings.warn(
                f"PairwiseIsing did not reach tol={tol:g} in {self.n_iter_} iterations.{detail} "
                f"Raise {more}, or alpha.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _sweeps(self, n_spins: int, n_chains: int) -> tuple[int, int]:
        if checks.is_auto(self.n_sweeps):
            affordable = COST_PER_ITERATION // (n_spins * (n_spins + SPIN_COST) * n_chains)
            return AUTO_SWEEPS, max(affordable, AUTO_SWEEPS)
        count = checks.check_int("n_sweeps", self.n_sweeps, also="'auto'")
        return count, count

    def _warn_of_degenerate_columns(self, moments: Array, alpha: float) -> None:
        names = getattr(self, "feature_names_in_", np.arange(len(moments))).tolist()
        certain = np.abs(moments) > 1 - 1e-12
        constant = certain.diagonal()
        copies = np.argwhere(np.triu(certain, 1) & ~constant)
        faults = []
        if constant.any():
            columns = [names[index] for index in np.flatnonzero(constant)]
            faults.append(f"Columns {_shortened(columns)} are constant.")
        if len(copies):
            pairs = [(names[first], names[second]) for first, second in copies]
            faults.append(f"Columns {_shortened(pairs)} are duplicates or opposites.")
        if faults:
            warnings.warn(
                f"{' '.join(faults)} Their maximum-likelihood parameters are infinite; the finite "
                f"values given reflect {'alpha' if alpha else 'tol'}, not the data.",
                UserWarning,
                stacklevel=4,
            )

    def _parameters(self) -> Array:
        check_is_fitted(self)
        return join(np.asarray(self.couplings_, np.float64), self.fields_)

    def _is_small(self) -> bool:
        return len(self.fields_) <= _exact.AUTO_SPINS or self.method_ == "exact"

    def _thermodynamics(self) -> tuple[float, float, float, float]:
        """Return ln Z and the entropy, each with its standard error."""
        parameters = self._parameters()

        def compute(rng: np.random.Generator) -> tuple[float, float, float, float]:
            if self._is_small():
                probabilities, log_partition = _exact.distribution(parameters)
                return log_partition, 0.0, float(entr(probabilities).sum()), 0.0
            with Threads(self.n_jobs, AUTO_CHAINS) as threads:
                log_partition, se = annealed_log_partition(parameters, self._anchors, rng, threads)
                energy, energy_se = mean_energy(parameters, self._anchors, rng, threads)
            return log_partition, se, log_partition - energy, math.hypot(se, energy_se)

        return self._cached([parameters], compute)

    @property
    def log_partition_(self) -> float:
        """ln Z, computed on first use: exactly up to 20 spins, and by annealing beyond."""
        return self._thermodynamics()[0]

    @property
    def log_partition_se_(self) -> float:
        """The standard error of ``log_partition_``, and so of every score; 0 if it is exact."""
        return self._thermodynamics()[1]

    @property
    def entropy_(self) -> float:
        """The model's entropy in nats, computed on first use."""
        return self._thermodynamics()[2]

    @property
    def entropy_se_(self) -> float:
        """The standard error of ``entropy_``; 0 if it is exact."""
        return self._thermodynamics()[3]

    def _moments(self, n_samples: int) -> Array:
        """Return the model's moments, with less noise than ``n_samples`` rows have."""
        parameters = self._parameters()
        if self._is_small():
            return _exact.exact_moments(_exact.distribution(parameters)[0])
        with Threads(self.n_jobs, AUTO_CHAINS) as threads:
            chains = Chains(self._anchors, AUTO_CHAINS, np.random.default_rng(self._seed), threads)
            chains.run(parameters, SETTLING_SWEEPS)
            return chains.moments(parameters, max(20 * n_samples // AUTO_CHAINS, SETTLING_SWEEPS))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-likelihood of each row of ``X``, in nats."""
        return log_weights(self._parameters(), self._bits(X)) - self.log_partition_

    def kl_divergence(self, X: ArrayLike) -> float:
        """Return the divergence of the model from the frequencies of the rows of ``X``, in nats.

        It is too high when many rows are rare, and then there is a warning.
        """
        return divergence_from_counts(self._bits(X), self.score(X))

    def sample(
        self, n_samples: int = 1, *, n_steps: int = 100, random_state: RandomState = None
    ) -> Array:
        """Draw rows: exactly up to 20 spins, and otherwise each from its own Gibbs chain.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        n_steps : int, default=100
            The sweeps of each chain. Chains start from up to 1,024 of the training rows.
        random_state : int, RandomState, Generator or None, default=None
            None falls back on the estimator's.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the coding that ``fit`` saw.
        """
        parameters, rng = self._parameters(), self._sampling_generator(n_samples, random_state)
        checks.check_int("n_steps", n_steps)
        if self._is_small():
            probabilities, _ = _exact.distribution(parameters)
            states = rng.choice(len(probabilities), n_samples, p=probabilities)
            return self._decode(~states_of(states, len(parameters)))
        with Threads(self.n_jobs, n_samples) as threads:
            chains = Chains(self._anchors, n_samples, rng, threads)
            chains.run(parameters, n_steps)
        return self._decode(chains.bits()[:n_samples])


def _shortened(items: list[Any], most: int = 20) -> str:
    return ", ".join(map(repr, items[:most])) + f" and {len(items) - most} more" * (
        len(items) > most
    )
