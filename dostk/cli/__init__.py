"""The ``dostk`` command: argument parsing and printing."""

import argparse
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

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


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 2 for a user's mistake, or 130 on Ctrl-C."""
    parser = _Parser(prog="dostk", description="Statistical mechanics of learning.")
    parser.add_argument("--version", action="version", version=f"dostk {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (_demo, _dos, _layers, _show, _reproduce):
        module.add_command(commands)
    arguments = parser.parse_args(argv)

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, notes = logging.getLogger("dostk"), _Notes()
    level = logger.level
    logger.addHandler(notes)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            arguments.run(arguments)
    except KeyboardInterrupt:
        print("dostk: interrupted", file=sys.stderr)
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
