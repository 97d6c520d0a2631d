"""Instance files, as people and programs write them."""

import dimod
import numpy as np
import pandas as pd
import pytest
from dimod.serialization import coo
from hypothesis import given
from hypothesis import strategies as st
from scipy import io as scipy_io
from scipy import sparse
from spins import all_colourings

from dostk.systems import Ising

EDGES = [(0, 1, 2), (1, 2, -1.5), (2, 3, 0.25), (3, 4, 1), (4, 0, -1)]
J = np.zeros((5, 5))
for i, j, value in EDGES:
    J[i, j] = J[j, i] = value
TABLE, MATRIX = pd.DataFrame(EDGES, columns=["i", "j", "J"]), pd.DataFrame(J)
NAMED = MATRIX.set_axis([*"abcde"]).set_axis([*"abcde"], axis=1)


def lines(form, start=0):
    names = ["ash", "c", "old oak" if "," in form else "oak", "elm", "yew"]
    return "".join(
        form.format(i + start, j + start, v, names[i], names[j]) + "\n" for i, j, v in EDGES
    )


PLAIN = lines("{} {} {}")
SAME = {
    "plain": PLAIN,
    "commas": lines("{}, {}, {}"),
    "from one": lines("{}\t{}\t{}", 1),
    "decimal commas": lines("{};{};{}").replace(".", ","),
    "spaces and decimal commas": PLAIN.replace(".", ","),
    "comments": "#\n% a\n// b\nc 5 sites\n" + lines("{} {} {}  # bond\n! more"),
    "a title": "A ring of 5 spins\n\n" + TABLE.to_csv(index=False),
    "a padded sheet": "My ring,,,\n,,,\nFrom,To,Weight,\n" + lines("{},{},{},") + ",,,\n",
    "an empty first column": lines(",{},{},{}"),
    "quotes": '"i";"j";"J"\r\n' + lines('"{}";"{}";"{}"\r'),
    "J first": TABLE[["J", "i", "j"]].to_csv(index=False),
    "J first in a comment": "# J i j\n" + lines("{2} {0} {1}"),
    "a comment that names J": "# J = 1\n% Ising coupling list\n" + PLAIN,
    "a title with a number": "Ising 5 spins\ninstance number 7\n" + PLAIN,
    "sites v and w": "v w J\n" + PLAIN,
    "rows and columns": "row,col,value\n" + lines("{},{},{}"),
    "printed matrix": MATRIX.to_string(),
    "capitals": "I,J,V\n" + lines("{},{},{}"),
    "swapped case": "I,J,j\n" + lines("{},{},{}"),
    "two capital Js": "I,J,J\n" + lines("{},{},{}"),
    "fenced": f"```\n{PLAIN}```\n",
    "an index": TABLE.to_csv(),
    "a footer": TABLE.to_csv(index=False) + "\nDrawn with seed 7\n",
    "networkx with commas": lines("{},{},{{'colour': 'red', 'weight': {}}}"),
    "rows in another order": NAMED.iloc[[3, 0, 4, 1, 2]].to_csv(),
    "column numbers": pd.DataFrame(EDGES).to_csv(index=False),
    "markdown": "| i | j | J |\n|---|---|---|\n" + lines("| {} | {} | {} |"),
    "networkx": lines("{} {} {{'weight': {}}}"),
    "names": "source,target,weight\n" + lines("{3},{4},{2}"),
    "bare names": lines("{3} {4} {2}"),
    "both ways": PLAIN + lines("{1} {0} {2}"),
    "sizes": "5 5\n" + lines("{} {} {}", 1),
    "one size": "5\n" + PLAIN,
    "server": "type: sk\nsize: 5\nname: 1 2 3\n\n" + lines("{} {} {}", 1),
    "matrix": MATRIX.to_csv(header=False, index=False),
    "matrix with numbers": MATRIX.to_csv(),
    "matrix with a header": MATRIX.to_csv(index=False),
    "matrix with names": NAMED.to_csv(sep=";", decimal=","),
    "matrix with a corner": NAMED.to_csv(index_label="site"),
    "matrix from R": NAMED.to_csv(sep=" ", index_label=False, quoting=2),
    "matrix with a size": "5\n" + MATRIX.to_string(header=False, index=False),
}


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "J").write_text(text, options.pop("saved_as", "utf-8"))
        return Ising.from_file(tmp_path / "J", **options)

    return from_text


