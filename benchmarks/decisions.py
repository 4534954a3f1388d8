"""Influence diagrams beside pyAgrum, and the sensitivity of a probability to every entry of a network.

    python benchmarks/decisions.py FOLDER

FOLDER holds `munin2.bif.gz`, and influence diagrams in `xmlbif/`; the other diagrams are made here. Both tools read the
same XMLBIF file and then solve it afresh for each timing, pyAgrum by ShaferShenoyLIMIDInference with no forgetting.
Times are the best of several, and expected utilities must agree to 1e-6. A sensitivity is timed twice: until every
derivative is found and sorted in an array, and until `value` has made a dict for each entry.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyagrum as gum

import bayesrun

FILES = ("OilWildcatter.xml", "decAsia.xml", "ClemenFigure04.12.xml")
SECONDS, CASES, FINDINGS = 1.0, 5, 10


def best_time(work: Callable[[], object]) -> float:
    times = []
    while len(times) < 3 or (sum(times) < SECONDS and len(times) < 200):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class Text:
    """A diagram with random numbers, in which everything has the same number of states."""

    def __init__(self, states: int) -> None:
        self.states, self.rng, self.lines = states, np.random.default_rng(1), list[str]()

    def _rows(self, opening: str, parents: list[str], row: Callable[[], np.ndarray]) -> None:
        keys = itertools.product(range(1, self.states + 1), repeat=len(parents))
        rows = (", ".join(map(str, key)) + ": " * bool(key) + ", ".join(map(repr, row().tolist())) for key in keys)
        self.lines.append(f"{opening}{' | ' * bool(parents)}{', '.join(parents)} {{ {'; '.join(rows)} }}")

    def chance(self, name: str, parents: list[str]) -> None:
        self.lines.append(f"node {name}: 1..{self.states}")
        self._rows(f"table {name}", parents, lambda: self.rng.dirichlet(np.ones(self.states)))

    def decision(self, name: str, known: list[str]) -> None:
        self.lines.append(f"decision {name}: 1..{self.states} | {', '.join(known)}")

    def utility(self, name: str, parents: list[str]) -> None:
        self._rows(f"utility {name}", parents, lambda: self.rng.uniform(0, 100, 1))


def process(steps: int, states: int, hidden: bool) -> Text:
    """A Markov decision process, whose state is either seen or only measured."""
    text = Text(states)
    text.chance("S0", [])
    for t in range(steps):
        if hidden:
            text.chance(f"O{t}", [f"S{t}"])
        text.decision(f"D{t}", [f"O{t}" if hidden else f"S{t}", *[f"D{t - 1}"] * bool(t)])
        text.chance(f"S{t + 1}", [f"S{t}", f"D{t}"])
        text.utility(f"U{t}", [f"S{t + 1}", f"D{t}"])
    return text


def tangle(nodes: int, decisions: int, states: int) -> Text:
    """Each node has two parents among the eight before it, and each decision sees one node more."""
    text, names = Text(states), list[str]()

    def recent(count: int) -> list[str]:
        return text.rng.permutation(names[-8:])[:count].tolist()

    for stage in range(decisions + 1):
        for _ in range(nodes // (decisions + 1)):
            text.chance(name := f"X{len(names)}", recent(2))
            names.append(name)
        text.utility(f"U{stage}", [*recent(2), *[f"D{stage - 1}"] * bool(stage)][-3:] if stage else recent(2))
        if stage < decisions:
            text.decision(f"D{stage}", [names[-1], *[f"D{stage - 1}"] * bool(stage)])
            names.append(f"D{stage}")
    return text


def diagrams(folder: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    yield from ((name, folder / "xmlbif" / name) for name in FILES)
    made = {
        "observed process, 20 steps": process(20, 4, hidden=False),
        "hidden process, 4 steps": process(4, 3, hidden=True),
        "hidden process, 6 steps": process(6, 3, hidden=True),
        "30 nodes, 2 decisions": tangle(30, 2, 3),
        "100 nodes, 4 decisions": tangle(100, 4, 3),
    }
    for at, (name, text) in enumerate(made.items()):
        bayesrun.loads("\n".join(text.lines)).save(path := scratch / f"{at}.bifxml")
        yield name, path


def by_pyagrum(diagram: gum.InfluenceDiagram, order: list[str]) -> float:
    inference = gum.ShaferShenoyLIMIDInference(diagram)
    inference.addNoForgettingAssumption(order)
    inference.makeInference()
    return inference.MEU()["mean"]


def compare_diagrams(folder: Path) -> None:
    print("| diagram | bayesrun, ms | pyAgrum, ms | times faster | answers |\n| --- | ---: | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in diagrams(folder, Path(scratch)):
            model, diagram = bayesrun.load(path), gum.InfluenceDiagram()
            diagram.loadBIFXML(str(path))
            order = [node for node in model.query("order()").value if diagram.isDecisionNode(node)]
            ours, theirs = partial(model.query, "expected_utility()"), partial(by_pyagrum, diagram, order)
            own, other = float(ours()), theirs()
            verdict = "agree" if math.isclose(own, other, rel_tol=1e-6) else f"differ: {own:.6g} and {other:.6g}"
            mine, peer = best_time(ours), best_time(theirs)
            print(f"| {name} | {1e3 * mine:.3g} | {1e3 * peer:.3g} | {peer / mine:.2g} | {verdict} |", flush=True)


def compare_sensitivity(folder: Path) -> None:
    model, rng = bayesrun.load(folder / "munin2.bif.gz"), np.random.default_rng(1)
    draws, totals = model.query(f"sample({CASES})").value, np.zeros(3)
    for case in range(CASES):
        target, *seen = rng.choice(list(draws), 1 + FINDINGS, replace=False).tolist()
        given = {name: draws[name][case] for name in seen}
        texts = "posterior()", f'sensitivity(P(`{target}` = "{draws[target][case]}"))'
        marginals, slopes = (partial(model.query, text, given) for text in texts)
        totals += [best_time(run) for run in (marginals, slopes, lambda ask=slopes: ask().value)]
    usual, array, records = 1e3 * totals / CASES
    print("\n| network | entries | all marginals, ms | sensitivity as an array, ms | ratio | as `value`, ms | ratio |")
    print("| ---" + " | ---:" * 6 + " |")
    cells = f"{array:.3g} | {array / usual:.2g} | {records:.3g} | {records / usual:.2g}"
    print(f"| munin2 | {len(slopes().value):,} | {usual:.3g} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    compare_diagrams(folder)
    compare_sensitivity(folder)


if __name__ == "__main__":
    main()
