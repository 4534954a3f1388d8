"""How a system's plan and a solution's state lie in flat arrays, which is how kernels are given them."""

from __future__ import annotations

from typing import NamedTuple

from bayesrun.backends.chains.ordering import FIRST, TERM
from bayesrun.native.kernels import Floats, Ints32, helper, part

# The tables of a term: these, and then the slopes of each parent.
OFFSET, VALUE, ROOT, SLOPES = range(4)
# A plan's `sizes`: its parts, its free numbers, its observed values, the values that its stages keep, its flat laws,
# the room for any vector of a stage, the room for a gradient if one is wanted, and where the state's arrays start.
PARTS, FREE, SEEN, HELD, FLAT, ROOM, GRADIENT, STARTS = range(8)


class Plan(NamedTuple):
    """The flat form starts with where each of these does. Most are the timeline's."""

    terms: Ints32
    listed: Ints32  # for each term, where its tables are listed
    tables: Ints32  # the start and the stride of each
    order: Ints32
    pool: Ints32
    starts: Ints32
    patterns: Ints32
    parts: Ints32
    shelves: Ints32  # where each stage that is kept ready starts, among a state's `stages`
    sizes: Ints32


class State(NamedTuple):
    """Each starts on a whole vector."""

    totals: Floats  # each part's log evidence, the count of redundant rows, and that of flat directions left open
    numbers: Floats  # the free ones first
    filtered: Floats  # the means that each stage carries out
    surprises: Floats
    used: Floats  # each stage's record
    recent: Floats  # for each pattern, the record that was last made and the one that was last reused
    stages: Floats
    scratch: Floats
    for_gradient: Floats
    records: Floats


@helper
def whole(array: Ints32, at: int) -> int:
    """An entry, in 64 bits: a helper is compiled anew for each width of integer that it is given."""
    return part(array, at, at + 1)[0] + 0  # type: ignore[no-any-return]


@helper
def plan_of(flat: Ints32) -> Plan:
    return Plan(
        part(flat, flat[0], flat[1]),
        part(flat, flat[1], flat[2]),
        part(flat, flat[2], flat[3]),
        part(flat, flat[3], flat[4]),
        part(flat, flat[4], flat[5]),
        part(flat, flat[5], flat[6]),
        part(flat, flat[6], flat[7]),
        part(flat, flat[7], flat[8]),
        part(flat, flat[8], flat[9]),
        part(flat, flat[9], flat[10]),
    )


@helper
def state_of(plan: Plan, flat: Floats) -> State:
    at = part(plan.sizes, STARTS, len(plan.sizes))
    return State(
        part(flat, at[0], at[1]),
        part(flat, at[1], at[2]),
        part(flat, at[2], at[3]),
        part(flat, at[3], at[4]),
        part(flat, at[4], at[5]),
        part(flat, at[5], at[6]),
        part(flat, at[6], at[7]),
        part(flat, at[7], at[8]),
        part(flat, at[8], at[8] + plan.sizes[GRADIENT]),
        part(flat, at[8] + plan.sizes[GRADIENT], len(flat)),
    )


@helper
def stride(plan: Plan, term: int, which: int) -> int:
    """How far apart a table's numbers are for one row and the next."""
    return whole(plan.tables, plan.listed[term] + 2 * which + 1)


@helper
def table(plan: Plan, term: int, which: int, node: int) -> int:
    """Where a table's numbers start for a row, by the timeline's number for it."""
    rows = node - whole(plan.terms, term * TERM + FIRST)
    return whole(plan.tables, plan.listed[term] + 2 * which) + rows * stride(plan, term, which)
