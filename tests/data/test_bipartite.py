import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.bipartite import find_bipartition
from dgl_infomax.data.graph import CSCGraph


def find_sides(graph, directed=False):
    sources, targets = np.array(graph.edges).T
    return find_bipartition(CSCGraph.from_edges(sources, targets, len(graph), directed=directed))


@given(st.integers(0, 999), st.integers(1, 3), st.integers(0, 2))
def test_find_bipartition_agrees_with_networkx(seed, components, extra_edge_count):
    random = np.random.default_rng(seed)
    graph = nx.disjoint_union_all(
        nx.bipartite.gnmk_random_graph(6, 9, 22, seed + i) for i in range(components)
    )
    graph.add_edges_from(random.choice(len(graph), 2, replace=False) for _ in range(extra_edge_count))
    graph = nx.relabel_nodes(graph, dict(enumerate(random.permutation(len(graph)))))
    sides = find_sides(graph)
    assert (sides is not None) == nx.is_bipartite(graph)
    if sides is not None:
        assert all(sides[u] != sides[v] for u, v in graph.edges)
        assert not any(sides[min(nodes)] for nodes in nx.connected_components(graph))


def test_find_bipartition_ignores_trees_and_long_rings():
    assert find_sides(nx.balanced_tree(3, 3)) is None
    assert find_sides(nx.cycle_graph(200)) is None


def test_find_bipartition_separates_sources_from_targets_when_directed():
    graph = nx.DiGraph([(2, 0), (2, 1), (3, 0), (3, 1)])
    assert find_sides(graph, directed=True).tolist() == [True, True, False, False]
    graph.add_edge(0, 1)
    assert find_sides(graph, directed=True) is None
