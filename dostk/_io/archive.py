"""dostk's file format: one ``.npz`` of arrays, with a JSON tree that says what they make up.

Only classes with a schema are rebuilt, and only from data, so loading never runs code from a file.
"""

import json
import math
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from dostk._io import foreign
from dostk._io.files import PathLike, atomic_write
from dostk._io.npz import MAX_BYTES, ArchiveError, foreign_parser, read_npz
from dostk._io.schema import SCHEMAS_BY_CLASS, build
from dostk._io.upgrades import FORMAT_VERSION, Record
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit

_GENERATORS = {"MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"}
_NUMBERS = np.number, np.bool_, int, float


def save(obj: object, path: PathLike) -> None:
    """Write a dostk estimator or result to a file, atomically and without pickle.

    Parameters
    ----------
    obj : object
        An estimator, a result, or lists and dicts of these. A pipeline may also have scikit-learn's
        scalers, imputer, projections and linear models as steps.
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
        with foreign_parser("its metadata is not JSON"):
            metadata = json.loads(arrays["metadata"].tobytes())
        match metadata:
            case {"format": "dostk", "version": int(version), "content": content}:
                if version < 1:
                    raise ValueError(f"there is no format version {version}")
                if version <= FORMAT_VERSION:
                    return _decode(content, arrays, version)
            case _:
                raise ValueError("the format is not dostk's")
    except ValueError as error:
        raise ArchiveError(f"{path} is damaged: {error}") from error
    raise ArchiveError(
        f"{path} has format version {version}, and this dostk reads up to version "
        f"{FORMAT_VERSION}. Upgrade dostk to open it."
    )


def _encode(value: Any, arrays: dict[str, Array]) -> object:
    def each(values: Iterable[object]) -> list[object]:
        return [_encode(item, arrays) for item in values]

    def fields(mapping: dict[str, object]) -> dict[str, object]:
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
    if isinstance(value, dict) and type(value) not in SCHEMAS_BY_CLASS:
        return {"bunch" if isinstance(value, Bunch) else "dict": each(map(list, value.items()))}
    if hasattr(value, "__fspath__"):
        return str(value.__fspath__())
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), arrays)}
    if isinstance(value, np.random.Generator):
        return {"generator": _encode(value.bit_generator.state, arrays)}
    if sparse.issparse(value):
        value = sparse.csr_array(value)
        return {"csr": each([value.data, value.indices, value.indptr]), "shape": value.shape}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, _NUMBERS)):
        return {"dtype": np.dtype(value).str}
    if foreign.is_step(value):
        return {"sklearn": type(value).__name__, "state": fields(foreign.state_of(value))}
    if type(value) not in SCHEMAS_BY_CLASS:
        raise TypeError(
            f"dostk.save cannot store a {type(value).__name__}. It takes dostk's estimators and "
            f"results, arrays, lists, dicts, and pipelines with {', '.join(foreign.MODULES)}. Save "
            "a part, such as pipeline[-1] or search.best_estimator_, or the whole with joblib.dump."
        )
    schema = SCHEMAS_BY_CLASS[type(value)]
    return {"class": schema.name} | {
        section: fields(content) for section, content in schema.without_code(value).items()
    }


def _decode(node: Any, arrays: dict[str, Array], version: int) -> Any:
    """Anything that ``_encode`` cannot have written is a ValueError."""

    def fields(mapping: dict[str, object]) -> dict[str, object]:
        return {key: _decode(item, arrays, version) for key, item in mapping.items()}

    match node:
        case list():
            return [_decode(item, arrays, version) for item in node]
        case {"array": str(name)} | {"scalar": str(name)} if name in arrays:
            return arrays[name] if "array" in node else arrays[name][()]
        case {"tuple": list(items)}:
            return tuple(_decode(items, arrays, version))
        case {"sklearn": str(name), "state": dict(state)} if name in foreign.MODULES:
            return foreign.rebuild(name, fields(state))
        case {"class": str(name), **sections} if all(type(s) is dict for s in sections.values()):
            record = Record(name, {key: fields(node[key]) for key in node if key != "class"})
            return build(record, version, checked=True)
        case dict():
            parts = fields(node)
            with foreign_parser(f"an entry with the keys {sorted(node)} cannot be read"):
                return _standard_value(parts)
    return node


def _standard_value(node: dict[str, Any]) -> Any:
    """Hand decoded parts to the constructor of a type of Python, NumPy or SciPy."""
    match node:
        case {"objects": list(items), "shape": shape}:
            return np.fromiter(items, object).reshape(shape)
        case {"float": text}:
            return float(text)
        case {"dict": items}:
            return dict(items)
        case {"bunch": items}:
            return Bunch(**dict(items))
        case {"random_state": state} | {"generator": state} if (
            state["bit_generator"] in _GENERATORS
        ):
            bits = getattr(np.random, state["bit_generator"])()
            if "generator" in node:
                bits.state = state
                return np.random.Generator(bits)
            legacy = np.random.RandomState(bits)
            legacy.set_state(state)
            return legacy
        case {"csr": parts, "shape": shape}:
            matrix = sparse.csr_array(tuple(parts), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
        case {"dtype": str(name)}:
            return np.dtype(name)
    raise ValueError("it is of no known kind")
