"""Writes a schedule as the LLVM function `double entry(double *position, double *gradient, void **context)`.

The context holds the addresses of the pools of numbers, of indices and of work, and then those of the kernels.
"""

from __future__ import annotations

from collections.abc import Sequence

from bayesrun.algebra.derivatives import Adjoint, Term
from bayesrun.algebra.emission.body import Body, Shared
from bayesrun.algebra.emission.elementary import INLINE, log1p, split_logaddexp
from bayesrun.algebra.emission.instructions import Lanes
from bayesrun.algebra.emission.memory import loop_order
from bayesrun.algebra.emission.recurrences import REDUCERS, run_backwards, run_forwards
from bayesrun.algebra.emission.schedule import Nest, schedule
from bayesrun.algebra.graph import Apply, Call, Expr, Recurrence, Reduce, Routine, Source
from bayesrun.native.machine import ENTRY

_ROWS_IN_PRODUCT = 512  # of numbers up to 2, so that it cannot overflow


def write(value: Expr, gradient: Adjoint, shared: Shared) -> str:
    f, outside = shared.function, Body(shared, {})
    steps, stored = schedule(value, gradient)

    def start(source: Source) -> tuple[str, str]:
        return "ptr", outside.pointer(shared.memory.source(source))

    def fill(name: str, target: tuple[str, str], content: tuple[str, str], size: int) -> None:
        f.do(f.intrinsic("void", name, target, content, ("i64", str(8 * size)), ("i1", "false")))

    fill("memcpy.p0.p0.i64", start(gradient.of), ("ptr", "%position"), gradient.size)
    for step in steps:
        if isinstance(step, Call | Adjoint):
            fill("memset.p0.i64", start(step), ("i8", "0"), step.size)
    for step in steps:
        if isinstance(step, Source):
            _finish(step, shared)
        elif all(axis.size for axis in step.axes):
            _write_nest(step, stored, shared)
    fill("memcpy.p0.p0.i64", ("ptr", "%gradient"), start(gradient), gradient.size)
    f.do(f"ret double {outside.value(value)}")
    return "\n".join(
        [
            *f.declarations,
            "define double @body(ptr %position, ptr %gradient, ptr noalias %numbers, ptr noalias %indices,",
            "                    ptr noalias %work, ptr noalias %kernels) nounwind {",
            *f.allocations,
            *f.lines,
            "}",
            f"define double @{ENTRY}(ptr %position, ptr %gradient, ptr %context) nounwind {{",
            *(f"%at{n} = getelementptr ptr, ptr %context, i64 {n} %pool{n} = load ptr, ptr %at{n}" for n in range(3)),
            "%kernels = getelementptr ptr, ptr %context, i64 3",
            "%v = call double @body(ptr %position, ptr %gradient, ptr %pool0, ptr %pool1, ptr %pool2, ptr %kernels)",
            "ret double %v }",
        ]
    )


class _Running:
    """A reduction along the innermost loop, in each lane.

    A sum of log(1 + e), as in a logistic regression or a mixture, is the log of a product: far fewer logs. The product
    is kept less 1, for accuracy where every e is tiny.
    """

    def __init__(self, node: Reduce, nest: Nest, v: Lanes) -> None:
        self._node, self._lanes, self._cell = node, v, v.function.local(v.real)
        v.store(REDUCERS[node.operation].identity, self._cell)
        self._negated = isinstance(node.body, Apply) and node.body.operation == "neg"
        term = node.body.children[0] if self._negated else node.body
        logs = node.operation == "sum" and isinstance(term, Apply) and term.operation in ("softplus", "logaddexp")
        self._operands = term.children if logs and term in nest.items else ()
        if self._operands:
            self._excess = v.function.local(v.real)
            v.store(0, self._excess)

    def add(self, body: Body) -> None:
        v, f, (operation, identity) = self._lanes, body.function, REDUCERS[self._node.operation]
        if not self._operands:
            term = body.masked(body.value(self._node.body), identity)
            v.store(INLINE[operation](v, v.load(self._cell), term), self._cell)
            return
        larger, e = (body.masked(part, 0) for part in split_logaddexp(v, *map(body.value, self._operands)))
        v.store(v.add(v.load(self._cell), larger), self._cell)
        excess = v.load(self._excess)
        v.store(v.fused(excess, e, v.add(excess, e)), self._excess)
        row = f.pure(f"urem i64 {body.indices[self._node.axis]}, {_ROWS_IN_PRODUCT}")
        with f.seldom(f.pure(f"icmp eq i64 {row}, {_ROWS_IN_PRODUCT - v.width}")):
            self._take_log()

    def _take_log(self) -> None:
        v = self._lanes
        v.store(v.add(v.load(self._cell), log1p(v, v.load(self._excess))), self._cell)
        v.store(0, self._excess)

    def result(self) -> str:
        if self._operands:
            self._take_log()
        total = self._lanes.load(self._cell)
        return self._lanes.neg(total) if self._operands and self._negated else total


