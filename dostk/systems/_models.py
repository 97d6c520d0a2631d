"""Which of the sampler's models serves which system."""

import numpy as np

from dostk._binary.density import coding_of
from dostk._validation.pipelines import last_step
from dostk.ising import PairwiseIsing
from dostk.rbm import StackedRBM
from dostk.systems._base_model import SystemModel
from dostk.systems._callback_model import CustomModel
from dostk.systems._custom import Custom
from dostk.systems._ising import Ising
from dostk.systems._k_pairwise_model import KPairwiseEnergy, KPairwiseModel
from dostk.systems._marginal_model import FreeEnergy, FreeEnergyModel
from dostk.systems._pairwise_model import IsingModel, PottsModel
from dostk.systems._potts import Potts

System = Ising | Potts | FreeEnergy | Custom


def as_system(given: object) -> System:
    """Turn a fitted model into a system whose Gibbs distribution at beta = 1 is that model."""
    given = last_step(given)
    if isinstance(given, PairwiseIsing):
        values = coding_of(given)
        if given.synchrony_ is not None:
            return Custom(len(given.fields_), KPairwiseEnergy(given._model()))
        return Ising(given.couplings_, given.fields_, values=values)
    if isinstance(given, StackedRBM):
        values = coding_of(given)
        if len(given.coefs_) != 1:
            raise ValueError(
                f"A StackedRBM has an energy only if it has one layer, and this has "
                f"{len(given.coefs_)}."
            )
        arrays = given.coefs_[0], given.visible_biases_[0], given.hidden_biases_[0]
        weights, visible, hidden = (np.array(array, np.float64) for array in arrays)
        return FreeEnergy(weights, visible, hidden, values)
    if not isinstance(given, System):
        raise TypeError(
            "Expected an Ising, Potts or Custom from dostk.systems, or a fitted PairwiseIsing or "
            f"StackedRBM, got {type(given).__name__}. For a matrix of couplings, pass Ising(J)."
        )
    return given


def model_of(system: System) -> SystemModel:
    if isinstance(system, Ising):
        return IsingModel(system)
    if isinstance(system, Potts):
        return PottsModel(system)
    if not isinstance(system, Custom):
        return FreeEnergyModel(system)
    is_k_pairwise = isinstance(system.energy, KPairwiseEnergy)
    return KPairwiseModel(system) if is_k_pairwise else CustomModel(system)
