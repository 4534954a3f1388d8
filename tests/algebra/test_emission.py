import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesrun.algebra import build as b
from bayesrun.algebra.arrays import matrix_function
from bayesrun.algebra.emission.density import compile_density
from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array, Axis, Constant, Piece, Recurrence, Variable
from bayesrun.algebra.operations import SCALAR
from bayesrun.errors import Declined
from bayesrun.native import machine


def check(expr, variables, point, tolerance=2e-6):
    """The value against NumPy's, and the gradient against central differences of that."""
    point, steps = np.asarray(point, float), 1e-6 * np.eye(len(point))
    batch = np.vstack([point, point + steps, point - steps])
    parts = np.split(batch, np.cumsum([variable.size for variable in variables])[:-1], axis=1)
    values = evaluate(Array(expr), dict(zip(variables, parts, strict=True)))
    above, below = values[1:].reshape(2, -1)
    density = compile_density(expr, variables)
    density(np.full(len(point), np.nan))  # nothing may be left over from an earlier call
    value, gradient = density(point)
    assert value == pytest.approx(values[0], rel=1e-11, abs=1e-11)
    assert gradient == pytest.approx((above - below) / 2e-6, rel=tolerance, abs=tolerance * (1 + abs(value) / 100))


def vector(size, name="x"):
    variable, axis = Variable(name, size), Axis(size)
    return variable, axis, b.elements(variable, [axis])


def uniform(*shape, low=0.1, high=0.9):
    return np.random.default_rng(sum(shape)).uniform(low, high, shape)


ARITY = {"log_beta_lower": 3} | dict.fromkeys(
    ("add", "sub", "mul", "div", "pow", "min", "max", "logaddexp", "weigh", "log_gamma_lower", "log_gamma_upper"), 2
)
TESTS = ("lt", "le", "eq", "and", "or", "not", "finite_or_zero")


@pytest.mark.parametrize("operation", [name for name in SCALAR if name not in TESTS])
def test_every_operation_as_a_vector_and_as_a_scalar(operation):
    variables, axis = [Variable("x", 11) for _ in range(ARITY.get(operation, 1))], Axis(11)
    sign = -1 if operation == "log1mexp" else 1
    together = b.apply(operation, *(sign * b.elements(variable, [axis]) for variable in variables))
    alone = b.apply(operation, *(sign * b.take(variable, 3) for variable in variables))
    check(b.total(together * b.counter(axis), axis) + alone, variables, uniform(11 * len(variables)))


def elementwise(operation, size, arity=1):
    """Reads the operation's results back as the gradient with respect to their weights."""
    variables, axis = [Variable("x", size) for _ in range(arity + 1)], Axis(size)
    weights, *operands = (b.elements(variable, [axis]) for variable in variables)
    density = compile_density(b.total(weights * b.apply(operation, *operands), axis), variables)
    return lambda *columns: density(np.concatenate([np.ones(size), *columns]))[1][:size]


MAGNITUDES = np.concatenate([10 ** uniform(300, low=-20, high=3), [0, 5e-324, 1e-310, 1, 709.5, 720, 1e300, np.inf]])
EXTREMES = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.nan]])


@pytest.mark.parametrize(
    "operation", ["exp", "expm1", "log", "log1p", "tanh", "softplus", "inv_logit", "log1mexp", "Phi", "log_Phi"]
)
def test_functions_keep_their_relative_accuracy_over_the_whole_range(operation):
    with np.errstate(all="ignore"):
        expected = SCALAR[operation](EXTREMES)
    tolerance = 1e-12 if "Phi" in operation else 1e-14
    assert elementwise(operation, len(EXTREMES))(EXTREMES) == pytest.approx(expected, tolerance, 1e-307, nan_ok=True)


@pytest.mark.parametrize("operation", ["lt", "le", "eq", "min", "max", "logaddexp", "weigh"])
def test_infinite_and_missing_operands_are_treated_as_numpy_treats_them(operation):
    x, y = (grid.ravel() for grid in np.meshgrid(*[[-np.inf, -1, 0, 2, np.inf, np.nan]] * 2))
    with np.errstate(all="ignore"):
        assert elementwise(operation, 36, 2)(x, y) == pytest.approx(SCALAR[operation](x, y), nan_ok=True)


@pytest.mark.parametrize("size", [1, 3, 5003])
@pytest.mark.parametrize("centre", [-60, 0, 800])
def test_sums_of_softplus_and_logaddexp_keep_their_relative_accuracy(size, centre):
    x, axis, each = vector(size)
    point, other = centre + uniform(size, low=-1), np.resize([-np.inf, 0, centre], size)
    expr = b.total(-b.softplus(each), axis), b.total(b.logaddexp(each, Constant(other, (axis,))), axis)
    expected = -np.logaddexp(point, 0).sum(), np.logaddexp(point, other).sum()
    assert [compile_density(total, [x])(point)[0] for total in expr] == pytest.approx(expected, rel=1e-12, abs=0)


