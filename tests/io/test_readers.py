import bz2
import gzip
import lzma
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from jaxsvm._io.readers import Layout, read

X = [[1.5, 0, 2], [0, 0, 0], [0, -3, 0]]
LIBSVM = "1 1:1.5 3:2\n-1\n1 2:-3\n"
CSV = "a,b,kind,c\n1.5,0,007,2\n0,0,NA,0\n0,-3,7,0\n"
GRAM = "1 0:1 1:4 2:6 3:1\n2 0:2 1:6 2:18 3:0\n1 0:3 1:1 2:0 3:1\n"
PRECOMPUTED = Layout(precomputed=True)
ARFF = """% A comment
@relation 'some flowers'
@attribute a numeric
@attribute b real
@attribute c numeric
@attribute kind {Łódź,'5% off, or so'}

@data
1.5,0,2,Łódź
0,0,0,'5% off, or so'
0,-3,0,Łódź
"""
KIND = Layout(target="kind")

pytestmark = pytest.mark.filterwarnings("ignore:.*'7' and '007'")


@pytest.fixture
def reading(tmp_path):
    def reading(content, layout=None, name="data"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name, layout or Layout())

    return reading


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean", LIBSVM),
        ("crlf", LIBSVM.replace("\n", "\r\n")),
        ("cr", LIBSVM.replace("\n", "\r")),
        ("mark", "\ufeff" + LIBSVM.rstrip()),
        ("signs", "+1 1:1.5 3:2\n-1.0\n1e0\t2:-3 \n"),
        ("comments", "# é\n\n1 1:1.5 3:2 # 4:1\n-1\n  \n1 2:-3\n".encode("latin-1")),
        ("qid", "1 qid:1 1:1.5 3:2\n-1 qid:1\n1 qid:2 2:-3\n"),
        ("unsorted", "1 3:2 1:1.5\n \n-1\n1 2:-3\n"),
        ("zero-based", "1 0:1.5 2:2\n-1\n1 1:-3\n"),
        ("data.gz", gzip.compress(LIBSVM.encode(), mtime=0)),
        ("data.xz", lzma.compress(LIBSVM.encode())),
        ("DATA.BZ2", bz2.compress(LIBSVM.encode())),
    ],
)
def test_libsvm_gives_the_clean_result(reading, name, content):
    table = reading(content, name=name)
    np.testing.assert_array_equal(table.X.toarray(), X)
    np.testing.assert_array_equal(table.y, np.array([1, -1, 1]), strict=True)


