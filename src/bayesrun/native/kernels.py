"""Plain Python loops run as machine code, without the GIL.

Numba compiles a kernel once for each installation; later runs load the cached object and never import Numba.
Kernels and their helpers allocate nothing: they keep their state in the caller's arrays, which they may slice;
a helper returns views only inside a tuple. They do not check indices, and they report trouble with status codes.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np

from bayesrun.limits import collector_paused
from bayesrun.native import machine

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Ints32: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Words: TypeAlias = np.ndarray[Any, np.dtype[np.uint64]]
Kind: TypeAlias = "np.dtype[Any] | type[int] | type[float] | Record"


class Record(NamedTuple):
    """The kind of a parameter that is a NamedTuple of arrays and numbers."""

    maker: Any
    fields: dict[str, Kind]


_NAMED_KINDS: dict[str, Kind] = {
    "Floats": np.dtype(np.float64),
    "Ints": np.dtype(np.int64),
    "Ints32": np.dtype(np.int32),
    "Bytes": np.dtype(np.uint8),
    "Words": np.dtype(np.uint64),
    "int": int,
    "float": float,
}
_KINDS = {spelling: kind for name, kind in _NAMED_KINDS.items() for spelling in (name, globals().get(name, kind))}
RAISED = -(2**63)  # what an integer kernel returns if it raises; a float kernel returns NaN

P = ParamSpec("P")
R = TypeVar("R", int, float)
A = TypeVar("A", bound=np.ndarray[Any, Any])
F = TypeVar("F", bound=Callable[..., Any])

HELPERS: dict[Callable[..., Any], bool] = {}  # each helper, and whether its sums may be reordered
_loading = threading.Lock()
_start_of = (ctypes.c_char * 0).from_buffer
_pack_array, _pack_int, _pack_float = (struct.Struct(layout).pack for layout in ("=Qq", "=q", "=d"))


def helper(function: F) -> F:
    """Let kernels call `function`, which stays an ordinary Python function."""
    HELPERS[function] = False
    return function


def vector_helper(function: F) -> F:
    """A helper whose sums may be reordered and fused with products, so that they vectorise."""
    HELPERS[function] = True
    return function


def call_pointer(address: int, first: Floats, second: Floats, context: int) -> float:
    """Call the C function `double f(double *first, double *second, void *context)`. For use in kernels."""
    function = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)(int(address))
    return float(function(first.ctypes.data, second.ctypes.data, int(context)))


def row(array: A, index: int, size: int) -> A:
    """A view of one row of a flattened matrix. In a kernel it costs less than a slice."""
    return cast(A, array[index * size : (index + 1) * size])


def part(array: A, start: int, end: int) -> A:
    """`array[start:end]` for bounds that are inside the array. In a kernel it costs less than a slice."""
    return cast(A, array[start:end])


def local(like: tuple[int, ...]) -> Floats:
    """Room for as many numbers as a tuple has. A kernel knows that length, and can keep them in registers."""
    return cast(Floats, [0.0] * len(like))


def stopped(flag: Ints) -> bool:
    """Whether another thread has set `flag[0]`. In a kernel, this read is never moved out of its loop."""
    return bool(flag[0])


class Kernel(Generic[P, R]):
    """A function of contiguous vectors, integers and floats, called by position. See `kernel`."""

    def __init__(self, function: Callable[P, R], unrolled: bool = True) -> None:
        self.function: Callable[P, R] = function
        self._unrolled = unrolled
        *self.parameters, self.result = (_kind(name, function) for name in function.__annotations__.values())
        self._entry: Callable[[bytes], R] | None = None
        self.__module__ = function.__module__

    def __reduce__(self) -> str:
        """By name, as a function is pickled."""
        return self.function.__qualname__

    @property
    def loaded(self) -> bool:
        return self._entry is not None

    @property
    def cached(self) -> bool:
        """Whether a call would start without waiting for the compiler."""
        return self.loaded or machine.is_cached(self._key)

    @property
    def address(self) -> int:
        """That of a C function of one frame, as `_pack` lays it out, for other machine code to call."""
        self.load()
        return self._code.address

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        return self._run(_pack(self.parameters, arguments))

    def bind(self, *leading: Any) -> Callable[..., R]:
        """Like `functools.partial`, but the leading arguments are checked only once."""
        frame, rest = _pack(self.parameters[: len(leading)], leading), self.parameters[len(leading) :]
        pack: Callable[..., bytes] = lambda *trailing: _pack(rest, trailing)  # noqa: E731
        if all(isinstance(kind, type) for kind in rest):
            pack = struct.Struct("=" + "".join("q" if kind is int else "d" for kind in rest)).pack

        def bound(*trailing: Any, _kept_alive: object = leading) -> R:
            return self._run(frame + pack(*trailing))

        return bound

    def interpreted(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        """Run as Python, with indices checked: for small jobs, and for tests."""
        _pack(self.parameters, arguments)
        with np.errstate(all="ignore"):
            return self.function(*arguments, **keywords)

    def load(self) -> Callable[[bytes], R]:
        """Compile or load the machine code now, rather than on the first call."""
        with _loading:
            if self._entry is None:
                self._code = machine.load(self._key, self._write, unrolled=self._unrolled)
                result = ctypes.c_int64 if self.result is int else ctypes.c_double
                self._entry = ctypes.CFUNCTYPE(result, ctypes.c_char_p)(self._code.address)
            return self._entry

    def _run(self, frame: bytes) -> R:
        result = (self._entry or self.load())(frame)
        if result == RAISED and self.result is int:
            raise RuntimeError(f"the kernel {self.function.__name__} raised an exception")
        return result

    def _write(self) -> str:
        from bayesrun.native.translation import translate

        with collector_paused():
            return translate(self.function, self.parameters, self.result)

    @cached_property
    def _key(self) -> str:
        with open(__file__.replace("kernels.py", "translation.py"), encoding="utf-8") as translator:
            facts: list[object] = [sys.version, translator.read(), self.parameters, self.result]
        facts += _facts(self.function, set())
        return repr(facts if self._unrolled else [*facts, "short loops"])


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function` on its first call. Annotate it with the arrays above, `int`, `float` and NamedTuples."""
    return Kernel(function)


