"""The ``dostk`` command: argument parsing and printing."""

import argparse
import logging
import os
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn, TextIO

from dostk import __version__
from dostk._validation.checks import printable
from dostk.cli import _demo, _dos, _layers, _reproduce, _show

__all__ = ["main"]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"dostk: error: {printable(message)} (see '{self.prog} --help')\n")


def _tell(kind: str, message: object) -> None:
    print(f"dostk: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


class _Notes(logging.Handler):
    """Holds the readers' notes until the command succeeds, so that an error stays one line."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class _Outlet:
    """A stream whose reader may leave, as ``head`` does. The command still writes its files."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
        return len(text)


def _what_is_saved(flags: dict[str, Any], since: float) -> str:
    if (folder := flags.get("checkpoint_dir")) is None:
        advice = " To be able to go on next time, give --checkpoint-dir FOLDER."
        return "No progress was saved." + advice * ("checkpoint_dir" in flags)
    if any(file.stat().st_mtime >= since for file in Path(folder).rglob("*.npz")):
        return f"Progress is saved in {folder}. Run the same command to go on."
    return f"Nothing new was saved. The same command goes on from any checkpoint in {folder}."


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 2 for a user's mistake, or 130 on Ctrl-C."""
    with redirect_stdout(_Outlet(sys.stdout)), redirect_stderr(_Outlet(sys.stderr)):
        return _run(argv)


def _run(argv: Sequence[str] | None) -> int:
    parser = _Parser(prog="dostk", description="Statistical mechanics of learning.")
    parser.add_argument("--version", action="version", version=f"dostk {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (_demo, _dos, _layers, _show, _reproduce):
        module.add_command(commands)
    arguments = parser.parse_args(argv)

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, notes = logging.getLogger("dostk"), _Notes()
    level, started = logger.level, time.time() - 0.01  # files are stamped by a coarser clock
    logger.addHandler(notes)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            arguments.run(arguments)
    except KeyboardInterrupt:
        _tell("interrupted", _what_is_saved(vars(arguments), started))
        return 130
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 2
    except (ValueError, MemoryError) as error:
        _tell("error", error)
        return 2
    finally:
        logger.removeHandler(notes)
        logger.setLevel(level)
    for message in notes.messages:
        _tell("note", message)
    return 0
