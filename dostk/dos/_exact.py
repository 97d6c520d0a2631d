"""ExactDoS: the density of states by enumeration."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dostk._density.binning import check_bins
from dostk._density.measurement import N_BEST_STATES
from dostk._io.schema import stored
from dostk._simd.streams import make_generator
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._counting import CountedLevels
from dostk.dos._input import read_init, read_problem
from dostk.dos._parameters import Networks, Running, described
from dostk.networks._engines import enumeration_of
from dostk.networks._exact_counts import check_work, count_exactly
from dostk.sampling._budget import Budget
from dostk.sampling._drawing import Draws, Order, draw
from dostk.sampling._enumeration import Ranks
from dostk.sampling._run import Outcome


@stored("ExactDoS", FITTED, "_counts_by_part")
@described
@dataclass(eq=False, repr=False, kw_only=True)
class ExactDoS(BaseDoS, Running, Networks):
    """Count the networks that make each number of errors, by visiting them all.

    The networks and the vote are those of :class:`WangLandauDoS`. Each further ±1 weight doubles
    the time. More than ``2**38`` networks, or ``2**44`` networks times rows, are refused; for any
    but ±1 sign networks, ``2**32`` and ``2**38``. Gaussian weights cannot be enumerated.

    The counts are exact for the numbers given, or a warning names the rows whose digits were lost.

    Parameters
    ----------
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
        budget = Budget.of(self)
        data, binning, table, dos, misjudged = count_exactly(problem, bins, budget)
        found, quietly = np.isfinite(dos.entropy), budget._replace(verbose=False)
        lowest = np.full(N_BEST_STATES, found.argmax())
        voters = enumeration_of(data, binning, quietly).draw(table, lowest, rng)
        misjudged.warn()
        outcome = Outcome(dos, True, binning, found, voters, table, n_networks)
        self._keep(outcome, data, problem.classes)
        self._levels, self._learned, self._counts_by_part = CountedLevels(binning), None, table
        self.min_log_probability_ = -math.inf
        return self

    def _draw(self, order: Order, budget: Budget, rng: np.random.Generator) -> Draws:
        enumeration = enumeration_of(self._data, self._levels.binning, budget)
        return draw(Ranks(enumeration, self._counts_by_part, order, rng), order, rng)
