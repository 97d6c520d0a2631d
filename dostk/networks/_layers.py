"""The public description of a network: its hidden layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from dostk._io.schema import stored
from dostk._validation.checks import check_flag, check_int, check_option, check_sizes
from dostk.networks._torch import chains

if TYPE_CHECKING:
    from torch.nn import Module

ACTIVATIONS = ("sign", "relu")


def _pair(name: str, value: object, low: int = 1) -> tuple[int, int]:
    sides = [value] * 2 if isinstance(value, Integral) else value
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise ValueError(f"{name} must be an integer or (height, width), got {value!r}.")
    return check_int(name, sides[0], low), check_int(name, sides[1], low)


@stored("Dense", "n_units activation")
@dataclass(frozen=True)
class Dense:
    """A fully connected layer. Images reach it flattened as in torch.

    Parameters
    ----------
    n_units : int
        Its width.
    activation : {"relu", "sign"}, default="relu"
        A sign unit gives +1 above 0, and otherwise -1.
    """

    n_units: int
    activation: str = "relu"

    def __post_init__(self) -> None:
        check_option("activation", self.activation, ACTIVATIONS)
        vars(self)["n_units"] = check_int("n_units", self.n_units)


@stored("Conv2d", "n_channels kernel_size padding activation")
@dataclass(frozen=True)
class Conv2d:
    """A convolution with stride 1, as in torch.

    Parameters
    ----------
    n_channels : int
        Its output channels.
    kernel_size : int or (int, int)
        The kernel's height and width.
    padding : int or (int, int), default=0
        Zeros added on each side.
    activation : {"relu", "sign"}, default="relu"
        As in :class:`Dense`.
    """

    n_channels: int
    kernel_size: Any
    padding: Any = 0
    activation: str = "relu"

    def __post_init__(self) -> None:
        check_option("activation", self.activation, ACTIVATIONS)
        vars(self).update(
            n_channels=check_int("n_channels", self.n_channels),
            kernel_size=_pair("kernel_size", self.kernel_size),
            padding=_pair("padding", self.padding, 0),
        )


@stored("MaxPool2d", "size")
@dataclass(frozen=True)
class MaxPool2d:
    """The largest value in each block of a channel. Blocks do not overlap, and a rest is dropped.

    Parameters
    ----------
    size : int or (int, int)
        The block's height and width.
    """

    size: Any

    def __post_init__(self) -> None:
        vars(self)["size"] = _pair("size", self.size)


@stored("LayeredNetwork", "layers input_shape n_outputs n_flat bias")
@dataclass(frozen=True)
class Network:
    """The hidden layers of a network. A dense output layer follows them.

    Parameters
    ----------
    layers : list of Conv2d, MaxPool2d and Dense
        Dense layers come last.
    input_shape : tuple of int or None, default=None
        How a row of ``X`` is an image: (channels, height, width), (height, width), or (channels,)
        for square images. None is one square channel.
    n_outputs : int or None, default=None
        None is one per class, but one for two classes.
    n_flat, bias : int, bool or None, default=None
        What :meth:`from_torch` saw: the inputs of the first dense layer, and whether layers have
        biases. A fit checks that it matches them.

    Examples
    --------
    >>> from dostk import WangLandauDoS
    >>> from dostk.networks import Conv2d, Dense, MaxPool2d, Network
    >>> network = Network([Conv2d(2, 3, padding=1), MaxPool2d(2), Dense(5)], (1, 4, 4))
    >>> X = np.random.default_rng(0).normal(size=(6, 16))
    >>> model = WangLandauDoS(network=network, tol=0.2, random_state=0).fit(X, [0, 1, 2] * 2)
    >>> [layer.shape for layer in model.coefs_]
    [(2, 1, 3, 3), (8, 5), (5, 3)]
    """

    layers: Any
    input_shape: Any = None
    _: KW_ONLY
    n_outputs: int | None = None
    n_flat: int | None = None
    bias: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.layers, list | tuple):
            raise TypeError(
                f"layers must be a list, got {type(self.layers).__name__}. For a torch module, use "
                "Network.from_torch."
            )
        flat = False
        for layer in self.layers:
            if not isinstance(layer, Dense | Conv2d | MaxPool2d):
                raise TypeError(
                    f"{layer!r} is not supported: layers must be Dense, Conv2d or MaxPool2d from "
                    "dostk.networks."
                )
            if flat and not isinstance(layer, Dense):
                raise ValueError(f"{layer} cannot follow a Dense layer, whose output is no image.")
            flat = isinstance(layer, Dense)
        shape = None if self.input_shape is None else check_sizes("input_shape", self.input_shape)
        if shape is not None and not 1 <= len(shape) <= 3:
            raise ValueError(f"input_shape must be (channels, height, width), got {shape}.")
        if self.n_outputs is not None:
            check_int("n_outputs", self.n_outputs)
        if self.bias is not None:
            check_flag("bias", self.bias)
        vars(self).update(layers=tuple(self.layers), input_shape=shape)

    def __repr__(self) -> str:
        given = [f"{key}={value}" for key, value in vars(self).items() if value is not None][1:]
        return f"Network({', '.join([str(list(self.layers)), *given])})"

    @classmethod
    def from_torch(cls, sequential: "Module", input_shape: Sequence[int] | None = None) -> Self:
        """Return the architecture of a torch module, without its weights.

        Parameters
        ----------
        sequential : torch.nn.Module
            A ``Sequential``, or any module whose ``forward`` is a plain chain, of ``Conv2d``,
            ``Linear``, ReLU, max-pooling and flattening, ending in a ``Linear``. With random
            weights, its outputs must be those of that chain.
            ``Dropout``, ``Identity``, a leading ``Unflatten`` and a final softmax or
            sigmoid are passed over. If it has biases, fit with ``fit_intercept=True``.
        input_shape : tuple of int or None, default=None
            Needed only for images that are not square.

        Returns
        -------
        Network
            Networks counted with it go back into the module by :func:`load_into_torch`.
        """
        described, options = chains().describe(sequential)
        kinds = {"Linear": Dense, "Conv2d": Conv2d, "MaxPool2d": MaxPool2d}
        layers = [kinds[name](*arguments) for name, *arguments in described]
        if input_shape is not None:
            given, declared = (
                check_sizes("input_shape", input_shape),
                options.get("input_shape", ()),
            )
            channels = (
                declared[:1]
                if len(given) == 2 and declared[:1] != (1,) and len(declared) != 2
                else ()
            )
            options["input_shape"] = channels + given
        return cls(layers, **options)
