"""The warning that a table's units, not its content, decide which networks fit it."""

import numpy as np

from dostk._simd.arrays import Array
from dostk._validation.warning import warn
from dostk.exceptions import DataWarning

# Of the widest column's spread to the median one's; and of the mean row's length to the spread's.
MOST_SPREAD_RATIO, MOST_OFFSET_RATIO = 10, 2


def warn_of_scales(X: Array, names: list[str]) -> None:
    """Weights of a few values cannot make up for a column's scale or offset, as trained ones do."""
    varying = np.flatnonzero(X.max(axis=0) > X.min(axis=0))
    if len(X) < 4 or not len(varying):
        return
    columns = X[:, varying] / float(np.abs(X[:, varying], dtype=float).max())
    spread, widest = columns.std(axis=0), varying[columns.std(axis=0).argmax()]
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = spread.max() / np.median(spread)
        offset = np.linalg.norm(columns.mean(axis=0)) / np.linalg.norm(spread)
    if scales > MOST_SPREAD_RATIO:
        name = repr(names[widest]) if len(names) == X.shape[1] else f"number {widest + 1}"
        cause = f"scales dominate: feature {name} varies {scales:,.0f} times as much as the median"
    elif offset > MOST_OFFSET_RATIO:
        cause = f"offsets dominate: the mean row is {offset:,.1f} times the spread around it"
    else:
        return
    warn(
        DataWarning,
        f"The columns' {cause}. The curve then reflects their units; --standardize gives each "
        "column a mean of 0 and a spread of 1.",
    )
