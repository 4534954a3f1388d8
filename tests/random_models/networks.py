"""Discrete networks, and networks of discrete and Gaussian nodes, answered by listing every joint state."""

import itertools

import numpy as np
from random_models.cases import Case, Near, Query, Unsure, between, literal, pick, rounded, some, units
from random_models.laws import Law
from random_models.worlds import Quantity, Worlds, linear_gaussian, questions

EXACT_ON_NETWORKS = ("enumeration", "elimination", "junction_tree")
SAMPLERS_OF_NETWORKS = ("forward", "rejection", "likelihood_weighting", "importance", "gibbs")


def probabilities(rng, size, harsh):
    """A row of a table. A harsh one may have zeros and tiny entries."""
    row = rng.dirichlet(np.ones(size)) + 0.02
    if harsh and rng.random() < 0.5:
        row[some(rng, range(size), rng.integers(1, size))] = pick(rng, [0, 0, 1e-4, 1e-12, 1e-170])
    return row / row.sum()


class Network:
    """Discrete nodes, with `states[i]` the state of node i in each world."""

    def __init__(self, rng, count):
        self.rng, self.sizes, self.harsh = rng, rng.integers(2, 4, count), rng.random() < 0.4
        self.states = np.indices(self.sizes).reshape(count, -1)
        self.statements, self.terms, self.conditions, self.fixed = [], [], [], set()
        for node, size in enumerate(self.sizes):
            self.statements.append(f"node $N{node}: {{{', '.join(f's{state}' for state in range(size))}}}")
            parents = some(rng, range(node), rng.integers(0, 4))
            rows = [probabilities(rng, size, self.harsh) for _ in range(self.sizes[parents].prod())]
            self.statements.append(self.table(f"$N{node}", parents, [literal(row)[1:-1] for row in rows]))
            self.terms.append(np.log(np.array(rows)[self.row(parents), self.states[node]]))

    def row(self, parents):
        return np.ravel_multi_index(self.states[parents], self.sizes[parents]) if parents else self.states[0] * 0

    def table(self, name, parents, entries, keyword="table"):
        if not parents:
            return f"table {name} {{ {entries[0]} }}"
        labels = (", ".join(f"s{state}" for state in own) for own in np.ndindex(*self.sizes[parents]))
        rows = [f"{label}: {entry}" for label, entry in zip(labels, entries, strict=True)]
        head = f"{keyword} {name and name + ' | '}{', '.join(f'$N{parent}' for parent in parents)}"
        return f"{head} {{ «{'; '.join(rows)}¦{'; '.join(reversed(rows))}» }}"

    def add_factor(self):
        nodes = some(self.rng, range(len(self.sizes)), 2)
        values = np.array([between(self.rng, 0.01, 100) for _ in range(self.sizes[nodes].prod())])
        self.statements.append(self.table("", nodes, list(map(literal, values)), "factor"))
        self.terms.append(np.log(values[self.row(nodes)]))

    def atom(self, node):
        state, name, own = self.rng.integers(self.sizes[node]), f"$N{node}", self.states[node]
        return pick(
            self.rng,
            [
                (f"«{name} = s{state}¦{name} == s{state}¦{name} in [s{state}]»", own == state),
                (f"«{name} != s{state}¦(not {name} = s{state})»", own != state),
            ],
        )

    def event(self):
        (first, one), (second, other) = (self.atom(self.rng.integers(len(self.sizes))) for _ in range(2))
        options = [(first, one), (f"({first} or {second})", one | other), (f"({first} and {second})", one & other)]
        return pick(self.rng, options)

    def add_evidence(self, count, kinds=("finding", "finding", "event", "soft", "do")):
        for node in some(self.rng, range(len(self.sizes)), count):
            kind, state = pick(self.rng, kinds), self.rng.integers(self.sizes[node])
            text, weights = f"$N{node} = s{state}", self.states[node] == state
            if kind == "event":
                text, weights = self.event()
            elif kind == "soft":
                row = probabilities(self.rng, self.sizes[node], self.harsh)
                text, weights = f"soft($N{node}, {literal(row)})", row[self.states[node]]
            elif kind == "do":
                text, self.terms[node] = f"do({text})", 0.0
            self.fixed |= {node} if kind in ("finding", "do") else set()
            self.conditions.append(text)
            self.terms.append(np.log(weights * 1.0))

    def worlds(self):
        if not np.isfinite((log_weights := sum(self.terms)).max()):
            raise Unsure
        return Worlds(log_weights)

    def table_of(self, worlds, nodes):
        def nested(holds, rest):
            if not rest:
                return worlds.chance(holds)
            return {f"s{s}": nested(holds & (self.states[rest[0]] == s), rest[1:]) for s in range(self.sizes[rest[0]])}

        return nested(np.True_, nodes)

    def question(self, worlds):
        nodes = some(self.rng, range(len(self.sizes)), 2)
        what = pick(self.rng, ["one", "one", "event", "joint", "conditional"]) if len(nodes) > 1 else "one"
        if what == "event":
            text, holds = self.event()
            return Query(f"P({text})", worlds.chance(holds))
        if what == "conditional":
            parts = [
                worlds._replace(floor=1e-190).given(self.states[nodes[1]] == state)
                for state in range(self.sizes[nodes[1]])
            ]
            unknown = {f"s{state}": None for state in range(self.sizes[nodes[0]])}
            rows = [self.table_of(own, nodes[:1]) if own.log_evidence > -np.inf else unknown for own in parts]
            return Query("P($N{} | $N{})".format(*nodes), {f"s{state}": row for state, row in enumerate(rows)})
        nodes = nodes[: 1 + (what == "joint")]
        return Query(f"P({', '.join(f'$N{node}' for node in nodes)})", self.table_of(worlds, nodes))

    def likeliest(self, worlds):
        free = [node for node in range(len(self.sizes)) if node not in self.fixed]
        nodes = some(self.rng, free, pick(self.rng, [1, 2, len(free)]))
        text = "mpe()" if len(nodes) == len(free) else f"map({', '.join(f'$N{node}' for node in nodes)})"
        return Query(text, {"probability": Near(np.bincount(self.row(nodes), worlds.weights).max())})

    def case(self, queries, methods):
        """The evidence goes in `observe` statements or after each query."""
        if self.conditions and self.rng.random() < 0.5:
            given = f" given {', '.join(self.conditions)}"
            return Case(self.statements, [query._replace(text=query.text + given) for query in queries], methods)
        return Case([*self.statements, *(f"observe {text}" for text in self.conditions)], queries, methods)