def small_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel whose inner loops are so short that unrolling them would cost more than it saves."""
    return Kernel(function, unrolled=False)


def _kind(annotation: Any, function: Callable[..., Any]) -> Kind:
    if (name := getattr(annotation, "__forward_arg__", annotation)) in _KINDS:
        return _KINDS[name]
    maker = function.__globals__.get(name, name)
    return Record(maker, {field: _kind(own, function) for field, own in maker.__annotations__.items()})


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(_start_of(array))  # several times quicker, but only for what may be written to
    except TypeError:
        return int(array.ctypes.data)


def _pack(kinds: list[Kind], arguments: tuple[Any, ...]) -> bytes:
    """The frame that machine code reads: an address and a length for each array, and the value of each number."""
    if len(kinds) != len(arguments):
        raise TypeError(f"expected {len(kinds)} arguments, not {len(arguments)}")
    frame = b""
    for kind, argument in zip(kinds, arguments, strict=True):
        if kind is int:
            frame += _pack_int(argument)
        elif kind is float:
            frame += _pack_float(argument)
        elif isinstance(kind, Record):
            frame += _pack([*kind.fields.values()], argument)
        elif argument.dtype == kind and argument.ndim == 1 and argument.flags.c_contiguous:
            frame += _pack_array(_address(argument), len(argument))
        else:
            raise TypeError(f"expected a contiguous vector of {kind}, not {argument.dtype} of shape {argument.shape}")
    return frame


def _facts(value: Any, seen: set[Any]) -> Iterator[object]:
    """Everything that decides the machine code of a function: its bytecode, and the helpers and constants it names."""
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _facts(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_argcount
        yield from _facts(value.co_consts, seen)
    elif isinstance(value, FunctionType):
        yield value.__qualname__, HELPERS.get(value)
        if value not in seen:
            seen.add(value)
            names = value.__code__.co_names
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            modules = [vars(item) for item in used if isinstance(item, ModuleType)]
            used += [module[name] for module in modules for name in names if name in module]
            used += [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _facts((value.__code__, value.__defaults__, *used), seen)
    elif isinstance(value, int | float | str | np.generic):
        yield value
    else:
        yield getattr(value, "__name__", None), getattr(value, "_fields", None)