def dense(system):
    return sparse.csr_array(system.couplings).toarray()


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("saved_as", ["utf-8", "utf-16"])
def test_every_spelling_gives_the_same_couplings(read, name, saved_as):
    np.testing.assert_array_equal(dense(read(SAME[name], saved_as=saved_as)), J)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1 2 3\n" + PLAIN, {"skip_rows": 1}),
        ("7 8 9\n" + PLAIN, {"header": True}),
        (lines("{}:{}:{}"), {"delimiter": ":"}),
        (TABLE.assign(kind="bond").to_csv(index=False), {"ignore": ["kind"]}),
        (lines("{3} {0} {1} {2}"), {"index": True}),
        (TABLE.to_csv(header=False), {"index": True}),
        ("i j J note\n" + PLAIN.replace("0.25", "0.25 weak"), {"ignore": ["note"]}),
        (TABLE.T.to_csv(header=False), {"transpose": True}),
        (PLAIN.replace("0.25", "0,250").replace("1.5", "1,500"), {"decimal": ","}),
    ],
)
def test_options(read, text, options):
    np.testing.assert_array_equal(dense(read(text, **options)), J)


def test_an_empty_column_of_couplings_is_refused(read):
    with pytest.raises(ValueError, match=r"line 2, column 3.*missing"):
        read("i,j,J\n" + lines("{},{},"))


def test_array_files(tmp_path):
    np.savez(tmp_path / "both.npz", J=J, edges=np.array(EDGES))
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(J))
    scipy_io.mmwrite(tmp_path / "market.mtx", sparse.coo_array(J))
    for name, array in [
        ("both.npz", "J"),
        ("both.npz", "edges"),
        ("sparse.npz", None),
        ("market.mtx", None),
    ]:
        np.testing.assert_array_equal(dense(Ising.from_file(tmp_path / name, array=array)), J)