def test_libsvm_equals_scikit_learns_reading(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "data"
    rows = rng.normal(size=(99, 9)) * 10.0 ** rng.integers(-30, 30, 9) * (rng.random((99, 9)) < 0.2)
    dump_svmlight_file(rows, rng.normal(size=99), str(path), zero_based=False)
    table, (expected, y) = read(path, Layout()), load_svmlight_file(path)
    np.testing.assert_array_equal(table.X.toarray(), expected.toarray())
    np.testing.assert_array_equal(table.y, y)


def test_many_labels_are_read_as_scikit_learn_writes_them(reading, tmp_path):
    rows, Y = [*X, [0, 0, 0]], [[1, 0, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
    dump_svmlight_file(rows, Y, str(tmp_path / "many"), multilabel=True)
    table = read(tmp_path / "many", Layout())
    assert (table.X.toarray().tolist(), table.y.tolist()) == (rows, Y)


def test_a_later_file_has_the_training_files_labels(reading):
    table = reading("10,3 1:1\n-2 2:1\n")
    assert table.y.tolist() == [[0, 1, 1], [1, 0, 0]]
    layout = Layout.from_notes(dict(table.layout.notes()), width=2)
    assert reading("3 1:1\n", layout).y.tolist() == [[0, 1, 0]]
    assert reading("1:1\n", layout).y is None
    with pytest.warns(UserWarning, match="such as 4 are new"):
        assert reading("4,10 1:1\n", layout).y.tolist() == [[0, 0, 1]]


def test_serials_pick_the_columns_of_a_precomputed_kernel(reading):
    first, _, third = GRAM.splitlines(keepends=True)
    assert reading(GRAM, PRECOMPUTED).X.tolist() == [[4, 6, 1], [6, 18, 0], [1, 0, 1]]
    table = reading(third + first, PRECOMPUTED)
    assert table.X.tolist() == [[1, 1], [1, 4]]
    layout = Layout.from_notes(dict(table.layout.notes()), precomputed=True, width=2)
    assert reading("1 0:? 1:7 2:8 3:9\n", layout).X.tolist() == [[9, 7]]


def test_a_first_feature_that_counts_the_rows_is_no_serial(reading):
    assert reading(GRAM.replace("1:6", "1:5")).X.shape == (3, 4)
    assert reading(GRAM, Layout(base=0)).X.shape == (3, 4)


def test_a_test_file_takes_the_training_files_base_and_width(reading):
    layout = reading("1 0:1 3:1\n").layout
    assert reading("1 1:5\n", layout).X.toarray().tolist() == [[0, 5, 0, 0]]
    assert reading("1\n", layout).X.toarray().tolist() == [[0, 0, 0, 0]]
    with pytest.warns(UserWarning, match="above 3 are new"):
        assert reading("1 1:5 9:1\n", layout).X.toarray().tolist() == [[0, 5, 0, 0]]


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ("# note\n1 1:1\n1 2:x\n", None, "line 3: '1 2:x'"),
        ("1 1:1\n1 2:1 1:1 2:3\n", None, "line 2.*unique"),
        ("1,2 1:1\n1.5,2 1:1\n", None, "line 2: each of many labels must be a whole number"),
        ("1,,2 1:1\n", None, "line 1"),
        ("1 1:1\n1,5 1:1\n", Layout(labels="numbers"), "line 2: '1,5' is several.*decimal point"),
        ("1,5 1:1\n", Layout(base=1, width=1), "line 1: '1,5' is several labels"),
        ("1,2,0\n3,4,1\n", None, "line 1.*For CSV, give --target"),
        ("@relation r\n", None, r"line 1.*ARFF.*\.arff"),
        ("1 1:1\n\n1 1:nan\n", None, "line 3: a value is NaN"),
        ("1 1:1\nnan 1:1\n", None, "line 2: the label"),
        ("9007199254740993 1:1\n", None, "line 1: the label"),
        ("1 99999999999:1\n", None, "line 1"),
        ("1 1:1 1:2\n", None, "line 1.*unique"),
        ("1\n1 1:1 2 3:4:5\n", None, "line 2.*See '2'"),
        ("1 1.5:1\n", None, "line 1.*See '1.5:1'"),
        pytest.param("1 1:1\n" * 99 + "1 1:1-2\n", None, "line 100.*See '1:1-2'", id="late"),
        ("1 -1:1\n", None, "line 1"),
        ("1:1 2:1\n", None, "line 1"),
        (LIBSVM.encode("utf-16"), None, "line 1.*--encoding"),
        (GRAM, None, "it is a precomputed kernel.*--kernel precomputed"),
        (LIBSVM, PRECOMPUTED, "line 1.*0:serial"),
        (GRAM.replace("0:3", "0:4"), PRECOMPUTED, "line 3.*from 1 to 3"),
        ("1 0:1 1:1 2:0\n", replace(PRECOMPUTED, width=3), "its kernel values end at index 2"),
        (CSV, None, "line 1.*--target"),
        ("", None, "there are no rows"),
        ("1\n2\n", None, "there are no features"),
        ("1 1:1\n1 0:1\n", Layout(base=1, width=2), "line 2: it has index 0"),
        ("1 1:1\n", Layout(width=2), "its indices could start at 0 or at 1"),
    ],
)
def test_bad_libsvm_names_file_place_and_cause(reading, content, layout, message):
    with pytest.raises(ValueError, match=f"data: {message}"):
        reading(content, layout)


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " | "),
        CSV.replace(",", ", "),
        CSV.replace("kind", " KIND "),
        CSV.replace("-3", "−3"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", ",,\n"),
        CSV.replace("\n", "\n\n,,,\n  \n"),
        "\ufeff" + CSV.rstrip(),
        "Kind,,,\nMeasured in May, by kind\n\n" + CSV,
        "".join("," + line for line in CSV.splitlines(keepends=True)),
        '"' + CSV.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_csv_gives_the_clean_result(reading, content):
    table = reading(content, KIND)
    assert (table.X.tolist(), table.y.tolist()) == (X, ["007", "NA", "7"])
    assert table.layout.names == ("a", "b", "c")


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("last", ['"so', '"', '12"', "plain"])
@pytest.mark.parametrize("row", ["{note},{a},{kind}", "{a},{kind},{note}"])
def test_a_stray_quote_never_swallows_rows(reading, separator, last, row):
    lines = [row.format(note="note", a="a", kind="kind")]
    lines += [row.format(note=note, a=1, kind="x") for note in ["ok", '"well', "ok", last, "ok"]]
    with pytest.raises(ValueError, match='line 3: a cell begins with "'):
        reading("\n".join(lines).replace(",", separator), Layout("kind", ignore=("note",)))


def test_quoted_cells_may_hold_line_breaks_and_quotes(reading):
    content = 'note,"a\n(cm)",kind\n"one, 2,\n\nthree, ""4"", 5",1,x\n"so" to say,2,y\n5",3,x\n'
    table = reading(content, Layout("kind", ignore=("note",)))
    assert (table.X.tolist(), table.layout.names) == ([[1], [2], [3]], ("a\n(cm)",))
    assert reading("a (cm)\n4\n", table.layout).X.tolist() == [[4]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_and_an_unnamed_index(reading, encoding):
    layout = Layout("kind", ignore=("",), encoding=encoding)
    table = reading(",größe,kind,\n0,5,é,\n".encode(encoding), layout)
    assert (table.X.tolist(), table.y.tolist(), table.layout.names) == ([[5]], ["é"], ("größe",))


def test_without_a_header_columns_go_by_number(reading):
    table = reading(
        "\nu;x;1,5;2,5\nv;y;3;4\n", Layout("2", ignore=("1",), decimal=",", header=False)
    )
    assert (table.X.tolist(), table.y.tolist()) == ([[1.5, 2.5], [3, 4]], ["x", "y"])
    layout = Layout.from_notes(dict(table.layout.notes()), width=2)
    for content, labelled in ("w;x;5;6", True), ("w;5;6", False), ("5;6", False):
        later = reading(content, layout)
        assert (later.X.tolist(), later.y is not None) == ([[5, 6]], labelled)
    with pytest.raises(ValueError, match="from 1 to 2"):
        reading("1,x\n", replace(KIND, header=False))
    with pytest.raises(ValueError, match="line 1, is 'Results'"):
        reading("Results\n1,x\n", Layout("2", header=False))
    with pytest.raises(ValueError, match="separate the cells with a comma"):
        reading("1 2\n", Layout("2", header=False))
    with pytest.raises(ValueError, match="--decimal ,"):
        reading("1,5;2,5;x\n", Layout("3", header=False))
    with pytest.raises(ValueError, match="--no-header"):
        reading("0.5,1,3\n0.7,2,1\n", Layout("3"))
    assert reading("0,1,2\n0.7,2,1\n", Layout("2")).y.tolist() == [1]


def test_true_and_false_are_features(reading):
    assert reading("a,b,kind\nTrue,FALSE,x\nFalse,true ,y\n", KIND).X.tolist() == [[1, 0], [0, 1]]


def test_the_mark_that_savetxt_puts_before_a_header_is_no_part_of_a_name(reading, tmp_path):
    np.savetxt(tmp_path / "saved.csv", [[-1, 5], [1, 6]], delimiter=",", header="kind,a")
    table = read(tmp_path / "saved.csv", KIND)
    assert (table.X.tolist(), table.y.tolist()) == ([[5], [6]], [-1, 1])
    assert reading("# a\n7\n", table.layout).X.tolist() == [[7]]


def test_a_header_that_a_model_cannot_check_gets_a_warning(reading):
    with pytest.warns(UserWarning, match="no column names"):
        assert reading(CSV, replace(KIND, width=3)).X.tolist() == X


def test_csv_options(reading):
    content = gzip.compress(b"id;a;kind\nx;1,5;0,25\ny;2;3\n")
    layout = Layout("kind", "numbers", ignore=("ID",), decimal=",")
    table = reading(content, layout, "data.csv.gz")
    assert (table.X.tolist(), table.y.tolist()) == ([[1.5], [2]], [0.25, 3])


@pytest.mark.parametrize(
    "labels",
    [[10, -2], [2**62 + 1, 1], ["1.0", "1.10"], ["01", "02"], ["1_0", "2"], ["True", "None"]],
)
def test_csv_labels_stay_as_written(reading, labels):
    content = "a,kind\n" + "".join(f"1,{label}\n" for label in labels)
    table = reading(content, KIND)
    assert table.y.tolist() == reading(content, table.layout).y.tolist() == labels


@pytest.mark.parametrize(
    ("labels", "decimal"),
    [
        ("-1.000000 1.000000 1.000000", "."),
        ("-1.000000000000000000e+00 1.000000000000000000e+00 1", "."),
        ("−1 +1 1.", "."),
        ("-1,0 1,00 1", ","),
    ],
)
def test_csv_labels_that_spell_whole_numbers_are_integers(reading, labels, decimal):
    content = "a;kind\n" + "".join(f"1;{label}\n" for label in labels.split())
    table = reading(content, replace(KIND, decimal=decimal))
    for y in table.y, reading(content, table.layout).y:
        np.testing.assert_array_equal(y, np.array([-1, 1, 1]), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("minus", ["-", "−"])  # with the second, pandas leaves a column as text
def test_a_cell_becomes_the_nearest_float(reading, minus, decimal):
    cells = ["0.000000000000012345678", "-0.1234567890123456789", "123456789012345678901234.5"]
    cells += map(repr, np.random.default_rng(0).normal(size=30).tolist())
    content = "a;kind\n" + "".join(f"{cell};{cell}\n" for cell in cells)
    content = content.replace("-", minus).replace(".", decimal)
    table = reading(content, Layout("kind", "numbers", decimal=decimal))
    assert table.X.ravel().tolist() == table.y.tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize("header", ["", "1,2,3\n"])
@pytest.mark.parametrize("ends", [(",,,", ",,,"), ("", ",,,,"), (',"", ,""', ""), (",", ",,")])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_empty_cells_may_follow_a_row(reading, header, ends, separator):
    content = header + "1,2,0{}\n3,4,1{}\n".format(*ends)
    table = reading(content.replace(",", separator), Layout("3", header=bool(header)))
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 2], [3, 4]], [0, 1])