def test_special_functions_match_scipy_far_out():
    x = np.concatenate([10 ** uniform(60, low=-8, high=8), -uniform(20, high=30)])
    assert elementwise("lgamma", 80)(x) == pytest.approx(special.gammaln(x), 1e-13, 1e-13)
    assert elementwise("digamma", 80)(x) == pytest.approx(special.digamma(x), 1e-10)
    p = np.concatenate([10 ** uniform(40, low=-300, high=0), uniform(37), [0, 1, 2]])
    assert elementwise("probit", 80)(p) == pytest.approx(special.ndtri(p), 1e-12, nan_ok=True)
    a, c, x = 10 ** uniform(3, 80, low=-2, high=1.8)
    assert elementwise("log_gamma_lower", 80, 2)(a, x) == pytest.approx(np.log(special.gammainc(a, x)), 1e-10)
    assert elementwise("log_gamma_upper", 80, 2)(a, x) == pytest.approx(np.log(special.gammaincc(a, x)), 1e-10)
    p = x / (1 + x)
    assert elementwise("log_beta_lower", 80, 3)(a, c, p) == pytest.approx(np.log(special.betainc(a, c, p)), 1e-10)


def random_graph(random, variables, axes):
    def position(variable):
        own = tuple(axis for axis in axes if random.random() < 0.4)
        shape = [axis.size for axis in own]
        if random.random() < 0.5 and math.prod(shape) <= variable.size:
            return b.flat_position([b.counter(axis) for axis in own[::-1]], shape[::-1])
        return Constant(random.integers(variable.size, size=shape), own)

    def pick():
        return nodes[-min(random.geometric(0.3), len(nodes))]

    nodes = [b.take(variable, position(variable)) for variable in variables * 2]
    for _ in range(14):
        x, y, axis, variable = pick(), pick(), random.choice(axes), random.choice(variables)
        data = Constant(random.normal(size=axis.size), (axis,))
        operation = random.choice(["sum", "sum", "max", "logsumexp"])
        flags = Constant(random.integers(3, size=axis.size), (axis,))
        choices = [
            x + y * data,
            b.apply("tanh", x * y),
            b.logaddexp(x, data) / (2 + y**2),
            x - b.take(variable, position(variable)),
            b.reduce(operation, x + y, axis),
            b.reduce("prod", 0.5 + b.inv_logit(x), axis),
            b.where(x > 0.1, b.log(x), y),
            b.select(flags, [x, 2, y]),
            y + b.take(variable, b.floor(b.inv_logit(x + 0.123) * (variable.size - 0.5))),
            matrix_function(random.choice(["cumsum", "table"]), Array(x, (axis,))).expr,
        ]
        nodes.append(choices[random.integers(len(choices))])
    return sum(b.total(b.apply("tanh", node / 4), *node.axes) for node in nodes[-5:])


@given(st.integers(0, 10**6), st.lists(st.sampled_from([1, 2, 3, 5, 8, 13]), min_size=1, max_size=3))
def test_random_graphs(seed, sizes):
    random, variables = np.random.default_rng(seed), [Variable("a", 1), Variable("b", 4), Variable("c", 40)]
    check(random_graph(random, variables, [Axis(size) for size in sizes]), variables, random.normal(size=45), 1e-5)


def test_a_branch_not_taken_leaves_no_trace():
    x, axis, each = vector(9)
    scale = b.take(x, 0)
    roots = matrix_function("cholesky", Array(each, (Axis(1), Axis(1)))).expr
    roots = b.total(roots, *(other for other in roots.axes if other is not axis))
    hidden = b.where(b.log(each) > -1, b.sqrt(each * scale), roots) / each
    check(b.total(b.where(each > 0, hidden, each * scale), axis), [x], [2, -1, 0.2, 3, -4, 1, 0.1, -2, 5])


@pytest.mark.parametrize("point", [[2, 3], [-1, -3]])
def test_a_test_of_the_total(point):
    x, axis, each = vector(2)
    check(b.where(b.total(each, axis) > 0, b.total(b.log(each), axis), -7), [x], point)


def test_zero_factors_impossible_components_and_zero_distances():
    x, axis, each = vector(10)
    impossible = Constant([-np.inf, 0] * 5, (axis,))
    distance = b.sqrt(Constant([0, 1] * 5, (axis,)) * b.exp(each))
    expr = b.reduce("prod", each, axis) + b.reduce("logsumexp", each + impossible, axis) + b.total(distance, axis)
    check(expr, [x], [0, *uniform(9, high=2)])
    check(expr, [x], [0, 0, *uniform(8)])


