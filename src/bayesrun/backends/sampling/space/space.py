"""The log density that a sampler or an optimiser sees, and the way back from its coordinates to the model's."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence, Set
from functools import cached_property, partial, reduce
from typing import Literal

import numpy as np

from bayesrun.algebra import build as b
from bayesrun.algebra.emission.density import Density, compile_density
from bayesrun.algebra.evaluate import Evaluator, Values, evaluate
from bayesrun.algebra.graph import (
    Apply,
    Array,
    Axis,
    Call,
    Expr,
    Positions,
    Routine,
    Source,
    Take,
    Variable,
    shape_of,
    walk_sources,
)
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement
from bayesrun.backends.sampling import terms
from bayesrun.backends.sampling.space import centring
from bayesrun.backends.sampling.space.anchors import anchors_of
from bayesrun.backends.sampling.space.assembly import assemble
from bayesrun.backends.sampling.space.blocks import Block, Form, block_of, spiked_block
from bayesrun.backends.sampling.space.bounds import limits_of
from bayesrun.backends.sampling.space.spikes import spiked, stretching
from bayesrun.backends.sampling.summation.elimination import sum_out
from bayesrun.backends.sampling.summation.factors import Part, Unknown
from bayesrun.errors import Declined
from bayesrun.model.laws import Law, Problem
from bayesrun.model.ranges import range_of_support
from bayesrun.model.variables import RandomVariable, Range

# To "sample", the density is that of the free coordinates. The others maximise over the variables of role "prior".
Goal = Literal["sample", "mode", "mle"]
FIRST_WINDOW = 64


class Space:
    """A count with more than `window` possible values is summed over that many of the lowest, and listed in `cut`."""

    def __init__(self, problem: Problem, form: Form, window: int = FIRST_WINDOW, goal: Goal = "sample") -> None:
        self.problem, self.form, self.window = problem, form, window
        counted = [law for law in problem.laws if law.variables and law.distribution.support.kind == "integer"]
        unknowns, self.cut = _unknowns(counted, window)
        self.discrete = discrete = frozenset(unknowns)
        limits = limits_of(problem, discrete)
        # Limits make a variable depend on others too, and the two together could go round in a circle.
        moving = any(limit.bound.sources for own in limits.values() for limit in own)
        anchors = {} if moving or form == "declared" else anchors_of(problem, discrete)
        continuous = (law for law in problem.laws if law.variables and law not in counted)
        blocks = {}
        for law in continuous:
            free = form != "declared" and not law.observed and not limits.get(law.variables[0])
            spike = spiked(law, problem.laws, discrete) if free else None
            blocks[law] = spiked_block(law, spike) if spike else block_of(law, form, discrete, limits, anchors)
        self.blocks = list(blocks.values())
        self.dimension = sum(block.free.size for block in self.blocks)

        maximised = {v for v in problem.variables if goal != "sample" and v.role == "prior"}
        self.terms = [
            terms.of_law(
                law, law not in blocks or _may_stray(law, discrete), goal == "mle" and law.variable in maximised
            )
            for law in problem.laws
            if law not in blocks or not blocks[law].complete
        ]
        self.terms += terms.lawless(problem)
        if goal == "sample":
            self.terms += (terms.of_expression(law.plate, k.mapped.log_jacobian, law.span) for law, k in blocks.items())
        # Each of `favours` is added to the log density by the state of a discrete unknown, to try one at a time.
        placing = {v for k in self.blocks if not k.spiked for v in k.law.parents if goal == "sample"}
        singles = [own.parts[0] for v, own in unknowns.items() if v in maximised | placing and own.members == 1]
        self.favours = [Variable("favour", part.states) for part in singles]
        for part, favour in zip(singles, self.favours, strict=True):
            state = b.take(part.variable, float(part.elements[0])) - part.low
            self.terms.append(terms.of_expression(Axis(1), b.take(favour, state), None))
        summed, steps = sum_out(self.terms, unknowns, maximised)
        even = Replacement({favour: lambda _: b.ZERO for favour in self.favours})
        self.steps = [step._replace(log_weights=even(step.log_weights)) for step in steps]
        self._wholes: dict[Variable, Array] = {}
        self.rounding = Variable("rounding", 1)
        self._rewrite = assemble(self.blocks, (lambda node: node) if goal == "sample" else self._rounded)
        self.log_density = terms.settled(self._rewrite(summed))
        self.recentred = [block for block in self.blocks if block.centring]
        self.tuning = {v: np.zeros(v.size) for k in self.blocks if k.centring for v in k.centring.tuning}
        self.tuning |= {k.stretching: np.zeros(k.stretching.size) for k in self.blocks if k.stretching}
        self.tuning |= {favour: np.zeros(favour.size) for favour in self.favours}
        if self.rounding in self.log_density.sources:
            self.tuning[self.rounding] = np.array([1e-150])

    def _rounded(self, node: Expr) -> Expr:
        """An optimiser can round the kink of an absolute value, which otherwise halts it."""
        kinked = isinstance(node, Apply) and node.operation == "abs"
        return b.sqrt(node.children[0] ** 2 + b.take(self.rounding, 0) ** 2) if kinked else node

    @cached_property
    def density(self) -> Density:
        free = [block.free for block in self.blocks]
        return compile_density(self.log_density, free, list(self.tuning)).given(self.tuning)

    @cached_property
    def constant(self) -> float:
        """The log density, where there are no coordinates."""
        return float(evaluate(Array(self.log_density), self._coordinates(np.empty((1, 0))))[0])

    @cached_property
    def cost(self) -> int:
        """Roughly the operations in one evaluation."""
        nodes = [node for node in walk_sources(self.log_density) if node.sources]
        calls = {node.source for node in nodes if isinstance(node, Take) and isinstance(node.source, Call)}
        routines = sum(call.function.operations for call in calls if isinstance(call.function, Routine))
        return routines + sum(math.prod(shape_of(node.axes)) for node in nodes)

    @cached_property
    def places(self) -> dict[Variable, slice]:
        """Where each block's coordinates lie in a position."""
        ends = np.cumsum([block.free.size for block in self.blocks]).tolist()
        return {block.free: slice(end - block.free.size, end) for block, end in zip(self.blocks, ends, strict=True)}

    @cached_property
    def continuous(self) -> tuple[RandomVariable, ...]:
        return tuple(dict.fromkeys(variable for block in self.blocks for variable in block.law.variables))

    def block_at(self, coordinate: int) -> Block:
        return next(block for block in self.blocks if coordinate < self.places[block.free].stop)

    def _coordinates(self, positions: Floats) -> dict[Variable, Floats]:
        free = {variable: positions[:, place] for variable, place in self.places.items()}
        return free | {variable: numbers[None] for variable, numbers in self.tuning.items()}

    def _whole(self, variable: Variable) -> Array:
        if variable not in self._wholes:
            axis = Axis(variable.size)
            self._wholes[variable] = Array(self._rewrite(b.elements(variable, [axis])), (axis,))
        return self._wholes[variable]

    def values(self, variable: Variable, positions: Floats) -> Floats:
        """A continuous variable at each row of `positions`."""
        found = evaluate(self._whole(variable), self._coordinates(positions))
        return np.broadcast_to(found, (len(positions), variable.size))

    def all_values(self, positions: Floats) -> dict[Variable, Floats]:
        """Everything that the terms read, apart from the discrete unknowns."""
        coordinates = self._coordinates(positions)
        evaluator, count = Evaluator(coordinates), len(positions)
        values = coordinates | {variable: evaluator.array(self._whole(variable)) for variable in self.continuous}
        return {variable: np.broadcast_to(each, (count, variable.size)) for variable, each in values.items()}

    def blanked(self, variable: Variable, values: Floats) -> Floats:
        """With NaN for the elements that no law of the problem defines."""
        defined = np.zeros(variable.size + 1, bool)
        for law in self.problem.laws:
            if variable in law.slots:
                defined[law.slots[variable]] = True
        return values if defined[:-1].all() else np.where(defined[:-1], values, np.nan)

    def refitted(self, clouds: Sequence[tuple[Block, Floats, Floats]], positions: Floats) -> tuple[Space, Floats]:
        """Re-centre blocks, each to suit its own positions and gradients. Also gives `positions` in the new space."""
        tuning: dict[Variable, Floats] = {}
        for block, points, slopes in clouds:
            assert block.centring is not None
            place, frame = self.places[block.free], self._frame(block, self.all_values(points), block.centring.frame)
            fitted = centring.fit(points[:, place], slopes[:, place], centring.Frame(*frame))
            tuning.update(zip(block.centring.tuning, fitted, strict=True))
        new = self._tuned(tuning)
        moved, values = positions.copy(), self.all_values(positions)
        for block in self.recentred:
            assert block.centring is not None
            place, exprs = self.places[block.free], (block.centring.frame.shift, block.centring.frame.shrink)
            (shift, shrink), (new_shift, new_shrink) = (own._frame(block, values, exprs) for own in (self, new))
            moved[:, place] = (shift + shrink * positions[:, place] - new_shift) / new_shrink
        return new, moved

    @cached_property
    def spikes(self) -> Positions:
        """The coordinates that lead into and out of spikes."""
        return np.concatenate([np.empty(0, np.intp), *(self._along(block) for block in self.blocks if block.spiked)])

    def _along(self, block: Block) -> Positions:
        return np.arange(self.dimension)[self.places[block.free]][: block.law.plate.size]

    def restretched(self, position: Floats) -> Space:
        """With its spikes stretched to suit the data, as they act at a position."""

        def measure(block: Block, free: Floats) -> tuple[Floats, Floats]:
            points = np.tile(position, (len(free), 1))
            points[:, self.places[block.free]] = free
            slopes = np.array([self.density(point)[1][self._along(block)] for point in points])
            return self.values(block.law.variables[0], points)[:, block.law.positions], slopes

        return self._tuned(
            {
                k.stretching: stretching(position[self.places[k.free]], k.law.plate.size, partial(measure, k))
                for k in self.blocks
                if k.stretching
            }
        )

    def _tuned(self, tuning: dict[Variable, Floats]) -> Space:
        new = copy.copy(self)
        new.tuning, new.density = self.tuning | tuning, self.density.given(tuning)
        return new

    def _frame(self, block: Block, values: Values, exprs: Sequence[Expr]) -> list[Floats]:
        evaluator = Evaluator({**values, **{variable: numbers[None] for variable, numbers in self.tuning.items()}})
        return [evaluator.array(Array(expr, (block.law.plate,))) for expr in exprs]


def _may_stray(law: Law, discrete: Set[Source]) -> bool:
    """Whether a law's block can take it outside its own support."""
    _, lower, upper = law.distribution.support
    return law.observed or not discrete.isdisjoint(lower.sources | upper.sources)


def _unknowns(laws: Sequence[Law], window: int) -> tuple[dict[Source, Unknown], list[Part]]:
    unknowns: dict[Source, Unknown] = {}
    cut = []
    for variable in dict.fromkeys(variable for law in laws for variable in law.variables):
        own = [law for law in laws if variable in law.variables]
        elements = np.sort(np.concatenate([law.slots[variable].ravel() for law in own]))
        span = reduce(Range.union, (range_of_support(law.distribution) for law in own))
        if span.low == -math.inf:
            raise Declined(
                f"`{variable.name}` is a whole number with no lower bound", variable.span, "give it `lower =`"
            )
        low, states = math.ceil(span.low), span.high - math.ceil(span.low) + 1
        part = Part(variable, elements[elements >= 0], low, int(window if states > max(window, 1 << 14) else states))
        unknowns[variable] = Unknown(part)
        if part.states < int(min(states, 1e18)):
            cut.append(part)
    return unknowns, cut
