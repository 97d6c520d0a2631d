import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dostk.datasets import read_table

BODY = "1.5,-2,30,cat\n0.25,4,-1,dög\n7,1e-3,0,cat\n"
CLEAN = "a,b,c,kind\n" + BODY
X, Y = [[1.5, -2, 30], [0.25, 4, -1], [7, 1e-3, 0]], ["cat", "dög", "cat"]
FRAME = pd.DataFrame(X, columns=list("abc")).assign(kind=Y)
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "white space": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "My survey, second wave\n\n" + CLEAN,
    "padded title": "Survey,,,\nYear,2024,,\n,,,\n" + CLEAN,
    "title and no header": "My survey\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "no header": BODY,
    "pandas index": FRAME.to_csv(),
    "filtered index": FRAME.set_axis([9, 4, 40]).to_csv(),
    "numbered columns": FRAME.set_axis([0, 1, 2, 3], axis=1).to_csv(index=False),
    "row names of R": 'a b c kind\n"r1" 1.5 -2 30 cat\n"r2" 0.25 4 -1 dög\n"r3" 7 1e-3 0 cat\n',
    "comments": "# a b c kind\n" + BODY.replace(",", " ") + "# done\n",
    "units": CLEAN.replace("kind\n", "kind\ncm,cm,kg,\n"),
    "declared delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


def read(content, folder, **options):
    (folder / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / "table", **options)


@pytest.mark.parametrize("name", SAME)
def test_tables_as_people_save_them(name, tmp_path):
    rows, labels = read(SAME[name], tmp_path, label=-1)
    assert (rows.tolist(), labels.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c,kind\n", "no rows of numbers"),
        (CLEAN.replace(",4,", ",,"), r"line 3, column 2 \('b'\): the value is missing"),
        (CLEAN.replace("1.5", "NA"), "line 2, column 1.*missing"),
        (BODY.replace("1.5", "1.5x"), "line 1, column 1: '1.5x' is not"),
        (BODY.replace("1.5,-2,30", "?,?,?"), "line 1, column 1.*missing"),
        (BODY.replace(",30,cat", ""), "line 1, column 3: the line has 2 values"),
        (CLEAN.replace("0.25", "inf"), "line 3, column 1.*not a finite"),
        (CLEAN.replace("0.25", "1_0"), "line 3, column 1.*not a finite"),
        (CLEAN.replace("dög", ""), "line 3, column 4.*label is missing"),
        (CLEAN.replace("dög", "dög,5"), "line 3, column 5"),
        (CLEAN + "8.75,2,29,Total\n", "line 5.*totals"),
        ("a;b\n1,234;x\n2,500;y\n", "line 2, column 1.*decimals or thousands"),
        ("a;b\n1,5;x\n2.5;y\n", "line 3, column 1.*another decimal mark"),
        ("0,1,2\n1,1,0\n2,0,1\n", "line 1 may be a header"),
        (",3.0,a\n" + "4.9,3.0,b\n" * 3, "line 1, column 1.*missing"),
        ("5.1,,,,cat\n" + "4.9,3,1,2,cat\n" * 3, "line 1, column 2.*missing"),
        ("p,q,y\n,,b\n" + "4.9,3.0,b\n" * 3, "line 2, column 1.*missing"),
        ("1.o,a\n2,b\n3,a\n4,b\n", "line 1, column 1: '1.o'"),
        ("400,410,class\n.5,.2,0\n.3,.4,1\n.3,.4,0\n", "line 1, column 3.*may be a header"),
        ("<html>404</html>", "HTML"),
        (b"PK\x03\x04xl/workbook.xml", "Save the table as CSV"),
    ],
)
def test_faults_are_located(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(content, tmp_path, label=-1)


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read("a;b\n1,234;x\n", tmp_path, label="b", decimal=",")[0].tolist() == [[1.234]]
    assert len(read("0,1,2\n1,1,0\n", tmp_path, header=False)[0]) == 2
    assert read(CLEAN, tmp_path, label=" KIND", ignore=["a", 1])[0].tolist() == [[30], [-1], [0]]
    with pytest.raises(ValueError, match=r"no column 'y'.*'kind'"):
        read(CLEAN, tmp_path, label="y")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [(["1", "-1.0"], [1, -1]), (["01", "1"], ["01", "1"]), (["#f00", "=A1"], ["#f00", "=A1"])],
)
def test_labels_are_not_retyped(cells, labels, tmp_path):
    text = "kind,a\n" + "".join(f"{cell},0.5\n" for cell in cells)
    assert read(text, tmp_path, label="kind")[1].tolist() == labels


def test_arrays(tmp_path):
    np.save(tmp_path / "table.npy", X)
    rows, labels = read_table(tmp_path / "table.npy", label=-1)
    assert (rows.shape, labels.tolist()) == ((3, 2), [30, -1, 0])
    np.savez(tmp_path / "table.npz", X=X, y=Y)
    rows, labels = read_table(tmp_path / "table.npz", label="y")
    assert (rows.tolist(), labels.tolist()) == (X, Y)
    assert read_table(tmp_path / "table.npz")[1] is None


@given(
    arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 5)), elements=st.floats(-1e9, 1e9)),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", ".")]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_whatever_pandas_writes_comes_back(tmp_path_factory, values, marks, index, encoding):
    path = tmp_path_factory.getbasetemp() / "frame.csv"
    frame = pd.DataFrame(values).add_prefix("x").assign(kind="a")
    frame.to_csv(
        path, sep=marks[0], decimal=marks[1], index=index, encoding=encoding, float_format="%.17e"
    )
    np.testing.assert_array_equal(read_table(path, label="kind")[0], values)
