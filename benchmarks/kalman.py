"""Kalman smoothing and maximum likelihood, beside statsmodels.

    python benchmarks/kalman.py [--long STEPS] [--tasks smoothing mle] [--models WORD...] [--processor-time]
    python benchmarks/kalman.py --whole-runs

Smoothing gives the mean and variance of every state, and maximum likelihood two variances. Each time is the best of a
few runs in a warm process, from a NumPy array of new observations to arrays of answers, which must agree.

Both libraries are timed in two ways. With a *loaded* model, bayesrun is given the observations by `with_data`, and
statsmodels has them written into the model that it already has. *From scratch*, bayesrun reads the text of the model
(whose machine code is in the cache), and statsmodels constructs its object; bayesrun's first `with_data` costs nearly
as much. Neither reuses any number that it worked out before. statsmodels is asked for nothing that is not needed, takes
its covariances to have settled at a change of 1e-14 in place of its stricter default, and has the best of its filters
for each row. It climbs once, from variances of 1, near the true 0.5 and 1; bayesrun also looks for rival maxima,
and goes to several more digits. The largest row takes statsmodels many gigabytes.

*Whole runs* time a process from start to finish: the command on a CSV file, and a script that reads the same file with
pandas and fits statsmodels' own local level. Both have an exact diffuse start, and both have run once before.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.statespace.mlemodel import MLEModel
from threadpoolctl import threadpool_limits

import bayesrun

TASKS = ("smoothing", "mle")
SECONDS_PER_ENTRY, TOO_SLOW_TO_REPEAT = 0.7, 2.0
VARIANCES = {"smoothing": "let q = 0.5\nlet r = 1", "mle": "prior q, r ~ Exponential(rate = 1)"}
TOLERANCES = {"smoothing": 1e-5, "mle": 2e-3}
LEVEL = """
data y
node x[1] ~ Normal(0, sd = 10)
node x[t in 2..length(y)] ~ Normal(x[t - 1], var = q)
likelihood y ~ Normal(x, var = r)
"""
VECTOR = """
data y; data A; data C
let D = size(A, 1)
node x[1, *] ~ MultivariateNormal(zeros(D), cov = 100 * identity(D))
node x[t in 2..length(y), *] ~ MultivariateNormal(A @ x[t - 1], cov = q * identity(D))
likelihood y[t in 1..length(y)] ~ Normal(dot(C, x[t]), var = r)
"""
PROGRAM = """
data d = "d.csv"
node x[1] ~ Flat()
node x[t in 2..length(d.y)] ~ Normal(x[t - 1], var = q)
likelihood d.y ~ Normal(x, var = r)
"""
SCRIPT = """
import json, pandas
from statsmodels.tsa.statespace.structural import UnobservedComponents
model = UnobservedComponents(pandas.read_csv("d.csv").y.to_numpy(), "llevel", use_exact_diffuse=True, tolerance=1e-14)
"""
ENDINGS = {
    "smoothing": (
        "query E(x); query Var(x)",
        "found = model.smooth([1, 0.5], return_ssm=True, smoother_output=3)\n"
        "print(json.dumps([found.smoothed_state[0].tolist(), found.smoothed_state_cov[0, 0].tolist()]))",
    ),
    "mle": ("query mle()", "print(model.fit(disp=False, return_params=True, low_memory=True)[::-1].tolist())"),
}


class Series(NamedTuple):
    name: str
    move: np.ndarray
    read: np.ndarray
    y: np.ndarray


def simulate(steps: int, size: int, gaps: float = 0) -> Series:
    rng = np.random.default_rng(0)
    move = np.ones((1, 1)) if size == 1 else 0.9 * np.linalg.qr(rng.normal(size=(size, size)))[0]
    read = np.ones(1) if size == 1 else rng.normal(size=size) / size**0.5
    roots, axes = np.linalg.eig(move)
    shocks = np.linalg.solve(axes, rng.normal(0, 0.5**0.5, (size, steps)))
    y = (read @ axes @ [lfilter([1], [1, -root], own) for root, own in zip(roots, shocks, strict=True)]).real
    y = np.where(rng.random(steps) < gaps, np.nan, y + rng.normal(size=steps))
    name = ("local level" if size == 1 else f"{size} dimensions") + (f", {gaps:.0%} gaps" if gaps else "")
    return Series(name, move, read, y)


class Ours:
    def __init__(self, series: Series, task: str) -> None:
        self.task, level = task, len(series.move) == 1
        data = {"y": series.y} if level else {"y": series.y, "A": series.move, "C": series.read}
        self.model = bayesrun.loads((LEVEL if level else VECTOR) + VARIANCES[task], data)

    def answer(self, y: np.ndarray | None = None) -> Any:
        model = self.model if y is None else self.model.with_data(y=y)
        if self.task == "mle":
            return list(model.query("mle()").value.values())
        return model.query("E(x)").to_numpy(), model.query("Var(x)").to_numpy()


class Theirs(MLEModel):
    start_params = np.ones(2)

    def __init__(self, series: Series, task: str, univariate: bool) -> None:
        self.task, self.identity = task, np.eye(len(series.move))
        super().__init__(series.y.copy(), k_states=len(series.move), tolerance=1e-14)
        self["design"], self["transition"], self["selection"] = series.read[None], series.move, self.identity
        self.initialize_known(np.zeros(self.k_states), 100 * self.identity)
        self.ssm.filter_univariate = univariate

    def transform_params(self, free: Any) -> Any:
        return free**2

    def untransform_params(self, variances: Any) -> Any:
        return variances**0.5

    def update(self, params: Any, **options: Any) -> None:
        q, r = super().update(params, **options)
        self["state_cov"], self["obs_cov"] = q * self.identity, [[r]]

    def answer(self, y: np.ndarray | None = None) -> Any:
        if y is not None:
            for own in (self.ssm.endog, *(arrays["obs"] for arrays in self.ssm._representations.values())):
                own[:] = y
        if self.task == "mle":
            return self.fit(disp=False, return_params=True, low_memory=True)
        self.update([0.5, 1.0])
        found = self.ssm.smooth(smoother_output=3)  # the states and their covariances only
        return found.smoothed_state.T, np.diagonal(found.smoothed_state_cov)


def best_time(run: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    times: list[float] = []
    while (len(times) < 2 and sum(times) < TOO_SLOW_TO_REPEAT) or (sum(times) < SECONDS_PER_ENTRY and len(times) < 30):
        answer, start = None, clock()
        answer = run()
        times.append(clock() - start)
    return min(times), answer


def measure(make: Callable[[Series], Any], series: Series, clock: Callable[[], float]) -> tuple[float, float, Any]:
    """The times when loaded and from scratch, and the answer. The loaded model first had the series backwards."""
    made: list[Any] = []

    def from_scratch() -> None:
        made.clear()
        made.append(make(series._replace(y=other)))
        made[0].answer()

    other, present = series.y.copy(), ~np.isnan(series.y)
    other[present] = other[present][::-1]
    scratch, _ = best_time(from_scratch, clock)
    if isinstance(made[0], Ours):
        made[0].answer(other)  # the first new data make the plan that later ones use
    loaded, answer = best_time(partial(made[0].answer, series.y), clock)
    return loaded, scratch, [np.array(part) for part in answer]


def rows(long: int) -> Iterator[tuple[int, int, float]]:
    yield from (
        (1000, 1, 0),
        (1000, 10, 0),
        (1000, 40, 0),
        (1000, 1, 0.1),
        (1000, 10, 0.1),
        (long, 1, 0),
        (long, 10, 0),
    )


def compare(task: str, series: Series, found: Any, expected: Any, pairs: list[tuple[float, float]]) -> None:
    """Print a row of pairs of times, if the answers agree."""
    for own, other in zip(found, expected, strict=True):
        if not (gap := np.abs(np.ravel(own) - np.ravel(other)).max()) <= TOLERANCES[task]:
            raise SystemExit(f"{task}, {series.name}: the answers differ by {gap:g}")
    figures = " | ".join(f"{1e3 * a:,.2f} / {1e3 * b:,.2f} = **{b / a:.1f}**" for a, b in pairs)
    print(f"| {task} | {series.name} | {len(series.y):,} | {figures} |", flush=True)


def whole_run(task: str, series: Series, folder: Path) -> None:
    query, ending = ENDINGS[task]
    (folder / "d.csv").write_text("y\n" + "\n".join(map(str, series.y.tolist())))
    (folder / "model.bayes").write_text(f"{PROGRAM}{VARIANCES[task]}\n{query}")
    times, outputs = [], []
    for command in (
        [Path(sys.executable).with_name("bayesrun"), "model.bayes", "--json"],
        [sys.executable, "-c", SCRIPT + ending],
    ):
        run = partial(subprocess.check_output, command, cwd=folder)
        outputs.append(json.loads(run()))
        times.append(best_time(run, time.perf_counter)[0])
    values = [answer["value"] for answer in outputs[0]["answers"]]
    compare(task, series, values[0].values() if task == "mle" else values, outputs[1], [(times[0], times[1])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--long", type=int, default=1_000_000)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--models", nargs="+", default=[""], help="only those whose names have one of these words")
    parser.add_argument("--processor-time", action="store_true", help="for a machine that is busy")
    parser.add_argument("--whole-runs", action="store_true", help="time processes, in place of calls")
    options = parser.parse_args()
    clock = time.process_time if options.processor_time else time.perf_counter
    warnings.simplefilter("ignore")
    threadpool_limits(1)  # threads only slow the products of such small matrices
    print("bayesrun / statsmodels in milliseconds, and **how many times faster**.\n")
    if options.whole_runs:
        print("| task | model | steps | whole run |\n| --- | --- | ---: | ---: |")
        with tempfile.TemporaryDirectory() as folder:
            for task, steps in product(options.tasks, (1000, 100_000)):
                whole_run(task, simulate(steps, 1), Path(folder))
        return
    for task in options.tasks:  # so that the kernels are loaded, as in any process that goes on working
        Ours(simulate(50_000, 2), task).answer()
    print("| task | model | steps | loaded | from scratch |\n| --- | --- | ---: | ---: | ---: |")
    for task in options.tasks:
        for row in rows(options.long):
            series = simulate(*row)
            if not any(word in series.name for word in options.models):
                continue
            *ours, answer = measure(partial(Ours, task=task), series, clock)
            # The filter for single observations never takes covariances to have settled, so it loses on long series.
            filters = (False, True) if len(series.y) <= 1000 else (False,)
            peers = [measure(partial(Theirs, task=task, univariate=own), series, clock) for own in filters]
            pairs = [(own, min(peer[at] for peer in peers)) for at, own in enumerate(ours)]
            compare(task, series, answer, peers[0][2], pairs)


if __name__ == "__main__":
    main()
