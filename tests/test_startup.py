"""What a plain run imports, which is most of the time that it takes."""

import subprocess
import sys

import pytest
from commands import ROOT

UNWANTED = {
    *("asyncio", "multiprocessing", "xml"),
    *("dask", "distributed", "IPython", "pygments", "matplotlib", "rich"),
    *("lark", "narwhals", "numba", "pandas", "polars", "pyarrow", "xarray"),
    *("scipy.integrate", "scipy.optimize", "scipy.stats"),
    *("bayesrun.cluster", "bayesrun.colouring", "bayesrun.notebook", "bayesrun.output.frames"),
    *("bayesrun.output.charts", "bayesrun.output.html", "bayesrun.output.pictures", "bayesrun.queries.rows.scoring"),
}


@pytest.mark.parametrize("example", ["sprinkler.bayes", "spf.bayes"])
@pytest.mark.parametrize("call", ["from bayesrun.cli import main; main([{!r}])", "import bayesrun; bayesrun.run({!r})"])
def test_a_plain_run_imports_nothing_optional(example, call):
    program = call.format(str(ROOT / "examples" / example)) + "; import sys; print(*sys.modules, file=sys.stderr)"
    for _ in "the first fills the cache", "the second is usual":
        modules = set(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr.split())
    assert b"bayesrun.evaluator" in modules
    assert {name for name in UNWANTED if name.encode() in modules} == set()