def test_a_position_outside_its_source_is_missing():
    x, y = Variable("x", 2), Variable("y", 2)
    density = compile_density(b.take(x, b.floor(b.take(y, 0))) + b.lookup(np.ones(9), b.floor(b.take(y, 1))), [x, y])
    assert density([5, 6, 1, 8])[0] == 7
    assert all(math.isnan(density([5, 6, *at])[0]) for at in ([2, 0], [-1, 0], [0, 9], [0, -1e300], [np.nan, 0]))


@pytest.mark.parametrize("size", [1, 3, 10])
def test_batches_of_matrix_functions(size):
    x, batch, rows, columns = Variable("x", 2 * size * size), Axis(2), Axis(size), Axis(size)
    matrix = b.elements(x, [batch, rows, columns]) + size * b.equal(b.counter(rows), b.counter(columns))
    factor = matrix_function("cholesky", Array(matrix, (rows, columns)))
    inverse = matrix_function("invert_lower", factor)
    weights = Constant(uniform(size, size), (rows, columns))
    check(b.total(weights * (factor.expr + b.exp(5 * inverse.expr)), batch, rows, columns), [x], uniform(x.size))


@pytest.mark.parametrize("states", [2, 3, 11])
def test_the_forward_pass_of_a_hidden_chain(states):
    length, moves, means = 6, Variable("moves", states**2), Variable("means", states)
    first, later, previous = Axis(states), Axis((length - 1) * states), Axis(states)
    time, state = (Constant(part, (later,)) for part in np.divmod(np.arange(later.size), states))
    forward = Recurrence(length * states)
    arrival = b.take(forward, time * states + b.counter(previous)) + b.take(moves, b.counter(previous) * states + state)
    step = b.reduce("logsumexp", arrival, previous) - (b.take(means, state) - time) ** 2
    pieces = [
        Piece(first, np.arange(states), b.elements(means, [first])),
        Piece(later, states + np.arange(later.size), step),
    ]
    forward.close(pieces, np.array([(k, i) for k, piece in enumerate(pieces) for i in range(piece.axis.size)]))
    end = b.reduce("logsumexp", b.take(forward, later.size + b.counter(first)), first)
    check(end, [moves, means], uniform(states**2 + states))


def test_a_matrix_function_of_an_unfinished_recurrence_is_declined():
    x, axis, each = vector(3)
    steps, earlier = Recurrence(2), Axis(1)
    running = matrix_function("cumsum", Array(b.take(steps, 0) * each, (axis,))).expr
    pieces = [Piece(earlier, np.array([0]), b.take(x, 0)), Piece(earlier, np.array([1]), b.total(running, axis))]
    steps.close(pieces, np.array([[0, 0], [1, 0]]))
    with pytest.raises(Declined, match="recursive definition"):
        compile_density(b.take(steps, 1), [x])


def test_recurrences_that_interleave_read_their_start_and_feed_one_another():
    x, axis, each = vector(12)
    one, time, both = Axis(1), b.counter(axis), Recurrence(25)
    even = b.apply("tanh", b.take(both, 2 * time) * each) + b.take(both, 0) ** 2
    odd = b.take(both, 2 * time + 1) * b.take(x, 1) + b.where(time > 0, b.take(both, b.maximum(2 * time - 1, 0)), 1)
    pieces = [
        Piece(one, np.array([0]), b.take(x, 0)),
        Piece(axis, np.arange(1, 25, 2), even),
        Piece(axis, np.arange(2, 25, 2), odd),
    ]
    both.close(pieces, np.array([(0, 0), *((k, i) for i in range(12) for k in (1, 2))]))
    running = Recurrence(13)
    step = Piece(axis, np.arange(1, 13), b.take(running, time) / 2 + b.take(both, 2 * time))
    running.close([Piece(one, np.array([0]), b.ONE), step], np.array([(0, 0), *((1, i) for i in range(12))]))
    check(b.total(b.take(running, time + 1) * each, axis) + b.take(both, 24), [x], uniform(12))


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_recurrences_with_any_lags_in_a_regular_or_irregular_order(seed, count, regular):
    random, (x, _, _), start, size = np.random.default_rng(seed), vector(3), 15, 60
    owners = np.arange(size) % count if regular else random.integers(count, size=size)
    series, first = Recurrence(start + size), Axis(start)
    pieces, rows = [Piece(first, np.arange(start), b.counter(first) * b.take(x, 0) / 9)], np.zeros(size, int)
    for owner in range(count):
        steps = np.flatnonzero(owners == owner)
        axis, rows[steps] = Axis(len(steps)), np.arange(len(steps))
        near, far = (b.take(series, Constant(start + steps - lag, (axis,))) for lag in random.integers(1, start, 2))
        pieces.append(Piece(axis, start + steps, b.apply("sin", near) * b.take(x, 1) + far * b.take(x, 2) / 2))
    series.close(pieces, np.array([*((0, i) for i in range(start)), *zip(owners + 1, rows, strict=True)]))
    check(b.total(b.elements(series, [every := Axis(series.size)]) ** 2, every), [x], uniform(3))


