import itertools
import math

import numpy as np
from factor_graphs import log_joint, random_problem
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesrun.backends.factor_graph.elimination.workspace import elimination_order
from bayesrun.backends.factor_graph.exact import Exact
from bayesrun.backends.factor_graph.graph import Factor, FactorGraph
from bayesrun.limits import Budget


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([8, 40, 1e9]))
def test_each_variable_in_an_order_adds_the_least_fill_of_those_whose_turn_it_is(seed, limit):
    rng = np.random.default_rng(seed)
    sizes, stages = rng.integers(2, 4, 12).tolist(), dict(enumerate(rng.integers(0, 3, 12).tolist()))
    scopes = [(own, *rng.permutation(np.delete(range(12), own))[: rng.integers(3)].tolist()) for own in stages]
    near = {own: {other for scope in scopes if own in scope for other in scope} for own in stages}

    def entries(own):
        return math.prod(sizes[other] for other in near[own])

    def score(own):
        fill = sum(a not in near[b] for a, b in itertools.combinations(near[own], 2))
        return stages[own], entries(own) > limit, len(near[own]) if entries(own) > limit else fill, entries(own)

    for variable, size in elimination_order(sizes, scopes, stages, limit).items():
        assert (score(variable), size) == (min(map(score, near)), entries(variable))
        clique = near.pop(variable)
        for other in clique - {variable}:
            near[other] = (near[other] | clique if size <= limit else near[other]) - {variable}
    assert not near


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_a_derivative_is_the_total_with_only_that_entry_of_its_factor(seed):
    graph, extra, evidence, _ = random_problem(seed, most_variables=5, most_states=3)
    for place, logs in Exact(graph).log_derivatives(evidence, extra=extra, budget=Budget()).items():
        if place < len(graph.factors):
            scope, table, *_ = graph.factors[place]
            others = FactorGraph(graph.sizes, [own for at, own in enumerate(graph.factors) if at != place])
            units = (Factor(scope, unit.reshape(table.shape)) for unit in np.eye(table.size))
            totals = [np.logaddexp.reduce(log_joint(others, [*extra, unit], evidence).ravel()) for unit in units]
            np.testing.assert_allclose(logs, totals, atol=1e-8)
