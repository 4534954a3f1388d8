"""The memory that one query at a time is planned and run in, and the stages in their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesrun.backends.factor_graph.elimination import program
from bayesrun.backends.factor_graph.elimination.contraction import BLOCK
from bayesrun.backends.factor_graph.elimination.cost import HOPELESS, SECONDS_PER_OPERATION, Cost
from bayesrun.backends.factor_graph.elimination.execution import execute
from bayesrun.backends.factor_graph.elimination.ordering import EDGES, FILL, NO_ROOM, SWEEP, order_variables
from bayesrun.backends.factor_graph.elimination.packing import Packed, without_factors
from bayesrun.backends.factor_graph.elimination.program import ARENA, FREE, LARGEST, LEAVES, STEPS, WIDTH
from bayesrun.backends.factor_graph.elimination.reduction import IMPOSSIBLE, INVALID, reduce_graph
from bayesrun.backends.factor_graph.elimination.scheduling import BLOCK_CLASSES, schedule
from bayesrun.backends.factor_graph.elimination.tracing import draw_descendants, trace_back
from bayesrun.backends.factor_graph.graph import Evidence
from bayesrun.native.kernels import Floats, Ints, Ints32, Kernel, Record
from bayesrun.native.tiering import tiering

NO_CASES = np.empty(0, dtype=np.int32)
_MOST_AXES = 64
_ORDERING_SHARE = 0.15  # of the time that the best order so far would take to run
_MOST_ORDERING_SECONDS = 0.3
_LARGEST_IDLE_ARENA = 1 << 23


class Workspace:
    """Named arrays. A kernel's leading parameters, or their fields, are the arrays of those names, bound once."""

    def __init__(self, packed: Packed) -> None:
        self.packed = packed
        variables, factors = len(packed.sizes), len(packed.kinds)
        longest = max(int(packed.sizes.max()), BLOCK)
        self._arrays: dict[str, Any] = packed._asdict()
        self._bound: dict[Kernel[..., Any], Callable[..., Any]] = {}
        self._add(np.int64, program.FACT_COUNT, "facts tally")
        self._add(np.int64, variables, "counts changed role free order candidate clique position uses mark bucket home")
        self._add(np.int64, variables, "first_link degree is_dirty dirty items place")
        self._add(np.float64, variables, "weight around fill log_size log_clique reached key")
        self._add(np.int64, 3 * variables, "request")
        self._add(np.int64, int(packed.state_start[-1]), "states supported")
        self._add(np.int64, factors, "chosen checked")
        self._add(np.int64, 3 * _MOST_AXES, "layout")
        self._add(np.int64, BLOCK_CLASSES, "vacant")
        self._add(np.float64, longest, "weights")
        steps = _most_steps(factors, variables, variables)
        self._add(np.int64, steps, "operation left right axis_start extent address chain pile adjoint")
        self._add(np.int64, len(packed.scopes), "axes")
        self._add(np.int64, 0, "edges next_link link_target")
        self._add_private()
        self._arrays["stop"] = self.stop = np.zeros(1, dtype=np.int64)
        self.facts, self._request = memoryview(self._arrays["facts"]), self._arrays["request"]
        self._seconds_to_reduce = 2e-6 * len(packed.scopes) + 3e-7 * len(packed.tables)  # when interpreted
        self._tally = memoryview(self._arrays["tally"])

    def _add_private(self) -> None:
        """The arrays that running a program writes to."""
        self._add(np.int64, 3 * _MOST_AXES, "digits variable length strides")
        self._add(np.int64, 3 * len(self._arrays["weights"]), "offsets")
        self._add(np.float64, len(self._arrays["extent"]), "shift")
        self._add(np.float64, 0, "values")
        self._arrays["loop_of"] = np.full(len(self.packed.sizes), -1)

    def _add(self, kind: type, length: int, names: str) -> None:
        for name in names.split():
            self._arrays[name] = np.zeros(length, dtype=kind)
        self._bound.clear()

    def fork(self) -> Workspace:
        """A workspace in which another thread can run this one's program."""
        twin = object.__new__(Workspace)
        vars(twin).update(vars(self), _arrays=dict(self._arrays), _bound={})
        twin._add_private()
        return twin

    def plan(
        self, task: int, targets: Sequence[int], evidence: Evidence, runs: int = 1, rival: float = math.inf
    ) -> Cost | None:
        """Build the program, or return None if the evidence is plainly impossible.

        The effort suits so many `runs` of it, or the seconds that a `rival` way would take if that is less.
        """
        if not self._reduce(task, targets, evidence):
            return None
        facts, passes = self.facts, 3 if task in (program.MARGINALS, program.DERIVATIVES) else 1
        cliques = self._order(runs * passes, rival)
        if cliques >= HOPELESS:
            return Cost(HOPELESS, 0, 0, at_least=True)
        axes = len(self.packed.scopes) + _most_steps(facts[LEAVES], facts[FREE], len(targets)) * (facts[WIDTH] + 1)
        if axes > len(self._arrays["axes"]):
            leaves = self._arrays["axes"][: len(self.packed.scopes)]
            self._add(np.int64, 2 * axes, "axes")
            self._arrays["axes"][: len(leaves)] = leaves
        operations = self._call(schedule, 6e-5 * facts[LEAVES])
        return Cost(operations, 8.0 * facts[ARENA], facts[LARGEST])

    def _reduce(self, task: int, targets: Sequence[int], evidence: Evidence) -> bool:
        self._request[: len(targets) + 2 * len(evidence)] = [*targets, *evidence, *evidence.values()]
        self.facts[program.TARGETS] = len(targets)
        status = self._call(reduce_graph, self._seconds_to_reduce, task, len(evidence))
        if status == INVALID:
            raise ValueError("targets must be distinct, and variables and states must be those of the graph")
        return bool(status != IMPOSSIBLE)

    def _order(
        self, passes: int, rival: float, attempt: int = 0, best: float = HOPELESS, log_limit: float = math.inf
    ) -> float:
        """Try greedy orders for as long as that is cheap beside running the best of them."""
        spent, size = 0.0, self.facts[FREE] + self.facts[LEAVES]
        slots, stake = 16 << size.bit_length(), 3e-5 * size
        while True:
            if slots > len(self._arrays["edges"]):
                self._add(np.int64, slots, "edges next_link link_target")
            cost = self._call(order_variables, stake, slots, attempt, best, log_limit)
            if cost == NO_ROOM:
                slots *= 4
                continue
            best, price = min(best, cost), 3e-6 + 1.3e-7 * (size + self._tally[EDGES])
            spent += price
            worth = min(_ORDERING_SHARE * min(best * passes * SECONDS_PER_OPERATION, rival), _MOST_ORDERING_SECONDS)
            if best == HOPELESS and attempt < SWEEP:  # the other heuristics are too like the first to be worth a try
                attempt = SWEEP
            elif best < HOPELESS and spent + price < worth:
                attempt, stake = attempt + 1, 100 * (worth - spent)
            else:
                return best

    def run(self, operations: float, cases: Ints32, answer: Floats, logs: bool = False) -> bool:
        """As `execute`."""
        if self.facts[ARENA] > len(self._arrays["values"]):
            self._arrays["values"] = np.empty(self.facts[ARENA])
            self._bound.pop(execute, None)
            self._bound.pop(trace_back, None)
        return bool(self._call(execute, 5e-7 * operations + 3e-5 * self.facts[STEPS], cases, answer, logs))

    def trace_back(self, rows: int, uniforms: Floats, in_logs: bool) -> Ints:
        """States of the targets, a row for each draw, from the tables that `run` left."""
        answer = np.empty(rows * self.facts[program.TARGETS], dtype=np.int64)
        digits = np.empty(rows * self.facts[FREE], dtype=np.int64)
        if len(answer):
            self._call(trace_back, 1e-5 * len(digits), digits, uniforms, answer, int(in_logs))
        return answer

    def draw_descendants(self, variables: Ints, column_of: Ints, rng: np.random.Generator, draws: Ints) -> None:
        uniforms = rng.random(len(draws) * len(variables))
        if len(uniforms):
            self._call(draw_descendants, 3e-6 * len(uniforms), variables, column_of, uniforms, draws.ravel())

    def stored(self) -> tuple[list[int], Ints]:
        """The target or factor of each table in a row of the answer, and where that table starts."""
        steps = np.flatnonzero(self._arrays["operation"][: self.facts[STEPS]] == program.STORE)
        return self._arrays["right"][steps].tolist(), self._arrays["address"][steps]

    def cliques(self) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
        """The variables in the order that the program eliminates them, and those in the product at each one."""
        steps = program.Program(*(memoryview(self._arrays[name]) for name in program.Program._fields))  # type: ignore[arg-type]
        order, cliques = [], []
        for step in range(self.facts[program.FORWARD_STEPS]):
            if steps.operation[step] >= program.SUM:
                a, b, kept = (program.shape_of(steps, at).axes for at in (steps.left[step], steps.right[step], step))
                clique = {*a, *b}
                for variable in sorted(clique.difference(kept)):
                    order.append(variable)
                    cliques.append(tuple(sorted(clique)))
                    clique.remove(variable)
        return tuple(order), tuple(cliques)

    def tidy(self) -> None:
        """Let go of an arena that is too large to keep for the next query."""
        if len(self._arrays["values"]) > _LARGEST_IDLE_ARENA:
            self._add(np.float64, 0, "values")

    def _call(self, kernel: Kernel[..., Any], seconds_interpreted: float, *rest: Any) -> Any:
        bound = self._bound.get(kernel)
        if bound is None:
            names, named = kernel.function.__code__.co_varnames, self._arrays.__getitem__
            arrays = [
                kind.maker._make(map(named, kind.fields)) if isinstance(kind, Record) else named(name)
                for name, kind in zip(names, kernel.parameters[: len(kernel.parameters) - len(rest)], strict=False)
            ]
            if not tiering.prefers_machine_code(kernel, seconds_interpreted):
                return tiering.interpret(kernel.function, [*arrays, *rest])
            bound = self._bound[kernel] = kernel.bind(*arrays)
        return bound(*rest)


def elimination_order(
    sizes: Sequence[int], scopes: Iterable[tuple[int, ...]], stages: Mapping[int, int], limit: float = HOPELESS
) -> dict[int, float]:
    """The variables of `stages` by least fill, each with its table's size. Those past the `limit` end their stage."""
    space = Workspace(without_factors(sizes).with_scopes(list(filter(None, scopes))))
    space._reduce(program.JOINT, (), {})
    space._arrays["role"][list(stages)] = [program.SUMMED + stage for stage in stages.values()]
    space._order(1, 0, FILL, math.inf, math.log(max(limit, 1)) + 1e-9)
    rank = {variable: at for at, variable in enumerate(space._arrays["order"][: space.facts[FREE]].tolist())}
    entries = np.exp(np.minimum(space._arrays["log_clique"], 600)).round().tolist()
    return {own: entries[own] for own in sorted(stages, key=lambda own: (stages[own], rank.get(own, -1)))}


def _most_steps(leaves: int, free: int, targets: int) -> int:
    """Each product uses up a table or a variable, and may bring a transposition and three adjoints."""
    return 7 * leaves + 5 * free + 2 * targets + 16
