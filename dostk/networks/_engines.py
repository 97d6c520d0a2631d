"""The two engines behind one door. Nothing outside ``networks`` knows which one counts.

``_sign`` takes dense networks of ±1 weights and sign units, and is the faster. ``_general`` takes
all, and keeps more digits of the rows.
"""

import math

import numpy as np

from dostk._density.binning import Binning
from dostk._density.levels import Levels
from dostk._simd.arrays import LANES, Array
from dostk.networks._data import Data
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._general.model import GeneralModel
from dostk.networks._sign.enumeration import SignEnumeration
from dostk.networks._sign.model import SignModel
from dostk.sampling._budget import Budget
from dostk.sampling._enumeration import Enumeration
from dostk.sampling._model import BinnedModel, Model

# Networks times rows that can be enumerated in some 30 ms, by the sign engine and the other.
QUICK_WORK = {True: 2**29, False: 2**24}
QUICK_CHUNK = 2**17
# No sampler misses a level with this fraction of the networks.
COMMON_LEVEL = 1e-3
MOST_RARE_LEVELS = 16


def model_of(data: Data, levels: Levels) -> Model:
    return SignModel(data) if data.for_signs else GeneralModel(data).on(levels, np.zeros(0))


def model_without_levels(data: Data) -> BinnedModel:
    """Return the model of a loss or of weighted errors, whose levels depend on what it shows."""
    return GeneralModel(data)


def enumeration_of(data: Data, binning: Binning, budget: Budget) -> Enumeration:
    if data.for_signs:
        return SignEnumeration(SignModel(data), budget)
    return GeneralEnumeration(data, budget, binning)


def rare_networks(data: Data, binning: Binning | None) -> Array | None:
    """If all networks can be visited in a moment, return one from each of the rarest levels."""
    most = QUICK_WORK[data.for_signs] / (data.n_train + LANES)
    if data.loss != "errors" or not 0 < data.architecture.log_volume <= math.log(most):
        return None
    part, seen, alone = data.training_part(), [], Budget(n_jobs=1)
    enumeration = (
        SignEnumeration(SignModel(part), alone, QUICK_CHUNK)
        if data.for_signs
        else GeneralEnumeration(part, alone, binning)
    )
    for chunk in range(enumeration.n_chunks):
        seen.append(enumeration.visit(chunk))
        if (counts := enumeration.totals(table := np.array(seen))).all():
            break  # the rest can hold no other level
    rare = np.flatnonzero((counts > 0) & (counts < COMMON_LEVEL * counts.sum()))
    rare = rare[np.argsort(counts[rare], kind="stable")[:MOST_RARE_LEVELS]]
    return enumeration.find(table, rare, np.zeros_like(rare)) if len(rare) else None
