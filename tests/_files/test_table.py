import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from dostk.datasets import read_table

BODY = "1.5,-2,30,cat\n0.25,4,-1,dög\n7,1e-3,0,cat\n"
CLEAN = "a,b,c,kind\n" + BODY
X, Y = [[1.5, -2, 30], [0.25, 4, -1], [7, 1e-3, 0]], ["cat", "dög", "cat"]
FRAME = pd.DataFrame(X, columns=list("abc")).assign(kind=Y)
ARFF = "% 1, 2, 3, 4\n@relation r\n" + "".join(f"@ATTRIBUTE {name} real\n" for name in "abc")
ARFF += "@attribute kind {cat,dög}\n@data\n"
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
    "footer": CLEAN + "Source: field notes\n",
    "footers as wide as the table": CLEAN + "\nSource: notes, spring, north, 2024 survey\nEnd\n",
    "padded footer": CLEAN + ",,,\nn = 3,,,\n",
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
    "aligned with tabs": CLEAN.replace(",", "\t")
    .replace("\t4", "\t\t4")
    .replace("\t0\t", "\t0\t\t"),
    "aligned, with spaces in names": FRAME.add_prefix("size ").to_string(index=False, col_space=9),
    "markdown": "|a|b|c|kind|\n|---|---|---|---|\n|" + BODY.replace(",", "|").replace("\n", "|\n|"),
    "arff": ARFF + BODY.replace("cat", "'cat'") + "%7,7,7,cat\n",
    "arff with tabs": ARFF + BODY.replace("cat", "'cat'").replace(",", "\t"),
    "arff with spaces": ARFF + BODY.replace("cat", "'cat'").replace(",", " "),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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
        (CLEAN + "9,9,9,Grand Total\n", "line 5.*totals"),
        (CLEAN + "2.92,0.667,9.67,Mean\n", "line 5.*totals"),
        (FRAME.to_csv() + "All,8.75,2.001,29,cat\n", "line 5, column 1.*totals"),
        ("a;b\n1,234;x\n2,500;y\n", "line 2, column 1.*decimals or thousands"),
        ("a;b\n1,5;x\n2.5;y\n", "line 3, column 1.*another decimal mark"),
        ("a;b\n950;x\n2.400;y\n", "line 3, column 1.*decimals or thousands"),
        ("a\tb\n950\tx\n2.400\ty\n", "line 3, column 1.*decimals or thousands"),
        ("My data\n3 17 29\n28 20 14\n", "line 1 may be a title, or a header"),
        (CLEAN + "low,low,low,bird\n", "line 5, column 1"),
        (CLEAN + "7,1\n", "line 5, column 3"),
        ("name,a\nAl,1\nBo,2\nCy, Jr.,3\n", "line 4, column 3"),
        ("0,1,2\n1,1,0\n2,0,1\n", "line 1 may be a header"),
        (",3.0,a\n" + "4.9,3.0,b\n" * 3, "line 1, column 1.*missing"),
        ("5.1,,,,cat\n" + "4.9,3,1,2,cat\n" * 3, "line 1, column 2.*missing"),
        ("p,q,y\n,,b\n" + "4.9,3.0,b\n" * 3, "line 2, column 1.*missing"),
        ("p,q,y\n,,c\n" + "4.9,3.0,b\n" * 3, "line 2, column 1.*missing"),
        (",,c\n" + "4.9,3.0,b\n" * 3, "line 1, column 1.*missing"),
        (",7\n" + "4.9,3\n" * 3, "line 1, column 1.*missing"),
        ("0101,a\n1100,b\n0021,a\n", "line 3: '0021' is not a row of 4 bits"),
        ("0101,a\nNA,b\n0011,a\n", "line 2, column 1.*missing"),
        ("1.o,a\n2,b\n3,a\n4,b\n", "line 1, column 1: '1.o'"),
        ("400,410,class\n.5,.2,0\n.3,.4,1\n.3,.4,0\n", "line 1 .*may be a header"),
        ("400,410,fruit\n" + "0.5,0.2,a\n0.3,0.4,b\n" * 3, "line 1 .*may be a header"),
        ("400,410,420,1\n" + "0.5,0.2,0.1,1\n" * 6, "line 1 .*may be a header"),
        (CLEAN.replace("dög", '"dög'), "line 3 leaves a quote open"),
        (CLEAN.replace(",30,cat", ',30,"cat').replace("dög", 'dög"'), "line 2 leaves a quote open"),
        (CLEAN.replace("0.25,4,-1,dög", "-,-,-,-"), "line 3, column 1.*missing"),
        (CLEAN.replace("0.25,4,-1,dög", "---,---,---,---"), "line 3, column 1.*missing"),
        ("<5,<5,bird\n" + "6,7,cat\n8,9,dog\n", "line 1, column 1: '<5'"),
        ("a,b,kind\n<5,<5,bird\n" + "6,7,cat\n8,9,dog\n", "line 2, column 1.*'<5'"),
        (CLEAN.replace("0.25", "y"), "line 3, column 1.*'y' is not"),
        ("a,b,c,y\n(1),2,3,p\n1x,2x,3x,q\n4,5,6,r\n", "line 2, column 1"),
        ("0010\n0110\n011\n", "line 3: '011' is not a row of 4 bits"),
        (ARFF + "1,2,3,cat\n1,2,3,cat,5\n1,2,3,cat\n", "line 9, column 5"),
        (ARFF + "{0 1, 3 cat}\n", "sparse ARFF"),
        (b"MATLAB 7.3 MAT-file" + bytes(600), "MATLAB 7.3.*-v7"),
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


