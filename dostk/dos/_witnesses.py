"""Where all networks can be visited in a moment, enumeration is the second finder."""

import math

import numpy as np

from dostk._runtime.parallel import Threads
from dostk._runtime.progress import Progress
from dostk._simd.arrays import LANES, Array
from dostk.dos._input import Data
from dostk.networks._enumeration import Enumeration
from dostk.networks._general.enumeration import GeneralEnumeration
from dostk.networks._sign.data import SignData
from dostk.networks._sign.enumeration import SignEnumeration
from dostk.networks._sign.model import SignModel
from dostk.sampling._binning import Binning

# Networks times rows: some 30 ms.
MOST_SIGN_WORK, MOST_GENERAL_WORK = 2**29, 2**24
# No walk misses a level with this share of the networks.
LARGEST_SHARE = 1e-3
MOST_WITNESSES = 16


def enumeration_of(data: Data, binning: Binning | None) -> Enumeration:
    if isinstance(data, SignData):
        return SignEnumeration(SignModel(data))
    return GeneralEnumeration(data, binning)


def witnesses(data: Data, binning: Binning | None) -> Array | None:
    """Return a network from each of the rarest levels, which the walk must then reach."""
    most = MOST_SIGN_WORK if isinstance(data, SignData) else MOST_GENERAL_WORK
    if not 0 < data.architecture.log_volume <= math.log(most / (data.n_train + LANES)):
        return None
    if data.quantity not in ("errors", "weighted_errors"):
        return None
    enumeration = enumeration_of(data.training_part(), binning)
    with Threads(1, 1) as threads:
        table = enumeration.count(threads, Progress("", False))
        counts = enumeration.totals(table)
        rare = np.flatnonzero((counts > 0) & (counts < LARGEST_SHARE * counts.sum()))
        rare = rare[np.argsort(counts[rare], kind="stable")[:MOST_WITNESSES]]
        return enumeration.find(table, rare, np.zeros_like(rare), threads) if len(rare) else None
