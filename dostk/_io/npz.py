"""Reading NumPy's files without trusting the sizes that they claim."""

import io
import math
import struct
import tokenize
import warnings
import zipfile
import zlib
from typing import Any

import numpy as np

from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit

MAX_BYTES = 16 * 2**30
MAX_COMPRESSION = 200
MAX_HEADER_BYTES = 2**14

DAMAGE = (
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


class ArchiveError(ValueError):
    """A file that dostk cannot open."""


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
        except DAMAGE as error:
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
    except DAMAGE as error:
        raise ValueError(f"an array's header cannot be read ({error})") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which dostk never loads")
    claimed, present = math.prod(shape) * dtype.itemsize, n_bytes - head.tell()
    if claimed != present or dtype.itemsize == 0 or not all(0 <= n <= 2**32 for n in shape):
        raise ValueError(f"an array of shape {shape} needs {claimed:,} bytes, but has {present:,}")
    stream.seek(0)
    return np.asarray(np.lib.format.read_array(stream, allow_pickle=False))
