"""Random tables and instances, as other programs write them, come back whole or are refused."""

import csv
import io
import re

import dimod
import networkx
import numpy as np
import pandas as pd
import pytest
from dimod.serialization import coo
from hypothesis import event, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite

from dostk.datasets import read_table
from dostk.systems import Ising

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NUMBERS = [
    st.sampled_from([-1, 1]),
    st.integers(-3, 9).filter(bool),
    st.integers(-4000, 4000).filter(bool).map(lambda n: n / 8),
    st.floats(0.001, 1e6),
]
TITLES = ["", "Spring survey\n", "Run 7 of the second series\n\n", "# made by a script\n"]
FOOTERS = ["", "Source: field notes\n", "\nChecked in May, and again in June\n", "# the end\n"]
CAUSE = re.compile(r"header=|index=|decimal=|skip_rows|format")


def excel(frame, mark):
    """Whole numbers have no decimals, and lines end as on Windows."""
    decimal = "," if mark == ";" else "."
    cells = frame.map(lambda x: x if isinstance(x, str) else f"{x!r}".removesuffix(".0"))
    cells = cells.map(lambda x: x.replace(".", decimal))
    return cells.to_csv(sep=mark, index=False, lineterminator="\r\n")


def from_one(frame):
    return frame.set_axis([str(n + 1) for n in range(len(frame))])


QUOTING = {"quoting": csv.QUOTE_NONNUMERIC}
FRAME_WRITERS = {
    "pandas": lambda frame, mark: frame.to_csv(sep=mark, index=False),
    "pandas with its index": lambda frame, mark: frame.to_csv(sep=mark.strip() or "\t"),
    "pandas without a header": lambda frame, mark: frame.to_csv(
        sep=mark, index=False, header=False
    ),
    "pandas without names": lambda frame, mark: pd.DataFrame(
        dict(enumerate(frame[name] for name in frame))
    ).to_csv(sep=mark.strip() or ",", index=False),
    "write.csv": lambda frame, mark: from_one(frame).to_csv(**QUOTING),
    "write.table": lambda frame, mark: from_one(frame).to_csv(
        sep=mark, index_label=False, **QUOTING
    ),
    "Rdatasets": lambda frame, mark: from_one(frame).to_csv(index_label="rownames"),
    "Excel": excel,
}


def written(data, text, folder):
    text = data.draw(st.sampled_from(TITLES)) + text + data.draw(st.sampled_from(FOOTERS))
    (folder / "file").write_bytes(text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig"]))))
    return folder / "file"


def read_or_refused(read, *arguments, **options):
    try:
        return read(*arguments, **options)
    except ValueError as error:
        if not (cause := CAUSE.search(str(error))):
            raise
        event(f"refused: {cause[0]}")


@settings(max_examples=300)
@given(st.data(), st.sampled_from([*FRAME_WRITERS]), st.sampled_from(",;\t "), st.integers(6, 14))
def test_tables(tmp_path_factory, data, writer, mark, n_rows):
    kinds = data.draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=4))
    X = pd.DataFrame(
        {
            f"f{k}": data.draw(st.lists(kind, min_size=n_rows, max_size=n_rows))
            for k, kind in enumerate(kinds)
        }
    )
    y = np.resize(data.draw(st.sampled_from([["cat", "dog"], [3, 8]])), n_rows)
    text = FRAME_WRITERS[writer](X.assign(kind=y), mark)
    path = written(data, text, tmp_path_factory.getbasetemp())
    if result := read_or_refused(read_table, path, label=-1):
        assert (result[0].tolist(), result[1].tolist()) == (X.to_numpy().tolist(), y.tolist())


def by_networkx(edges, mark, write):
    write(
        networkx.Graph([(u, v, {"weight": w}) for u, v, w in edges]),
        file := io.BytesIO(),
        "#",
        mark,
    )
    return file.getvalue().decode()


def by_dimod(edges, mark):
    model = dimod.BinaryQuadraticModel({}, {(u, v): -w for u, v, w in edges}, 0, "SPIN")
    return coo.dumps(model, vartype_header=True) + "\n"


EDGE_WRITERS = {
    name: lambda edges, mark, write=write: write(pd.DataFrame(edges, columns=[*"ijJ"]), mark)
    for name, write in FRAME_WRITERS.items()
} | {
    "write_edgelist": lambda *given: by_networkx(*given, networkx.write_edgelist),
    "write_weighted_edgelist": lambda *given: by_networkx(*given, networkx.write_weighted_edgelist),
    "dimod": by_dimod,
}
PAIRS = st.lists(
    st.sampled_from([(i, j) for i in range(9) for j in range(9) if i != j]),
    min_size=5,
    max_size=14,
    unique_by=frozenset,
)


def couplings_by_name(system):
    entries, names = sparse.coo_array(system.couplings), [*map(str, system.labels)]
    assert not system.fields.any()
    pairs = zip(*entries.coords, entries.data, strict=True)
    return {frozenset((names[i], names[j])): value for i, j, value in pairs if value}


@settings(max_examples=300)
@given(st.data(), st.sampled_from([*EDGE_WRITERS]), st.sampled_from(",;\t "), PAIRS, st.booleans())
def test_lists_of_edges(tmp_path_factory, data, writer, mark, pairs, named):
    kind = data.draw(st.sampled_from(NUMBERS[:3]))
    name = "n{}".format if named and writer != "dimod" else int
    edges = [(name(i), name(j), data.draw(kind)) for i, j in pairs]
    path = written(data, EDGE_WRITERS[writer](edges, mark), tmp_path_factory.getbasetemp())
    if system := read_or_refused(Ising.from_file, path):
        assert couplings_by_name(system) == {frozenset(map(str, e[:2])): e[2] for e in edges}


@settings(max_examples=200)
@given(st.data(), st.sampled_from([*FRAME_WRITERS, "SciPy"]), st.sampled_from(",;\t "), PAIRS)
def test_matrices(tmp_path_factory, data, writer, mark, pairs):
    kind = data.draw(st.sampled_from(NUMBERS))
    values = np.array([data.draw(kind) for _ in pairs])
    half = sparse.coo_array((values, np.transpose(pairs)), (np.max(pairs) + 1,) * 2)
    J, path = half + half.T, tmp_path_factory.getbasetemp() / "file.mtx"
    if writer == "SciPy":
        mmwrite(path, data.draw(st.sampled_from([J, J.toarray()])))
    else:
        text = FRAME_WRITERS[writer](pd.DataFrame(J.toarray()).add_prefix("V"), mark)
        path = written(data, text, path.parent)
    if system := read_or_refused(Ising.from_file, path):
        assert sparse.csr_array(system.couplings).toarray().tolist() == J.toarray().tolist()
