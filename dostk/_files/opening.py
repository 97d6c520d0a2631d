"""A file as its text, or as a sheet if it holds arrays."""

import gzip
import re
from typing import IO, Any

from charset_normalizer import from_bytes

from dostk._files.arrays import MAX_BYTES, read_matlab, read_zipped, sheet_of_arrays
from dostk._files.cells import Sheet
from dostk._files.options import Options
from dostk._io.files import PathLike
from dostk._io.npz import foreign_parser, read_npy
from dostk._validation.checks import check_limit

GZIP_MAGIC = b"\x1f\x8b"
MAX_TEXT_BYTES = 2**30
# The library ranks readings by their language, which a table has none of. So it may choose among
# few encodings, and of those without NUL bytes it is shown too little to judge. UTF-8 wins if
# it is valid.
NARROW = {"cp_isolation": ["utf_8", "cp1252", "latin_1"], "steps": 1, "chunk_size": 1}
WIDE = {"cp_isolation": ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]}


def open_file(path: PathLike, options: Options) -> Sheet | str:
    """The lines of a text that ``skip_rows`` passes over are left empty."""
    with open(path, "rb") as file:
        head, size = file.read(512), file.seek(0, 2)
        file.seek(0)
        check_limit("bytes", size, MAX_BYTES)
        if head.startswith(b"\x93NUMPY"):
            return sheet_of_arrays({"X": read_npy(file, size)}, options)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return sheet_of_arrays(read_zipped(path, head), options)
        if re.match(rb"MATLAB \d\.\d MAT-file|\x89HDF", head):
            return sheet_of_arrays(read_matlab(file, head), options)
        check_limit("bytes of text", size, MAX_TEXT_BYTES, "Save the table as .npy.")
        raw = _unzip(file) if head.startswith(GZIP_MAGIC) else file.read()
    if impostor := name_impostor(raw[:512]):
        raise ValueError(f"it {impostor}.")
    choice: Any = WIDE if b"\0" in raw[:512] else NARROW
    text = (
        raw.decode(options.encoding)
        if options.encoding
        else str(from_bytes(raw, threshold=99, **choice).best() or "\0")
    )
    text = text.removeprefix("\ufeff").rstrip("\x1a")  # DOS ended files so
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if found := [text.index(chr(code)) for code in range(9) if chr(code) in text]:
        line = text.count("\n", 0, min(found)) + 1
        raise ValueError(f"line {line} holds binary data, so this is not a text table.")
    if options.array is not None:
        raise ValueError("it is text, so there is no array to pick.")
    return re.sub(r"(?m)^.*$", "", text, count=options.skip_rows) if options.skip_rows else text


def _unzip(file: IO[bytes]) -> bytes:
    content = bytearray()
    with foreign_parser("it is cut off or damaged"), gzip.GzipFile(fileobj=file) as unzipped:
        while len(content) <= MAX_TEXT_BYTES and (piece := unzipped.read(2**24)):
            content += piece
    check_limit("bytes of text", len(content), MAX_TEXT_BYTES)
    return bytes(content)


def name_impostor(head: bytes) -> str | None:
    """Recognise what failed downloads leave behind, from a file's first bytes."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "is empty"
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml")):
        return "is an HTML or XML page, probably the error page of a failed download"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data; run 'git lfs pull'"
    return None
