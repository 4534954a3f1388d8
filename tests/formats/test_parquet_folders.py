"""Folders of Parquet files, read and written, against PyArrow's own reading of them."""

import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ROOT, command
from row_files import write_rows

import bayesrun
from bayesrun.errors import DataError
from bayesrun.formats.files import read_data
from bayesrun.formats.tables import parquet, table

SPRINKLER = ROOT / "examples" / "sprinkler.bayes"


@pytest.fixture(params=["at once", "in parts"])
def _either_way(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(parquet, "_READ_AT_ONCE", 0)
        monkeypatch.setattr(table, "BATCH_CELLS", 120)


def folder_of(path, files):
    for name, columns in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path / name)
    return path


@pytest.mark.usefixtures("_either_way")
def test_files_are_read_in_the_order_of_their_numbers_and_types_are_widened(tmp_path):
    files = {
        "part.10.parquet": {"s": pa.array(["c"]).dictionary_encode(), "y": [2.5]},
        "part.2.parquet": {"y": [1, 2], "s": pa.array(["a", "b"], pa.large_string())},
        "part.11.parquet": {"s": [None], "y": [None]},
        "_temporary/0.parquet": {"other": [1]},
    }
    (folder_of(tmp_path, files) / "_SUCCESS").touch()
    rows = read_data(tmp_path)
    assert np.array_equal(rows.column("y").values, [1, 2, 2.5, np.nan], equal_nan=True)
    assert [state for part in rows.batches() for state in part.states("s", "abc")] == [0, 1, 2, -1]
    assert rows.to_arrow().to_pydict() == {"y": [1, 2, 2.5, None], "s": ["a", "b", "c", None]}


@pytest.mark.usefixtures("_either_way")
def test_a_partition_is_a_column_of_evidence(tmp_path):
    rows = pa.table({"Cloudy": ["no", "yes", None] * 100, "WetGrass": ["yes", "yes", "no"] * 100})
    pq.write_to_dataset(rows, tmp_path, partition_cols=["Cloudy"])
    model = bayesrun.load(SPRINKLER)
    scored = model.score("P(Rain = yes)", tmp_path)
    assert len(scored) == 300
    for row in {str(row): row for row in scored.to_pylist()}.values():
        chance = row.pop("P(Rain = yes)")
        assert chance == pytest.approx(float(model.query("P(Rain = yes)", row)))
    assert read_data(tmp_path).states("Cloudy", ["no", "yes"]).tolist() == [-1] * 100 + [0] * 100 + [1] * 100


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no Parquet files"),
        ({"a.parquet": {"x": [1]}, "b.parquet": {"x": [1], "y": [1]}}, "only one has the column `y`"),
        ({"a.parquet": {"x": [1]}, "b.parquet": {"x": ["1"]}}, "another kind of value"),
        ({"a.parquet": {"x": [1]}, "k=1/b.parquet": {"x": [1]}}, "only one has the column `k`"),
    ],
)
def test_a_folder_that_is_not_one_table(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_data(folder_of(tmp_path, files))


def test_confined_text_cannot_follow_a_link_out_of_a_folder(tmp_path):
    folder_of(tmp_path, {"outside.parquet": {"x": [1]}, "inside/rows/a.parquet": {"x": [2]}})
    assert float(bayesrun.loads('data d = "rows"', folder=tmp_path / "inside").query("sum(d.x)")) == 2
    (tmp_path / "inside/rows/b.parquet").symlink_to(tmp_path / "outside.parquet")
    with pytest.raises(DataError, match="outside the folder"):
        bayesrun.loads('data d = "rows"', folder=tmp_path / "inside").query("sum(d.x)")


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("group", [7, 100, 5000])
def test_sections_hold_the_same_batches_and_pickle_without_the_other_rows(tmp_path, group):
    pq.write_table(pa.table({"y": np.arange(3000.0), "s": ["a", "b"] * 1500}), tmp_path / "d.pq", row_group_size=group)
    rows = read_data(tmp_path / "d.pq")
    sections = [pickle.loads(pickle.dumps(section)) for section in rows.sections()]
    there = [(own.place(0), own.column("y").values.tolist()) for section in sections for own in section.batches()]
    assert there == [
        (own.place(0), own.column("y").values.tolist()) for part in rows.batches() for own in part.batches()
    ]
    assert [y for _, values in there for y in values] == list(range(3000))
    assert sum(len(pickle.dumps(section)) for section in rows.sections()) < 100_000


def test_written_columns_keep_their_types(tmp_path):
    rows = pa.table(
        {
            "coded": pa.chunked_array([pa.array([cell]).dictionary_encode() for cell in ("a", "b")]),
            "when": pa.array([0, 1], pa.timestamp("ns", "Europe/Oslo")),
            "long": pa.array(["x", None], pa.large_string()),
            "list": [[1], []],
        }
    )
    write_rows([rows, rows], tmp_path / "d.parquet")
    plain = rows.set_column(0, "coded", pa.array(["a", "b"]))
    assert pq.read_table(tmp_path / "d.parquet").equals(pa.concat_tables([plain, plain]))


def test_a_folder_replaces_only_earlier_output(tmp_path):
    output = f"{tmp_path}/drawn/"
    for count in 5, 3:
        assert command(SPRINKLER, "-q", f"sample({count})", "--output", output)[0] == 0
        assert len(pq.read_table(output)) == count
    (tmp_path / "drawn" / "notes.txt").touch()
    status, text = command(SPRINKLER, "-q", "sample(9)", "--output", output)
    assert status == 1 and "such as `notes.txt`" in text
    assert len(pq.read_table(f"{output}part-000000.parquet")) == 3 and os.listdir(tmp_path) == ["drawn"]
