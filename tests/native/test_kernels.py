from __future__ import annotations

import ctypes
import math
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from bayesrun.native import random
from bayesrun.native.kernels import Bytes, Floats, Ints, Ints32, Words, call_pointer, kernel, part, vector_helper
from bayesrun.native.tiering import Tiering


@vector_helper
def dot(left, right):
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@kernel
def mix(values: Floats, small: Ints32, flags: Bytes, out: Ints, scale: float, start: int) -> float:
    for at in range(len(out)):
        out[at] = small[at] + flags[at]
    return math.lgamma(scale) + dot(part(values, start, len(values)), values[start:])


@kernel
def through_pointer(address: int, first: Floats, second: Floats, context: int) -> int:
    if context < 0:
        raise ValueError
    return int(call_pointer(address, first[1:], second, context))


@kernel
def draw(state: Words, uniforms: Floats, normals: Floats) -> int:
    for at in range(len(uniforms)):
        uniforms[at] = random.uniform(state)
    random.fill_normal(state, normals[1:])
    normals[0] = random.normal(state)
    return 0


def arguments():
    return np.arange(5.0), np.array([1, -2], np.int32), np.array([200, 3], np.uint8), np.zeros(2, np.int64)


@pytest.mark.parametrize("run", [mix, mix.interpreted, lambda *given: mix.bind(*given[:4])(*given[4:])])
def test_every_kind_of_argument_arrives(run):
    arrays = arguments()
    assert run(*arrays, 4.0, 2) == pytest.approx(math.log(6) + 4 + 9 + 16)
    assert arrays[3].tolist() == [201, 1]


class Line(NamedTuple):
    values: Floats
    scale: float
    out: Ints


@kernel
def scaled(start: int, line: Line, other: Floats) -> float:
    line.out[0] = len(other)
    return line.scale * line.values[start]


@pytest.mark.parametrize("run", [scaled, lambda *given: Tiering().interpret(scaled.function, [*given])])
def test_a_named_tuple_arrives_whole(run):
    line = Line(np.frombuffer(np.arange(4.0).tobytes()), 0.5, np.zeros(1, np.int64))
    assert (run(3, line, np.zeros(7)), line.out[0]) == (1.5, 7)


@pytest.mark.parametrize("bad", [np.arange(5), np.arange(10.0)[::2], np.zeros((2, 2))])
def test_arrays_of_the_wrong_kind_are_refused(bad):
    with pytest.raises(TypeError, match="contiguous vector of float64"):
        mix(bad, *arguments()[1:], 1.0, 0)


def test_a_kernel_calls_a_function_pointer_and_reports_an_exception():
    pointer = ctypes.POINTER(ctypes.c_double)
    function = ctypes.CFUNCTYPE(ctypes.c_double, pointer, pointer, ctypes.c_int64)(lambda a, b, c: a[0] * b[0] + c)
    given = ctypes.cast(function, ctypes.c_void_p).value, np.array([0.0, 3.0]), np.array([5.0])
    assert through_pointer(*given, 7) == through_pointer.interpreted(*given, 7) == 22
    with pytest.raises(RuntimeError):
        through_pointer(*given, -1)


@pytest.mark.parametrize("run", [draw, draw.interpreted])
def test_random_numbers_match_numpy_and_the_normal_law(run):
    state, uniforms, normals = random.stream(1, 2), np.empty(100), np.empty(20_000)
    twin = np.random.SFC64()
    twin.state = {**twin.state, "state": {"state": state.copy()}}
    run(state, uniforms, normals)
    assert uniforms.tolist() == np.random.Generator(twin).random(100).tolist()
    assert stats.kstest(normals, "norm").pvalue > 0.01
    assert abs(np.corrcoef(normals[1:], normals[:-1])[0, 1]) < 0.03


def test_a_warm_run_needs_no_numba_and_sees_an_edit_to_another_file(tmp_path):
    (tmp_path / "main.py").write_text(
        "from __future__ import annotations\nimport sys\nimport other\nfrom bayesrun.native.kernels import kernel\n"
        "@kernel\ndef run(x: int) -> int:\n    return other.shift(x)\n"
        "print(run.cached, run(1), 'numba' in sys.modules)"
    )

    def run(step):
        (tmp_path / "other.py").write_text(
            f"from bayesrun.native.kernels import helper\nSTEP = {step}\n@helper\ndef shift(x):\n    return x + STEP"
        )
        environment = {**os.environ, "BAYESRUN_CACHE": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", tmp_path / "main.py"], env=environment, text=True).split()

    assert [run(1), run(1), run(10)] == [["False", "2", "True"], ["True", "2", "False"], ["False", "11", "True"]]
