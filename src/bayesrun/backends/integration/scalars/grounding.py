"""Reduce a question to the few dimensions that it depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from operator import and_, or_

import numpy as np

from bayesrun.algebra.affine import affine
from bayesrun.algebra.arrays import stack
from bayesrun.algebra.build import ONE, ZERO, apply, lift, lookup, select, sqrt, take, total
from bayesrun.algebra.graph import Apply, Array, Constant, Expr, Reduce, Source, Take, Variable
from bayesrun.algebra.operations import Floats
from bayesrun.algebra.rewrite import Replacement, rebuild, substitute, transform
from bayesrun.algebra.terms import add_up
from bayesrun.backends.integration.elements import on_rows
from bayesrun.backends.integration.formulas.closed import gaussian_spreads
from bayesrun.backends.integration.formulas.conversions import compounded, student_mixing
from bayesrun.backends.integration.formulas.linear import Linear
from bayesrun.backends.integration.formulas.vectors import component
from bayesrun.backends.integration.scalars.blocks import Names, Noise, normal_noise, share_of, shares
from bayesrun.backends.integration.scalars.ground import Ground, affine_nodes, put, value_of
from bayesrun.backends.integration.scalars.solving import COMPARISONS
from bayesrun.distributions.base import Distribution
from bayesrun.distributions.categorical import Categorical, Dirichlet
from bayesrun.distributions.continuous import Normal, StudentT
from bayesrun.distributions.mixtures import Choice, Mixture
from bayesrun.distributions.multivariate import MultivariateNormal
from bayesrun.errors import Declined
from bayesrun.model.laws import Law

MOST_NUMBERS = 32
_MOST_UNROLLED = 8
_PAIRWISE = {"sum": "add", "prod": "mul", "max": "max", "logsumexp": "logaddexp"}
STANDARD = Normal(mean=0.0, sd=1.0)


def ground(linear: Linear, names: Names, question: Ground) -> Ground:
    """`question` has no laws of its own, and reads the model's variables."""
    return _compound(_merge_normals(_Grounder(linear, names).ground(question)))


def _plainer(node: Expr, children: list[Expr]) -> Expr:
    """Compare single differences with zero, and write out short reductions."""
    if isinstance(node, Apply) and node.operation in COMPARISONS:
        return _comparison(node.operation, *children)
    if isinstance(node, Reduce) and node.axis.size <= _MOST_UNROLLED:
        items = (substitute(children[0], {node.axis: lift(place)}) for place in range(node.axis.size))
        return reduce(partial(apply, _PAIRWISE[node.operation]), items)
    return rebuild(node, children)


def _comparison(operation: str, left: Expr, right: Expr) -> Expr:
    if operation == "eq" and (left in _rivals(right) or right in _rivals(left)):
        best, rivals = (left, right) if left in _rivals(right) else (right, left)
        return reduce(and_, (_comparison("le", rival, best) for rival in _rivals(rivals) if rival is not best), ONE)
    if operation != "eq" and len(_rivals(left)) > 1:
        return reduce(and_, (_comparison(operation, rival, right) for rival in _rivals(left)))
    if operation != "eq" and len(_rivals(right)) > 1:
        return reduce(or_, (_comparison(operation, left, rival) for rival in _rivals(right)))
    return apply(operation, left - right, 0) if left.sources and right.sources else apply(operation, left, right)


def _rivals(x: Expr) -> list[Expr]:
    """What it is the greatest of."""
    if isinstance(x, Apply) and x.operation == "max":
        return [rival for child in x.children for rival in _rivals(child)]
    return [x]


