import csv
import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrun.errors import DataError
from bayesrun.formats.disk import atomic_write
from bayesrun.formats.files import read_data
from bayesrun.formats.tables import delimited, table


@pytest.fixture(params=["whole", "streamed"])
def read(request, tmp_path, monkeypatch):
    """Each test also runs with its file treated as too large to read at once."""

    def read(text, name="d.csv"):
        content = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        if request.param == "streamed" and content:
            monkeypatch.setattr(delimited, "_HEAD", len(content))
        return read_data(tmp_path / name)

    return read


def values(rows, name):
    cells = rows.column(name)
    return [None if np.isnan(x) else cells.texts[int(x)] if cells.kind == "text" else x for x in cells.values.tolist()]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2.25\n1.5,-3\n",
        "\ufeffx,y\r\n1.0,2.25\r\n1.5,-3",
        "x,y\r1,2.25\r1.5,-3\r",
        "x;y\n1;2,25\n1,5;-3\n",
        "sep=;\nx;y\n1;2,25\n1,5;−3\n",
        "x\ty\n1\t2.25\n1.5\t-3\n",
        "x|y\n1|2.25\n1.5|-3\n",
        'x,y\n1,"2,25"\n"1,5",-3\n',
        ' x , y \n 1 ,\xa02.25\n"1.5" , "-3"\n',
        "\nx,y\n1,2.25\n\n  \n1.5,-3\n,\n,,,\n\n",
        "x,y\n1,2.25\n1.5,-3\n,\n,\n",
        "Trial (spring),\n,\nx,y\n1,2.25\n1.5,-3\n",
        "Trial, spring\n\nx;y\n1;2,25\n1,5;-3\n",
        "# made by hand, twice, slowly\nx,y\n1,2.25\n1.5,-3\n",
        "x,y,,\n1,2.25,,\n1.5,-3,,\n",
        "x,y\n1,2.25,\n1.5,-3,\n",
        "x;y\n1;2.25\n1.5;–3\n",
        "\ufeff\ufeffx,y\n\u200b1,2.25\n1.5,-3\n\x1a",
    ],
)
def test_untidy_files_give_the_clean_values(read, text):
    rows = read(text)
    assert rows.columns == ("x", "y")
    assert (len(rows), values(rows, "x"), values(rows, "y")) == (2, [1, 1.5], [2.25, -3])
    assert [value for batch in rows.batches() for value in values(batch, "y")] == [2.25, -3]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["1", "", "NA", "n/a", "NaN", "#N/A", "null", "2e3"], "number", [1, *[None] * 6, 2000]),
        (["TRUE", "false", "NA", "True"], "truth", [1, 0, None, 1]),
        (["yes", "None", "NA", "null", "no"], "text", ["yes", "None", None, "null", "no"]),
        (["01", "1", "001"], "text", ["01", "1", "001"]),
        (["9007199254740993", "9007199254740992"], "text", ["9007199254740993", "9007199254740992"]),
        (["1,234", "2,5"], "number", [1.234, 2.5]),
        (["1,234", "2,000.5"], "number", [1234, 2000.5]),
        (["1.234", "2.000,5"], "number", [1234, 2000.5]),
        (["1.234", "2.5"], "number", [1.234, 2.5]),
        (["e\u0301", "é"], "text", ["é", "é"]),
    ],
)
def test_what_cells_mean(read, cells, kind, expected):
    rows = read("id,y\n" + "".join(f'{at},"{cell}"\n' for at, cell in enumerate(cells)))
    assert (rows.column("y").kind, values(rows, "y")) == (kind, expected)


