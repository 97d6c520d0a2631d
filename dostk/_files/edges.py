"""A sheet of edges ``i j J``: which column is which, and how the sites are numbered."""

import logging
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dostk._files.cells import Sheet, is_number, warn_of_twins
from dostk._files.columns import read_features
from dostk._files.header import SITE_NAME, VALUE_NAMES
from dostk._files.options import Options
from dostk._simd.arrays import Array
from dostk._validation.checks import check_limit

MAX_SITES = 2**17

logger = logging.getLogger("dostk")


class Edges(NamedTuple):
    labels: list[Any]
    sites: Array  # each edge's two places among the labels
    values: Array

    def matrix(self, adds: bool) -> Any:
        """Return the upper triangle. Repeated terms add up only if the format says so."""
        labels, sites, values = self.labels, self.sites.astype(np.int64), self.values
        check_limit("sites", len(labels), MAX_SITES)
        pairs = np.sort(sites, axis=1)
        if not adds:
            keys, directed = (each[:, 0] * len(labels) + each[:, 1] for each in (pairs, sites))
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            again = pd.Index(directed).duplicated() | (values != values[first][which])
            for row in np.flatnonzero(again):
                raise ValueError(
                    f"the edge {[labels[site] for site in sites[row]]} is listed again. "
                    "Give each edge once, or once in each direction with the same value."
                )
            pairs, values = pairs[first], values[first]
        return sparse.csr_array((values, tuple(pairs.T)), (len(labels),) * 2)


def value_column(names: list[str]) -> int | None:
    """In ``I,J,V`` the J is a site, and in ``J,i,j`` the coupling."""
    named = [k for k, name in enumerate(names) if name.lower() in VALUE_NAMES]
    once = names.count("J") == 1 and "I" not in names
    if not named and once and ("j" in names or not names[0].startswith("i")):
        named = [names.index("J")]
    return named[0] if len(named) == 1 and len(names) == 3 else None


def names_edges(words: list[str]) -> bool:
    """Tell ``J i j`` from ``J = 1``."""
    column = value_column(words)
    others = (word for k, word in enumerate(words) if k != column)
    return column is not None and all(map(SITE_NAME.fullmatch, others))


def to_floats(sheet: Sheet, columns: list[int], options: Options) -> Array:
    values = read_features(sheet, columns, options.decimal, "Correct it.")[0].astype(np.float64)
    for row, column in np.argwhere(~np.isfinite(values)):
        raise ValueError(f"{sheet.place(row, columns[column])}: the value is missing or infinite.")
    return values


def read_edges(sheet: Sheet, columns: list[int], n_sites: int | None, options: Options) -> Edges:
    ends, values = [*columns], np.ones(len(sheet.cells))
    if len(columns) == 2:
        logger.info("The edges have no values, so every coupling is 1.")
    else:
        named = value_column([sheet.names[c] for c in columns] if sheet.names else [])
        values = to_floats(sheet, [ends.pop(2 if named is None else named)], options)[:, 0]
    labels, sites = read_sites(sheet, ends, options)
    if not isinstance(labels[0], str):
        start = min(labels[0], 1)
        if n_sites is not None:
            check_limit("sites", n_sites, MAX_SITES)
            if labels[-1] - start >= n_sites:
                raise ValueError(f"it declares {n_sites} sites, but has {start} to {labels[-1]}.")
            labels, sites = [*range(start, start + n_sites)], np.take(labels, sites) - start
        elif unused := labels[-1] - start + 1 - len(labels):
            logger.info(
                f"{unused:,} site numbers below {labels[-1]} are in no edge, so they are not "
                "counted as spins. List a free spin as 'i i 0'."
            )
    return Edges(labels, sites, values)


def read_sites(sheet: Sheet, columns: list[int], options: Options) -> tuple[list[Any], Array]:
    """Return the sites' numbers or names, and each cell's place among them."""
    if sheet.written and any(kind.kind not in "iuf" for kind in sheet.cells[columns].dtypes):
        codes, cells = pd.factorize(sheet.written(columns).to_numpy(object).ravel())
        words = np.array([unicodedata.normalize("NFC", cell.strip()) for cell in cells], object)
        places, names = pd.factorize(words)
        numbered = np.array([*map(is_number, names)])
        sites = places[codes].reshape(-1, len(columns))
        if 2 * numbered.sum() <= len(names) and "" not in names:
            split = any(name.count("(") != name.count(")") for name in names)
            if split or len({*numbered[sites].all(axis=0)}) > 1:
                raise ValueError(
                    f"its sites {names[:4].tolist()} look like pairs, or like names beside values. "
                    "Give each site of an edge a column of its own."
                )
            warn_of_twins(names.tolist(), "sites")
            return names.tolist(), sites
    ends = to_floats(sheet, columns, options)
    for row, column in np.argwhere((ends < 0) | (ends % 1 != 0) | (ends > 2**53)):
        raise ValueError(
            f"{sheet.place(row, columns[column])}: a site is a name or a whole number, but this "
            f"is {ends[row, column]}."
        )
    labels, sites = np.unique(ends.astype(np.int64), return_inverse=True)
    return labels.tolist(), sites