class _Grounder:
    """Affine functions of a Gaussian or a Dirichlet block wait as placeholders, until all of them are known."""

    def __init__(self, linear: Linear, names: Names) -> None:
        self._linear, self._elements, self._names = linear, linear.elements, names
        self._laws: dict[Variable, Distribution] = {}
        self._normals: list[Expr] = []
        self._shares: dict[tuple[Law, int], list[Expr]] = defaultdict(list)
        self._rows: set[tuple[Law, int]] = set()
        self._defined: dict[Expr, Expr] = {}
        self._done: dict[Expr, Expr] = {}
        self._blocks = [
            {v for law in self._elements.laws if isinstance(law.distribution, kind) for v in law.variables}
            for kind in (Normal | MultivariateNormal, Dirichlet)
        ]
        self._read = Replacement({source: partial(self._reader, source) for source in self._elements.ids})

    def ground(self, question: Ground) -> Ground:
        log_weight = self._rewrite(question.log_weight)
        condition, target, partner = (
            self._rewrite(transform(expr, lambda node: None if node.sources else node, _plainer))
            for expr in (question.condition, question.target, question.partner)
        )
        mean, noises = self._noises()
        values: dict[Variable, Expr] = {}
        for (law, row), nodes in self._shares.items():
            found, laws = shares(self._linear, self._names, law, row, nodes)
            values |= {self._names[node]: value for node, value in zip(nodes, found, strict=True)}
            self._laws |= laws
        result = Ground(self._laws, target, log_weight, condition, partner)
        values |= self._normal_values(mean, noises, result)
        for _ in noises:  # a scale may read a placeholder
            values = {variable: put(values)(value) for variable, value in values.items()}
        return result.map(put(values))

    def _noises(self) -> tuple[Floats, list[Noise]]:
        """The means of the Normals that wait, and their noise."""
        mean, noises = np.empty(0), list[Noise]()
        while len(mean) < len(self._normals):  # a scale may depend on further Normals
            mean, noises = normal_noise(self._linear, self._names, stack([Array(x) for x in self._normals]))
            noises = [noise._replace(scale=self._rewrite(noise.scale)) for noise in noises]
        for law, row, mixing in (noise.matrix for noise in noises if noise.matrix):
            self._claim(law, row)
            self._laws[self._names[law, row]] = mixing
        return mean, noises

    def _normal_values(self, mean: Floats, noises: Sequence[Noise], model: Ground) -> dict[Variable, Expr]:
        """Each Normal that waits, as a sum of independent numbers."""
        sums = list(map(lift, mean.tolist()))
        for noise in noises:
            others = (*model.roots, *(other.scale for other in noises if other is not noise))
            alone = all(noise.scale.sources.isdisjoint(other.sources) for other in others)
            columns = list(_columns(noise.cov))
            variables = [self._names["noise", self._normals[pivot], noise.scale] for pivot, _ in columns]
            draws = self._draws(variables, noise.scale, model.closed(noise.scale) if alone else None)
            for draw, (_, column) in zip(draws, columns, strict=True):
                sums = [so_far + weight * draw for so_far, weight in zip(sums, column.tolist(), strict=True)]
        return {self._names[node]: value for node, value in zip(self._normals, sums, strict=True)}

    def _draws(self, variables: Sequence[Variable], scale: Expr, law: Distribution | None) -> Iterator[Expr]:
        """Normals of variance `scale`. With `law` integrated out they are Student t, each given the earlier ones."""
        mixing = student_mixing(law)
        squares = ZERO
        for count, variable in enumerate(variables):
            if mixing is None:
                self._laws[variable] = STANDARD
                yield sqrt(scale) * value_of(variable)
            else:
                df, spread = mixing
                self._laws[variable] = StudentT(df=df + count, loc=0.0, scale=1.0)
                draw = sqrt((df * spread**2 + squares) / (df + count)) * value_of(variable)
                squares = squares + draw**2
                yield draw

    def _rewrite(self, expr: Expr) -> Expr:
        nodes = set[Expr]().union(*(affine_nodes([expr], block, known_weights=True) for block in self._blocks))

        def settle(node: Expr) -> Expr | None:
            if not node.sources:
                return node
            return self._placeholder(node) if node in nodes and not node.axes else None

        return self._read(transform(expr, settle, done=self._done))

    def _placeholder(self, node: Expr) -> Expr | None:
        loadings = self._linear.loadings(Array(node))
        if loadings is None:
            return None
        if not loadings.blocks:
            return lift(float(loadings.mean[0]))
        if gaussian_spreads(self._linear, loadings):
            waiting = self._normals
        elif row := share_of(loadings):
            waiting = self._shares[row]
        else:
            return None
        if node not in waiting:
            self._count(len(waiting))
            waiting.append(node)
        return value_of(self._names[node])

    def _count(self, numbers: int) -> None:
        if numbers >= MOST_NUMBERS:
            raise Declined("the answer depends on too many unknowns")

    def _claim(self, law: Law, row: int) -> None:
        if law.value.dims and (law, row) in self._rows:
            raise Declined(f"the answer depends on several elements of `{law.name}`")
        self._count(len(self._rows))
        self._rows.add((law, row))

    def _reader(self, source: Source, position: Expr) -> Expr:
        places = np.unique(position.positions) if isinstance(position, Constant) else np.arange(source.size)
        places = places[(places >= 0) & (places < source.size)]
        places = places[self._elements.ids[source][places] >= 0]
        self._count(len(places))
        options = [self._element(source, place) for place in places.tolist()] or [ZERO]
        index = np.zeros(source.size)
        index[places] = np.arange(len(places))
        return select(position if len(places) == source.size else lookup(index, position), options)

    def _element(self, source: Source, place: int) -> Expr:
        node = take(source, place)
        if node in self._defined:
            return self._defined[node]
        found = self._elements.locate(source, lift(place))
        assert found is not None
        law, row, within = found[0], int(found[1]), int(found[2])
        if any(source in block for block in self._blocks) and (waiting := self._placeholder(node)) is not None:
            return waiting
        self._claim(law, row)
        whole = on_rows(law, lift(row))
        d = component(whole, *(Constant(i) for i in np.unravel_index(within, whole.shape))) if whole.shape else whole
        if d is None:
            raise Declined(f"`{law.name}` follows `{whole.name}`")
        self._defined[node] = self._define(node, d.map(self._rewrite))
        return self._defined[node]

    def _define(self, key: Hashable, d: Distribution) -> Expr:
        """A mixture gets a label, and atoms are kept apart from densities."""
        if isinstance(d, Mixture):
            d = Choice(self._define((key, "label"), Categorical(p=d.weights)) - 1, d.components)
        if d.support.kind != "mixed":
            self._laws[self._names[key]] = d
            return value_of(self._names[key])
        if not isinstance(d, Choice):
            raise Declined(f"`{d.name}` has both atoms and a density")
        return select(d.index, [self._define((key, place), option) for place, option in enumerate(d.options)])


