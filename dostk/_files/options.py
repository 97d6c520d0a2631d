"""How to read a file. ``read_table`` describes each option."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from csv import Error as CsvError
from dataclasses import dataclass, replace
from typing import Any

from dostk._io.files import PathLike
from dostk._validation.checks import check_flag, check_int, check_option

Column = str | int


@dataclass(frozen=True)
class Options:
    label: Column | None = None
    ignore: Sequence[Column] = ()
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    index: bool | None = None
    encoding: str | None = None
    array: str | None = None
    skip_rows: int = 0
    transpose: bool = False
    missing: str = "error"
    encode: bool = False


def check_options(given: Mapping[str, Any]) -> Options:
    """Take the options from among a function's arguments, or a command's."""
    options = Options(**{name: given[name] for name in Options.__annotations__ if name in given})
    check_option("missing", options.missing, ("error", "drop", "keep"))
    check_option("decimal", options.decimal, (".", ",", None))
    check_int("skip_rows", options.skip_rows, 0)
    check_flag("transpose", options.transpose)
    check_flag("encode", options.encode)
    delimiter, ignore = options.delimiter, options.ignore
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, got {delimiter!r}.")
    return replace(options, ignore=[ignore] if isinstance(ignore, Column) else [*ignore])


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, CsvError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
