"""Parameters that several estimators share, each declared and described once."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from numpy.typing import ArrayLike

from dostk._density.binning import Range
from dostk._io.files import PathLike
from dostk._simd.streams import RandomState
from dostk.networks import Network
from dostk.networks._problem import ClassWeight

T = TypeVar("T", bound=type)
_SECTION = re.compile(r"Parameters\n-+\n(.*?)(?=\n\n\w[\w ]*\n---|\Z)", re.DOTALL)


def described(cls: T) -> T:
    """Complete a class's docstring with the parameters that it inherits, in their order."""
    entries: dict[str, str] = {}
    for base in cls.__mro__[::-1]:
        if base.__module__.startswith("dostk.") and (found := _SECTION.search(_doc_of(base))):
            entries |= {each.split(" : ")[0]: each for each in re.split(r"\n(?=\S)", found[1])}
    if entries:  # python -OO has no docstrings
        listed = "\n".join(entries[name] for name in inspect.signature(cls).parameters)
        cls.__doc__ = _SECTION.sub(lambda _: f"Parameters\n----------\n{listed}", _doc_of(cls))
    return cls


def _doc_of(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


@dataclass(eq=False, repr=False, kw_only=True)
class Running:
    """What every count has.

    Parameters
    ----------
    n_jobs : int or None, default=None
        Threads, or workers of the active joblib backend. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same result every time.
    verbose : int, default=0
        1 shows a progress bar with the present error against ``tol``.
    """

    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class Limited:
    """What a count has that can be stopped, and resumed.

    Parameters
    ----------
    max_time : float or None, default=None
        The most seconds for this call of ``fit``. Setting up, which takes a second or two at a
        million weights, counts but is not cut short.
    checkpoint_dir : str, path or None, default=None
        A folder in which the run is saved as it goes, and from which it resumes. Many runs can
        share it. It needs an integer ``random_state``.
    """

    max_time: float | None = None
    checkpoint_dir: PathLike | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Sampling(Running, Limited):
    """What the samplers with walkers have.

    Parameters
    ----------
    tol : float, default=0.05
        The run stops when no level's entropy has a larger standard error, in nats. The time
        grows as ``1 / tol**2``.
    rtol : float, default=0.0
        A level may have the error ``tol + rtol * abs(log_probability)``. Above 0, annealing also
        heats back, which gives an error bar at any depth. Try 0.02 with ``tol=1``.
    energy_range : (float, float) or None, default=None
        The lowest and highest level wanted. The walk still bridges to the bulk, so the entropy
        stays absolute. Other levels are NaN. With ``(0, 0)``, annealing a large ±1 ReLU network
        takes a faster path.
    n_walkers : int, "auto" or "cores", default="auto"
        Walkers per window, rounded up to a multiple of 16; "auto" is 32. Each 16 are one task.
        **To use more than two cores, pass "cores"**, which takes enough for ``n_jobs``; the result
        then depends on that. The walkers must average three round trips, so more walkers suit a
        small ``tol``. Under annealing, this is the number of independent populations, and "auto"
        is 16.
    n_windows : int or "auto", default="auto"
        Overlapping energy windows, with replica exchange. "auto" is 1, which has been the fastest
        wherever it was measured.
    max_steps : int or "auto", default="auto"
        The most proposals, over all walkers. "auto" is some ten minutes of one core:
        ``2e13 / (n_samples + 100)`` for ±1 sign networks, and a sixteenth for the classic schedule.
    """

    tol: float = 0.05
    rtol: float = 0.0
    energy_range: Range | None = None
    n_walkers: int | str = "auto"
    n_windows: int | str = "auto"
    max_steps: int | str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class Weights:
    """What any network has, down to a perceptron.

    Parameters
    ----------
    weight_values : {"binary", "ternary", "gaussian"} or sequence of int, default="binary"
        Each value is equally likely. Gaussian weights are standard normal, and the entropy is then
        the log of a probability.
    fit_intercept : bool, default=False
        Whether each unit has one more weight, on a constant input.
    intercept_scaling : float, default=1.0
        The value of that constant input. ``intercepts_`` holds it times the weights.
    class_weight : dict, "balanced" or None, default=None
        What a row of each class counts for. Weighted errors are a sum over rows.
    classes : array-like or None, default=None
        All the labels, if ``y`` lacks some: ``[-1, 1]`` allows labels that are all +1.
    """

    weight_values: str | Sequence[int] = "binary"
    fit_intercept: bool = False
    intercept_scaling: float = 1.0
    class_weight: ClassWeight = None
    classes: ArrayLike | None = None


@dataclass(eq=False, repr=False)
class Networks(Weights):
    """The networks to count, and their energy.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=()
        The widths of the hidden layers. The default is a perceptron.
    activation : {"sign", "relu"}, default="sign"
        Of the hidden units. A sign is +1 above 0, and otherwise -1.
    network : Network or None, default=None
        The hidden layers, in place of ``hidden_layer_sizes`` and ``activation``.
    loss : {"errors", "hinge", "log_loss"}, default="errors"
        The last two are means over rows, as in ``sklearn.metrics``. For them, the outputs are
        divided by the root of the inputs per unit, for each layer after the last sign unit.
    bins : "auto", int or array-like, default="auto"
        For a loss, or weighted errors that lie on no grid: the number of bins, or evenly spaced
        edges. They do not bias ``thermodynamics``.
    init : list of networks or None, default=None
        Known networks, each like ``coefs_`` or, with biases, like ``coefs_ + intercepts_``. Their
        levels are not empty, and the run does not converge before it has linked them to the bulk.
        They do not bias the counts.
    """

    hidden_layer_sizes: tuple[int, ...] = ()
    _: KW_ONLY
    activation: str = "sign"
    network: Network | None = None
    loss: str = "errors"
    bins: ArrayLike = "auto"
    init: object = None


@dataclass(eq=False, repr=False, kw_only=True)
class SampledNetworks(Sampling, Networks):
    """What sampling adds for networks.

    Parameters
    ----------
    min_log_probability : float or "auto", default="auto"
        The floor: levels with a lower log probability are not measured. "auto" is -50 for
        a loss, ``-30 - 2 n_samples ln(n_classes)`` for the errors of Gaussian weights, and
        otherwise none.
    """

    min_log_probability: float | str = "auto"
