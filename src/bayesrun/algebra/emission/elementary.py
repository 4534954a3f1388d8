"""The scalar operations that are written inline, without branches, so that they work on every lane at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from bayesrun.algebra.emission.instructions import Lanes
from bayesrun.algebra.operations import SLACK

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is then in the low bits
_ROUNDER_BITS = 0x4338 << 48
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LOG2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # its product with an exponent is exact
_LOG2_LOW = 1.9082149292705877e-10


def _polynomial(v: Lanes, x: str, coefficients: Sequence[float]) -> str:
    """Lowest power first. Estrin's scheme, whose steps do not wait for one another."""
    terms = [v.number(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [v.fused(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], v.mul(x, x)
    return terms[0]


def _clamp(v: Lanes, x: str, low: float, high: float) -> str:
    x = v.choose(v.test("olt", x, low), low, x)
    return v.choose(v.test("ogt", x, high), high, x)


def _split_exp(v: Lanes, x: str) -> tuple[str, str]:
    """The whole number k and the small q for which exp(x) = 2^k (1 + q)."""
    rounded = v.fused(x, 1 / math.log(2), _ROUNDER)
    k = v.sub(rounded, _ROUNDER)
    r = v.fused(k, -_LOG2_LOW, v.fused(k, -_LOG2_HIGH, x))
    series = _polynomial(v, r, [1 / math.factorial(n) for n in range(2, 14)])
    return v.integer("sub", v.to_bits(rounded), _ROUNDER_BITS), v.fused(v.mul(r, r), series, r)


def _two_to(v: Lanes, k: str) -> str:
    return v.from_bits(v.integer("shl", v.integer("add", k, 1023), 52))


def exp(v: Lanes, x: str) -> str:
    if v.width == 1:
        return v.call("exp", x)
    k, q = _split_exp(v, _clamp(v, x, -750, 710))
    half = v.integer("ashr", k, 1)  # two factors reach both the subnormal numbers and infinity
    first = _two_to(v, half)
    return v.mul(v.fused(q, first, first), _two_to(v, v.integer("sub", k, half)))


def expm1(v: Lanes, x: str) -> str:
    k, q = _split_exp(v, _clamp(v, x, -50, 710))
    half = _two_to(v, v.integer("sub", k, 1))  # 2^k itself may overflow; half of a subnormal x would underflow
    return v.choose(v.test("olt", v.abs(x), 1e-300), x, v.mul(v.fused(q, half, v.sub(half, 0.5)), 2))


def _log_ratio(v: Lanes, s: str) -> str:
    """log((1 + s) / (1 - s)), for |s| < 0.172."""
    square = v.mul(s, s)
    return v.fused(v.mul(s, square), _polynomial(v, square, [2 / n for n in range(3, 21, 2)]), v.add(s, s))


def log(v: Lanes, x: str) -> str:
    if v.width == 1:
        return v.call("log", x)
    tiny = v.test("olt", x, 2.0**-1000)
    bits = v.to_bits(v.choose(tiny, v.mul(x, 2.0**100), x))
    exponent = v.integer("ashr", v.integer("sub", bits, _ROOT_HALF_BITS), 52)
    fraction = v.from_bits(v.integer("sub", bits, v.integer("shl", exponent, 52)))
    k = v.sub(v.from_bits(v.integer("add", exponent, _ROUNDER_BITS)), v.choose(tiny, _ROUNDER + 100, _ROUNDER))
    result = v.fused(k, math.log(2), _log_ratio(v, v.div(v.sub(fraction, 1), v.add(fraction, 1))))
    result = v.choose(v.test("olt", x, math.inf), result, x)
    return v.choose(v.test("ole", x, 0), v.choose(v.test("oeq", x, 0), -math.inf, math.nan), result)


def log1p(v: Lanes, x: str) -> str:
    rounded = v.add(x, 1)
    lost = v.div(v.sub(x, v.sub(rounded, 1)), rounded)
    return v.add(log(v, rounded), v.choose(v.test("ord", lost, 0), lost, 0))


def _decay(v: Lanes, x: str) -> str:
    """exp(-|x|), and 0 in place of a subnormal number."""
    x = v.neg(v.abs(x))
    if v.width == 1:
        return exp(v, x)
    k, q = _split_exp(v, v.choose(v.test("olt", x, -709), -709, x))
    return v.fused(q, _two_to(v, k), _two_to(v, k))


def _log_sum(v: Lanes, *operands: str) -> str:
    larger, e = split_logaddexp(v, *operands)
    large = v.test("ogt", e, math.sqrt(2) - 1)
    s = v.div(v.add(e, v.choose(large, -1, 0)), v.add(e, v.choose(large, 3, 2)))
    return v.add(larger, v.add(_log_ratio(v, s), v.choose(large, math.log(2), 0)))


def inv_logit(v: Lanes, x: str) -> str:
    larger = v.div(1, v.add(_decay(v, x), 1))
    return v.choose(v.test("ogt", x, 0), larger, v.mul(_decay(v, x), larger))


def split_logaddexp(v: Lanes, x: str, y: str | None = None) -> tuple[str, str]:
    """The m and e, from 0 to 1, for which logaddexp(x, y), or softplus(x), is m + log(1 + e)."""
    if y is None:
        return v.choose(v.test("ogt", x, 0), x, 0), _decay(v, x)
    e = v.choose(v.test("oeq", x, y), 1, _decay(v, v.sub(x, y)))  # equal infinities have no difference
    return v.choose(v.test("ogt", x, y), x, y), e


def log1mexp(v: Lanes, x: str) -> str:
    return v.choose(v.test("ogt", x, -math.log(2)), log(v, v.neg(expm1(v, x))), log1p(v, v.neg(exp(v, x))))


def tanh(v: Lanes, x: str) -> str:
    e = expm1(v, v.mul(v.abs(x), -2))
    return v.call("copysign", v.div(e, v.add(e, 2)), x)


def rescaler(v: Lanes, x: str) -> str:
    factor = v.from_bits(v.integer("and", v.integer("xor", v.to_bits(x), -1), 0x7FF << 52))
    far = v.function.pure(f"or {v.flag} {v.test('olt', x, 1 / SLACK)}, {v.test('ogt', x, SLACK)}")
    if v.width > 1:
        return v.choose(far, factor, 1)
    v.store(1, cell := v.function.local("double"))
    with v.function.seldom(far):  # so that a recurrence need not wait for it
        v.store(factor, cell)
    return v.load(cell)


def power(v: Lanes, x: str, exponent: float) -> str:
    """x to a small multiple of a half."""
    if exponent < 0:
        return v.div(1, power(v, x, -exponent))
    if exponent <= 1:
        return v.call("sqrt", x) if exponent == 0.5 else x
    return v.mul(power(v, x, exponent - 1), x)


def _extreme(predicate: str) -> Callable[[Lanes, str, str], str]:
    """The lesser or greater, and NaN if either is."""
    return lambda v, x, y: v.choose(v.test("uno", x, 0), x, v.choose(v.test(predicate, x, y), x, y))


def _comparison(predicate: str) -> Callable[[Lanes, str, str], str]:
    return lambda v, x, y: v.choose(v.test(predicate, x, y), 1, v.choose(v.test("uno", x, y), math.nan, 0))


def _intrinsic(name: str) -> Callable[..., str]:
    return lambda v, *operands: v.call(name, *operands)


INLINE: dict[str, Callable[..., str]] = {
    **{function.__name__: function for function in (Lanes.add, Lanes.sub, Lanes.mul, Lanes.div, Lanes.neg, Lanes.abs)},
    **{function.__name__: function for function in (exp, expm1, log, log1p, inv_logit, log1mexp, tanh)},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "sin", "cos", "atan", "pow")},
    **{name: _comparison("o" + name) for name in ("lt", "le", "eq")},
    **dict.fromkeys(("min", "and"), _extreme("olt")),
    **dict.fromkeys(("max", "or"), _extreme("ogt")),
    **dict.fromkeys(("softplus", "logaddexp"), _log_sum),
    "rescaler": rescaler,
    "not": lambda v, x: v.sub(1, x),
    "weigh": lambda v, x, y: v.choose(v.test("oeq", x, 0), 0, v.mul(x, y)),
    "finite_or_zero": lambda v, x: v.choose(v.test("olt", v.abs(x), math.inf), x, 0),
}
