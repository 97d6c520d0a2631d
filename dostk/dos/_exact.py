"""ExactDoS: the density of states by enumeration."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.binning import check_bins
from dostk._density.measurement import N_BEST_STATES
from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_verbose
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._counting import CountedLevels
from dostk.dos._ensemble import Ensemble, EnumeratedEnsemble
from dostk.dos._input import read_init, read_problem
from dostk.networks import Network
from dostk.networks._engines import enumeration_of
from dostk.networks._exact_counts import check_work, count_exactly


@stored("ExactDoS", FITTED, "_counts_by_part")
class ExactDoS(BaseDoS):
    """Count the networks that make each number of errors, by visiting them all.

    The networks and the vote are those of :class:`WangLandauDoS`. Each further ±1 weight doubles
    the time. More than ``2**38`` networks, or ``2**44`` networks times rows, are refused; for any
    but ±1 sign networks, ``2**32`` and ``2**38``.

    The counts are exact for the numbers given, or a warning names the rows whose digits were lost.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers. The default is a perceptron.
    activation, weight_values, fit_intercept, intercept_scaling, network, loss, bins
        As in :class:`WangLandauDoS`. Gaussian weights cannot be enumerated.
    class_weight, classes
        Likewise.
    init : list of networks or None, default=None
        Checked and not needed, since every network is visited.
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
        A network of the lowest level.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    converged_ : bool
        Always True.
    n_steps_ : int
        The number of networks.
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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Enumerate the networks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            What each row's error or loss counts for.

        Returns
        -------
        self
            The fitted estimator.
        """
        problem, bins = read_problem(self, X, y, sample_weight), check_bins(self.bins)
        rng, (fastest, _) = make_generator(self.random_state, "voters"), next(problem.encodings())
        n_networks = check_work(fastest)
        read_init(self.init, fastest)
        with (
            Threads(self.n_jobs, max(n_networks >> 12, 1)) as threads,
            Progress("ExactDoS", check_verbose(self.verbose)) as progress,
        ):
            data, binning, table, self.dos_, misjudged = count_exactly(
                problem, bins, threads, progress
            )
            lowest = np.full(N_BEST_STATES, np.isfinite(self.dos_.entropy).argmax())
            voters = enumeration_of(data, binning).draw(table, lowest, rng, threads)

        misjudged.warn()
        self._data, self._voters, self._counts_by_part = data, voters, table
        self._learned = None
        self._levels = CountedLevels(binning)
        self.coefs_, self.classes_ = data.architecture.split(voters[0])[0], problem.classes
        self.converged_, self.n_steps_, self.min_log_probability_ = True, n_networks, -math.inf
        self.n_round_trips_ = self.resumed_from_step_ = 0
        return self

    def _ensemble(self) -> Ensemble:
        fit = self._data, self.dos_, self._levels
        return EnumeratedEnsemble(*fit, self.random_state, self._counts_by_part, self.n_jobs)
