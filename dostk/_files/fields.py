"""A file of fields: one for each site in turn, or each with its site's name."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from dostk._files.columns import counts_up, filled_columns
from dostk._files.edges import read_sites, to_floats
from dostk._files.instance_text import uncommented
from dostk._files.layout import sheet_of_text
from dostk._files.opening import open_file
from dostk._files.options import Options
from dostk._files.tokens import tokenize
from dostk._io.files import PathLike
from dostk._simd.arrays import Array

logger = logging.getLogger("dostk")


def read_fields(path: PathLike, labels: list[Any], given: Options) -> Array:
    options = Options(header=given.header, decimal=given.decimal, encoding=given.encoding)
    sheet = open_file(path, options)
    if isinstance(sheet, str):
        sheet = sheet_of_text(tokenize(uncommented(sheet), options), options, of_sites=True)
    columns, count, known = filled_columns(sheet), len(labels), [*map(str, labels)]
    n_rows, sites = len(sheet.cells), known
    if n_rows == 1 and len(columns) == count:
        values = to_floats(sheet, columns, options)[0]
        sites = sheet.names if {*sheet.names} & {*known} else known
    elif (len(columns), n_rows) == (1, count):
        values = to_floats(sheet, columns, options)[:, 0]
    elif len(columns) == 2 or (len(columns) == 3 and sheet.names[:1] == [""]):
        values = to_floats(sheet, columns[-1:], options)[:, 0]
        named, places = read_sites(sheet, columns[-2:-1], options)
        sites = [str(named[place]) for place in places.ravel()]
        # pandas numbers its rows from 0 and R from 1, whatever the sites are called.
        gapless = isinstance(labels[0], str) or labels[-1] - labels[0] == count - 1
        numbered = sheet.names[:1] == [""] and counts_up(sheet.cells[columns[-2]])
        sites = known if numbered and gapless and n_rows == count else sites
    else:
        raise ValueError(
            f"it must hold one row or column of {count} numbers, or lines 'site h', but has the "
            f"shape {(n_rows, len(columns))}."
        )
    places = pd.Index(known).get_indexer(sites)
    for row in np.flatnonzero((places < 0) | pd.Index(sites).duplicated()):
        fault = "is not among those of the couplings" if places[row] < 0 else "has two fields"
        raise ValueError(f"the site {sites[row]!r} {fault}.")
    if len(places) < count:
        logger.info("%d sites are not among the fields, so theirs is 0.", count - len(places))
    return np.bincount(places, values, count)
