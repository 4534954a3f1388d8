"""LLVM text to object code for this processor, and object code to the address of a function."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache as once
from typing import Any

from bayesrun.native import cache

ENTRY = "entry"
_lock = threading.RLock()


class Code:
    """A loaded function. Its address is good for as long as this object lives."""

    def __init__(self, object_code: bytes) -> None:
        llvm = _llvm()
        with _lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(ENTRY)


def is_cached(key: str) -> bool:
    return cache.load(_host() + key) is not None


def load(
    key: str, write: Callable[[], str], passes: Callable[[Any, Any], None] | None = None, unrolled: bool = True
) -> Code:
    """The function `ENTRY` of the LLVM module that `write` returns, which is called only if `key` is not in the cache.

    `passes` takes the parsed module and a pass builder, and stands in for LLVM's whole optimiser.
    """
    object_code = cache.load(_host() + key)
    if object_code is None:
        text = write()
        with _lock:
            object_code, self_contained = _compile(text, passes or _optimise, unrolled)
        if self_contained:
            cache.store(_host() + key, object_code)
    return Code(object_code)


def _optimise(module: Any, builder: Any) -> None:
    builder.getModulePassManager().run(module, builder)


def _compile(text: str, passes: Callable[[Any, Any], None], unrolled: bool) -> tuple[bytes, bool]:
    """Object code, and whether any process could load it: a symbol that cannot be found ends the process."""
    llvm, machine = _llvm(), _target_machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    if not unrolled:
        tuning.loop_unrolling = tuning.loop_interleaving = False
    passes(module, llvm.create_pass_builder(machine, tuning))
    needed = [symbol.name for symbol in (*module.functions, *module.global_variables) if symbol.is_declaration]
    return machine.emit_object(module), all(name.startswith("llvm.") or _in_c_library(name) for name in needed)


def _in_c_library(name: str) -> bool:
    return hasattr(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name)


@once
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@once
def processor_features() -> list[str]:
    """From the system where it can say, so that looking in the cache need not load LLVM."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="latin-1") as report:
        for line in report:
            if line.startswith("flags"):
                return line.split()
    return [name for name, present in _llvm().get_host_cpu_features().items() if present]


@once
def _host() -> str:
    import llvmlite

    return " ".join([llvmlite.__version__, sys.platform, *processor_features()])


def _target_machine() -> Any:
    """A fresh one each time, since an engine takes it over."""
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(**_processor(), opt=2, codemodel="jitdefault", jit=True)


@once
def _processor() -> dict[str, str]:
    """Asking takes long on a virtual machine."""
    return {"cpu": _llvm().get_host_cpu_name(), "features": _llvm().get_host_cpu_features().flatten()}
