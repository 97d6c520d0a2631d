"""dostk: statistical mechanics of learning, in scikit-learn's style."""

from importlib.util import find_spec as _find_spec

if _find_spec("dostk._simd._cpu") is None:
    raise ImportError(
        f"This is dostk's source folder, {__path__[0]}, whose kernels are not built. Install it "
        "with 'pip install .' and start Python from another folder. In the checkout, run the tests "
        "as 'pytest', not as 'python -m pytest'."
    )

from dostk import datasets, exceptions, networks, representation, systems, theory
from dostk._io import old_pickles as _old_pickles
from dostk._io.archive import load, save
from dostk._io.schema import unpickled as unpickled
from dostk._runtime.config import __version__, show_config
from dostk.dos import (
    ClassicSchedule,
    DensityOfStates,
    ExactDoS,
    ExpectationPropagationDoS,
    JointDensityOfStates,
    JointWangLandauDoS,
    LocalLearningCoefficient,
    SystemDoS,
    TorchDoS,
    WangLandauDoS,
)
from dostk.hfm import HierarchicalFeatureModel
from dostk.ising import PairwiseIsing
from dostk.preprocessing import GaussianClone, GlobalScaler, ImageResizer
from dostk.rbm import StackedRBM

_old_pickles.register()

__all__ = [
    "ClassicSchedule",
    "DensityOfStates",
    "ExactDoS",
    "ExpectationPropagationDoS",
    "GaussianClone",
    "GlobalScaler",
    "HierarchicalFeatureModel",
    "ImageResizer",
    "JointDensityOfStates",
    "JointWangLandauDoS",
    "LocalLearningCoefficient",
    "PairwiseIsing",
    "StackedRBM",
    "SystemDoS",
    "TorchDoS",
    "WangLandauDoS",
    "__version__",
    "datasets",
    "exceptions",
    "load",
    "networks",
    "representation",
    "save",
    "show_config",
    "systems",
    "theory",
]
