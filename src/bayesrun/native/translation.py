"""A kernel to LLVM text, by way of Numba. Only a run that finds no cached object imports this."""

from __future__ import annotations

import operator
from collections.abc import Callable
from copy import copy
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from bayesrun.native import lanes
from bayesrun.native.kernels import HELPERS, RAISED, Kind, Record, call_pointer, local, part, row, stopped
from bayesrun.native.machine import ENTRY


class _UnfinishedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Only the text is wanted. Numba would optimise and assemble every helper again inside each of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _TextOnly(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        generator = copy(self.state.targetctx.codegen())
        generator.set_env = lambda name, environment: None  # it would write into code that is never assembled
        self.state.library = _UnfinishedLibrary(generator, function.__qualname__)
        return super().compile_extra(function)


# Without Numba's runtime there is no reference counting, and an allocation is a compile error.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
if numba.version_info.short <= (0, 68):  # this halves the time, but leans on internals that a later Numba may change
    _OPTIONS["pipeline_class"] = _TextOnly
_registered: set[Callable[..., Any]] = set()


def translate(function: Callable[..., Any], parameters: list[Kind], result: Kind) -> str:
    for helper in HELPERS.copy().keys() - _registered:
        register_jitable(fastmath={"reassoc", "contract"} if HELPERS[helper] else False, **_OPTIONS)(helper)
        _registered.add(helper)
    signature = _numba_type(result)(*map(_numba_type, parameters))
    compiled = numba.njit(signature, no_cpython_wrapper=True, **_OPTIONS)(function).overloads[signature.args]
    return str(compiled.library.get_llvm_str()) + _entry(compiled.fndesc.mangled_name, parameters, result)


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, Record):
        return types.BaseTuple.from_types(list(map(_numba_type, kind.fields.values())), kind.maker)
    return types.int64 if kind is int else types.float64 if kind is float else numba.from_dtype(kind)[::1]


def _entry(name: str, parameters: list[Kind], result: Kind) -> str:
    """A C function of one frame of arguments, which calls `name` by Numba's convention."""
    lines: list[str] = []

    def take(kind: str) -> str:
        slot = len(lines)
        lines.append(f"%at{slot} = getelementptr i64, ptr %frame, i64 {slot} %v{slot} = load {kind}, ptr %at{slot}")
        return f"{kind} %v{slot}"

    def passed(kind: Kind) -> list[str]:
        if isinstance(kind, Record):
            return [argument for field in kind.fields.values() for argument in passed(field)]
        if isinstance(kind, type):
            return [take("i64" if kind is int else "double")]
        data, length, step = take("ptr"), take("i64"), f"i64 {kind.itemsize}"
        return ["ptr null", "ptr null", length, step, data, length, step]

    arguments = ["ptr %result", "ptr %exception", *(argument for kind in parameters for argument in passed(kind))]
    returned, failure = ("i64", RAISED) if result is int else ("double", "0x7FF8000000000000")
    return f"""
        define {returned} @{ENTRY}(ptr %frame) {{
          %result = alloca {returned}
          %exception = alloca ptr
          {" ".join(lines)}
          %status = call i32 @"{name}"({", ".join(arguments)})
          %value = load {returned}, ptr %result
          %succeeded = icmp eq i32 %status, 0
          %answer = select i1 %succeeded, {returned} %value, {returned} {failure}
          ret {returned} %answer
        }}"""


def _call_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first, second = (context.make_array(signature.args[at])(context, builder, arguments[at]).data for at in (1, 2))
    kind = ir.FunctionType(ir.DoubleType(), [first.type, second.type, arguments[3].type])
    return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [first, second, arguments[3]])


