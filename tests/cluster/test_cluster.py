"""Real worker processes on this machine, against the same work on its threads."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from itertools import count

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ROOT, command
from distributed import Client
from waiting import wait_for_stop

import bayesrun
from bayesrun.cluster import connection, dispatch
from bayesrun.errors import ClusterError
from bayesrun.limits import Budget
from bayesrun.native.tasks import spread

SPRINKLER = ROOT / "examples" / "sprinkler.bayes"
ROWS = 400_000
REGRESSION = """
data x; data y
prior a, b ~ StudentT(3, 0, scale = 2)
prior s ~ HalfNormal(sd = 1)
likelihood y ~ StudentT(4, a + b * x, scale = s)
"""
CLASSES = """
data cases
node Class: 1..3
edge Class -> A, B, C, D, E
learn nodes, tables from cases with restarts = 11
"""


@pytest.fixture(scope="module")
def address():
    yield connection.with_cluster(Budget(threads=2), "local").cluster.client.scheduler.address
    for cluster in connection._clusters.values():
        cluster.client.close()
    connection._locals.pop(2).close()


@pytest.fixture
def client(address):
    return connection.with_cluster(Budget(threads=2), "local").cluster.client


@pytest.fixture(params=["all stay", "one is ended"])
def cluster(request, client, address, monkeypatch):
    """The address of two workers. They must do some work, and one may be ended while it has tasks."""
    turns, oldest, ended = count(), dispatch._Job.oldest, []

    def watched(job):
        if next(turns) >= 1 and request.param == "one is ended" and not ended and len(job.pending) > 2:
            ended.append(connection._locals[2]._workers[0])
            ended[0].kill()
            ended[0].wait()
        return oldest(job)

    monkeypatch.setattr(dispatch._Job, "oldest", watched)
    yield address
    assert next(turns) > 3
    assert bool(ended) == (request.param == "one is ended")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("cases") / "cases.parquet"
    columns = {
        name: pa.array(np.array(["no", "yes"])[rng.integers(2, size=ROWS)], mask=rng.random(ROWS) < 0.2)
        for name in ("Cloudy", "Sprinkler", "WetGrass")
    }
    pq.write_table(pa.table(columns), path, row_group_size=70_000)
    return path


def regression(rows=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return bayesrun.loads(REGRESSION, {"x": x, "y": 1 + 2 * x + rng.standard_t(4, rows)})


def test_rows(cluster, cases, tmp_path, monkeypatch):
    model = bayesrun.load(SPRINKLER)
    expected = model.score("P(Rain)", cases)
    with monkeypatch.context() as patch:
        patch.delattr(pq.ParquetFile, "iter_batches")  # so this process cannot have read them
        model.score("P(Rain)", cases, output=f"{tmp_path}/scored/", cluster=cluster)
    assert pq.read_table(tmp_path / "scored").equals(expected)
    assert os.listdir(tmp_path) == ["scored"]


def test_chains(cluster):
    there, here = (regression().draws(cluster=where, draws=400) for where in (cluster, None))
    for name in "a", "b", "s":
        assert np.array_equal(there.posterior[name], here.posterior[name])


def test_restarts(cluster):
    rng = np.random.default_rng(0)
    cells = rng.random((3000, 5)) < rng.random((3, 5))[rng.integers(3, size=3000)]
    data = {"cases": pa.table(dict(zip("ABCDE", cells.T, strict=True)))}
    there, here = (bayesrun.loads(CLASSES, data, cluster=where) for where in (cluster, None))
    assert there.notes == here.notes
    assert there.query("P(Class, A)").value == here.query("P(Class, A)").value
    assert pickle.loads(pickle.dumps(there)).notes == here.notes


@pytest.mark.parametrize("output", ["scored.csv", "scored.parquet"])
def test_a_file_is_the_same_to_the_byte(address, cases, tmp_path, output):
    model = bayesrun.load(SPRINKLER)
    with Client(address, set_as_default=False) as own:
        for folder, where in ("there", own), ("here", None):
            (tmp_path / folder).mkdir()
            model.score("P(Rain = yes | Cloudy)", cases, output=tmp_path / folder / output, cluster=where)
    assert (tmp_path / "there" / output).read_bytes() == (tmp_path / "here" / output).read_bytes()


def test_rows_that_are_queries_of_their_own(client):
    text = """
    data cases
    let cases.Z = cases.Y / 2
    node W ~ Normal(0, sd = 1); node X ~ Normal(W, sd = 1); node Y, Z ~ Normal(X, sd = 1)
    query top = E(X)
    query quantile(X, 0.9) - top given each cases
    """
    rows = pa.table({"Y": [0.5, None, 2.0, 0.5, -1.0]})
    there, here = (bayesrun.loads(text, {"cases": rows}) for _ in range(2))
    # Machine code fuses products with sums, so its last digit may differ from the interpreter's.
    assert there.run(cluster=client)[1].value == pytest.approx(here.run()[1].value, rel=1e-13)
    assert there.score("E(X)", rows, {"W": 1}, cluster=client) == here.score("E(X)", rows, {"W": 1})


def test_workers_use_the_data_that_replaced_the_first(client):
    text = """
    data y = [0, 0]; data cases
    node Kind: bool ~ Bernoulli(0.5)
    prior m ~ Normal(0, sd = 1)
    likelihood y ~ Normal(m + Kind, sd = 1)
    """
    model = bayesrun.loads(text, {"cases": pa.table({"Kind": [False, True]})}).with_data(y=[3, 6])
    assert model.query("quantile(m, 0.5) given each cases", cluster=client).value == pytest.approx([3, 7 / 3])


def test_rows_of_a_network_with_numbers(client):
    model = bayesrun.loads("node A: bool ~ Bernoulli(0.3); node X ~ Normal(2 * A, sd = 1)")
    rows = pa.table({"X": np.linspace(-3, 3, 5000)})
    assert model.score("P(A)", rows, cluster=client) == model.score("P(A)", rows)


def test_chains_over_a_kalman_filter(client):
    text = """
    data y
    prior q, r, s ~ HalfNormal(sd = 1)
    node x[1] ~ Normal(0, sd = s)
    node x[t in 2..60] ~ Normal(x[t - 1], sd = q)
    likelihood y ~ Normal(x, sd = r)
    """
    data = {"y": np.random.default_rng(0).normal(size=(2, 60)).cumsum(axis=1)[0] + np.sin(np.arange(60) ** 2)}
    there, here = (bayesrun.loads(text, data).query("E(q)", method="nuts", cluster=own) for own in (client, None))
    assert there.value == here.value


def test_a_fault_on_a_worker_is_the_same_fault(address, cases, tmp_path):
    table = pq.read_table(cases)
    cloudy = table["Cloudy"].to_pylist()
    cloudy[150_000], cloudy[290_000] = "yess", "perhaps"
    pq.write_table(table.set_column(0, "Cloudy", pa.array(cloudy)), tmp_path / "cases.parquet", row_group_size=70_000)
    model = tmp_path / "score.bayes"
    model.write_text(f'import "{SPRINKLER}"\ndata cases = "cases.parquet"\nquery P(Rain) given each cases')
    status, text = command(model, "--output", f"{tmp_path}/scored/", "--cluster", address)
    assert (status, text) == command(model, "--output", f"{tmp_path}/scored/")
    assert status == 1 and "score.bayes:3:1" in text and "`yess` in column `Cloudy`, row 150001" in text
    assert sorted(os.listdir(tmp_path)) == ["cases.parquet", "score.bayes"]


def busy(client):
    return any(client.run(lambda dask_worker: dask_worker.state.executing_count).values())


def test_the_deadline_reaches_the_workers(client):
    with pytest.raises(bayesrun.WithheldError):
        regression(300_000).query("E(b)", draws=100_000, max_time=2, cluster=client)
    assert not busy(client)


def test_ctrl_c_reaches_the_workers(client, monkeypatch):
    def interrupt(job):
        while not busy(client):
            time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr(dispatch._Job, "oldest", interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(spread(wait_for_stop, None, range(4), connection.with_cluster(Budget(), client)))
    for _ in range(3000):
        if not busy(client):
            return
        time.sleep(0.01)
    pytest.fail("the tasks were left running")


@pytest.mark.parametrize(
    ("change", "undo", "found"),
    [
        ("bayesrun.__version__ = '0.0.1'", f"bayesrun.__version__ = '{bayesrun.__version__}'", "bayesrun 0.0.1"),
        ("sys.kept, sys.modules['bayesrun'] = bayesrun, None", "sys.modules['bayesrun'] = sys.kept", "no bayesrun"),
    ],
)
def test_a_worker_with_another_version(address, client, cases, change, undo, found):
    client.run(exec, f"import bayesrun, sys; {change}", {})
    try:
        with pytest.raises(ClusterError, match=f"a worker has {found}, and this is bayesrun {bayesrun.__version__}"):
            bayesrun.load(SPRINKLER).score("P(Rain)", cases, cluster=address)
        with Client(address, set_as_default=False) as new, pytest.raises(ClusterError, match=found):
            bayesrun.load(SPRINKLER, cluster=new)
    finally:
        client.run(exec, f"import sys; bayesrun = sys.modules['bayesrun']; {undo}", {})


def test_an_unreachable_scheduler_is_one_line(monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        closed = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert command(SPRINKLER, "--cluster", closed) == (1, f"error: no Dask scheduler answers at `{closed}`\n")


def test_what_is_no_cluster(monkeypatch):
    model = bayesrun.load(SPRINKLER)
    for wrong in 4, "", "nothing://127.0.0.1:1", "127.0.0.1:port", "127.0.0.1":
        with pytest.raises(ClusterError, match="is not"):
            model.run(cluster=wrong)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert command(SPRINKLER, "--cluster", "local") == (
        1,
        "error: a cluster needs Dask: pip install 'bayesrun[cluster]'\n",
    )


def test_the_command_starts_a_quiet_private_cluster_that_ends_with_ctrl_c(tmp_path):
    model = tmp_path / "long.bayes"
    model.write_text(
        REGRESSION.replace("data x; data y", "let x = [sin(i) for i in 1..3000]; data y = [cos(i) for i in 1..3000]")
        + "query E(a) with draws = 400\nquery E(b) with draws = 10000000"
    )
    arguments = [sys.executable, "-u", "-m", "bayesrun", model, "--cluster", "local", "--threads", "1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert run.stdout.readline().startswith("E(a)")
            processes = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
            listening = [c.laddr.ip for own in processes for c in own.net_connections() if c.status == "LISTEN"]
        finally:
            run.send_signal(signal.SIGINT)
        assert (run.communicate(timeout=30)[1], run.returncode) == ("interrupted\n", 130)
    assert listening == ["127.0.0.1"] * 2  # the scheduler and the worker, and no web pages
    assert len(processes) == 2 and not processes[1].is_running()
