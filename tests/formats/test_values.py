import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from row_files import write_rows

import bayesrun
from bayesrun.errors import BayesError, DataError
from bayesrun.formats.files import read_data
from bayesrun.formats.tables import parquet
from bayesrun.formats.tables.frames import as_table, with_columns
from bayesrun.formats.values import from_python

NAN = np.nan
COLUMNS = {"n": [2, None, 0], "s": ["None", None, 'a, "b"'], "t": [True, False, None], "x": [0.1, -1.5, None]}
FRAMES = {
    "dict": lambda: COLUMNS,
    "records": lambda: [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)],
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 7, 3]),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype({"s": "category", "n": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"s": pl.Categorical}),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table({name: [cells[0], *cells] for name, cells in COLUMNS.items()}).slice(1),
}


def assert_holds_the_columns(rows):
    assert (rows.columns, len(rows)) == (tuple(COLUMNS), 3)
    assert [rows.column(name).kind for name in COLUMNS] == ["number", "text", "truth", "number"]
    assert rows.column("s").texts == ("None", 'a, "b"')
    expected = [[2, NAN, 0], [0, NAN, 1], [1, 0, NAN], [0.1, -1.5, NAN]]
    assert_array_equal([rows.column(name).values for name in COLUMNS], expected)
    assert rows.states("n", ["0", "1", "2"]).tolist() == [2, -1, 0]
    assert rows.states("t", ["no", "yes"]).tolist() == [1, 0, -1]


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_frame_means_the_same(kind):
    assert_holds_the_columns(pickle.loads(pickle.dumps(as_table(FRAMES[kind](), "d"))))


@pytest.mark.parametrize("kind", FRAMES)
def test_answers_come_back_in_the_same_kind(kind):
    frame = FRAMES[kind]()
    result = with_columns(frame, {"P(A = a)": np.array([0.25, NAN, 1])})
    assert type(result) is type(frame)
    assert as_table(result, "d").to_arrow()["P(A = a)"].to_pylist() == [0.25, None, 1]
    assert as_table(frame, "d").columns == tuple(COLUMNS)
    if kind == "pandas":
        assert result.index.tolist() == [7, 7, 3]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.parquet", "large.parquet"])
def test_written_rows_read_back(name, tmp_path, monkeypatch):
    if name == "large.parquet":
        monkeypatch.setattr(parquet, "_READ_AT_ONCE", 0)
    write_rows([{key: cells[part] for key, cells in COLUMNS.items()} for part in np.s_[:1, 1:2, 2:]], tmp_path / name)
    rows = read_data(tmp_path / name)
    assert_holds_the_columns(rows)
    assert_holds_the_columns(*rows.batches())


def test_parquet_from_pandas_has_its_index_as_row_names(tmp_path):
    pd.DataFrame({"y": [1.5, 2]}, index=["a", "b"]).to_parquet(tmp_path / "d.parquet")
    assert read_data(tmp_path / "d.parquet").unnamed == ("column 2",)
    pq.write_table(pa.table({"y": [[1], [2]]}), tmp_path / "d.parquet")
    with pytest.raises(DataError, match="holds list"):
        read_data(tmp_path / "d.parquet").column("y")


def test_later_changes_do_not_reach_the_model():
    array, frame, series = np.ones(2), pd.DataFrame({"y": [1.0, 1.0]}), pd.Series([1.0, 1.0])
    taken = [from_python(value, "d") for value in (array, series, frame)] + [as_table({"y": array}, "d")]
    array[0] = frame.iloc[0, 0] = series.iloc[0] = 9
    for cells in *taken[:2], taken[2].column("y"), taken[3].column("y"):
        assert cells.values.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (3, "number", 3),
        (np.float32(0.5), "number", 0.5),
        (True, "truth", 1),
        (None, "number", NAN),
        ([], "number", []),
        (range(3), "number", [0, 1, 2]),
        ([[1, None], (2.5, 3)], "number", [[1, NAN], [2.5, 3]]),
        ([np.array([1, 2]), [np.int8(3), pd.NA]], "number", [[1, 2], [3, NAN]]),
        (np.ma.array([1, 2], mask=[0, 1]), "number", [1, NAN]),
        (np.array([[True], [False]]), "truth", [[1], [0]]),
        (np.array(["b", "a"]), "text", [1, 0]),
        (["b", NAN, "a"], "text", [1, NAN, 0]),
        (np.array([2**53 + 1, 2**53]), "text", [1, 0]),
        (pl.Series([1, None]), "number", [1, NAN]),
        (pd.Series([1, "a"]), "text", [0, 1]),
        (pd.Categorical(["b", "a"]), "text", [1, 0]),
        (pa.array([1.5, None]), "number", [1.5, NAN]),
    ],
)
def test_plain_values(value, kind, expected):
    cells = from_python(value, "y")
    assert cells.kind == kind
    assert_array_equal(cells.values, np.array(expected, float), strict=True)


def test_a_series_keeps_its_labels():
    assert from_python(pd.Series({"no": -1, "yes": 2}), "y").labels == ("no", "yes")


def test_bad_values():
    endless = []
    endless.append(endless)
    for value, words in (
        ([[1, 2], [3]], "2 elements .* 1 elements"),
        ({1, 2}, "set"),
        ([1j], "complex"),
        (endless, "nested"),
    ):
        with pytest.raises(BayesError, match=words):
            from_python(value, "y")
    with pytest.raises(DataError, match="differ in length"):
        as_table({"a": [1], "b": [1, 2]}, "d")
    with pytest.raises(DataError, match="same name"):
        as_table(pd.DataFrame([[1, 2]], columns=["a", "a"]), "d")


def test_json(tmp_path):
    (tmp_path / "d.json").write_text('{"N": 2, "X": [[1, null], [3, 4]], "rows": [{"a": 1}, {"b": "x"}]}')
    record = read_data(tmp_path / "d.json")
    assert record["N"].values == 2 and record["rows"].columns == ("a", "b")
    assert_array_equal(record["X"].values, [[1, NAN], [3, 4]])
    for text, words in ('{"a": 1,\n "b": }', "json:2:7"), ('{"a": 1, "a": 2}', "twice"), ("[" * 10**5, "nested"):
        (tmp_path / "d.json").write_text(text)
        with pytest.raises(BayesError, match=words):
            read_data(tmp_path / "d.json")


def test_the_lists_of_a_dict_are_a_table_of_cases():
    cases = {"N": 4, "A": ["x", "y", "x", "x"], "B": [True, False, None, True]}
    text = "data d; learn nodes, tables from d with prior = none; query P(A = x); query log_evidence() given each d"
    share, each = bayesrun.loads(text, {"d": cases}).run()
    assert share.value == pytest.approx(3 / 4)
    assert np.exp(each.value) == pytest.approx([1 / 2, 1 / 12, 3 / 4, 1 / 2], rel=1e-3)
    with pytest.raises(DataError, match="differ in length"):
        bayesrun.loads(text, {"d": {**cases, "B": [1]}})


@pytest.mark.parametrize("use", ["learn nodes, tables from d", "prior a[g in levels(d.g)] ~ Normal(0, sd = 1)"])
def test_numbers_that_one_cell_made_text_are_noted(use):
    model = bayesrun.loads(f"data d; {use}", {"d": [{"g": cell} for cell in ("1", "2", "2", "2x")]})
    assert any("read as text, since `2x` in column `g`, row 4" in note for note in model.notes)
