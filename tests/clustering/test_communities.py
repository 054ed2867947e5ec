from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from dgl_infomax.clustering import communities
from dgl_infomax.clustering.communities import Subgraph, compute_modularity, find_communities


def build_subgraph(graph, nodes):
    matrix = nx.to_scipy_sparse_array(graph, range(len(graph)), format="csc")
    return Subgraph(matrix.indptr, matrix.indices, matrix.data, np.array(nodes))


def find_all_communities(graph, h):
    return find_communities(h, np.arange(len(h)), build_subgraph(graph, range(len(h))), 0, False)


@given(st.integers(0, 999), st.booleans(), st.integers(1, 30), st.integers(1, 100))
def test_modularity_of_any_subgraph_equals_that_of_networkx(seed, directed, node_count, chunk_edges):
    random, graph = np.random.default_rng(seed), nx.gnp_random_graph(30, 0.08, seed, directed)
    nx.set_edge_attributes(graph, {edge: random.lognormal() for edge in graph.edges}, "weight")
    nodes, assignments = random.permutation(30)[:node_count], random.integers(4, size=node_count)
    induced, parts = graph.subgraph(nodes), [set(nodes[assignments == index]) for index in range(4)]
    expected = pytest.approx(nx.community.modularity(induced, parts)) if induced.edges else None
    with patch.object(communities, "CHUNK_EDGES", chunk_edges):
        assert compute_modularity(build_subgraph(graph, nodes), assignments) == expected


def test_embeddings_decide_where_the_edges_cannot():
    labels = np.arange(40) % 2
    assert adjusted_rand_score(labels, find_all_communities(nx.complete_graph(40), np.eye(2)[labels])) == 1


def test_isolated_nodes_and_small_components_join_the_most_similar_community():
    graph = nx.disjoint_union_all(map(nx.complete_graph, [50, 40, 10, 3, 1, 1]))
    labels = np.repeat([0, 1, 2, 1, 2, 0], [50, 40, 10, 3, 1, 1])
    assert adjusted_rand_score(labels, find_all_communities(graph, np.eye(3)[labels])) == 1


def test_small_communities_of_equal_size_are_kept():
    found = find_all_communities(nx.caveman_graph(20, 3), np.ones((60, 2)))
    assert adjusted_rand_score(np.arange(60) // 3, found) == 1


@pytest.mark.parametrize("edges", [[], [(0, 1)]])
def test_mostly_isolated_nodes_have_no_communities(edges):
    graph = nx.empty_graph(10)
    graph.add_edges_from(edges)
    assert find_all_communities(graph, np.eye(10)) is None


def test_large_graph_is_sampled_and_keeps_its_communities(monkeypatch):
    graph, labels = nx.planted_partition_graph(4, 60, 0.9, 0.01, seed=0), np.arange(240) // 60
    monkeypatch.setattr(communities, "MAX_EDGES", 2_400)
    with patch.object(communities, "leiden_csr", wraps=communities.leiden_csr) as leiden:
        assert adjusted_rand_score(labels, find_all_communities(graph, np.ones((240, 2)))) == 1
    assert len(leiden.call_args.args[1]) < 2 * 2_400 < len(graph.edges)
