import gzip
import os
import pickle
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from network_samples import random_network
from row_files import write_rows

from bayesrun.errors import DataError, LimitError
from bayesrun.formats.disk import atomic_write
from bayesrun.formats.files import FileLoader, read_declarations
from bayesrun.formats.networks import write_network
from bayesrun.model.expressions.labels import match_state


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models" / "parts").mkdir(parents=True)
    (tmp_path / "models" / "parts" / "part.bayes").write_text("node A")
    for path in tmp_path / "outside.csv", tmp_path / "models" / "inside.csv":
        path.write_text("y\n1\n")
    (tmp_path / "models" / "link.csv").symlink_to(tmp_path / "outside.csv")
    return tmp_path / "models"


def test_a_confined_loader_stays_in_its_folder_through_imports(folder):
    _, path, inner = pickle.loads(pickle.dumps(FileLoader(folder, confined=True))).declarations("parts\\part.bayes")
    assert path == str((folder / "parts" / "part.bayes").resolve())
    assert len(inner.data("../inside.csv")) == len(FileLoader(folder).data("link.csv")) == 1
    for name in "../../outside.csv", "..\\link.csv", str(folder.parent / "outside.csv"), "../../absent.csv":
        with pytest.raises(DataError, match="outside the folder"):
            inner.data(name)
    with pytest.raises(DataError, match="may not read files"):
        FileLoader(None).data(str(folder / "inside.csv"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("insde.csv", "did you mean `inside.csv`"),
        ("parts", "is a folder"),
        ("a\0b", "not the name"),
        ("cut.csv.gz", "gzip"),
        ("text.parquet", "Parquet"),
        ("sheet.xlsx", "spreadsheet"),
    ],
)
def test_files_that_cannot_be_read(folder, name, words):
    (folder / "cut.csv.gz").write_bytes(gzip.compress(b"y\n1\n")[:-6])
    (folder / "text.parquet").write_text("y\n1\n")
    with pytest.raises(DataError, match=words):
        FileLoader(folder).data(name)


def test_size_limits_apply_after_decompression(tmp_path):
    (tmp_path / "m.bayes.gz").write_bytes(gzip.compress(b" " * (17 << 20)))
    with pytest.raises(LimitError, match="16 MB"):
        read_declarations(tmp_path / "m.bayes.gz")
    with open(tmp_path / "n.bif", "wb") as stream:
        stream.truncate(257 << 20)
    with pytest.raises(LimitError, match="256 MB"):
        read_declarations(tmp_path / "n.bif")


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    write_network(random_network(0, ["Größe"]), tmp_path / "n.xml")
    text = (tmp_path / "n.xml").read_text("utf-8").replace("UTF-8", "ISO-8859-1")
    (tmp_path / "n.xml").write_text(text, "latin-1")
    assert read_declarations(tmp_path / "n.xml").nodes[0].name == "Größe"


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out").write_text("before")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]
    with pytest.raises(DataError, match="no folder"), atomic_write(tmp_path / "absent" / "out"):
        pass


def test_reading_and_writing_import_neither_pandas_nor_the_parser(tmp_path):
    write_network(random_network(0), tmp_path / "n.bif")
    write_rows([{"s": ["a", "b"], "y": [1.5, None]}], tmp_path / "d.csv")
    program = """if True:
        import sys, numpy
        from bayesrun.formats.files import read_data, read_declarations
        read_declarations("n.bif")
        assert "pyarrow" not in sys.modules
        from row_files import write_rows
        for source, target in ("d.csv", "d.parquet"), ("d.parquet", "e.csv"):
            rows = read_data(source).select(numpy.array([1, 0]), None)
            write_rows([rows.to_arrow(), {"s": rows.column("s"), "y": ["2", None]}], target)
            rows.column("y"), rows.states("s", ["a", "b"])
        assert not {"pandas", "lark"} & set(sys.modules)
    """
    paths = os.pathsep.join(filter(None, sys.path))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, env={**os.environ, "PYTHONPATH": paths})


@pytest.mark.parametrize(
    ("text", "states", "position"),
    [
        ("1.0", ["1", "1.0"], 1),
        ("1.00", ["2", "1"], 1),
        ("1.00", ["1", "1.0"], None),
        ("TRUE", ["no", "yes"], 1),
        ("0", ["True", "False"], 1),
        ("1", ["no", "yes", "maybe"], None),
        ("low", ["LOW", "HIGH"], 0),
        ("aa", ["Aa", "AA"], None),
        ("1_0", ["10"], None),
    ],
)
def test_match_state(text, states, position):
    assert match_state(text, states) == position


def test_a_networks_names_are_composed(tmp_path):
    write_network(random_network(0, ["Gro\u0308ße", "B"]), tmp_path / "n.xml")
    assert {(node.name, node.parents) for node in read_declarations(tmp_path / "n.xml").nodes} == {
        ("Größe", ()),
        ("B", ("Größe",)),
    }


@pytest.mark.parametrize(
    ("column", "words"),
    [(pa.array([1], pa.duration("s")), "durations"), (pa.array([b"\xff"]).view(pa.string()), "not UTF-8")],
)
def test_parquet_columns_that_are_not_values(tmp_path, column, words):
    pq.write_table(pa.table({"x": column}), tmp_path / "d.parquet")
    with pytest.raises(DataError, match=words):
        FileLoader(tmp_path).data("d.parquet").column("x")