def test_one_column(read):
    assert values(read("y\n1\n\n2\n\n\n"), "y") == [1, None, 2]
    assert values(read("y\n1,5\n2,25\n"), "y") == [1.5, 2.25]
    assert values(read("Title\n\ny\n1\n2\n"), "y") == values(read("# a\n# b\ny\n1\n2\n"), "y") == [1, 2]
    assert values(read("y\nLeeds, north\nHull, east\n", "d.tsv"), "y") == ["Leeds, north", "Hull, east"]
    assert len(read("y\n")) == 0
    assert values(read('y\r\r\n1\r\r\n""\r\r\n2\r\r\n'), "y") == [1, None, 2]
    assert values(read("y\n1\n\nlost\n2\n"), "y") == ["1", None, "lost", "2"]


def test_rows_of_missing_values_are_kept_unless_empty_and_last(read):
    assert values(read("x,y\n1,2\n,\n3,4\nNA,NA\n,\n", "d.csv.gz"), "y") == [2, None, 4, None]


def test_row_names_codes_and_doubts(read):
    for header in '"","y"', '"y"':
        rows = read(header + ',"z"\n"1",07,5\n"2",10,heavy\n"3",07,6\n')
        assert (rows.columns, rows.unnamed) == (("column 1", "y", "z"), ("column 1",))
        assert (values(rows, "y"), rows.column("y").spellings) == ([7, 10, 7], ("07", "10"))
        assert rows.column("z").doubt == "`heavy` in column `z`, row 2 of d.csv is not a number"


@pytest.mark.parametrize(
    ("footer", "kept", "note"),
    [
        ("Total,12", [], "skipped"),
        (",\nMean:,4\nSD,2.65", [], "last 2 rows"),
        ("Total,13", [13], ""),
        ("max,7", [7], ""),
        ("average,4\naverage,4", [4, 4], ""),
    ],
)
def test_rows_of_totals_are_skipped_only_if_they_add_up(read, footer, kept, note):
    rows = read(f"site,y\na,2\nb,3\nc,7\n{footer}\n")
    assert values(rows, "y") == [value for batch in rows.batches() for value in values(batch, "y")] == [2, 3, 7, *kept]
    assert [note in own for own in rows.notes] == [True] * bool(note)


def test_a_total_with_no_name_is_kept_and_noted(tmp_path):
    (tmp_path / "d.csv").write_text("site,y\na,2\nb,3\nc,7\n,12\n")
    rows = read_data(tmp_path / "d.csv")
    assert len(rows) == 4 and "looks like a total" in rows.notes[0]


@pytest.mark.parametrize("late", ["01", "9007199254740993", "heavy", "2,5", "1.234"])
@pytest.mark.parametrize("distinct", [3, 1200])
def test_a_late_cell_means_the_same_in_a_large_file(tmp_path, monkeypatch, late, distinct):
    def meaning():
        try:
            return values(read_data(tmp_path / "d.csv"), "y")
        except DataError as error:
            return error.message

    (tmp_path / "d.csv").write_text("".join(["x;y\n", *(f"a;{at % distinct}\n" for at in range(1200)), f"a;{late}\n"]))
    small = meaning()
    monkeypatch.setattr(delimited, "_HEAD", 4096)
    assert meaning() == small


def test_a_long_code_among_decimals_is_not_rounded_in_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD", 4096)
    (tmp_path / "d.csv").write_text("y\n9007199254740993\n" + "2.5\n" * 2000)
    assert values(read_data(tmp_path / "d.csv"), "y")[0] == "9007199254740993"


