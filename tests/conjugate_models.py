"""Problems from model text, and the identity that every conjugate step must keep."""

import numpy as np

from bayesrun.algebra.evaluate import evaluate
from bayesrun.algebra.graph import Array
from bayesrun.errors import raise_all
from bayesrun.formats.files import FileLoader
from bayesrun.formats.values import from_python
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.laws import Problem
from bayesrun.model.statements.build import build
from bayesrun.syntax.parser import parse

_rng = np.random.default_rng(0)
ROWS = 24
DATA = {
    "y": _rng.normal(3, 2, ROWS),
    "x": _rng.normal(1, 1, ROWS),
    "w": _rng.uniform(0.5, 2, ROWS),
    "t": _rng.gamma(2, 1, ROWS),
    "counts": _rng.poisson(3, ROWS),
    "flips": _rng.integers(0, 2, ROWS),
    "g": np.array([1, 2, 3, 4] * 5 + [1, 1, 1, 5]),
    "h": np.array([1, 2, 3] * 8),
    "X": _rng.normal(size=(ROWS, 3)),
    "Y": _rng.normal(size=(ROWS, 2)),
    "V": np.array([[2.0, 0.6], [0.6, 1.0]]),
}


def problem_of(text, **data):
    """The names in DATA need no declaration."""
    data = DATA | data
    program = parse(text + "".join(f"\ndata {name}" for name in data), "model")
    supplied = {name: from_python(value, name) for name, value in data.items()}
    model, faults = build(Declarations(program, FileLoader(None)), supplied, Budget())
    raise_all(faults)
    return Problem(tuple(model.laws), tuple(model.potentials))


def log_density(problem, values):
    factors = (*problem.laws, *problem.potentials)
    return sum(evaluate(Array(factor.log_density()), values) for factor in factors)


def points(problem, count=5, seed=0):
    """Values inside the supports of the problem's laws, drawn from them where they are proper."""
    rng = np.random.default_rng(seed)
    values = {variable: rng.uniform(0.5, 0.9, (count, variable.size)) for variable in problem.variables}
    for law in problem.laws:
        if law.variables and law.distribution.proper and not law.observed:
            drawn = law.distribution.draw(rng, values, count, law.plate)
            for variable, slots in law.slots.items():
                values[variable][:, slots[slots >= 0]] = drawn[:, slots >= 0]
    return values


def assert_same_density(problem, updated):
    """The new problem times the constant is the old one, so normalised new laws are the true posterior."""
    values = points(updated.problem)
    gap = log_density(problem, values) - log_density(updated.problem, values)
    known = all(law.distribution.proper and law.summary is None for law in problem.laws)
    assert np.isfinite(gap).all()
    np.testing.assert_allclose(gap, updated.log_evidence() if known else gap[0], rtol=1e-9, atol=1e-7)
    defined = set()
    for law in updated.problem.laws:
        defined.update(law.variables)
        assert law.parents <= defined


def unknowns_left(problem):
    """The names of the variables that evidence bears on."""
    reached = {source for potential in problem.potentials for source in potential.term.sources}
    for law in reversed(problem.laws):
        if law.observed or reached.intersection(law.variables):
            reached |= {*law.parents, *law.variables}
    return " ".join(sorted(variable.name for variable in reached))
