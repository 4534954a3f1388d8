"""The compiled form of a scalar function and its gradient."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesrun.algebra.derivatives import gradient
from bayesrun.algebra.emission.body import Shared
from bayesrun.algebra.emission.memory import Array, aligned, aligned_copy
from bayesrun.algebra.emission.preparation import prepare
from bayesrun.algebra.emission.program import write
from bayesrun.algebra.graph import Expr, Routine, Variable
from bayesrun.native import machine
from bayesrun.native.kernels import Floats, Ints, Kernel

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)


class Program(NamedTuple):
    """All that another process needs to run a density. `offsets` says where each input lies in the working memory."""

    text: str
    kernels: list[Kernel[Any, Any]]
    dimension: int
    work_size: int
    offsets: dict[Variable, int]


class Density:
    """Call it on a position, from any thread, for the value and the gradient. It is also a target for the sampler."""

    def __init__(self, program: Program, data: Sequence[Array], inputs: Mapping[Variable, Floats]) -> None:
        self._program, self._data, self._inputs = program, [*map(aligned_copy, data)], inputs
        self._code = machine.load(program.text, lambda: program.text, _passes)
        self.dimension, self.address = program.dimension, self._code.address
        self._function, self._local = _SIGNATURE(self.address), threading.local()
        self._kernels = [kernel.address for kernel in program.kernels]
        self._beside: list[tuple[Routine, list[int]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Density, (self._program, self._data, self._inputs)

    def _changed(self, **fields: Any) -> Density:
        other = object.__new__(Density)
        vars(other).update(vars(self), _local=threading.local(), **fields)
        return other

    def given(self, inputs: Mapping[Variable, Floats]) -> Density:
        """The same code, with these values for some of its inputs."""
        return self._changed(_inputs={**self._inputs, **{v: np.array(values, float) for v, values in inputs.items()}})

    def with_inputs(self, routine: Routine, arrays: Sequence[Array]) -> Density:
        """The same code, with other arrays of the same sizes for the `inputs` of a routine that it calls."""
        assert [array.nbytes for array in arrays] == [array.nbytes for array in routine.inputs]
        numbers = aligned_copy(self._data[0], always=True)
        for offsets in (offsets for called, offsets in self._beside if called is routine):
            for offset, array in zip(offsets, arrays, strict=False):
                numbers[offset : offset + array.nbytes // 8] = array.view(np.float64)
        return self._changed(_data=[numbers, self._data[1]])

    def context(self) -> Ints:
        """Working memory for one thread, behind the table of addresses that the code expects."""
        table = 3 + len(self._kernels)
        context = np.zeros(table + self._program.work_size, np.int64)
        work = aligned(context[table:]).view(np.float64)
        context[:table] = [*(pool.ctypes.data for pool in (*self._data, work)), *self._kernels]
        for variable, values in self._inputs.items():
            work[self._program.offsets[variable] :][: variable.size] = values
        return context

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        if not hasattr(self._local, "state"):
            arrays = np.empty(self.dimension), np.empty(self.dimension), self.context()
            self._local.state = arrays, [array.ctypes.data for array in arrays]
        (point, slope, _), addresses = self._local.state
        point[:] = position
        return self._function(*addresses), slope.copy()


def compile_density(log_density: Expr, variables: Sequence[Variable], inputs: Sequence[Variable] = ()) -> Density:
    """A position is the values of `variables`, end to end. `inputs` have no gradient, and are set by `given`."""
    value, position = prepare(log_density, variables, inputs)
    shared = Shared(widest=8 if "avx512f" in machine.processor_features() else 4)
    text = write(value, gradient(value, position), shared)
    memory = shared.memory
    offsets = {variable: memory.source(variable).offset for variable in inputs}
    program = Program(text, shared.kernels, position.size, memory.work.size, offsets)
    unset = {variable: np.full(variable.size, np.nan) for variable in inputs}
    density = Density(program, (memory.numbers.allocate(), memory.indices.allocate()), unset)
    density._beside = memory.routine_offsets()
    return density


def _passes(module: Any, builder: Any) -> None:
    """The code is already fused and vectorised, so LLVM's full pipeline would take long and add little."""
    from llvmlite.binding import create_new_module_pass_manager

    manager = create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    manager.run(module, builder)
