"""The passes backwards, which carry the posterior of each stage's z, and one forwards for sums."""

from __future__ import annotations

from bayesrun.backends.gaussian.passes.layout import ROOM, SEEN, Plan, State, plan_of, state_of, whole
from bayesrun.backends.gaussian.passes.matrices import (
    Matrix,
    alike,
    cholesky,
    combine,
    copy,
    fill,
    gram,
    inside,
    lower_product,
    padded,
    reflect,
    scale,
    squares,
)
from bayesrun.backends.gaussian.passes.records import columns_of, root_of
from bayesrun.backends.gaussian.passes.stages import Stage, stage_of
from bayesrun.native.kernels import Floats, Ints32, helper, part, row, small_kernel
from bayesrun.native.vectors import dot


@helper
def run_before(plan: Plan, state: State, end: int) -> tuple[int, Stage, int]:
    """The start, the stage and the record of the run of one record that ends at `end`."""
    start = end - 1
    while start > 0 and state.used[start - 1] == state.used[end - 1]:
        start -= 1
    return start, stage_of(plan, state, whole(plan.patterns, start)), int(state.used[start])


@small_kernel
def means(flat_plan: Ints32, flat_state: Floats, noise: Floats, found: Floats) -> int:
    """The means of what each stage keeps or, given standard `noise`, a draw."""
    plan = plan_of(flat_plan)
    state, room = state_of(plan, flat_state), whole(plan.sizes, ROOM)
    shift, groups, moved = row(state.scratch, 0, room), row(state.scratch, 1, room), row(state.scratch, 2, room)
    end, carry, seen, drawn = len(plan.patterns), len(found), whole(plan.sizes, SEEN), len(noise)
    while end:
        start, stage, record = run_before(plan, state, end)
        observed, kept, outs = stage.observed, stage.kept, stage.outs
        old, root = inside(columns_of(state.records, record), 0, outs), root_of(state.records, record)
        extra = stage.carried + stage.own - outs if len(noise) else 0
        for _ in range(end - start):
            carry, seen, drawn = carry - kept, seen - observed, drawn - extra
            scale(Matrix(part(groups, observed, room), 0), 0, 1.0, Matrix(shift, 0), 0, kept)
            copy(groups, part(state.surprises, seen, seen + observed), observed)
            copy(part(groups, outs, room), part(noise, drawn, drawn + extra), extra)
            combine(moved, part(shift, 0, kept), root, kept)
            combine(shift, part(groups, 0, outs + extra), old, stage.carried)
            own, filtered = part(found, carry, carry + kept), part(state.filtered, carry, carry + kept)
            for place in range(kept):
                own[place] = filtered[place] + moved[place]
        end = start
    return 0


@helper
def _triangulate(root: Matrix, columns: Matrix, size: int, spare: Floats) -> None:
    """A lower triangle that gives the same covariance as some columns, as many as `spare` is long."""
    gram(root, columns, len(spare), size, False)
    if not cholesky(root, size):
        for column in range(len(spare)):
            scale(root, column, 1.0, columns, column, size)
        for place in range(size):
            reflect(root, place, spare)


@small_kernel
def variances(flat_plan: Ints32, flat_state: Floats, found: Floats) -> int:
    """The variances of what each stage keeps, from a root of the posterior covariance of its z."""
    plan = plan_of(flat_plan)
    state, room = state_of(plan, flat_state), whole(plan.sizes, ROOM)
    spare, matrices = part(state.scratch, 0, room), part(state.scratch, room, len(state.scratch))
    later, earlier, loadings = (
        row(matrices, 0, room * room),
        row(matrices, 1, room * room),
        row(matrices, 2, room * room),
    )
    end, carry = len(plan.patterns), len(found)
    while end:
        start, stage, record = run_before(plan, state, end)
        carried, kept, count = stage.carried, stage.kept, stage.carried + stage.own - stage.observed
        old, settled = inside(columns_of(state.records, record), stage.observed, stage.outs), False
        for _ in range(end - start):
            carry -= kept
            if settled:
                copy(part(found, carry, carry + kept), spare, kept)
                continue
            root, made, own = Matrix(later, padded(kept)), Matrix(earlier, padded(carried)), Matrix(loadings, room)
            lower_product(own, root, old, kept, carried)
            for column in range(kept, count):
                scale(own, column, 1.0, old, column, carried)
            _triangulate(made, own, carried, part(spare, 0, count))
            lower_product(own, root, root_of(state.records, record), kept, kept)
            for place in range(kept):
                found[carry + place] = spare[place] = squares(own, place, 0, place + 1)
            settled, later, earlier = kept == carried and alike(made, root, kept), earlier, later
        end = start
    return 0


@small_kernel
def project(flat_plan: Ints32, flat_state: Floats, weights: Floats, found: Floats) -> int:
    """The loadings, on the posterior's independent noise, of a weighted sum of what the stages keep.

    With no weights, the variances of what they keep given the evidence so far.
    """
    plan = plan_of(flat_plan)
    state, room = state_of(plan, flat_state), whole(plan.sizes, ROOM)
    groups, own, carry, drawn = row(state.scratch, 0, room), part(state.scratch, room, 3 * room), 0, 0
    fill(groups, 0.0)
    for index in range(len(plan.patterns)):
        stage, record = stage_of(plan, state, whole(plan.patterns, index)), int(state.used[index])
        kept, count = stage.kept, stage.carried + stage.own - stage.observed
        if len(weights):
            columns = inside(columns_of(state.records, record), stage.observed, stage.observed)
            copy(own, part(weights, carry, carry + kept), kept)
            copy(part(own, kept, len(own)), groups, stage.carried)
            for column in range(count):
                groups[column] = dot(own, inside(columns, column, 0).values, kept + stage.carried)
            copy(part(found, drawn, len(found)), part(groups, kept, count), count - kept)
        else:
            for place in range(kept):
                found[carry + place] = squares(root_of(state.records, record), place, 0, place + 1)
        carry, drawn = carry + kept, drawn + count - kept
    return 0
