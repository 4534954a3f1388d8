"""Full disks, spoilt caches, closed pipes and Ctrl-C end cleanly, and leave earlier files whole."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import ROOT, command, process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, /dev/full and caps on resources")
SPRINKLER = ROOT / "examples" / "sprinkler.bayes"
SAMPLED = "prior x ~ Flat(); potential -x^4; query E(x) with method = nuts, draws = 5e7"
WRITINGS = [
    ["-q", "sample(500)", "--output", "out.csv"],
    ["-q", "sample(500)", "--output", "out.parquet"],
    ["--save", "out.xdsl"],
    ["--save", "out.bif.gz"],
    ["--draws", "out.nc"],
    ["--report", "out.html"],
]
# Ctrl-C comes when the folder named first has been at work for a moment.
INTERRUPT_INSIDE = """
import os, signal, threading
def watch(frame, event, _, place=sys.argv.pop(1)):
    if place in frame.f_code.co_filename and frame.f_code.co_flags & 1:  # a function, not an import
        sys.setprofile(None), threading.setprofile(None)
        if once.acquire(blocking=False):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
once = threading.Lock()
sys.setprofile(watch), threading.setprofile(watch)
"""
INTERRUPT_WHEN_WRITTEN = """
import signal
sys.addaudithook(lambda event, facts: event == "os.rename" and "out." in facts[1] and signal.raise_signal(2))
"""
# The parser's tables, a kernel and a model's own code are the three kinds of entry in the cache.
FILL_CACHE = """
from bayesrun import loads
from bayesrun.native import machine
from bayesrun.native.kernels import kernel
@kernel
def double(x: float) -> float:
    return 2 * x
code = machine.load("model", lambda: "define i64 @entry() { ret i64 7 }")
import ctypes
print(double(1.5), ctypes.CFUNCTYPE(ctypes.c_int64)(code.address)(), float(loads("let a = 2").query("a")))
sys.exit()
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("options", WRITINGS, ids=lambda options: options[-1])
def test_a_full_disk_leaves_the_earlier_file(tmp_path, options):
    (tmp_path / options[-1]).write_text("before")
    done = process(SPRINKLER, *options, cwd=tmp_path, caps={"RLIMIT_FSIZE": 100})
    assert (done.returncode, contents(tmp_path)) == (1, {options[-1]: b"before"})
    assert f"cannot write `{options[-1]}`" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("options", WRITINGS, ids=lambda options: options[-1])
def test_ctrl_c_while_writing_leaves_the_earlier_file(tmp_path, options):
    (tmp_path / options[-1]).write_text("before")
    done = process(SPRINKLER, *options, cwd=tmp_path, before=INTERRUPT_WHEN_WRITTEN)
    assert (done.returncode, done.stderr, contents(tmp_path)) == (130, "interrupted\n", {options[-1]: b"before"})


@pytest.mark.parametrize(
    "stage", ["syntax/reader", "numba/core/compiler.py", "sampling/nuts", "queries/rows/", "learning/"]
)
def test_ctrl_c_ends_long_work(tmp_path, stage):
    cells = np.random.default_rng(0).choice(["a", "b", "c", ""], (3000, 30))
    lines = [",".join(f"c{at}" for at in range(30)), *map(",".join, cells)]
    (tmp_path / "d.csv").write_text("A\n" + "1\n" * 30_000_000 if stage == "queries/rows/" else "\n".join(lines))
    (tmp_path / "out.csv").write_text("before")
    text = {
        "syntax/reader": "let a = 1\n" * 1_000_000,
        "queries/rows/": 'data d = "d.csv"; node A, B: bool ~ Bernoulli(0.5); query P(B) given each d',
        "learning/": 'data d = "d.csv"; learn nodes, edges, tables from d with restarts = 10000',
    }.get(stage, SAMPLED)
    cache = {"BAYESRUN_CACHE": str(tmp_path / "cache")} if "numba" in stage else {}
    output = ["--output", "out.csv"] * (stage == "queries/rows/")
    done = process(stage, "-", *output, cwd=tmp_path, input=text, before=INTERRUPT_INSIDE, env=os.environ | cache)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "interrupted\n")
    assert [path.read_text() for path in tmp_path.glob("*out.csv")] == ["before"]