def discrete(rng):
    network = Network(rng, rng.integers(2, 8))
    if rng.random() < 0.15:
        network.add_factor()
        network.add_evidence(rng.integers(0, 3), ("finding", "event", "soft"))
    else:
        network.add_evidence(rng.integers(0, min(4, len(network.sizes))))
    worlds = network.worlds()
    queries = [network.question(worlds) for _ in range(2)]
    extras = [Query("log_evidence()", Near(worlds.log_evidence, 1))]
    extras += [network.likeliest(worlds)] if len(network.fixed) < len(network.sizes) else []
    return network.case([*queries, pick(rng, extras)], (*EXACT_ON_NETWORKS, *SAMPLERS_OF_NETWORKS))


def hybrid(rng):
    """Each Gaussian node is linear in earlier ones, by numbers that depend on some discrete nodes."""
    network, (unit, origin), count = Network(rng, rng.integers(1, 4)), units(rng), rng.integers(1, 5)
    network.add_evidence(rng.integers(0, 2))
    equations, switched = [], rng.random() < 0.75
    for node in range(count):
        parents = some(rng, range(node), rng.integers(0, 3))
        switches = some(rng, range(len(network.sizes)), switched * rng.integers(0, 3))
        rows, entries = [], []
        for _ in range(network.sizes[switches].prod()):
            slopes = [rounded(rng.normal()) for _ in parents]
            intercept = origin * (1 - sum(slopes)) + rounded(2 * unit * rng.normal())
            rows.append([intercept, *slopes, rounded(unit * pick(rng, [between(rng, 0.3, 3)] * 5 + [0.01, 100]))])
            terms = [literal(intercept), *(f"{slope} * $X{at}" for slope, at in zip(slopes, parents, strict=True))]
            entries.append((" + ".join(terms), literal(rows[-1][-1])))
        if switches:
            laws = [f"Normal({mean}, sd = {sd})" for mean, sd in entries]
            network.statements += [f"node $X{node}", network.table(f"$X{node}", switches, laws)]
        else:
            network.statements.append(f"node $X{node} ~ {Law('Normal', ()).text(entries[0])}")
        intercept, *slopes, sd = np.array(rows)[network.row(switches)].T
        equations.append((intercept, dict(zip(parents, slopes, strict=True)), sd))
    free = some(rng, range(count), count)
    if count > 1 and rng.random() < 0.2:
        node, value = free.pop(), origin + rounded(unit * rng.normal())
        network.conditions.append(f"do($X{node} = {literal(value)})")
        equations[node] = (value, {}, 0.0)
    joint, world = linear_gaussian(equations, network.states.shape[1]), np.argmax(network.worlds().log_weights)
    seen = [free.pop() for _ in range(rng.integers(0, len(free) + 1))]
    values = joint.means[world, seen] + joint.loadings[world, seen] @ rng.normal(size=count) * pick(rng, [1, 1, 4])
    network.conditions += [f"$X{node} = {literal(value)}" for node, value in zip(seen, values, strict=True)]
    given, log_density = joint.observed(seen, values)
    network.terms.append(log_density)
    worlds = network.worlds()
    quantities = [given.quantity(f"$X{node}", {node: 1}) for node in free]
    quantities += [given.quantity(f"$X{a} - 2 * $X{b}", {a: 1, b: -2}) for a, b in itertools.pairwise(free)]
    quantities.append(Quantity("(if $N0 == s0 then 2 else 5)", np.where(network.states[0], 5, 2), continuous=False))
    queries = [*questions(rng, worlds, quantities, 2), network.question(worlds)]
    queries += [Query("log_evidence()", Near(worlds.log_evidence, 1))] * (rng.random() < 0.4)
    return network.case(queries, ("gaussian", pick(rng, ["kalman", "quadrature"]), "forward", "nuts", "gibbs"))
