"""ExactDoS: the density of states by enumeration."""

import math
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from dostk._io.schema import stored
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._simd.streams import RandomState, make_generator
from dostk._validation.checks import check_limit, check_verbose
from dostk._validation.fitting import all_or_nothing
from dostk.dos._base import FITTED, BaseDoS
from dostk.dos._counting import CountedLevels, binning_of_errors, check_no_bins
from dostk.dos._ensemble import Ensemble, EnumeratedEnsemble
from dostk.dos._input import Data, read_init, read_problem
from dostk.dos._witnesses import enumeration_of
from dostk.networks import Network
from dostk.networks._exactness import Misjudged, examine, true_errors
from dostk.networks._general.architecture import Architecture
from dostk.networks._general.data import GeneralData
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._sign.data import SignData
from dostk.sampling._binning import Binning, Bins, check_bins, check_range, plan_binning
from dostk.sampling._outcome import N_TYPICAL
from dostk.sampling._result import DensityOfStates, with_spectrum
from dostk.sampling._spectrum import Spectrum

MAX_WEIGHTS = 38
MAX_NETWORKS_TIMES_ROWS = 2**44
# Other networks than ±1 sign ones take up to this many times as long.
GENERAL_SLOWDOWN = 2**6
# Draws follow the kernel's levels, so only this share of a level may be corrected afterwards.
MOST_MOVED = 1e-3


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
        rng, counted = make_generator(self.random_state, "voters"), None
        n_networks = _check_work(problem.architecture, len(problem.rows), problem.is_for_signs)
        with (
            Threads(self.n_jobs, max(n_networks >> 12, 1)) as threads,
            Progress("ExactDoS", check_verbose(self.verbose)) as progress,
        ):
            for data, rows in problem.arithmetics():
                if counted and not _can_be_counted(data):
                    break
                read_init(self.init, data)
                misjudged = examine(problem.architecture, *data.compared_with(rows))
                counted = _count(data, rows, misjudged, bins, threads, progress)
                if not len(counted.misjudged.rows):
                    break
            data, binning, spectrum, table, counts, misjudged = cast(_Counted, counted)
            lowest = np.full(N_TYPICAL, np.flatnonzero(counts)[0])
            voters = enumeration_of(data, binning).draw(table, lowest, rng, threads)

        misjudged.warn()
        self.dos_ = with_spectrum(_curve(counts, data, binning), spectrum)
        self._data, self._voters, self._counts_by_part = data, voters, table
        self._learned = None
        self._levels = None if binning is None else CountedLevels(binning)
        self.coefs_, self.classes_ = data.architecture.split(voters[0])[0], problem.classes
        self.converged_, self.n_steps_, self.min_log_probability_ = True, n_networks, -math.inf
        self.n_round_trips_ = self.resumed_from_step_ = 0
        return self

    def _ensemble(self) -> Ensemble:
        fit = self._data, self.dos_, self._levels
        return EnumeratedEnsemble(*fit, self.random_state, self._counts_by_part, self.n_jobs)


class _Counted(NamedTuple):
    data: Data
    binning: Binning | None
    spectrum: Spectrum | None
    table: Array  # the counts by part, as the kernel found them
    counts: Array
    misjudged: Misjudged  # what has not been corrected


def _count(
    data: Data, rows: Array, misjudged: Misjudged, bins: Bins, threads: Threads, progress: Progress
) -> _Counted:
    binning = spectrum = None
    if data.quantity == "errors":
        check_no_bins(bins)
    if isinstance(data, GeneralData):
        binning, spectrum = _survey(data, bins, threads, progress)
    enumeration = enumeration_of(data, binning)
    table = enumeration.count(threads, progress)
    counts, forms = enumeration.totals(table), misjudged.forms
    if isinstance(data, SignData) and data.network.is_perceptron and forms is not None:
        # Among many millions of networks, a few have a sum that nine digits do not decide.
        left = np.bincount(data.energy(forms.astype(np.int8)), minlength=len(counts))
        came = np.bincount(true_errors(rows, data.rows, data.labels, forms), minlength=len(counts))
        if np.all(np.maximum(left, came) <= MOST_MOVED * counts):
            counts, misjudged = counts - left + came, Misjudged(misjudged.rows[:0])
    return _Counted(data, binning, spectrum, table, counts, misjudged)


def _check_work(architecture: Architecture, n_rows: int, for_signs: bool) -> int:
    """Return the number of networks."""
    advice, slowdown = "Use WangLandauDoS.", 1 if for_signs else GENERAL_SLOWDOWN
    if not architecture.values:
        raise ValueError(f"weight_values='gaussian' cannot be enumerated. {advice}")
    most = int(math.log2(2**MAX_WEIGHTS / slowdown) / math.log2(len(architecture.values)))
    check_limit("weights to enumerate", architecture.n_weights, most, advice)
    n_networks = len(architecture.values) ** architecture.n_weights
    limit = MAX_NETWORKS_TIMES_ROWS // slowdown
    check_limit("networks × rows to enumerate", n_rows * n_networks, limit, advice)
    return n_networks


def _can_be_counted(data: Data) -> bool:
    try:
        return bool(_check_work(data.architecture, data.n_train, isinstance(data, SignData)))
    except ValueError:
        return False


def _survey(
    data: GeneralData, bins: Bins, threads: Threads, progress: Progress
) -> tuple[Binning, Spectrum | None]:
    """Lay out the levels. Bins take two passes more: for the range, and for the fine spectrum."""
    enumeration, everything = GeneralEnumeration(data), check_range(None)
    if data.loss == "errors":
        binning = binning_of_errors(data.shares, bins, everything)
        if binning.edges is None:
            return binning, None
    span = enumeration.span(threads, progress)
    if data.loss != "errors":
        binning = plan_binning(span, span, None, 0, bins, everything)
        if binning.trimmed:
            ends = binning.levels.index(np.array(span))
            binning = binning.around(np.isin(np.arange(binning.levels.count), ends))
    return binning, enumeration.spectrum(span, threads, progress)


def _curve(counts: Array, data: Data, binning: Binning | None) -> DensityOfStates:
    counts = counts if binning is None else counts[:-1]
    return DensityOfStates(
        np.log(counts, where=counts > 0, out=np.full(len(counts), -np.inf)),
        np.zeros(len(counts)),
        data.architecture.n_weights,
        counts,
        energies=binning.energies if binning and data.quantity != "errors" else None,
        bin_edges=binning.edges if binning else None,
        log_volume=data.architecture.log_volume,
        quantity=data.quantity,
    )
