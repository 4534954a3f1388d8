"""Each limit is met by a process that has too little memory and time to do anything but refuse."""

import gzip
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import command, process

import bayesrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps a process's resources")
CAPS = {"RLIMIT_DATA": 1 << 30, "RLIMIT_CPU": 20}
THIRTY = ", ".join(f"A[{at}]" for at in range(1, 31))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("#" * (17 << 20), "16 MB", id="text"),
        pytest.param("query " + "(" * 100_000, "200 levels", id="nesting"),
        pytest.param("query " + "[" * 199 + "1" + "]" * 199, "32 axes", id="axes"),
        pytest.param("".join(f"let a{at} = a{at + 1}\n" for at in range(9000)), "too long a chain", id="chain"),
        ('import "m.bayes"', "importing itself"),
        ('import "0.bayes"', "more than 64 deep"),
        ("query sum(log(1..1e9))", "the limit is 512 MB"),
        ("query diag(ones(1e5))", "the limit is 512 MB"),
        ("node A: 1..1e7", "these states would take"),
        ("prior x[i in 1..1e5, j in 1..1e5] ~ Normal(0, sd = 1)", "these indices would take"),
        ("node A ~ Bernoulli(0.5); query sample(1e11)", "these draws would take"),
        pytest.param(f"node A[i in 1..50] ~ Bernoulli(0.5); query P({THIRTY})", "this table would take", id="table"),
    ],
)
def test_a_model_past_a_limit_is_refused(tmp_path, text, words):
    (tmp_path / "m.bayes").write_text(text)
    for at in range(64):
        (tmp_path / f"{at}.bayes").write_text(f'import "{at + 1}.bayes"')
    done = process("m.bayes", cwd=tmp_path, caps=CAPS)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("d.bayes.gz", "16 MB"),
        ("d.bif.gz", "256 MB"),
        ("d.json.gz", "limit for a JSON file"),
        ("d.csv.gz", "the whole of `d.csv.gz` would take"),
        ("d.parquet.gz", "memory"),
    ],
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused(tmp_path, name, words):
    (tmp_path / name).write_bytes(gzip.compress(b"g,x\n") + gzip.compress(b"a,1\n" * (1 << 20)) * 1000)
    is_data = name.split(".")[1] in ("json", "csv", "parquet")
    (tmp_path / "m.bayes").write_text(f'data d = "{name}"; query d.x' if is_data else f'import "{name}"')
    done = process("m.bayes", "--max-memory", "64M", cwd=tmp_path, caps=CAPS)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def test_many_tables_that_each_fit_are_counted_together():
    text = (
        "node A[i in 1..4000]: bool ~ Bernoulli(0.5); query log_evidence() given sum(A) > 9 with method = elimination"
    )
    done = process("-", "--max-memory", "20M", input=text, caps=CAPS)
    assert done.returncode == 1 and "the limit is 20 MB" in done.stderr


def test_running_out_of_memory_is_a_fault():
    done = process("-", "--max-memory", "100G", input="let x = log(1..1e9)", caps=CAPS)
    assert done.returncode == 1 and "not enough memory" in done.stderr and "Traceback" not in done.stderr


def test_an_endless_pipe_is_refused(tmp_path):
    (tmp_path / "m.bayes").write_text('data d = "/dev/stdin"; query d.y')
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        done = process("m.bayes", "--max-memory", "40M", cwd=tmp_path, stdin=endless.stdout, caps=CAPS)
    assert done.returncode == 1 and "larger than 10 MB" in done.stderr


@pytest.mark.parametrize("name", ["d.csv", "d.parquet"])
def test_a_table_past_the_limit_can_still_be_scored(tmp_path, name):
    rows = 700_000
    (tmp_path / "d.csv").write_text("A\n" + "1\n" * rows)
    pq.write_table(pa.table({"A": pa.repeat(1, rows)}), tmp_path / "d.parquet")
    (model := tmp_path / "m.bayes").write_text(f'data d = "{name}"; node A, B: bool ~ Bernoulli(0.25)')
    status, printed = command(model, "--max-memory", "2M", "-q", "mean(d.A)")
    assert status == 1 and "the limit is 2 MB" in printed
    output = tmp_path / "out.parquet"
    assert command(model, "--max-memory", "2M", "-q", "P(B = true) given each d", "--output", output)[0] == 0
    assert pq.read_metadata(output).num_rows == rows


def test_the_callers_limit_reaches_the_readers_and_the_distributions(tmp_path):
    roots = [f"a{at}" for at in range(16)]
    nodes = "".join(f'node {name} {{ states = ("x" "y"); }}' for name in [*roots, "b"])
    tables = "".join(f"potential ({family}) {{}}" for family in [*roots, f"b | {' '.join(roots)}"])
    (tmp_path / "n.net").write_text(nodes + tables)
    assert len(bayesrun.load(tmp_path / "n.net").variables) == 17
    with pytest.raises(bayesrun.LimitError, match="the table of `b`"):
        bayesrun.load(tmp_path / "n.net", max_memory="1M")
    with pytest.raises(bayesrun.LimitError, match="the limit is 1 MB"):
        bayesrun.loads("prior R ~ LKJ(1000, 1)", max_memory="1M")
