"""Choose each `Jeffreys()` prior from the part that its parameter plays in the other laws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bayesrun.algebra.affine import affine
from bayesrun.algebra.build import number
from bayesrun.algebra.graph import Expr, Select, Source, Take
from bayesrun.algebra.terms import factor
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.continuous import Uniform
from bayesrun.distributions.family import Family
from bayesrun.distributions.improper import Jeffreys
from bayesrun.distributions.signature import Role
from bayesrun.errors import ModelError, listing, try_each
from bayesrun.model.laws import Law

_HINT = "it serves a location, a scale, a probability or a Poisson rate; otherwise name a prior, such as `Flat()`"


def resolve_jeffreys(laws: Sequence[Law]) -> list[Law]:
    def resolved(law: Law) -> Law:
        if not isinstance(law.distribution, Jeffreys):
            return law
        return Law(law.name, law.plate, law.value, law.distribution.resolve(_role(law, laws)), law.span)

    return try_each(resolved, laws)


def _role(prior: Law, laws: Sequence[Law]) -> Role:
    variable = prior.variable
    if variable is None:
        raise ModelError("`Jeffreys()` is a prior, and cannot give rise to data", prior.span, "name a distribution")
    roles: dict[Role | None, str] = {}
    for law in laws:
        if variable in law.parents:
            for role, place in _uses(law.distribution, variable):
                roles[role] = f"{place} of `{law.name}`"
    if None in roles:
        fault = f"its part in {roles[None]} is not one that has a standard prior"
    elif len(roles) > 1:
        fault = "it is " + listing(f"a {role} in {place}" for role, place in roles.items())
    elif not roles:
        fault = "no likelihood mentions it"
    else:
        return next(role for role in roles if role)
    raise ModelError(f"`Jeffreys()` cannot be chosen for `{prior.name}`: {fault}", prior.span, _HINT)


def _uses(distribution: Distribution, variable: Source) -> Iterator[tuple[Role | None, str]]:
    """The role of each use of the variable, None where it has none, and words for the place."""
    if isinstance(distribution, Family):
        for name, argument in distribution.arguments.items():
            role = distribution.signature.parameters[name].role
            if isinstance(distribution, Uniform) and number(distribution["lower"]) == 0:
                role = "scale"
            for branch in _branches(argument.expr, variable):
                yield role if _plays(branch, variable, role) else None, f"the `{name}`"
        return
    inner = {expr for part in distribution.parts() for expr in part.expressions()}
    if any(variable in expr.sources for expr in distribution.expressions() if expr not in inner):
        yield None, f"the {distribution.name} distribution"
    for part in distribution.parts():
        yield from _uses(part, variable)


def _branches(expr: Expr, variable: Source) -> Iterator[Expr]:
    if isinstance(expr, Select) and variable not in expr.index.sources:
        for option in expr.options:
            yield from _branches(option, variable)
    elif variable in expr.sources:
        yield expr


def _plays(expr: Expr, variable: Source, role: Role | None) -> bool:
    """Whether the variable takes on the role of the argument `expr`, so that its prior is the same."""
    if role == "scale":
        powers = factor(expr, {variable}, {variable}).powers
        match powers:
            case ((Take(source=source), _),):
                return source is variable
            case ((Select() as choice, _),):
                return all(
                    _plays(branch, variable, role) for branch in _branches(choice, variable) if branch is not choice
                )
        return False
    form = affine(expr, {variable})
    if form is None or role == "location":
        return form is not None
    if len(form.entries) != 1 or form.entries[0].summed:
        return False
    line = number(form.offset), number(form.entries[0].coefficient)
    return line[0] == 0 if role == "rate" else role == "probability" and line in ((0, 1), (1, -1))
