"""The IDX format of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from typing import IO

import numpy as np

from dostk._files.arrays import MAX_BYTES
from dostk._files.opening import GZIP_MAGIC, name_impostor
from dostk._io.files import PathLike
from dostk._simd.arrays import Array

GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)
# No deflate stream expands by more than this.
MAX_EXPANSION = 1032
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: PathLike) -> Array:
    """Read an IDX file, gzipped or not, whatever its name says.

    Parameters
    ----------
    path : str or path
        The file. Its content may take up to 4 GiB.

    Returns
    -------
    ndarray
        With the file's shape and type.

    Raises
    ------
    ValueError
        If the file is empty, cut off or something else. The message names it and the cause.
    """
    with open(path, "rb") as file:
        return read_idx_stream(file, file.seek(0, 2), str(path))


def read_idx_stream(file: IO[bytes], size: int, name: str) -> Array:
    file.seek(0)
    zipped = file.read(2) == GZIP_MAGIC
    file.seek(0)
    try:
        if zipped:
            with gzip.GzipFile(fileobj=file) as unzipped:
                return _parse(unzipped, size * MAX_EXPANSION)
        return _parse(file, size)
    except GZIP_ERRORS as error:
        raise ValueError(f"{name} is cut off or damaged: {error}.") from error
    except ValueError as error:
        raise ValueError(f"{name} {error}.") from error


def _parse(file: IO[bytes] | gzip.GzipFile, room: int) -> Array:
    head = file.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in TYPES or not 1 <= head[3] <= 32:
        raise ValueError(
            name_impostor(head + file.read(200))
            or ("is cut off in its header" if len(head) < 4 else "is not an IDX file")
        )
    dimensions = file.read(4 * head[3])
    if len(dimensions) < 4 * head[3]:
        raise ValueError("is cut off in its header")
    shape, dtype = struct.unpack(f">{head[3]}I", dimensions), np.dtype(TYPES[head[2]])
    claimed = math.prod(shape) * dtype.itemsize
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"claims the absurd size {shape}; the limit is {MAX_BYTES:,} bytes")
    # Memory grows with the bytes that are there, never with the claim.
    data = bytearray()
    while claimed <= room and len(data) <= claimed and (piece := file.read(2**22)):
        data += piece
    if len(data) < claimed:
        raise ValueError(f"is cut off: it claims the size {shape}, or {claimed:,} bytes of data")
    if len(data) > claimed:
        raise ValueError(f"is damaged: it has more data than its size {shape} needs")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
