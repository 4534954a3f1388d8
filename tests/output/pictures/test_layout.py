"""Whatever the graph, nodes do not overlap, edges join their ends, and a plate holds only its own nodes."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesrun.output.charts.graph import Graph, Link, Node


@st.composite
def graphs(draw):
    plates = st.sampled_from([(), (), (range(3),), (range(8),), (range(2), range(5))])
    nodes = [
        Node("n" * draw(st.integers(1, 9)) + str(at), plate=draw(plates)) for at in range(draw(st.integers(1, 12)))
    ]
    names = st.sampled_from([node.name for node in nodes])
    return Graph(nodes, [Link(*pair) for pair in draw(st.lists(st.tuples(names, names), max_size=20, unique=True))])


def boxes(graph):
    return list(zip(graph.centres - graph.sizes / 2, graph.centres + graph.sizes / 2, strict=True))


def overlap(first, second):
    return (first[0] < second[1]).all() and (second[0] < first[1]).all()


def assert_tidy(graph):
    rims = boxes(graph)
    assert not any(itertools.starmap(overlap, itertools.combinations(rims, 2)))
    for (tail, head), route in zip(graph.edges, graph.routes, strict=True):
        assert overlap((route[0] - 0.01, route[0] + 0.01), rims[tail])
        assert overlap((route[-1] - 0.01, route[-1] + 0.01), rims[head])
        others = [rim for at, rim in enumerate(rims) if at not in (tail, head)]
        for start, end in zip(route[::2], route[1::2], strict=True):  # the stretches that pass through a layer
            assert not any(overlap((np.minimum(start, end), np.maximum(start, end)), rim) for rim in others)


@given(graphs())
def test_any_graph_is_laid_out_tidily(graph):
    assert_tidy(graph)
    kinds = dict.fromkeys(node.plate for node in graph.nodes if node.plate)
    for kind, (_, *frame) in zip(kinds, graph.plates, strict=True):
        assert [overlap(rim, frame) for rim in boxes(graph)] == [node.plate == kind for node in graph.nodes]
    assert not any(overlap(first[1:], second[1:]) for first, second in itertools.combinations(graph.plates, 2))


def test_a_broad_network_is_laid_on_its_side():
    rng = np.random.default_rng(1)
    pairs = {(int(parent), child) for child in range(40, 120) for parent in rng.integers(0, child // 40 * 40, 2)}
    graph = Graph([Node(f"node {at}") for at in range(120)], [Link(f"node {a}", f"node {b}") for a, b in sorted(pairs)])
    assert_tidy(graph)
    assert graph.size[0] < 10
    assert all(graph.centres[tail, 0] < graph.centres[head, 0] for tail, head in graph.edges)


def test_a_tree_has_no_crossings():
    order = np.random.default_rng(0).permutation(31).tolist()
    graph = Graph([Node(str(at)) for at in order], [Link(str((at - 1) // 2), str(at)) for at in order if at])
    for first, second in itertools.combinations(graph.centres[np.array(graph.edges)], 2):
        if first[0, 1] == second[0, 1]:
            assert np.prod(first[:, 0] - second[:, 0]) >= 0
