"""Flags and output that the commands share."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from sklearn.base import BaseEstimator

from dostk._files.options import check_options
from dostk._files.table import read_named_table
from dostk._simd.arrays import Array
from dostk._validation.checks import printable
from dostk._validation.warning import warn
from dostk.datasets._images import LOADERS
from dostk.exceptions import FileWarning

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def integer_or_auto(text: str) -> int | str:
    if text == "auto":
        return text
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected an integer or 'auto', got {text!r}")


def number(text: str) -> float:
    value = float(text)
    if text.strip().removeprefix("-").isdecimal():
        return int(text)
    return int(value) if value.is_integer() else value


def _delimiter(text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


def refuse_flags(arguments: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Fail if a flag that would have no effect was given."""
    for name in names:
        if getattr(arguments, name) != arguments.defaults(name):
            flag = "A data file" if name == "file" else "--" + name.replace("_", "-")
            raise ValueError(f"{flag} {reason}.")


def add_output_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("dostk-out"), metavar="FOLDER",
                        help="where to write (default: dostk-out)")  # fmt: skip


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_output_flag(parser)
    add = parser.add_argument
    add("--n-jobs", type=int, default=-1, metavar="N", help="cores to use (default: all)")
    add("--random-state", "--seed", type=int, default=0, metavar="N", help="the seed (default: 0)")
    add("--checkpoint-dir", metavar="FOLDER", help="save progress here, and resume from it")


def add_image_flags(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--data-home", metavar="FOLDER", help="image sets, in torchvision's layout")
    parser.add_argument("--no-download", action="store_true", help="never download an image set")


def add_data_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Add the choice of a file or an image set, and return the latter's group of flags."""
    parser.add_argument("file", nargs="?", type=Path, help="text, ARFF, libsvm, .npy, .npz or .mat")
    add = parser.add_argument_group("reading a file").add_argument
    add("--label", metavar="COLUMN", help="the labels: a name, or a position from 0 (-1 is last)")
    add("--ignore", nargs="+", default=[], metavar="COLUMN", help="columns to leave out")
    add("--header", action=argparse.BooleanOptionalAction, help="whether there is a header")
    add("--delimiter", metavar="CHARACTER", type=_delimiter, help="if it is not recognised")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if it is ambiguous")
    add("--index", action=argparse.BooleanOptionalAction, help="whether column 1 is a row index")
    add("--encoding", metavar="NAME", help="if it is not Unicode or Western European")
    add("--array", metavar="NAME", help="the rows, in a file of several arrays")
    add("--skip-rows", type=int, default=0, metavar="N", help="pass over the first N lines")
    add("--transpose", action="store_true", help="the file has one sample per column")
    add("--missing", choices=["error", "drop"], default="error", help="drop: leave out such rows")
    add("--encode", action="store_true", help="turn columns of text into columns of 0 and 1")
    group = parser.add_argument_group("reading an image set")
    group.add_argument("--dataset", choices=LOADERS, type=lambda name: name.replace("_", "-"))
    group.add_argument("--subset", choices=["train", "test"], default="train")
    add_image_flags(group)
    return group


def read_data(arguments: argparse.Namespace) -> tuple[Array, Any, list[str]]:
    if (arguments.file is None) == (arguments.dataset is None):
        raise ValueError("Give either a file or --dataset NAME.")
    if arguments.file is not None:
        return read_named_table(arguments.file, check_options(vars(arguments)))
    X, y = LOADERS[arguments.dataset](
        subset=arguments.subset,
        data_home=arguments.data_home,
        download_if_missing=not arguments.no_download,
        return_X_y=True,
    )
    return X, y, []


def result_file(path: Path) -> Path:
    """Let a command's output folder stand for the model in it."""
    if not path.is_dir():
        return path
    return (
        path / "stack.npz"
        if (path / "stack.npz").exists() and not (path / "dos.npz").exists()
        else path / "dos.npz"
    )


def prepare_output(folder: Path, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
    """Fail before a long run, not after it, if its files cannot be written."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file; give a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"--out {folder} is not writable.")
    sources = {path.resolve() for path in inputs if path is not None}
    for name in names:
        if (folder / name).resolve() in sources or (folder / name).is_dir():
            raise ValueError(
                f"Writing {folder / name} would replace an input; choose another --out."
            )


def on_terminal() -> int:
    return int(sys.stderr.isatty())


def print_written(folder: Path, names: list[str], kin: Iterable[str] = ()) -> None:
    """``kin`` are files that the command writes with other flags."""
    print(f"Wrote {', '.join(names)} in {printable(folder)}")
    if stale := [name for name in kin if name not in names and (folder / name).exists()]:
        message = f"{', '.join(stale)} in {folder} are from an earlier run, not from this model."
        warn(FileWarning, message)


def print_start(model: BaseEstimator) -> None:
    """Say what became of ``--checkpoint-dir``."""
    if getattr(model, "checkpoint_dir", None) is not None:
        resumed = getattr(model, "resumed_from_step_", 0) or getattr(model, "resumed_", False)
        how = "resumed from a checkpoint" if resumed else "began afresh: no checkpoint of this run"
        print(f"{how} in {printable(model.checkpoint_dir)}")
