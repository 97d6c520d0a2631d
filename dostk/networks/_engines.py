"""The two engines behind one door. Nothing outside ``networks`` knows which one counts.

``_sign`` takes dense networks of ±1 weights and sign units, and is the faster. ``_general`` takes
all, and keeps more digits of the rows.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dostk._density.binning import Binning
from dostk._density.levels import Levels
from dostk._runtime.parallel import Threads
from dostk._simd.arrays import LANES, Array
from dostk.networks._architecture import Architecture
from dostk.networks._enumeration import Enumeration
from dostk.networks._general.data import GeneralData, make_general_data
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._general.model import GeneralModel
from dostk.networks._sign.architecture import SignNetwork
from dostk.networks._sign.data import SignData, make_sign_data
from dostk.networks._sign.enumeration import SignEnumeration
from dostk.networks._sign.model import SignModel

Data = SignData | GeneralData

# Networks times rows that can be enumerated in some 30 ms.
QUICK_WORK = {SignData: 2**29, GeneralData: 2**24}
QUICK_CHUNK = 2**17
# The general engine enumerates up to this many times as slowly.
GENERAL_SLOWDOWN = 2**6
# No sampler misses a level with this fraction of the networks.
COMMON_LEVEL = 1e-3
MOST_RARE_LEVELS = 16


def encodings(
    architecture: Architecture,
    rows: Array,
    labels: Array,
    n_train: int,
    reference: Array | None,
    loss: str,
    row_weights: Array | None,
) -> Iterator[Data]:
    """Yield the rows in the integers of each engine that can count them, the fastest first."""

    def reference_as(dtype: type) -> Array | None:
        return None if reference is None else reference.astype(dtype)

    if (sign := SignNetwork.like(architecture)) and loss == "errors" and row_weights is None:
        yield make_sign_data(sign, rows, labels, n_train, reference_as(SignData.state_dtype))
    rest = n_train, reference_as(GeneralData.state_dtype), loss, row_weights
    yield make_general_data(architecture, rows, labels, *rest)


def model_of(data: Data, levels: Levels | None = None) -> Any:
    """Return the sampler's model. Without ``levels``, that of a loss must still be put on some."""
    if isinstance(data, SignData):
        return SignModel(data)
    return GeneralModel(data) if levels is None else GeneralModel(data).on(levels, np.zeros(0))


def enumeration_of(data: Data, binning: Binning | None = None) -> Any:
    if isinstance(data, SignData):
        return SignEnumeration(SignModel(data))
    return GeneralEnumeration(data, binning)


def enumeration_slowdown(data: Data) -> int:
    return 1 if isinstance(data, SignData) else GENERAL_SLOWDOWN


def rare_networks(data: Data, binning: Binning | None) -> Array | None:
    """If all networks can be visited in a moment, return one from each of the rarest levels."""
    most = QUICK_WORK[type(data)] / (data.n_train + LANES)
    if data.loss != "errors" or not 0 < data.architecture.log_volume <= math.log(most):
        return None
    part, seen = data.training_part(), []
    enumeration: Enumeration = (
        SignEnumeration(SignModel(part), QUICK_CHUNK)
        if isinstance(part, SignData)
        else GeneralEnumeration(part, binning)
    )
    for chunk in range(enumeration.n_chunks):
        seen.append(enumeration.visit(chunk))
        if (counts := enumeration.totals(table := np.array(seen))).all():
            break  # the rest can hold no other level
    rare = np.flatnonzero((counts > 0) & (counts < COMMON_LEVEL * counts.sum()))
    rare = rare[np.argsort(counts[rare], kind="stable")[:MOST_RARE_LEVELS]]
    with Threads(1, 1) as threads:
        return enumeration.find(table, rare, np.zeros_like(rare), threads) if len(rare) else None
