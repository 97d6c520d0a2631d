"""The exact density of states of a problem, by enumeration in the arithmetic that it needs."""

import math
from typing import NamedTuple

import numpy as np

from dostk._density.assembly import Census, density_of
from dostk._density.binning import Binning, Bins, binning_of_errors, binning_of_span
from dostk._density.density_of_states import DensityOfStates
from dostk._density.thermodynamics import Spectrum
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit
from dostk.networks._data import Data
from dostk.networks._engines import enumeration_of
from dostk.networks._exactness import Misjudged, examine, true_errors
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._problem import Problem
from dostk.sampling._budget import Budget

# The general engine enumerates up to this many times as slowly.
GENERAL_SLOWDOWN = 2**6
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
    architecture, slowdown = data.architecture, 1 if data.for_signs else GENERAL_SLOWDOWN
    advice = "Use WangLandauDoS."
    if not architecture.values:
        raise ValueError(f"weight_values='gaussian' cannot be enumerated. {advice}")
    most = int(math.log2(2**MAX_WEIGHTS / slowdown) / math.log2(len(architecture.values)))
    check_limit("weights to enumerate", architecture.n_weights, most, advice)
    n_networks = len(architecture.values) ** architecture.n_weights
    limit = MAX_NETWORKS_TIMES_ROWS // slowdown
    check_limit("networks × rows to enumerate", data.n_train * n_networks, limit, advice)
    return n_networks


def count_exactly(problem: Problem, bins: Bins, budget: Budget) -> Counted:
    """Count with the fastest engine; and again with more digits, if need be and there is time."""
    encodings = problem.encodings()
    counted = _count(*next(encodings), bins, budget)
    if len(counted.misjudged.rows) and (finer := next(encodings, None)):
        try:
            check_work(finer[0])
        except ValueError:
            return counted
        return _count(*finer, bins, budget)
    return counted


def _count(data: Data, rows: Array, bins: Bins, budget: Budget) -> Counted:
    architecture = data.architecture
    misjudged = examine(architecture, *data.compared_with(rows))
    binning, table, lines = _tabulate(data, bins, budget)
    counts = enumeration_of(data, binning, budget).totals(table)[: len(binning.energies)]
    if data.for_signs and architecture.is_perceptron and (forms := misjudged.forms) is not None:
        # Among many millions of networks, a few have a sum that nine digits do not decide.
        left = np.bincount(data.energy(forms.astype(np.int8)), minlength=len(counts))
        came = np.bincount(true_errors(rows, data.rows, data.labels, forms), minlength=len(counts))
        if np.all(np.maximum(left, came) <= MOST_MOVED * counts):
            counts, misjudged = counts - left + came, Misjudged(misjudged.rows[:0])
    census = Census.exact(binning, counts, lines)
    dos = density_of(
        census, binning, architecture.n_weights, architecture.log_volume, data.quantity
    )
    return Counted(data, binning, table, dos, misjudged)


def _tabulate(data: Data, bins: Bins, budget: Budget) -> tuple[Binning, Array, Spectrum | None]:
    """Energies that lie on no grid take a pass more, for their range."""
    binning = binning_of_errors(data.row_costs, bins) if data.loss == "errors" else None
    if binning is not None and binning.edges is None:
        return binning, enumeration_of(data, binning, budget).count(), None
    enumeration = GeneralEnumeration(data, budget)
    seen, doubt = enumeration.survey()[1], enumeration.doubt
    enumeration.use(binning or binning_of_span((seen.min() - doubt, seen.max() + doubt), bins))
    table, lines, _ = enumeration.count_with_lines(seen)
    return enumeration.binning, table, lines
