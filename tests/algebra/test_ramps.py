import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrun.algebra.arrays import covered, known
from bayesrun.algebra.build import counter
from bayesrun.algebra.extents import extent_of
from bayesrun.algebra.graph import Array, Axis, Constant
from bayesrun.algebra.rewrite import substitute

sizes, small = st.sampled_from([1, 2, 7, 700]), st.integers(-3, 3)


@settings(max_examples=150)
@given(sizes, sizes, small, small, small)
def test_arithmetic_on_counters_is_that_of_numpy(rows, columns, a, b, c):
    i, j = dims = Axis(rows), Axis(columns)
    expr = (counter(i) + c) * a + b * counter(j) - counter(i) * 2
    down, across = np.indices((rows, columns))
    expected = (down + c) * a + b * across - down * 2
    assert np.array_equal(known(Array(expr, dims)), expected)
    assert expr.extent == extent_of(expected.astype(float))
    assert np.array_equal(expr.positions, expr.values)
    places = covered(expr - expr.extent.low, dims)
    assert np.array_equal(np.sort(np.r_[places]), np.sort(expected - expected.min(), None))


@settings(max_examples=150)
@given(st.sampled_from([9, 90]), st.integers(0, 2), small, st.booleans(), st.booleans())
def test_indexing_by_counters_is_that_of_numpy(size, offset, stride, is_ramp, diagonal):
    i, j, k = Axis(size), Axis(size), Axis(3)
    matrix = (
        counter(i) * size + counter(j) if is_ramp else Constant(np.random.default_rng(0).random((size, size)), (i, j))
    )
    first = offset + 6 * (stride < 0)
    other = k if diagonal else Axis(3)
    found = substitute(matrix, {i: counter(k) * stride + first, j: counter(other) + offset})
    rows, columns = np.arange(3) * stride + first, np.arange(3) + offset
    expected = matrix.values[rows, columns] if diagonal else matrix.values[np.ix_(rows, columns)]
    assert np.array_equal(known(Array(found, (k,) if diagonal else (k, other))), expected)


def test_a_ramp_too_steep_for_whole_numbers_rounds_as_floats_do():
    axis = Axis(5000)
    assert np.array_equal(((counter(axis) * 2.0**40) * 2.0**40 + 1).values, np.arange(5000) * 2.0**80 + 1)