def _write_nest(nest: Nest, stored: set[Expr], shared: Shared) -> None:
    f, memory = shared.function, shared.memory
    if not nest.axes:
        body = Body(shared, {})
        _write_items(nest.items, body, stored, {})
        shared.scalars |= {item: body.value(item) for item in nest.items if isinstance(item, Expr)}
        return
    *outer, inner = loop_order(nest.axes)
    v = Lanes(f, memory.width(inner))
    with shared.loops(outer) as indices:
        running = {
            item: _Running(item, nest, v) for item in nest.items if isinstance(item, Reduce) and item.axis is inner
        }
        with f.loop(inner.size, v.width) as index:
            _write_items(nest.items, Body(shared, {**indices, inner: index}, inner), stored, running)
        after = Body(shared, indices)
        for node, so_far in running.items():
            result = _across(v, node.operation, so_far.result())
            if node.axes:
                after.lanes.store(result, after.pointer(memory.place(memory.work, node)))
            else:
                shared.scalars[node] = result


def _write_items(items: Sequence[Expr | Term], body: Body, stored: set[Expr], running: dict[Reduce, _Running]) -> None:
    v, memory = body.lanes, body.memory
    for item in items:
        if isinstance(item, Term):
            body.add(item.target, item.position, body.value(item.value))
        elif isinstance(item, Reduce) and item in running:
            running[item].add(body)
        elif isinstance(item, Reduce):
            operation, identity = REDUCERS[item.operation]
            cell = body.pointer(memory.place(memory.work, item))
            first = v.spread(body.function.pure(f"icmp eq i64 {body.indices[item.axis]}, 0"), "i1")
            v.store(INLINE[operation](v, v.choose(first, identity, v.load(cell)), body.value(item.body)), cell)
        elif item in stored:
            v.store(body.compute(item), body.pointer(memory.place(memory.work, item)))
        else:
            body.compute(item)


def _across(v: Lanes, reduction: str, value: str) -> str:
    """Combine the lanes of a vector, half with half."""
    while v.width > 1:
        half, halves = Lanes(v.function, v.width // 2), []
        for first in (0, half.width):
            lanes = ", ".join(f"i32 {first + lane}" for lane in range(half.width))
            shuffle = f"shufflevector {v.real} {value}, {v.real} poison, {half.kind('i32')} <{lanes}>"
            halves.append(v.function.pure(shuffle) if half.width > 1 else v.lane(value, first))
        v, value = half, INLINE[REDUCERS[reduction].operation](half, *halves)
    return value


def _finish(source: Source, shared: Shared) -> None:
    """Do what is left once a source's terms have been added up."""
    of = source.of if isinstance(source, Adjoint) else source
    if not source.size:
        return
    if isinstance(of, Recurrence):
        run_backwards(source, of, shared) if isinstance(source, Adjoint) else run_forwards(of, shared)
    elif isinstance(of, Call) and isinstance(of.function, Routine):
        given = [source, *shared.memory.beside(of, of.function)]
        sizes = [source.size, *map(len, of.function.inputs), of.function.work]
        pointers = [Body(shared, {}).pointer(shared.memory.source(array)) for array in given]
        frame = [part for at, size in zip(pointers, sizes, strict=True) for part in (f"ptr {at}", f"i64 {size}")]
        shared.call(of.function.kernels[source is not of], frame)
    elif isinstance(of, Call) and isinstance(of.function, str) and of.function != "table":
        from bayesrun.algebra.emission.matrices import BACKWARD, FORWARD

        kernel, arrays = (FORWARD[of.function], [of]) if source is of else (BACKWARD[of.function], [source, of])
        pointers = [Body(shared, {}).pointer(shared.memory.source(array)) for array in arrays]
        frame = [part for pointer in pointers for part in (f"ptr {pointer}", f"i64 {source.size}")]
        shared.call(kernel, [*frame, f"i64 {of.argument.shape[-1]}"])
