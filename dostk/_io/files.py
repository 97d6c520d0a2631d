"""Writing files so that a crash or a full disk never leaves half of one."""

import csv
import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces ``path`` once it is complete and on the disk.

    A link is followed, and a file keeps its mode. A pipe or a device is written to, not replaced.
    """
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file.")
    try:
        if Path(path).exists() and not Path(path).is_file():
            content = io.BytesIO()
            yield content
            Path(path).write_bytes(content.getvalue())
            return
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, f"the folder {target.parent} does not exist")
        temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.tmp")
        try:
            with open(temporary, "xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def write_csv(path: PathLike, rows: Sequence[Mapping[str, object]]) -> None:
    """Write dicts as a table. Text that a spreadsheet would run as a formula is quoted with '."""

    def guarded(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: guarded(value) for key, value in row.items()} for row in rows)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="replace"))