def _view(context: Any, builder: Any, kind: Any, array: Any, start: Any, size: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    view.data = builder.gep(view.data, [start], inbounds=True)
    view.nitems, view.shape = size, builder.insert_value(view.shape, size, 0)
    return view._getvalue()


def _widened(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An array, and then integers of any width as 64 bits."""
    pairs = zip(arguments[1:], signature.args[1:], strict=True)
    return [arguments[0], *(context.cast(builder, value, kind, types.int64) for value, kind in pairs)]


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, index, size = _widened(context, builder, signature, arguments)
    return _view(context, builder, signature.args[0], array, builder.mul(index, size), size)


def _part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, start, end = _widened(context, builder, signature, arguments)
    return _view(context, builder, signature.args[0], array, start, builder.sub(end, start))


def _local(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    size, array = len(signature.args[0]), context.make_array(signature.return_type)(context, builder)
    data, step = cgutils.alloca_once(builder, ir.DoubleType(), size), context.get_constant(types.intp, 8)
    context.populate_array(array, data=data, shape=[step.type(size)], strides=[step], itemsize=step, meminfo=None)
    return array._getvalue()


def _stopped(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    flag = builder.load_atomic(context.make_array(signature.args[0])(context, builder, arguments[0]).data, "acquire", 8)
    return builder.icmp_signed("!=", flag, flag.type(0))


type_callable(call_pointer)(lambda _: lambda address, first, second, context: types.float64)
lower_builtin(call_pointer, types.int64, types.Array, types.Array, types.int64)(_call_pointer)
type_callable(row)(lambda _: lambda array, index, size: array)
lower_builtin(row, types.Array, types.Integer, types.Integer)(_row)
type_callable(part)(lambda _: lambda array, start, end: array)
lower_builtin(part, types.Array, types.Integer, types.Integer)(_part)
type_callable(local)(lambda _: lambda like: types.float64[::1])
lower_builtin(local, types.BaseTuple)(_local)
type_callable(stopped)(lambda _: lambda flag: types.boolean)
lower_builtin(stopped, types.Array)(_stopped)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES, _VECTOR = _Lanes("lanes"), ir.VectorType(ir.DoubleType(), lanes.WIDTH)
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _on_lanes(function: Any, result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], None]:
    """Give a function of `lanes` its code. The code takes a builder and the arguments, with arrays as pointers."""

    def define(write: Callable[..., Any]) -> None:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(signature.args, arguments, strict=True)
            plain = [context.make_array(k)(context, builder, v).data if k == _FLOATS else v for k, v in given]
            found = write(builder, *plain)
            return context.get_dummy_value() if result is types.none else found

        infer_global(function)(type("Typing", (ConcreteTemplate,), {"cases": [result(*kinds)]}))
        lower_builtin(function, *kinds)(lower)

    return define


def _each_lane(builder: Any, number: Any) -> Any:
    kind, index = ir.VectorType(number.type, lanes.WIDTH), ir.IntType(32)
    first = builder.insert_element(kind(ir.Undefined), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes.WIDTH)(None))


def _place(builder: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at], inbounds=True), _VECTOR.as_pointer())


def _with_lane(builder: Any, old: Any, index: Any, value: Any) -> Any:
    numbers = ir.VectorType(index.type, lanes.WIDTH)(list(range(lanes.WIDTH)))
    chosen = builder.icmp_signed("==", numbers, _each_lane(builder, index))
    return builder.select(chosen, _each_lane(builder, value), old)


_FLOATS, _INT, _FLOAT, _FUSED = types.float64[::1], types.int64, types.float64, ("contract",)
_on_lanes(lanes.zeros, _LANES)(lambda b: _VECTOR(None))
_on_lanes(lanes.load, _LANES, _FLOATS, _INT)(lambda b, array, at: b.load(_place(b, array, at), align=8))
_on_lanes(lanes.store, types.none, _FLOATS, _INT, _LANES)(lambda b, to, at, x: b.store(x, _place(b, to, at), align=8))
_on_lanes(lanes.with_lane, _LANES, _LANES, _INT, _FLOAT)(_with_lane)
_on_lanes(operator.add, _LANES, _LANES, _LANES)(lambda b, x, y: b.fadd(x, y, flags=_FUSED))
_on_lanes(operator.sub, _LANES, _LANES, _LANES)(lambda b, x, y: b.fsub(x, y, flags=_FUSED))
_on_lanes(operator.mul, _LANES, _FLOAT, _LANES)(lambda b, x, y: b.fmul(_each_lane(b, x), y, flags=_FUSED))