def test_a_long_recurrence_that_reads_one_element_twice():
    (x, _, _), one, axis, series = vector(1), Axis(1), Axis(5000), Recurrence(5001)
    step = b.take(series, b.counter(axis)) * b.take(x, 0) + b.apply("sin", b.take(series, b.counter(axis))) / 3 + 1
    pieces = [Piece(one, np.array([0]), b.ONE), Piece(axis, np.arange(1, 5001), step)]
    series.close(pieces, np.array([(0, 0), *((1, i) for i in range(5000))]))
    check(b.take(series, 5000), [x], [0.4])


def test_an_infinite_slope_in_an_unused_part_of_a_recurrence_leaves_no_trace():
    (x, _, _), one, axis, series = vector(1), Axis(1), Axis(5), Recurrence(6)
    step = b.take(series, b.counter(axis)) * Constant([2, 3, np.inf, 1, 1], (axis,))
    pieces = [Piece(one, np.array([0]), b.take(x, 0)), Piece(axis, np.arange(1, 6), step)]
    series.close(pieces, np.array([(0, 0), *((1, i) for i in range(5))]))
    assert compile_density(b.take(series, 2), [x])([1.0])[1].tolist() == [6]


def regression(rows, seed):
    random, axis, columns = np.random.default_rng(seed), Axis(rows), Axis(12)
    effects, slopes = Variable("effects", 7), Variable("slopes", 12)
    design = Constant(random.normal(size=(rows, 12)), (axis, columns))
    eta = b.take(effects, Constant(random.integers(7, size=rows), (axis,))) + b.total(
        design * b.elements(slopes, [columns]), columns
    )
    outcome = Constant(random.integers(2, size=rows), (axis,))
    return b.total(outcome * eta - b.softplus(eta), axis) * random.uniform(), [effects, slopes]


def test_the_code_depends_neither_on_the_data_nor_in_length_on_their_size(monkeypatch):
    texts, load = [], machine.load
    monkeypatch.setattr(machine, "load", lambda key, *rest: texts.append(key) or load(key, *rest))
    for rows, seed in ((101, 1), (101, 2), (5001, 3)):
        check(*regression(rows, seed), uniform(19))
    assert texts[0] == texts[1] and texts[2].count("\n") == texts[0].count("\n")


def test_narrower_vectors_give_the_same_answer(monkeypatch):
    features = [name for name in machine.processor_features() if name != "avx512f"]
    monkeypatch.setattr(machine, "processor_features", lambda: features)
    check(*regression(37, 0), uniform(19))


@pytest.mark.parametrize("order", [np.sort, np.flip, lambda groups: groups[0] + np.arange(len(groups)) % 2])
def test_rows_that_come_in_runs_or_at_random_add_into_their_groups(order):
    x, rows, columns = Variable("x", 30), Axis(203), Axis(3)
    group = Constant(order(np.random.default_rng(0).integers(2, 9, rows.size)), (rows,))
    wave = b.apply("sin", b.counter(rows) * b.take(x, group) / 100) * b.take(x, 3 * group + b.counter(columns))
    check(b.total(wave, rows, columns), [x], uniform(30))


def test_inputs_change_without_new_code_and_have_no_gradient():
    x, axis, each = vector(9)
    weights = Variable("weights", 9)
    weight = b.elements(weights, [axis])
    density = compile_density(b.total(each * weight, axis) + b.reduce("logsumexp", weight, axis), [x], [weights])
    first, second = (density.given({weights: values}) for values in (np.zeros(9), np.arange(9)))
    assert second(np.ones(9))[1].tolist() == list(range(9))
    assert first(np.ones(9))[0] == pytest.approx(math.log(9))


def test_a_pickled_density_keeps_its_data_inputs_and_kernels():
    x, axis, each = vector(9)
    weights, data = Variable("weights", 9), uniform(9)
    expr = b.total(b.lgamma(each) * b.elements(weights, [axis]) * Constant(data, (axis,)), axis)
    density = pickle.loads(pickle.dumps(compile_density(expr, [x], [weights]).given({weights: np.arange(9)})))
    assert density(data)[1] == pytest.approx(special.digamma(data) * np.arange(9) * data)


def test_threads_share_a_density():
    density, points = compile_density(*regression(2000, 0)), uniform(200, 19)
    with ThreadPoolExecutor(4) as pool:
        assert [value for value, _ in pool.map(density, points)] == [density(point)[0] for point in points]
