"""Whole models as problems, for testing a backend with no planner in between."""

from bayesrun.algebra.build import elements
from bayesrun.algebra.graph import Array, Axis
from bayesrun.formats.files import FileLoader
from bayesrun.limits import Budget
from bayesrun.model.declarations import Declarations
from bayesrun.model.expressions.scope import Scope
from bayesrun.model.statements.build import build
from bayesrun.planner.planner import Planner
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings
from bayesrun.syntax.parser import parse, parse_expression


class Lowered:
    def __init__(self, text):
        self.model, faults = build(Declarations(parse(text, "test"), FileLoader(None)), {}, Budget())
        assert not faults
        targets = [
            Array(elements(variable, [axis]), (axis,))
            for variable in self.model.variables
            if self.model.existing(variable) is None
            for axis in [Axis(variable.size)]
        ]
        self.problem = Planner(self.model).problem(Situation(self.model.observed), targets, Settings())[0]

    def __getitem__(self, text):
        return Scope(self.model.names).number(parse_expression(text, "test")).array
