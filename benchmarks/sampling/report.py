"""One record for each engine and model, and the Markdown tables made from them."""

from __future__ import annotations

import math
import statistics
import timeit
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from job import Outcome, Run

from bayesrun.posteriors.sampled.diagnostics import checks

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz

Record = dict[str, Any]
Row = dict[str, Record]
NUTS, DEFAULT = "nuts", "default"
TITLES = {
    NUTS: "bayesrun, NUTS",
    DEFAULT: "bayesrun, default",
    "cmdstan": "CmdStan",
    "pymc": "PyMC + nutpie",
    "numpyro": "NumPyro",
    "jags": "JAGS",
}
COMPILED_PEERS = ("cmdstan", "pymc", "numpyro")
PEERS = (*COMPILED_PEERS, "jags")
START = "start"
AGREEMENT = 4.5


def record(outcome: Outcome, parameters: Sequence[str]) -> Record:
    """Of the run with the median rate."""

    def summary(run: Run) -> Record:
        blocks = [np.reshape(run.draws[name], (*run.draws[name].shape[:2], -1)) for name in parameters]
        values = np.concatenate(blocks, axis=2)
        draws = arviz.convert_to_dataset(values)
        ess = float(np.nan_to_num(arviz.ess(draws).x).min())
        # bayesrun always checks its draws, so the peers are given the same checks, at their quickest.
        seconds = run.seconds + (0 if outcome.unplanned else min(timeit.repeat(lambda: checks(values), number=1)))
        return {"rate": ess / seconds, "plain": ess / run.seconds, "ess": ess, "seconds": seconds, "draws": draws}

    def median(runs: Sequence[Run]) -> Record:
        return sorted(map(summary, runs), key=lambda each: each["rate"])[len(runs) // 2]

    middle = median(outcome.runs)
    if outcome.unplanned:
        middle["plain"] = median(outcome.unplanned)["plain"]
    draws = middle.pop("draws")
    return middle | {
        "cold": outcome.cold,
        "exact": outcome.exact,
        "rhat": float(arviz.rhat(draws).x.values.max()),
        "means": draws.x.mean(["chain", "draw"]).values.tolist(),
        "errors": arviz.mcse(draws).x.values.tolist(),
    }


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], note: str) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join([f"### {title}\n", *(f"| {' | '.join(row)} |" for row in (headings, rule, *rows)), f"\n{note}\n"])


def mark(found: Record) -> str:
    return "" if found["rhat"] < 1.01 and found["ess"] >= 400 else " †"


def cell(found: Record | None, figure: str, form: str) -> str:
    if found is None or figure not in found:
        return (found or {}).get("failure", "not run")
    return format(found[figure], form) + mark(found) + " ‡" * (figure in found["exact"])


def lead(row: Row, ours: str, peers: Sequence[str], figure: str, power: int) -> float:
    """How many times better than the best peer that finished. `power` is -1 where less is better."""
    theirs = [row[peer][figure] ** power for peer in peers if figure in row.get(peer, ())]
    return row[ours][figure] ** power / max(theirs) if theirs and figure in row.get(ours, ()) else math.nan


def times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}"


def comparison(rows: dict[str, Row], figure: str, form: str, peers: Sequence[str], power: int) -> list[list[str]]:
    leads = {name: [lead(row, ours, peers, figure, power) for ours in (NUTS, DEFAULT)] for name, row in rows.items()}
    lines = [
        [name, *(cell(row.get(engine), figure, form) for engine in TITLES), *map(times, leads[name])]
        for name, row in rows.items()
    ]
    known = [[ratio for ratio in column if not math.isnan(ratio)] for column in zip(*leads.values(), strict=True)]
    for label, reduce in ("least", min), ("median", statistics.median):
        lines.append([f"**{label}**", *[""] * len(TITLES), *(times(reduce(each or [math.nan])) for each in known)])
    return lines


def gap(row: Row, engine: str) -> str:
    if not all("means" in row.get(each, ()) for each in (NUTS, engine)):
        return ""
    ours, theirs = row[NUTS], row[engine]
    worst = np.max(np.abs(np.subtract(ours["means"], theirs["means"])) / np.hypot(ours["errors"], theirs["errors"]))
    return f"{worst:.1f}{mark(theirs)}" + " **disagrees**" * (not worst < AGREEMENT)


def starts(row: Row, schools: Row) -> list[list[str]]:
    def seconds(found: Record | None, figure: str, unit: float = 1) -> str:
        return f"{found[figure] / unit:.2f}" if found and figure in found else cell(found, figure, "")

    return [
        [
            TITLES[engine],
            seconds(found, "first"),
            seconds(schools.get("cmdstan"), "cold"),
            *(seconds(found, figure) for figure in ("new", "numpy")),
            seconds(found, "new", found.get("numpy", 1)),
        ]
        for engine, found in row.items()
    ]


def report(records: Iterable[Record]) -> str:
    """A later record replaces an earlier one of the same engine and model."""
    rows: dict[str, Row] = {}
    for each in records:
        rows.setdefault(each["model"], {})[each["engine"]] = each
    start, others = rows.pop(START, {}), [engine for engine in TITLES if engine != NUTS]
    headings = ["model", *TITLES.values(), "NUTS, times better", "default, times better"]
    tables = [
        table(
            "Effective draws a second",
            headings,
            comparison(rows, "rate", ",.0f", PEERS, 1),
            "Against the best peer. † R-hat is 1.01 or more, or the bulk ESS is under 400. "
            "‡ The posterior is exact, and these are independent draws from it, with no Markov chain.",
        ),
        table(
            "The same, with bayesrun alone charged for planning, writing out its code and checking",
            headings,
            comparison(rows, "plain", ",.0f", PEERS, 1),
            "The first `draws()` of a model just loaded, against the peers' warm-up and sampling and nothing else.",
        ),
        table(
            "Seconds from starting a process on a new model to checked answers",
            headings,
            comparison(rows, "cold", ".2f", COMPILED_PEERS, -1),
            "Against the fastest of CmdStan, PyMC and NumPyro. JAGS makes no checks, so its time includes none. "
            "‡ The answers are exact.",
        ),
        table(
            "Eight schools, in seconds",
            ["", "first run, empty cache", "CmdStan, already built", "new model", "`import numpy`", "new / NumPy"],
            starts(start, rows.get("eight_schools", {})),
            "The last three columns are medians of three runs.",
        ),
        table(
            "Agreement of posterior means",
            ["model", *(TITLES[engine] for engine in others)],
            ([name, *(gap(row, engine) for engine in others)] for name, row in rows.items()),
            f"The largest gap from bayesrun's NUTS, in standard errors. Chance seldom gives over {AGREEMENT}, "
            "but the errors of chains marked † are themselves unreliable.",
        ),
    ]
    return "\n".join(tables)
