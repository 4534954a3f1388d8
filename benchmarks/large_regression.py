"""A hierarchical logistic regression from a thousand rows to a million: compiling, each gradient, memory and answers.

    python benchmarks/large_regression.py [--seconds 300]

Each size runs in a new process, whose cache holds the fixed kernels but no code for this model. Compiling is everything
from the log density's expression to machine code for it and its gradient. The public API shows neither that nor one
gradient, so the script listens in on `compile_density` during an ordinary query. The query stops after `--seconds`, and
then its peak memory covers only what it had done. A slope that is answered is checked against the one simulated.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
import timeit
from unittest import mock

import numpy as np

import bayesrun
from bayesrun.backends.sampling.space import space
from bayesrun.errors import WithheldError

MODEL = """
data y; data x; data group
prior mu, slope ~ Normal(0, sd = 2)
prior tau ~ HalfNormal(sd = 1)
prior a[g in levels(group)] ~ Normal(mu, sd = tau)
likelihood y ~ Bernoulli(logit = a[group] + slope * x)
"""
OTHER_MODEL = "data y = [1, 2]; prior m ~ Cauchy(0, scale = 1); likelihood y ~ Laplace(m, scale = 1)"
SLOPE, ROWS_IN_GROUP = 0.7, 100


def prime() -> None:
    bayesrun.loads(OTHER_MODEL).query("E(m)", method="nuts")


def measure(rows: int, seconds: float) -> str:
    rng, groups = np.random.default_rng(0), rows // ROWS_IN_GROUP
    x, group = rng.normal(size=rows), rng.integers(1, groups + 1, rows)
    y = rng.logistic(size=rows) < rng.normal(-0.5, 0.8, groups)[group - 1] + SLOPE * x
    compile_density, compiled = space.compile_density, []

    def listening(*arguments):
        start = time.process_time()
        density = compile_density(*arguments)
        compiled.append((time.process_time() - start, time.perf_counter() - began, density, arguments[2]))
        return density

    began = time.perf_counter()
    with mock.patch.object(space, "compile_density", listening):
        try:
            answer = bayesrun.loads(MODEL, {"y": y, "x": x, "group": group}).query("slope", max_time=seconds)
        except WithheldError:
            outcome = f"stopped after {time.perf_counter() - began:.0f} s"
        else:
            mean, sd = answer.value["mean"], answer.value["sd"]
            assert abs(mean - SLOPE) < 4 * sd, answer.value
            outcome = f"{mean:.3f} ± {sd:.3f} in {time.perf_counter() - began:.1f} s"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    compiling, ready, density, inputs = compiled[0]
    density = density.given({each: np.full(each.size, 0.5) for each in inputs})
    position, calls = rng.normal(0, 0.3, density.dimension), 1 + 1_000_000 // rows
    assert np.isfinite(density(position)[1]).all()
    gradient = min(timeit.repeat(lambda: density(position), timer=time.process_time, number=calls, repeat=10)) / calls
    cells = f"{compiling:.2f}", f"{ready:.2f}", f"{1e6 * gradient:,.0f}", f"{1e9 * gradient / rows:.1f}", f"{peak:.0f}"
    return f"| {rows:,} | {groups:,} | {' | '.join(cells)} | {outcome} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300)
    seconds = parser.parse_args().seconds
    print("| rows | groups | compiling, s | from data to code, s | gradient, µs | for a row, ns | peak, MB | slope |")
    print("| ---: | ---: | ---: | ---: | ---: | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BAYESRUN_CACHE"] = cache
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            pool.apply(prime)
            for rows in 1000, 10_000, 100_000, 1_000_000:
                print(pool.apply(measure, (rows, seconds)), flush=True)


if __name__ == "__main__":
    main()