@pytest.mark.parametrize("module", ["bayesrun.errors", "argparse", "numpy"])
def test_ctrl_c_during_the_imports(module):
    hook = f"sys.addaudithook(lambda event, facts: event == 'import' and facts[0] == {module!r} and raise_signal(2))"
    done = process(SPRINKLER, before=f"from signal import raise_signal; {hook}")
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "interrupted\n")


@pytest.mark.parametrize("handling", ["pass", "raise ImportError"])
def test_ctrl_c_gets_past_a_library_that_catches_it(handling):
    library = f"""
import signal, bayesrun.syntax.parser as parser
def read(*arguments, read=parser.read):
    parser.read = read
    try: signal.raise_signal(2)
    except KeyboardInterrupt: {handling}
    return read(*arguments)
parser.read = read
"""
    done = process("-", input=SAMPLED, before=library)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "interrupted\n")


def test_a_fault_late_in_the_rows_leaves_the_earlier_file(tmp_path):
    (tmp_path / "d.csv").write_text("Rain\n" + "yes\n" * 300_000 + "maybe\n")
    (tmp_path / "out.csv").write_text("before")
    (tmp_path / "m.bayes").write_text(f'import "{SPRINKLER}"; data d = "d.csv"; query P(Cloudy) given each d')
    status, printed = command(tmp_path / "m.bayes", "--output", tmp_path / "out.csv")
    assert status == 1 and "`maybe` in column `Rain`, row 300001" in printed
    assert [path.read_text() for path in tmp_path.glob("*out.csv")] == ["before"]


@pytest.mark.parametrize("options", [[], ["--json"], ["-q", "sample(9)", "--output", "link.csv"]], ids=str)
def test_a_closed_pipe_ends_the_run_in_silence(tmp_path, options):
    (tmp_path / "link.csv").symlink_to("/dev/stdout")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = process(SPRINKLER, *options, cwd=tmp_path, stdout=pipe)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("options", [[], ["--json"]], ids=str)
def test_a_full_standard_output_is_a_fault(options):
    with open("/dev/full", "wb") as full:
        done = process(SPRINKLER, *options, stdout=full)
    assert (done.returncode, done.stderr) == (1, "bayesrun: [Errno 28] No space left on device\n")


def test_a_cache_that_is_shared_spoilt_or_full_only_costs_time(tmp_path):
    def run(caps=None):
        done = process(before=FILL_CACHE, env=os.environ | {"BAYESRUN_CACHE": str(tmp_path)}, caps=caps)
        return done.returncode, done.stdout, done.stderr

    sound = (0, "3.0 7 2.0\n", "")
    assert (run({"RLIMIT_FSIZE": 100}), contents(tmp_path)) == (sound, {})
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [None, None])) == [sound, sound]
    entries = contents(tmp_path)
    assert len(entries) == 3
    for name, content in entries.items():
        (tmp_path / name).write_bytes(spoilt := content[: len(content) // 2])
        entries[name] = spoilt
    assert run() == sound
    assert all(len(content) > len(entries[name]) for name, content in contents(tmp_path).items())
    for name in entries:  # A folder can be neither read nor replaced, even by an administrator.
        (tmp_path / name).unlink()
        (tmp_path / name).mkdir()
    assert (run(), sorted(os.listdir(tmp_path))) == (sound, sorted(entries))


def test_a_terminal_without_unicode_gets_plain_bars():
    text = "node Größe: bool ~ Bernoulli(0.25); query P(Größe); query P(Größe) with method = forward"
    done = process("-", input=text, env=os.environ | {"PYTHONIOENCODING": "ascii"}, encoding="utf-8")
    assert "?" not in done.stdout and all(part in done.stdout for part in ("0.2500  ######\n", "+-", r"Gr\xf6\xdfe"))