def _columns(cov: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The columns of a Cholesky factor that are not zero, each with its pivot."""
    rest = cov.copy()
    for pivot in range(len(cov)):
        if rest[pivot, pivot] > 1e-14 * cov[pivot, pivot]:
            column = np.where(np.arange(len(cov)) < pivot, 0, rest[pivot] / np.sqrt(rest[pivot, pivot]))
            rest -= np.outer(column, column)
            yield pivot, column


def _as_normal(d: Distribution) -> tuple[Expr, Expr] | None:
    if isinstance(d, Choice) and all(options := [_as_normal(option) for option in d.options]):
        means, sds = zip(*filter(None, options), strict=True)
        return select(d.index, means), select(d.index, sds)
    return (d["mean"], d["sd"]) if isinstance(d, Normal) else None


def _merge_normals(model: Ground) -> Ground:
    """Standard Normals that only one affine function reads become one, whatever its coefficients depend on."""
    normals = [variable for variable, d in model.laws.items() if _as_normal(d)]
    if len(normals) < 2:
        return model
    for variable in normals:
        mean, sd = _as_normal(model.laws[variable]) or (ZERO, ONE)
        if (mean, sd) != (ZERO, ONE):
            model = model._replace(laws=model.laws | {variable: STANDARD})
            model = model.map(put({variable: mean + sd * value_of(variable)}))
    standard = set[Source](normals)
    nodes = affine_nodes(model.roots, standard, known_weights=False)
    readers: dict[Source, set[Expr]] = defaultdict(set)

    def note(node: Expr) -> Expr | None:
        if node in nodes and sum(child in nodes for child in node.children) == 1:
            return None  # a shift or a multiple, of something that others may share
        if node in nodes:
            for variable in node.sources & standard:
                readers[variable].add(node)
        elif isinstance(node, Take) and node.source.inputs:
            standard.difference_update(node.sources)
        return node if node in nodes else None

    for root in model.roots:
        transform(root, note, lambda node, _: node)
    merged: dict[Expr, Expr] = {}
    for node in set[Expr]().union(*readers.values()):
        own = [variable for variable in normals if variable in standard and readers[variable] == {node}]
        if len(own) > 1 and not node.axes and (line := affine(node, set(own))):
            slopes: dict[Source, Expr] = defaultdict(lambda: ZERO)
            for entry in line.entries:
                slopes[entry.variable] += total(entry.coefficient, *entry.summed)
            merged[node] = line.offset + sqrt(add_up(slope**2 for slope in slopes.values())) * value_of(own[0])
    return model.map(lambda expr: transform(expr, merged.get))


def _compound(model: Ground) -> Ground:
    """Integrate out each parent that has one child and no other use, where that leaves a named distribution."""
    for variable in list(model.laws):
        if (d := model.laws.get(variable)) and d.sources:
            others = model._replace(laws={other: law for other, law in model.laws.items() if other is not variable})
            alone = all(d.sources.isdisjoint(root.sources) for root in others.roots)
            if alone and (simpler := compounded(d, model.closed)):
                model = model._replace(laws=model.laws | {variable: simpler}).pruned()
    return model