@pytest.mark.parametrize("name", ["d.csv", "d.csv.gz"])
def test_a_total_is_found_at_the_end_of_a_large_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(delimited, "_HEAD", 4096)
    with atomic_write(tmp_path / name) as file:
        file.write(("site,y\n" + "a,2\n" * 50_000 + "Total,100000\n").encode())
    assert values(read_data(tmp_path / name), "y") == [2] * 50_000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        (",,\n,,\n", "empty"),
        ("1.5,2\n3,4\n", "no header"),
        ("y,y\n1,2\n", "two columns called `y`"),
        ("x,y\n1,2\n3\n4,5\n", "line 3 .* 1 cells, but its header has 2"),
        ("x,y\n1,2,25\n3,4,5\n", "line 2 .* 3 cells"),
        ("x,y\na,b,c\nd,e,f\n", "line 2 .* 3 cells"),
        ("x,y\n1\n2\n3\n", "line 2 .* 1 cells"),
        ('x,y\n1,a\n2,"5 inch\n3,c\n', "quote on line 3"),
        ('x,y\n1,"5 inch\n2,b\n3,"7 inch\n', "quote on line 2"),
        ('x,y\n1.5,"1,234"\n2,7\n', "`1,234` in column `y`, row 1 .* two ways"),
        ("x;y\n1;1,234\n2;2,500\n", "two ways"),
        ("x;y\n1;1.200\n2;560\n", "`1.200` .* two ways"),
        ("x,y\na,b\n\ufeffx,y\nb,a\n", "row 2 of d.csv repeats the header"),
        ("x;y\n1,5;1.234\n2;7\n", "`1.234` .* two ways"),
        ("x,y\nZürich,1\n".encode("latin-1"), "not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("x,yy\n1,2\n", "did you mean `yy`"),
    ],
)
def test_refusals(read, text, words):
    with pytest.raises(DataError, match=words):
        read(text).column("y")


def test_states(read):
    rows = read("a,b,c,d\nNA,1.0,TRUE,01\nnone,N/A,false,1\n,2,1,1\n")
    assert rows.states("a", ["None", "Mild"]).tolist() == [-1, 0, -1]
    assert rows.states("a", ["None", "NA"]).tolist() == [1, 0, -1]
    assert rows.states("b", ["2", "1"]).tolist() == [1, -1, 0]
    assert rows.states("c", ["yes", "no"]).tolist() == [0, 1, 0]
    assert rows.states("d", ["1", "01"]).tolist() == [1, 0, 0]
    assert rows.select(np.array([0, 1]), ["b"]).states("b", ["1"]).tolist() == [0, -1]
    with pytest.raises(DataError, match=r"`2` in column `b`, row 3 of d\.csv is not a state"):
        rows.select(np.array([2, 0]), None).states("b", ["1"])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text('ab ,;"\n\t|').map("<{}>".format), st.floats(-1e9, 1e9)), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_reads_what_the_csv_module_writes(tmp_path_factory, cells, delimiter):
    text, path = io.StringIO(), tmp_path_factory.mktemp("csv") / "d.csv"
    csv.writer(text, delimiter=delimiter).writerows([("note", "y"), *cells])
    path.write_bytes(text.getvalue().encode())
    rows = read_data(path)
    assert list(zip(values(rows, "note"), values(rows, "y"), strict=True)) == cells


@pytest.mark.parametrize("late", ["", "  \n", '"two\nlines",0.5\n'])
def test_a_large_file_is_streamed_and_no_row_is_lost(tmp_path, monkeypatch, late):
    monkeypatch.setattr(delimited, "_HEAD", 4096)
    monkeypatch.setattr(delimited, "_BLOCK", 4096)
    monkeypatch.setattr(table, "BATCH_CELLS", 1000)
    lines = [f"s{at % 3},{at}.5\n" for at in range(5000)]
    (tmp_path / "d.csv").write_text("".join(["s,y\n", *lines[:4000], late, *lines[4000:], ",\n" * 3000]))
    expected = [at + 0.5 for at in range(5000)]
    expected[4000:4000] = [0.5] * ("two" in late)
    rows = pickle.loads(pickle.dumps(read_data(tmp_path / "d.csv")))
    batches = list(rows.batches())
    assert max(map(len, batches)) < 1500
    assert batches[1].place(0) == f"row {len(batches[0]) + 1} of d.csv"
    assert [value for batch in batches for value in values(batch, "y")] == values(rows, "y") == expected
    (tmp_path / "d.csv").write_text("s,y\n")
    with pytest.raises(DataError, match="has changed"):
        list(rows.batches())
