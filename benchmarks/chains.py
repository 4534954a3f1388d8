"""Hidden Markov models beside hmmlearn's scaling implementation.

    python benchmarks/chains.py [--long STEPS] [--states 2 8 32] [--processor-time]

Each time is the best of several calls in a warm process, from observations in a NumPy array to the answer in another.
Calls take turns between different observations, and the answers must agree. Smoothing is `P(Z)` beside
`predict_proba`, and Viterbi is `map(Z)` beside `predict`. hmmlearn's model is built before its clock starts. So is
bayesrun's in the first comparison, which times `model.with_data(y=y).query(...).to_numpy()`. In the second, each call
has another length, at most 2% shorter. The third times `value`, which is a dict with an entry for each step, in place
of the array; it is left out above ten million numbers. The fourth also reads and plans the model on each call.

The last table times whole processes with warm caches, from a CSV file to the likeliest path as JSON: the command,
and a script that reads the file with NumPy and uses hmmlearn.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import bayesrun

SECONDS_PER_ENTRY, MOST_IN_DICTS, SYMBOLS = 0.2, 10_000_000, 20
CHAIN = """
data y; data start; data move; data emit
node Z[1] ~ Categorical(start)
node Z[t in 2..length(y)] ~ Categorical(move[Z[t - 1], *])
"""
MODELS = {
    "Gaussian": CHAIN + "likelihood y ~ Normal(emit[Z], sd = 1)",
    "categorical": CHAIN + "likelihood y[t in 1..length(y)] ~ Categorical(emit[Z[t], *])",
}
MODELS["Gaussian, left to right"] = MODELS["Gaussian"]
MEMORY = f"""
import numpy, bayesrun
data = dict(y=numpy.sin(numpy.arange(%d) / 7), start=[0.5, 0.5], move=[[0.95, 0.05], [0.1, 0.9]], emit=[-1, 1])
assert bayesrun.loads({MODELS["Gaussian"]!r}, data).query("P(Z)").to_numpy().shape == (len(data["y"]), 2)
print(next(int(line.split()[1]) // 1024 for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
PROGRAM = """
data seen = "seen.csv"
node Z[1] ~ Categorical([0.5, 0.5])
node Z[t in 2..length(seen.y)] ~ Categorical([[0.95, 0.05], [0.1, 0.9]][Z[t - 1], *])
likelihood seen.y ~ Normal([-1, 1][Z], sd = 1)
query map(Z)
"""
SCRIPT = """
import json, numpy
from hmmlearn.hmm import GaussianHMM
model = GaussianHMM(2, implementation="scaling")
model.startprob_, model.transmat_ = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
model.means_, model.covars_ = numpy.array([[-1.0], [1.0]]), numpy.ones((2, 1))
print(json.dumps(model.predict(numpy.loadtxt("seen.csv", skiprows=1)[:, None]).tolist()))
"""
HEADER = """| task | emissions | states | steps | hmmlearn | same length | new length | as dicts | from text |
| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |"""
Clock = Callable[[], float]


def best_time(run: Callable[[Any], Any], inputs: Sequence[Any], clock: Clock, least: int) -> float:
    times: list[float] = []
    while len(times) < least or (sum(times) < SECONDS_PER_ENTRY and len(times) < 500):
        start = clock()
        run(inputs[len(times) % len(inputs)])
        times.append(clock() - start)
    return 1e3 * min(times)


def problem(emissions: str, states: int, steps: int) -> tuple[dict[str, Any], Any, list[np.ndarray]]:
    """The parameters, the peer's model, and three sets of observations. Symbols count from 1."""
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    rng = np.random.default_rng(0)
    start, move = np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    hidden = np.repeat(rng.integers(states, size=(3, steps // 5 + 1)), 5, axis=1)[:, :steps]
    if emissions.endswith("left to right"):
        start, move, hidden = np.eye(states)[0], np.eye(states), np.sort(hidden)
        move[:-1] += states / steps * (np.eye(states, k=1) - np.eye(states))[:-1]
    if emissions == "categorical":
        peer, emit = CategoricalHMM(states, implementation="scaling"), rng.dirichlet(np.ones(SYMBOLS), states)
        peer.emissionprob_ = emit
        observations = 1 + np.take_along_axis(rng.choice(SYMBOLS, (3, steps + states)), np.arange(steps) + hidden, 1)
    else:
        peer, emit = GaussianHMM(states, implementation="scaling"), np.arange(float(states))
        peer.means_, peer.covars_ = emit[:, None], np.ones((states, 1))
        observations = hidden + rng.normal(size=hidden.shape)
    peer.startprob_, peer.transmat_ = start, move
    return {"start": start, "move": move, "emit": emit}, peer, list(observations)


def log_weight(peer: Any, y: np.ndarray, path: np.ndarray) -> float:
    """Paths are compared by this, since several can be equally likely."""
    seen = np.log(peer.emissionprob_[path, y[:, 0]]) if y.dtype.kind == "i" else -((y[:, 0] - path) ** 2) / 2
    return float(np.log(peer.transmat_[path[:-1], path[1:]]).sum() + seen.sum())


def rows(emissions: str, states: int, steps: int, clock: Clock) -> Iterator[str]:
    parameters, peer, ys = problem(emissions, states, steps)
    columns = [(y - (emissions == "categorical"))[:, None] for y in ys]
    model = bayesrun.loads(MODELS[emissions], {"y": ys[0], **parameters})
    least = 2 if states * steps < MOST_IN_DICTS else 1
    for task, query, theirs in ("smoothing", "P(Z)", peer.predict_proba), ("Viterbi", "map(Z)", peer.predict):
        cuts = count(3)

        def ask(y: np.ndarray, query: str = query) -> bayesrun.Answer:
            return model.with_data(y=y).query(query)

        def shorter(y: np.ndarray, cuts: Iterator[int] = cuts) -> np.ndarray:
            return ask(y[: -1 - next(cuts) % (steps // 50)]).to_numpy()

        def from_text(y: np.ndarray, query: str = query) -> np.ndarray:
            return bayesrun.loads(MODELS[emissions], {"y": y, **parameters}).query(query).to_numpy()

        ask(ys[1])  # the first call makes the plan
        for length in steps, steps - 2:
            found, expected = ask(ys[2][:length]).to_numpy(), theirs(columns[2][:length])
            if task == "Viterbi":
                found, expected = (log_weight(peer, columns[2][:length], path) for path in (found, expected))
            if not (gap := np.abs(found - expected).max()) < 1e-6:
                raise SystemExit(f"{task}, {emissions}, {states} states: the answers differ by {gap:g}")
            del found, expected
        peers = best_time(theirs, columns, clock, least)
        in_dicts = task == "Viterbi" or states * steps <= MOST_IN_DICTS
        times = (
            best_time(lambda y: ask(y).to_numpy(), ys, clock, least),
            best_time(shorter, ys, clock, least),
            best_time(lambda y: ask(y).value, ys, clock, 1) if in_dicts else None,
            best_time(from_text, ys, clock, least),
        )
        cells = " | ".join(compared(own, peers) if own else "" for own in times)
        yield f"| {task} | {emissions} | {states} | {steps:,} | {figure(peers)} | {cells} |"


def whole_processes(steps: int, clock: Clock) -> str:
    commands = [sys.executable, "-m", "bayesrun", "chain.bayes", "--json"], [sys.executable, "-c", SCRIPT]
    y = np.sign(np.sin(np.arange(steps) / 7)) + np.random.default_rng(0).normal(size=steps)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chain.bayes").write_text(PROGRAM)
        np.savetxt(Path(folder, "seen.csv"), y, "%.9f", header="y", comments="")

        def output(command: list[str]) -> bytes:
            return subprocess.check_output(command, cwd=folder)

        answer, path = (json.loads(output(command)) for command in commands)
        if [int(state) - 1 for state in answer["answers"][0]["value"]["assignment"].values()] != path:
            raise SystemExit(f"whole processes, {steps} steps: the paths differ")
        ours, theirs = (best_time(output, [command], clock, 2) for command in commands)
    return f"| {steps:,} | {figure(theirs)} | {compared(ours, theirs)} |"


def compared(own: float, peers: float) -> str:
    return f"{figure(own)} = **{figure(peers / own, 2)}**"


def figure(number: float, digits: int = 3) -> str:
    return f"{number:,.0f}" if number >= 10**digits - 1 else f"{number:.{digits}g}"


def processor_time() -> float:
    return time.process_time() + sum(os.times()[2:4])  # with that of finished child processes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--long", type=int, default=1_000_000)
    parser.add_argument("--states", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    if sys.platform == "linux":
        for _ in range(2):  # the first may compile
            peak = subprocess.check_output([sys.executable, "-c", MEMORY % options.long], text=True)
        print(f"Peak memory of a process that smooths {options.long:,} steps of two states: {peak.strip()} MB\n")
    print(f"Milliseconds, and **how many times faster** than hmmlearn.\n\n{HEADER}")
    clock = processor_time if options.processor_time else time.perf_counter
    for steps in 1000, options.long:
        for states in options.states:
            for emissions in MODELS:
                if states * steps < MOST_IN_DICTS or emissions == "Gaussian":
                    print(*rows(emissions, states, steps, clock), sep="\n", flush=True)
    print("\n| steps | script with hmmlearn | `bayesrun chain.bayes --json` |\n| ---: | ---: | ---: |")
    for steps in 1000, options.long:
        print(whole_processes(steps, clock), flush=True)


if __name__ == "__main__":
    main()