@pytest.mark.parametrize("word", ["é", "€", "°C", "ÄÖÜ", "“a”", "猫a", "\x1b[32m", "two\nlines"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-32", "cp1252"])
def test_short_texts_in_every_encoding(word, encoding, tmp_path):
    raw = f'1.5,"{word}"\n2,x\n'.encode(encoding, "replace")
    expected = word.encode(encoding, "replace").decode(encoding)
    assert read(raw, tmp_path, label=-1)[1].tolist() == [expected, "x"]


def test_more_options(tmp_path):
    def lists(content, **options):
        return tuple(part.tolist() for part in read(content, tmp_path, **options))

    assert lists("1,кот\n".encode("cp1251"), label=1, encoding="cp1251") == ([[1]], ["кот"])
    assert lists("1,2,3,x\n\n" + CLEAN, label="kind", skip_rows=1) == (X, Y)
    assert lists("Title\n" + FRAME.T.to_csv(header=False), label="kind", transpose=True) == (X, Y)
    gaps = CLEAN + "1,,3,cat\n1,2,3,?\n"
    with pytest.warns(UserWarning, match="Left out 2 of 5 rows.*line 5-6"):
        assert lists(gaps, label="kind", missing="drop") == (X, Y)
    kept = read(gaps, tmp_path, ignore="kind", missing="keep")[0]
    assert np.argwhere(np.isnan(kept)).tolist() == [[3, 1]]


@pytest.mark.parametrize("width", [3, 5000])
def test_bits_and_answers(width, tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(20, width))
    for on_off, between, end in [("01", "", ""), ("01", "", " a"), ("NY", ",", ",a")]:
        text = "".join(between.join(on_off[b] for b in row) + end + "\n" for row in bits)
        np.testing.assert_array_equal(read(text, tmp_path, label=-1 if end else None)[0], bits)
    assert read("10\n11\n100\n", tmp_path)[0].tolist() == [[10], [11], [100]]


def test_rows_with_nothing_in_them(tmp_path):
    with pytest.warns(UserWarning, match="Left out 1 of 3 rows.*line 3"):
        rows = read("bits,c\n0101,a\nNA,a\n1100,b\n", tmp_path, label="c", missing="drop")[0]
    assert rows.tolist() == [[0, 1, 0, 1], [1, 1, 0, 0]]
    with pytest.warns(UserWarning, match="Left out line 3, all empty"):
        assert len(read("a,b\n0,1\n,\n1,1\n", tmp_path, missing="keep")[0]) == 2


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (pd.Series([1.5, 2.25, 3], name="p").to_csv(), {}),
        (pd.Series([1.5, 2.25, 3]).to_csv(), {}),
        ("x\n1,5\n2,25\n3\n", {"decimal": ","}),
        ("1.5 12:30\n2.25 9:45\n3 13:10\n", {"ignore": 1}),
        ("1\t1:1.5\n0\t1:2.25\n1\t1:3\n", {}),
        ("Subject,12\nSession,3\n\ncond,rt\na,1.5\nb,2.25\na,3\n", {"label": "cond"}),
        ("word,p\nof,1.5\nto,2.25\nall,3\n", {"ignore": "word"}),
    ],
)
def test_tables_of_one_feature(text, options, tmp_path):
    assert read(text, tmp_path, **options)[0].tolist() == [[1.5], [2.25], [3]]