def test_an_accent_is_one_label_however_it_is_stored(reading):
    assert reading("a,kind\n1,caf\u00e9\n2,cafe\u0301\n", KIND).y.tolist() == ["caf\u00e9"] * 2


@pytest.mark.parametrize("labels", [["no", "NO"], ["no", "no."], ["no", "ｎｏ"], ["1.5", "1.50"]])
def test_labels_that_look_like_one_get_a_warning(reading, labels):
    with pytest.warns(UserWarning, match="line 3: .* count as two classes"):
        assert reading("a,kind\n1,{}\n2,{}\n".format(*labels), KIND).y.tolist() == labels


def test_later_csv_files_are_matched_by_column_name(reading):
    layout = reading(CSV, KIND).layout
    for content in "c,id,B,a\n3,x,2,1\n", "a,b,c,kind\n1,2,3,\n":
        table = reading(content, layout)
        assert (table.X.tolist(), table.y) == ([[1, 2, 3]], None)
    assert reading("a,b,c,kind\n1,2,3,7\n", layout).y.tolist() == ["7"]
    with pytest.raises(ValueError, match="no column 'b'"):
        reading("a,c,d\n1,2,3\n", layout)
    with pytest.raises(ValueError, match=r"line 1 holds numbers.*--no-header"):
        reading("1,2,3\n4,5,6\n", replace(layout, names=None))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\na,kind\n1,x\n\n?,y\n", "line 6: column 'a' has '\\?'"),
        ("a,b,kind\n1,,x\n", "line 2: column 'b' is empty"),
        ("a,kind\n1,x\ninf,y\n", "line 3: column 'a' has 'inf'"),
        ("a,kind\n1,x\n2\n", "line 3: column 'kind' is empty"),
        ("a,kind\n1,5,x\n", "line 2 has more fields"),
        ("Title\na,kind\n1,5,6,7,x\n", "line 3 has more fields"),
        ("a,kind\n1,x,,,7\n", "line 2 has more fields"),
        ("a,kind\n2024_01,x\n", "line 2: column 'a' has '2024_01'"),
        ("a;kind\n1,5;x\n", "line 2.*--decimal"),
        ("a;kind\n1,234.5;x\n", "line 2.*no thousands separators"),
        ("id,a,kind\nu,1,x\n", "line 2.*--ignore"),
        (",a,kind\n0,1,x\n", 'column 1 has values but no name.*--ignore ""'),
        ("a,a,kind\n1,2,x\n", "columns 1 and 2 are both named 'a'"),
        ("a,sort\n1,x\n", "no header with the column 'kind'.*'a', 'sort'"),
        ("a,kind\n" + "".join(f"1,0.{n}\n" for n in range(30)), ".*looks continuous"),
        ("a,kind\n", "there are no rows"),
        ("", "there are no rows"),
        ("a,kind\n1,é\n".encode("cp1252"), "the text is not UTF-8.*--encoding cp1252"),
        (CSV.encode("utf-16"), "the text is not UTF-8.*--encoding utf-16"),
        (CSV.encode("utf-16-le"), "the text is not UTF-8"),
        ("a,kind\n1,0\n2,1\n3,?\n", r"line 4: column 'kind' has '\?', so the label is missing"),
        ("a,kind\n1,no\n2,#N/A\n3,yes\n", "line 3: column 'kind' has '#N/A'"),
        ("a,kind\n1,+1\n2,NA\n3,-1\n", "line 3: column 'kind' has 'NA'"),
        ("a,kind\n1,#N/A\n2,1.0\n3,2.0\n", "line 2: column 'kind' has '#N/A'"),
        ('"a\nb",kind\n1,"x\ny"\nz,x\n', "line 5: column 'a.nb' has 'z'"),
        ('kind,"a\nx,1\ny,2\n', 'line 1: a cell begins with "'),
    ],
)
def test_bad_csv_names_file_place_and_cause(reading, content, message):
    with pytest.raises(ValueError, match=f"data: {message}"):
        reading(content, KIND)


