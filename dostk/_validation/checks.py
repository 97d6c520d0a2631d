"""Checks of parameters and sizes. Each error names the parameter, its value and what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from dostk._simd.arrays import Array


def check_int(
    name: str, value: object, low: int = 1, high: float = math.inf, also: str = ""
) -> int:
    """Return ``value`` as an int. ``also`` names the other values that the caller accepts."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        other = f"{also} or " if also else ""
        raise ValueError(f"{name} must be {other}an integer {span}, got {value!r}.")
    return int(value)


def check_real(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
    also: str = "",
) -> float:
    """Return ``value`` as a finite float between the bounds, which ``strict`` excludes."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if low < number < high or (not strict and low <= number <= high):
            return number
    limits = []
    if low > -math.inf:
        limits.append(f"{'above' if strict else 'at least'} {low:g}")
    if high < math.inf:
        limits.append(f"{'below' if strict else 'at most'} {high:g}")
    other = f"{also} or " if also else ""
    wanted = f"a finite number {' and '.join(limits)}".strip()
    raise ValueError(f"{name} must be {other}{wanted}, got {value!r}.")


def check_option(name: str, value: object, options: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_verbose(value: object) -> bool:
    return bool(value if isinstance(value, bool) else check_int("verbose", value, 0))


def check_sizes(name: str, value: object) -> tuple[int, ...]:
    """Return layer widths as a tuple; a single integer means one layer."""
    sizes = [value] if isinstance(value, Integral) else value
    if not isinstance(sizes, list | tuple | range | np.ndarray):
        raise ValueError(f"{name} must be a tuple of positive integers, got {value!r}.")
    return tuple(check_int(f"Each entry of {name}", size) for size in sizes)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_limit(what: str, size: int, limit: int, advice: str = "") -> None:
    if size > limit:
        raise ValueError(f"Too many {what}: {size:,}, and the limit is {limit:,}. {advice}".strip())


def printable(text: object) -> str:
    r"""Escape what a terminal would obey or a font lacks.

    >>> print(printable("\x1b[32mdög\n"))
    \x1b[32mdög\n
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def name_runs(numbers: ArrayLike, most: int = 8, names: Array | None = None) -> str:
    """Write sorted integers as runs, or the entries of ``names`` that they index.

    >>> name_runs([0, 1, 2, 5, 7, 8])
    '0-2, 5, 7-8'
    """
    numbers = np.asarray(numbers)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    ends = [run[[0, -1]][: len(run)] for run in runs if len(run)]
    if names is None:
        words = ["-".join(map(str, pair)) for pair in ends]
    else:
        words = [" to ".join(f"{name:g}" for name in names[pair]) for pair in ends]
    return ", ".join(words if len(words) <= most else [*words[: most - 1], "...", words[-1]])


def index_labels(name: str, labels: Array, classes: Array) -> Array:
    """Return the position of each label among ``classes``."""
    index = {label: number for number, label in enumerate(classes.tolist())}
    unknown = [label for label in dict.fromkeys(labels.tolist()) if label not in index]
    if unknown:
        raise ValueError(f"{name} has labels {unknown[:5]} that are not among {list(index)[:30]}.")
    return np.array([index[label] for label in labels.tolist()], np.int64)