def test_a_delimiter_that_the_file_lacks_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"has no '\\t', which was given"):
        read(CLEAN, tmp_path, delimiter="\t")


def numbered(heading, numbers=range(1, 9)):
    return heading + "".join(f"{n},{k % 3}.5,{k % 2}\n" for k, n in enumerate(numbers))


@pytest.mark.parametrize("heading", ["", "rownames", "row.names", "X", "Unnamed: 0", "ID", "No."])
def test_row_numbers_are_left_out(heading, tmp_path, caplog):
    with caplog.at_level("INFO", "dostk"):
        rows, _ = read(numbered(f"{heading},a,y\n"), tmp_path, label="y")
    assert rows.tolist() == [[k % 3 + 0.5] for k in range(8)]
    assert "Left out column 1" in caplog.text


def test_every_saving_adds_row_numbers(tmp_path):
    twice = FRAME.set_axis([1, 2, 3]).reset_index(names="X").to_csv()
    assert read(twice, tmp_path, label="kind")[0].tolist() == X


@pytest.mark.parametrize(
    "text",
    [
        numbered("day,a,y\n"),
        numbered(""),
        numbered("id,a,y\n", [84, 12, 977, 5, 61, 30]),
        numbered(",a,y\n", [0, 1, 2, 0, 1, 2]),
    ],
)
def test_a_column_that_may_number_the_rows_is_asked_about(text, tmp_path):
    with pytest.raises(ValueError, match=r"may be a row index.*index=True or index=False"):
        read(text, tmp_path, label=-1)
    widths = [read(text, tmp_path, label=-1, index=each)[0].shape[1] for each in (True, False)]
    assert widths == [1, 2]


def test_other_first_columns_are_data(tmp_path):
    assert read(numbered("year,a,y\n", range(2000, 2008)), tmp_path)[0].shape == (8, 3)
    assert read(numbered("digit,a,b\n"), tmp_path, label="digit")[0].shape == (8, 2)
    assert read(numbered("day,a,b\n"), tmp_path, ignore=[0])[0].shape == (8, 2)


def test_two_lines_that_could_be_the_header(tmp_path):
    text = "a,b,kind\nlow,low,bird\n1,2,cat\n"
    with pytest.warns(UserWarning, match=r"Lines \[1, 2\] hold no numbers"):
        read(text, tmp_path, label=-1)
    with pytest.raises(ValueError, match="line 2, column 1"):
        read(text, tmp_path, label="kind")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia", "bsr"])
def test_sparse_matrices(kind, tmp_path):
    matrix = np.eye(5) + 2 * np.eye(5, k=1)
    sparse.save_npz(tmp_path / "m.npz", sparse.coo_array(matrix).asformat(kind))
    np.testing.assert_array_equal(read_table(tmp_path / "m.npz")[0], matrix)