def test_a_target_with_units_is_not_told_to_be_named(reading):
    with pytest.raises(ValueError, match=r"line 2: column 'price' has '\$5'.*bare numbers there$"):
        reading("a,price\n1,$5\n", Layout("price", labels="numbers"))


@pytest.mark.parametrize("name", ["data.gz", "data.bz2", "data.xz", "data.npz", "data.parquet"])
def test_a_broken_archive_is_named(reading, name):
    with pytest.raises(ValueError, match=name):
        reading(gzip.compress(LIBSVM.encode())[:-9], name=name)


def test_npz(tmp_path):
    np.savez(path := tmp_path / "data.npz", X=X, y=["a", "b", "a"])
    table = read(path, Layout())
    assert (table.X.tolist(), table.y.tolist()) == (X, ["a", "b", "a"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, r"\['images'\], and needs X"),
        ({"X": [1, 2]}, "shape"),
        ({"X": [[1, 2, np.nan]]}, r"X\[0, 2\]"),
        ({"X": [[1, 2]]}, "2 features, but training had 3"),
        ({"X": X, "y": np.array([{}, {}, {}])}, "Object arrays"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(path := tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read(path, Layout(width=3))


@pytest.mark.parametrize(
    "content",
    [
        ARFF,
        "\ufeff" + ARFF.replace("\n", "\r\n"),
        ARFF.replace("\n", " % it's a note\n"),
        ARFF.replace("@attribute ", "\t@ATTRIBUTE\t").replace("kind {", "'kind'{ "),
        ARFF.replace("numeric", "INTEGER [0, 9]"),
        ARFF.replace("c numeric", "c {0,2}").replace("'", '"'),
        ARFF.replace("1.5,0,2,Łódź", "{0 1.5, 2 2}").replace("0,-3,0,", "0, -3, 0, "),
    ],
)
def test_arff_gives_the_clean_result(reading, content):
    for layout in KIND, Layout():
        table = reading(gzip.compress(content.encode()), layout, "data.arff.gz")
        assert (table.X.tolist(), table.y.tolist()) == (X, ["Łódź", "5% off, or so", "Łódź"])
        assert (table.layout.names, table.layout.target) == (("a", "b", "c"), "kind")


def test_arff_text_and_dates_can_be_ignored(reading):
    content = "@relation r\n@attribute day date 'yyyy-MM'\n@attribute a real\n@attribute y real\n"
    content += "@attribute note string\n@data\n2020-01,5,1.0,?\n2020-02,6,2,'a b'\n"
    table = reading(content, Layout("y", ignore=("day", "note")), "data.arff")
    assert (table.X.tolist(), table.y.tolist()) == ([[5], [6]], [1, 2])
    assert reading(ARFF, Layout(ignore=("Kind",)), "data.arff").y is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,-3", "0,?", "line 11: column 'b' is empty"),
        ("2,Łódź", "2,?", "line 9: column 'kind' is empty"),
        ("0,-3", "0,x", "line 11: .* text in a numeric attribute"),
        ("0,-3", "0,1,-3", "line 11: .* one value for each attribute"),
        ("2,Łódź", "2,'9%'", "line 9: .* does not list"),
        ("b real", "b relational", "line 4: .* needs a name and a type"),
        ("b real", "a real", "line 4: .* repeats"),
        ("b real", "b {" + "v," * 50 + "New York}", "line 4: .* needs a name and a type"),
        ("0,-3,0", "0 -3 0", "line 11: .* is not ARFF"),
        ("@data", "", "line 11: .* is not ARFF"),
        ("2,Łódź", "2,Łódź,{5}", "line 9: .* no {weight}"),
        (ARFF[ARFF.index("1.5") :], "", "there are no rows"),
        (ARFF, "", "there are no rows"),
    ],
    ids=range(13),
)
def test_bad_arff_names_file_place_and_cause(reading, old, new, message):
    with pytest.raises(ValueError, match=f"data.arff: {message}"):
        reading(ARFF.replace(old, new), KIND, "data.arff")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (pd.Categorical(["x", "y", "x"]), ["x", "y", "x"]),
        ([-1.0, 1.0, 1.0], [-1, 1, 1]),
        ([2**62 + 1, 0, 0], [2**62 + 1, 0, 0]),
        ([True, False, True], [True, False, True]),
    ],
)
def test_parquet_gives_what_its_csv_would(reading, kind, expected):
    frame = pd.DataFrame(X, [7, 3, 9], list("abc")).astype({"a": "float32", "b": "Int64"})
    table = reading(frame.assign(kind=kind).to_parquet(), KIND, "data.parquet")
    assert (table.X.tolist(), table.y.tolist()) == (X, expected)
    assert table.y.dtype.kind == np.array(expected).dtype.kind
    later = reading(frame.assign(id="u").iloc[:, ::-1].to_parquet(), table.layout, "b.parquet.gzip")
    assert (later.X.tolist(), later.y) == (X, None)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": pd.array([1, None], "Int64")}, "row 2: column 'a' is empty"),
        ({"a": pd.array([True, None], "boolean")}, "row 2: column 'a' is empty"),
        ({"a": ["u", "v"]}, "row 1: column 'a' has 'u'.*--ignore"),
        ({"a": pd.to_datetime(["2020-01-01"] * 2)}, "row 1: column 'a' has '2020.*--ignore"),
        ({"a": [[1, 2], [3, 4]]}, r"row 1: column 'a' has '\[1 2\]'"),
        ({"kind": pd.Categorical(["x", None])}, "row 2: column 'kind' is empty"),
        ({"kind": [1, np.nan]}, "row 2: column 'kind' is empty"),
        ({"kind": [[1], [2, 3]]}, "column 'kind' holds lists"),
    ],
)
def test_bad_parquet_names_file_place_and_cause(reading, columns, message):
    content = pd.DataFrame({"a": [1, 2], "kind": ["x", "y"]} | columns).to_parquet()
    with pytest.raises(ValueError, match=f"data.parquet: {message}"):
        reading(content, KIND, "data.parquet")


@pytest.mark.parametrize(("index", "drop"), [("kind", True), ("a", False), (["kind", "a"], True)])
def test_a_named_index_is_a_column_as_in_a_csv(reading, index, drop):
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=list("xyx"))
    table = reading(frame.set_index(index, drop=drop).to_parquet(), KIND, "data.parquet")
    assert (table.X.tolist(), table.y.tolist()) == (X, list("xyx"))


def test_parquet_without_pyarrow_names_the_extra(reading, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ValueError, match=r"jaxsvm\[parquet\]"):
        reading(b"PAR1", KIND, "data.parquet")