def test_signs_fields_and_declared_sites(read, tmp_path):
    (tmp_path / "h").write_text("1\n0\n0\n0\n-2\n")
    spins, fields = 2 * all_colourings(5, 2) - 1, np.array([1, 0, 0, 0, -2])
    plus = np.sum(spins @ J * spins, axis=1) / 2 + spins @ fields
    for system in (
        read(PLAIN + "0 0 1\n4 4 -2\n", sign="plus"),
        read("5 5\n" + PLAIN, format="maxcut", fields=tmp_path / "h"),
    ):
        np.testing.assert_allclose(system.energy(spins), plus)
    np.testing.assert_allclose(read(PLAIN, fields=tmp_path / "h").energy(spins), -plus)
    assert read("7 5\n" + lines("{} {} {}", 1)).labels == [1, 2, 3, 4, 5, 6, 7]
    assert read('"from" "to"\n"1" 1 2\n"2" 2 3\n').couplings.sum() == 4
    assert read("a b\nb c\n").labels == read("source,target\na,b\nb,c\n").labels == [*"abc"]


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_dimod_and_qbsolv_keep_their_energies(read, vartype):
    terms = {(i, j): value for i, j, value in EDGES}
    bqm = dimod.BinaryQuadraticModel({0: 0.5, 3: -1}, terms, 0, vartype)
    states = np.array(sorted(bqm.vartype.value))[all_colourings(5, 2)]
    texts = [coo.dumps(bqm, vartype_header=True)]
    texts += ["c five bits\np qubo 0 5 2 5\n0 0 0.5\n3 3 -1\nc pairs\n" + PLAIN] * (
        vartype == "BINARY"
    )
    for text in texts:
        np.testing.assert_allclose(read(text).energy(states), bqm.energies((states, range(5))))


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(-3, 3)),
        min_size=1,
        unique_by=lambda e: frozenset(e[:2]),
    ),
    st.sampled_from(" ,;\t"),
)
def test_an_edge_list_is_read_whole_or_refused_as_ambiguous(tmp_path_factory, edges, mark):
    np.savetxt(path := tmp_path_factory.mktemp("edges") / "J", edges, "%d", mark)
    try:
        system = Ising.from_file(path)
    except ValueError as error:
        system = (
            Ising.from_file(path, format="edges")
            if "could" in str(error)
            else Ising.from_file(path, header=False)
        )
    place = {label: k for k, label in enumerate(system.labels)}
    matrix = dense(system) + np.diag(system.fields)
    assert [matrix[place[i], place[j]] for i, j, _ in edges] == [value for *_, value in edges]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c square\np edge 4 1\ne 1 2\n", "DIMACS"),
        ("MARKOV\n2\n2 2\n", "UAI"),
        ('{\n "linear": [1]\n}', "JSON"),
        ("5 6\n" + PLAIN, "5 lines follow"),
        ("3 5\n" + PLAIN, "declares 3 sites"),
        ("p qubo 0 5 2 5\n" + PLAIN, "declares 7 terms"),
        (PLAIN + "1 3\n", "line 6, column 3: the line has 2"),
        (PLAIN + "1 3O 1\n", "line 6, column 2"),
        (PLAIN + "1 3 nan\n", "line 6, column 3"),
        ("0 1 0.5 meV\n" + PLAIN[6:], "line 1, column 4"),
        ("source,target,weight\nx,y,\na,b,1\nb,c,2\n", "line 2, column 3"),
        ("source,target,weight\nx,y,strong\na,b,1\nb,c,2\n", "line 2, column 3"),
        ("x,a,strong\na,b,1\nb,c,2\n", "line 1, column 3"),
        (TABLE.to_csv(header=False), "index=True"),
        ("a\x1b[2J,b,1\na\x1b[2J,b,2\n", r"\\x1b\[2J.*listed again"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 0,5\n", "'0,5'"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 1 7\n", "calls for 6"),
        ("1 x 7\n" + PLAIN, "line 1, column 2"),
        ("(0, 1) 1.5\n(1, 2) -1\n", "look like pairs"),
        ("0-1 1.5\n1-2 -1\n", "look like pairs"),
        ("3\n0 1 1\n1 0 1\n1 1 0\n", "matrix or a list"),
        ("0,1,2\n1,2,1\n2,3,-1\n3,1,1\n", "header or a row"),
        ("0,1,2\n1,2,0.3\n2,3,0.7\n0,3,0.1\n", "header or a row"),
        ("Boy,Girl\na,b\nb,c\n", "header or a row"),
        ("999999999 1\n1 2 1\n", "Too many sites"),
        ("#\n", "no rows"),
    ],
)
def test_what_is_refused_is_named(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "site,h\nyew,-2\nash,1\n",
        pd.Series({"yew": -2, "ash": 1.0}).to_csv(),
        pd.DataFrame({"site": ["yew", "ash"], "h": [-2, 1]}).to_csv(),
        "yew,elm,oak,c,ash\n-2,0,0,0,1\n",
        pd.Series([1, 0, 0, 0, -2]).to_csv(),
    ],
)
def test_fields_go_to_the_sites_that_they_name(read, tmp_path, text):
    (tmp_path / "h").write_text(text)
    assert read(SAME["bare names"], fields=tmp_path / "h").fields.tolist() == [1, 0, 0, 0, -2]
    (tmp_path / "h").write_text("site,h\nash,1\nfir,2\n")
    with pytest.raises(ValueError, match="'fir' is not among"):
        read(SAME["bare names"], fields=tmp_path / "h")


def test_sites_spelled_almost_alike(read):
    assert read("Ren\u00e9,Kim,1\nKim,Rene\u0301,1\n").n_sites == 2
    with pytest.warns(UserWarning, match="almost alike"):
        assert read("Lou,Kim,1\nKim,LOU,1\n").n_sites == 3


def test_one_triangle_of_a_symmetric_qubo(read, tmp_path):
    Q, bits = J + np.diag([1, 0, 0, -3, 0]), all_colourings(5, 2)
    energies = np.sum(bits @ Q * bits, axis=1)
    listed = "".join(f"{i + 1} {j + 1} {Q[i, j]}\n" for i, j in np.argwhere(np.triu(Q)))
    sized = "# ObjectiveOffset 49\n5 7\n" + listed
    with pytest.raises(ValueError, match=r"may count twice.*symmetric-qubo"):
        read(sized, format="qubo")
    np.testing.assert_allclose(read(sized, format="symmetric-qubo").energy(bits), energies + 49)
    for matrix in (Q, sparse.coo_array(Q), sparse.coo_array(np.triu(Q + J))):
        scipy_io.mmwrite(path := tmp_path / "Q.mtx", matrix)
        np.testing.assert_allclose(Ising.from_file(path, format="qubo").energy(bits), energies)


def test_max_cut_has_no_fields(read):
    spins = 2 * all_colourings(5, 2) - 1
    plus = np.sum(spins @ J * spins, axis=1) / 2
    looped = read("5 6\n" + PLAIN + "2 2 5\n", format="maxcut")
    np.testing.assert_allclose(looped.energy(spins), plus + 5)
    np.testing.assert_allclose(read(SAME["matrix"], format="maxcut").energy(spins), plus)