def test_files_of_other_programs(tmp_path):
    def lists(name, **options):
        return tuple(part.tolist() for part in read_table(tmp_path / name, **options))

    dump_svmlight_file(X, [1, -1, 1], str(tmp_path / "svm"), zero_based=False, comment="rows")
    assert lists("svm") == lists("svm", label=-1) == (X, [1, -1, 1])
    np.savez(tmp_path / "keras.npz", x_train=X, y_train=Y, x_test=np.eye(3), y_test=[0, 1, 0])
    assert lists("keras.npz", label="y_train") == (X, Y)
    with pytest.raises(ValueError, match=r"array=.*x_test \(3, 3\)"):
        read_table(tmp_path / "keras.npz")
    variables = {"run": {"rows": np.transpose(X)}, "kind": np.array(Y, object), "rate": 50}
    savemat(tmp_path / "m.mat", variables | {"thin": sparse.csc_array(X)})
    assert lists("m.mat", label="kind", array="run.rows", transpose=True) == (X, Y)
    assert lists("m.mat", label="kind", array="thin") == (X, Y)
    savemat(tmp_path / "m.mat", {"X": [[1], [2]], "other": np.eye(2), "y": ["ox", "bird"]})
    assert lists("m.mat", label="y") == ([[1], [2]], ["ox", "bird"])


def test_a_bare_comment_mark(tmp_path):
    assert read("# Trial seven of ten\n#\n" + BODY, tmp_path, label=-1)[0].tolist() == X


def test_arff_names_comments_and_weights(tmp_path):
    head = "@relation r\n@attribute \"leaf length\" real\n@attribute 'y' {a,'b c'}\n@data\n"
    rows, labels = read(head + "7,a % first\n3, 'b c'%second\n4,'5%'\n", tmp_path, label="y")
    assert (rows.tolist(), labels.tolist()) == ([[7], [3], [4]], ["a", "b c", "5%"])
    with pytest.raises(ValueError, match="line 5 has a weight"):
        read(head + "7,a,{2}\n", tmp_path, label="y")


def test_matlab_matrices_keep_their_axes_and_strings_are_passed_over(tmp_path):
    def element(kind, data):
        return np.array([kind, len(data)], "<u4").tobytes() + data + bytes(-len(data) % 8)

    def numbers(*values):
        return element(6, np.array(values, "<u4").tobytes())

    savemat(path := tmp_path / "m.mat", {"row": [[4.0, 2, 7]], "run": {"column": [[1.0], [2]]}})
    inner = numbers(13, 0) + element(5, np.int32([1, 1]).tobytes()) + element(1, b"") + numbers(1)
    names = b"".join(element(1, word) for word in (b"note", b"MCOS", b"string"))
    string = element(14, numbers(17, 0) + names + element(14, inner))
    head = numbers(2, 0) + element(5, np.int32([1, 1]).tobytes()) + element(1, b"about")
    fields = np.array([5 + (4 << 16), 8], "<u4").tobytes() + element(1, b"title\0\0\0")
    path.write_bytes(path.read_bytes() + string + element(14, head + fields + string))
    assert read_table(path, array="row")[0].tolist() == [[4, 2, 7]]
    assert read_table(path, array="run.column")[0].tolist() == [[1], [2]]


def test_columns_of_text_are_named_at_once_and_can_be_encoded(tmp_path):
    text = "sex;mass;town;kind\nM;1,5;Oslo;a\nf;2;Bern;b\nF;3;Rome;a\n"
    with pytest.raises(ValueError, match=r"\['sex', 'town'\] hold text.*--encode"):
        read(text, tmp_path, label="kind")
    rows, labels = read(text, tmp_path, label="kind", encode=True)
    assert rows.tolist() == [[1, 1.5, 0, 1, 0], [0, 2, 1, 0, 0], [0, 3, 0, 0, 1]]
    assert labels.tolist() == ["a", "b", "a"]
