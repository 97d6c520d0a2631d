"""dostk's file format: one ``.npz`` of arrays, with a JSON tree that says what they make up.

Only registered classes are rebuilt, and only from data, so loading never runs code from a file.
"""

import dataclasses
import io
import json
import math
import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from dostk._core.checks import check_limit
from dostk._core.files import PathLike, atomic_write
from dostk._core.simd import Array

FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**30
MAX_COMPRESSION = 200
MAX_HEADER_BYTES = 2**14

_CLASSES: dict[str, type] = {"Pipeline": Pipeline}
_NAMES: dict[type, str] = {Pipeline: "Pipeline"}
_GENERATORS = {"MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    tokenize.TokenError,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)

T = TypeVar("T", bound=type)


class ArchiveError(ValueError):
    """A file that dostk cannot open."""


def archived(name: str) -> Callable[[T], T]:
    """Let archives hold an estimator or a dataclass. The name and the fields are in the format."""

    def register(cls: T) -> T:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def save(obj: Any, path: PathLike) -> None:
    """Write a dostk estimator or result to a file, atomically and without pickle.

    Parameters
    ----------
    obj : object
        An estimator, a pipeline of dostk's estimators, a result, or lists and dicts of these.
    path : str or path
        The file to write, under exactly this name. ``.npz`` is the customary ending.

    See Also
    --------
    load : Read the file back.
    """
    arrays: dict[str, Array] = {}
    content = _encode(obj, arrays)
    text = json.dumps({"format": "dostk", "version": FORMAT_VERSION, "content": content})
    check_limit("bytes for one file", sum(array.nbytes for array in arrays.values()), MAX_BYTES)
    arrays["metadata"] = np.frombuffer(text.encode(), np.uint8)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathLike) -> Any:
    """Read what :func:`save` wrote. No code is run from the file.

    Parameters
    ----------
    path : str or path
        The file to read.

    Returns
    -------
    object
        The estimator or result.

    Raises
    ------
    ValueError
        If the file is damaged, is not dostk's, or comes from a newer dostk.
    """
    arrays = read_npz(path)
    if "metadata" not in arrays:
        raise ArchiveError(f"{path} holds arrays, but it was not written by dostk.save.")
    try:
        metadata = json.loads(arrays["metadata"].tobytes())
        if metadata["format"] != "dostk":
            raise ValueError("the format is not dostk's")
        if metadata["version"] <= FORMAT_VERSION:
            return _decode(metadata["content"], arrays)
    except _DAMAGE as error:
        raise ArchiveError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    raise ArchiveError(
        f"{path} has format version {metadata['version']}, and this dostk reads up to version "
        f"{FORMAT_VERSION}. Upgrade dostk to open it."
    )


def read_npz(path: PathLike, max_bytes: int = MAX_BYTES) -> dict[str, Array]:
    """Read every array of an ``.npz``, checking sizes before any memory is taken."""
    with open(path, "rb") as file:
        size = file.seek(0, 2)
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                total = sum(member.file_size for member in members)
                check_limit("bytes", total, min(max_bytes, MAX_COMPRESSION * size + 2**28))
                arrays = {}
                for member in members:
                    with archive.open(member) as stream:
                        name = member.filename.removesuffix(".npy")
                        arrays[name] = read_npy(stream, member.file_size)
                return arrays
        except _DAMAGE as error:
            cause = "it is empty" if size == 0 else error
            raise ArchiveError(f"{path} is damaged or is not an .npz file: {cause}") from error


def read_npy(stream: Any, n_bytes: int) -> Array:
    """Read one array from a stream of ``n_bytes``, unless its header claims another size."""
    head = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old = np.lib.format.read_magic(head) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(head)
    except _DAMAGE as error:
        raise ValueError(f"an array's header cannot be read ({error})") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which dostk never loads")
    claimed, present = math.prod(shape) * dtype.itemsize, n_bytes - head.tell()
    if claimed != present or dtype.itemsize == 0 or not all(0 <= n <= 2**32 for n in shape):
        raise ValueError(f"an array of shape {shape} needs {claimed:,} bytes, but has {present:,}")
    stream.seek(0)
    return np.asarray(np.lib.format.read_array(stream, allow_pickle=False))


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays) for item in values]

    def fields(mapping: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(mapping, each(mapping.values()), strict=True))

    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return {"objects": each(value.ravel().tolist()), "shape": value.shape}
        name = f"a{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"bunch" if isinstance(value, Bunch) else "dict": each(map(list, value.items()))}
    if hasattr(value, "__fspath__"):
        return str(value.__fspath__())
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), arrays)}
    if isinstance(value, np.random.Generator):
        return {"generator": _encode(value.bit_generator.state, arrays)}
    if type(value) not in _NAMES:
        raise TypeError(
            f"dostk.save cannot store a {type(value).__name__}. It takes dostk's estimators and "
            "results, pipelines of them, arrays, and lists and dicts of these."
        )
    if dataclasses.is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": _NAMES[type(value)], "fields": fields(state)}
    params = value.get_params(deep=False)
    left_out = {*params, "_metadata_request"}  # scikit-learn's own, with no stable form
    state = {key: item for key, item in vars(value).items() if key not in left_out}
    return {"class": _NAMES[type(value)], "params": fields(params), "state": fields(state)}


def _decode(node: Any, arrays: dict[str, Array]) -> Any:
    def fields(mapping: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, arrays) for key, item in mapping.items()}

    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"objects": items, "shape": shape}:
            return np.fromiter(_decode(items, arrays), object).reshape(shape)
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"dict": items}:
            return dict(_decode(items, arrays))
        case {"bunch": items}:
            return Bunch(**dict(_decode(items, arrays)))
        case {"random_state": state} | {"generator": state}:
            state = _decode(state, arrays)
            if state["bit_generator"] not in _GENERATORS:
                raise ValueError("unknown random generator")
            bits = getattr(np.random, state["bit_generator"])()
            if "generator" in node:
                bits.state = state
                return np.random.Generator(bits)
            legacy = np.random.RandomState(bits)
            legacy.set_state(state)
            return legacy
        case {"class": name, "fields": state} if dataclasses.is_dataclass(_CLASSES[name]):
            return _CLASSES[name](**fields(state))
        case {"class": name, "params": params, "state": state}:
            cls = _CLASSES[name]
            if not issubclass(cls, BaseEstimator) or any(hasattr(cls, key) for key in state):
                raise ValueError(f"unexpected content for {name}")
            estimator = cls(**fields(params))
            vars(estimator).update(fields(state))
            return estimator
        case dict():
            raise ValueError(f"unknown entry with keys {sorted(node)}")
    return node
