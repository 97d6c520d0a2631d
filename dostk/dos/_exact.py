"""ExactDoS: the density of states by enumeration."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_limit, check_verbose
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._ensemble import Ensemble, EnumeratedEnsemble
from dostk.dos._input import read_problem
from dostk.networks._sign.data import make_dataset
from dostk.networks._sign.enumeration import Enumeration
from dostk.networks._sign.model import SignModel
from dostk.sampling._outcome import N_TYPICAL
from dostk.sampling._result import DensityOfStates

MAX_WEIGHTS = 38
MAX_NETWORKS_TIMES_ROWS = 2**44


@stored("ExactDoS", FITTED, "_counts_by_part")
class ExactDoS(BaseDoS):
    """Count the ±1 networks that make each number of errors, by visiting them all.

    The network and the vote are those of :class:`WangLandauDoS`. Each further weight doubles the
    time. More than 38 weights, or ``2**n_weights * n_samples`` above ``2**44``, are refused.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers. The default is a perceptron.
    n_jobs : int or None, default=None
        The number of threads.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the choice of ``coefs_`` and of the voters. The counts do not depend on it.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    dos_ : DensityOfStates
        The result, with integer ``counts`` and standard errors of 0.
    coefs_ : list of ndarray
        A network of the lowest level, as ±1 matrices of shape (n_below, n_above).
    classes_ : ndarray of shape (n_classes,)
        The labels.
    converged_ : bool
        Always True.
    n_steps_ : int
        The number of networks, ``2**n_weights``.
    n_round_trips_, resumed_from_step_ : int
        Always 0.
    n_features_in_ : int
        The number of features.

    Examples
    --------
    >>> from dostk import ExactDoS
    >>> ExactDoS().fit([[1, 1, 1], [-1, -1, 1]], ["yes", "no"]).dos_.counts
    array([2, 4, 2])
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (),
        *,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Enumerate the networks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        network, rows, labels, classes = read_problem(self, X, y)
        n_weights, advice = network.n_weights, "Use WangLandauDoS."
        check_limit("weights to enumerate", n_weights, MAX_WEIGHTS, advice)
        work = len(rows) * 2**n_weights
        check_limit("networks × rows to enumerate", work, MAX_NETWORKS_TIMES_ROWS, advice)
        rng = make_generator(self.random_state, "voters")
        data = make_dataset(network, rows, labels, len(rows))
        enumeration = Enumeration(SignModel(data))
        with (
            Threads(self.n_jobs, 2**enumeration.chunk_bits) as threads,
            Progress("ExactDoS", check_verbose(self.verbose)) as progress,
        ):
            table = enumeration.count(threads, progress)
            counts = enumeration.totals(table)
            lowest = np.full(N_TYPICAL, np.flatnonzero(counts)[0])
            voters = enumeration.draw(table, lowest, rng, threads)
        entropy = np.log(counts, where=counts > 0, out=np.full(len(counts), -np.inf))
        self._data, self._voters, self.classes_ = data, voters, classes
        self.coefs_ = network.to_coefs(voters[0])
        self._counts_by_part = table
        self.converged_, self.n_steps_ = True, 2**n_weights
        self.n_round_trips_ = self.resumed_from_step_ = 0
        self.dos_ = DensityOfStates(entropy, np.zeros(len(counts)), n_weights, counts)
        return self

    def _ensemble(self) -> Ensemble:
        table = self._counts_by_part
        return EnumeratedEnsemble(self._data, self.dos_, self.random_state, table, self.n_jobs)
