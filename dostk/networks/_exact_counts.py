"""The exact density of states of a problem, by enumeration in the arithmetic that it needs."""

import math
from typing import NamedTuple

import numpy as np

from dostk._density.binning import Binning, Bins, check_range, plan_binning
from dostk._density.density_of_states import DensityOfStates, with_spectrum
from dostk._density.thermodynamics import Spectrum
from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk.networks._engines import Data, enumeration_of, enumeration_slowdown
from dostk.networks._error_levels import binning_of_errors, check_no_bins
from dostk.networks._exactness import Misjudged, examine, true_errors
from dostk.networks._problem import Problem
from dostk.networks._sign.data import SignData

MAX_WEIGHTS = 38
MAX_NETWORKS_TIMES_ROWS = 2**44
# Draws follow the kernel's levels, so only this fraction of a level may be corrected afterwards.
MOST_MOVED = 1e-3


class Counted(NamedTuple):
    data: Data
    binning: Binning
    table: Array  # the counts by part, as the kernel found them
    dos: DensityOfStates
    misjudged: Misjudged  # what has not been corrected


def check_work(data: Data) -> int:
    """Return the number of networks, unless they are too many."""
    architecture, slowdown = data.architecture, enumeration_slowdown(data)
    advice = "Use WangLandauDoS."
    if not architecture.values:
        raise ValueError(f"weight_values='gaussian' cannot be enumerated. {advice}")
    most = int(math.log2(2**MAX_WEIGHTS / slowdown) / math.log2(len(architecture.values)))
    check_limit("weights to enumerate", architecture.n_weights, most, advice)
    n_networks = len(architecture.values) ** architecture.n_weights
    limit = MAX_NETWORKS_TIMES_ROWS // slowdown
    check_limit("networks × rows to enumerate", data.n_train * n_networks, limit, advice)
    return n_networks


def count_exactly(problem: Problem, bins: Bins, threads: Threads, progress: Progress) -> Counted:
    """Count with the fastest engine; and again with more digits, if need be and there is time."""
    encodings = problem.encodings()
    counted = _count(*next(encodings), bins, threads, progress)
    if len(counted.misjudged.rows) and (finer := next(encodings, None)):
        try:
            check_work(finer[0])
        except ValueError:
            return counted
        return _count(*finer, bins, threads, progress)
    return counted


def _count(data: Data, rows: Array, bins: Bins, threads: Threads, progress: Progress) -> Counted:
    misjudged = examine(data.architecture, *data.compared_with(rows))
    binning, spectrum = _survey(data, bins, threads, progress)
    enumeration = enumeration_of(data, binning)
    table = enumeration.count(threads, progress)
    counts, forms = enumeration.totals(table)[: len(binning.energies)], misjudged.forms
    if isinstance(data, SignData) and data.network.is_perceptron and forms is not None:
        # Among many millions of networks, a few have a sum that nine digits do not decide.
        left = np.bincount(data.energy(forms.astype(np.int8)), minlength=len(counts))
        came = np.bincount(true_errors(rows, data.rows, data.labels, forms), minlength=len(counts))
        if np.all(np.maximum(left, came) <= MOST_MOVED * counts):
            counts, misjudged = counts - left + came, Misjudged(misjudged.rows[:0])
    dos = DensityOfStates(
        np.log(counts, where=counts > 0, out=np.full(len(counts), -np.inf)),
        np.zeros(len(counts)),
        data.architecture.n_weights,
        counts,
        energies=None if data.quantity == "errors" else binning.energies,
        bin_edges=binning.edges,
        log_volume=data.architecture.log_volume,
        quantity=data.quantity,
    )
    return Counted(data, binning, table, with_spectrum(dos, spectrum), misjudged)


def _survey(
    data: Data, bins: Bins, threads: Threads, progress: Progress
) -> tuple[Binning, Spectrum | None]:
    """Lay out the levels. Bins take two passes more: for the range, and for the fine spectrum."""
    if data.quantity == "errors":
        check_no_bins(bins)
    if data.loss == "errors":
        binning = binning_of_errors(data.row_costs, bins, check_range(None))
        if binning.edges is None:
            return binning, None
    enumeration = enumeration_of(data)
    span = enumeration.span(threads, progress)
    if data.loss != "errors":
        binning = plan_binning(span, span, None, 0, bins, check_range(None))
        if binning.trimmed:
            ends = binning.levels.index(np.array(span))
            binning = binning.around(np.isin(np.arange(binning.levels.count), ends))
    return binning, enumeration.spectrum(span, threads, progress)
