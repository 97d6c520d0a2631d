"""Reading NumPy's files without trusting the sizes that they claim."""

import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from dostk._io.files import PathLike
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit

MAX_BYTES = 16 * 2**30
MAX_COMPRESSION = 200
MAX_HEADER_BYTES = 2**14


class ArchiveError(ValueError):
    """A file that dostk cannot open."""


@contextmanager
def foreign_parser(fault: str) -> Iterator[None]:
    """Turn what another library's parser raises on bad bytes, which may be anything, to ValueError.

    Only that library's call belongs inside, so that no bug of dostk's passes for damage.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{fault} ({error})") from error


def read_npz(path: PathLike, max_bytes: int = MAX_BYTES) -> dict[str, Array]:
    """Read every array of an ``.npz``, checking sizes before any memory is taken."""
    with open(path, "rb") as file:
        size, arrays = file.seek(0, 2), {}
        try:
            with foreign_parser("it is no zip archive" if size else "it is empty"):
                archive = zipfile.ZipFile(file)
            total = sum(member.file_size for member in archive.infolist())
            check_limit("bytes", total, min(max_bytes, MAX_COMPRESSION * size + 2**28))
            for member in archive.infolist():
                with foreign_parser("an array cannot be opened"):
                    stream = archive.open(member)
                with stream:
                    name = member.filename.removesuffix(".npy")
                    arrays[name] = read_npy(stream, member.file_size)
        except ValueError as error:
            raise ArchiveError(f"{path} is damaged or is not an .npz file: {error}") from error
    return arrays


def read_npy(stream: IO[bytes], n_bytes: int) -> Array:
    """Read one array from a stream of ``n_bytes``, unless its header claims another size."""
    npy = np.lib.format
    with (
        foreign_parser("an array's header cannot be read"),
        warnings.catch_warnings(action="ignore"),
    ):
        head = io.BytesIO(stream.read(MAX_HEADER_BYTES))
        old = npy.read_magic(head) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(head)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which dostk never loads")
    claimed, present = math.prod(shape) * dtype.itemsize, n_bytes - head.tell()
    if claimed != present or dtype.itemsize == 0 or not all(0 <= n <= 2**32 for n in shape):
        raise ValueError(f"an array of shape {shape} needs {claimed:,} bytes, but has {present:,}")
    with foreign_parser("an array cannot be read"):
        stream.seek(0)
        return np.asarray(npy.read_array(stream, allow_pickle=False))
