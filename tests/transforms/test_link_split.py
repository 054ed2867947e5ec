from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax import Dataset, InputError
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.transforms.link_split import hold_out


def create_dataset(pairs, count, directed=False):
    sources, targets = np.array(pairs).T
    weights = (sources + targets + 1.0) * 2
    graph = CSCGraph.from_edges(sources, targets, count, weights=weights, directed=directed)
    return Dataset("toy", graph, torch.eye(count), np.arange(count))


def list_edges(data):
    sources, targets, ids = data.graph.edges("all")
    pairs = zip(sources.tolist(), targets.tolist(), strict=True)
    return dict(zip(pairs, data.graph.edata["weight"][ids].tolist(), strict=True))


def to_pairs(tensor):
    return [tuple(pair) for pair in tensor.T.tolist()]


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=6, max_size=60),
    st.booleans(),
    st.integers(0, 99),
)
def test_hold_out_removes_both_directions_and_samples_true_non_edges(pairs, directed, seed):
    adjacent = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
    assume(2 < len(adjacent) < 28 and not nx.is_bipartite(nx.Graph(adjacent)))
    data = create_dataset(pairs, 8, directed)
    before = list_edges(data)
    reduced, held_out = hold_out(data, 0.4, seed)
    edges, non_edges = to_pairs(held_out.edges), to_pairs(held_out.non_edges)
    assert len(set(edges)) == len(edges) == round(0.4 * len(adjacent))
    assert len(set(non_edges)) == len(non_edges) == min(len(edges), 28 - len(adjacent))
    assert set(edges) <= adjacent
    assert set(non_edges) <= set(combinations(range(8), 2)) - adjacent
    assert list_edges(reduced) == {e: w for e, w in before.items() if (min(e), max(e)) not in edges}
    assert list_edges(data) == before
    assert torch.equal(hold_out(data, 0.4, seed)[1].edges, held_out.edges)


def test_bipartite_non_edges_span_both_sides():
    graph = nx.Graph([(0, 1), (0, 3), (2, 1), (2, 5), (4, 3), (4, 5), (6, 1), (6, 3)])
    samples = [hold_out(create_dataset(list(graph.edges), 7), 0.4, seed)[1] for seed in range(20)]
    assert all(held_out.is_bipartite for held_out in samples)
    sampled = {tuple(sorted(pair)) for held_out in samples for pair in to_pairs(held_out.non_edges)}
    assert sampled == {(0, 5), (2, 3), (1, 4), (5, 6)}


def test_non_edges_stay_within_each_graph_of_a_union():
    data = create_dataset([(0, 1), (1, 2), (3, 4), (4, 5), (5, 6)], 7)
    data = replace(data, graph_ids=np.array([5, 5, 5, 2, 2, 2, 2]))
    sampled = {pair for seed in range(20) for pair in to_pairs(hold_out(data, 0.4, seed)[1].non_edges)}
    assert sampled == {(0, 2), (3, 5), (3, 6), (4, 6)}


def test_positional_encoding_does_not_leak_held_out_edges():
    data = di.load(pd.DataFrame([(i, (i * 7 + 1) % 30) for i in range(30)], columns=["source", "target"]))
    assert data.features.shape == (30, 256)
    reduced, _ = hold_out(data, 0.3)
    assert torch.equal(reduced.features, di.structural_features(reduced.graph))
    assert not torch.allclose(reduced.features, data.features)


@pytest.mark.parametrize(
    ("count", "fraction", "message"),
    [
        (4, 1, "between 0 and 1"),
        (4, 0.01, "none to score"),
        (4, 0.99, "none to train"),
        (3, 0.3, "are adjacent"),
    ],
)
def test_hold_out_rejects_degenerate_fractions(count, fraction, message):
    with pytest.raises(InputError, match=message):
        hold_out(create_dataset([(0, 1), (1, 2), (0, 2)], count), fraction)


def get_id_pairs(data, edges):
    return {frozenset(pair) for pair in data.node_ids[edges.numpy().T].tolist()}


def test_validation_edges_are_disjoint_from_test_and_training_edges():
    data = di.load("synthetic:small@0.1")
    reduced, held = di.hold_out(data, 0.2, valid=0.1)
    test, valid = (get_id_pairs(data, part.edges) for part in (held, held.valid))
    count = data.csc.num_edges // 2
    assert (len(test), len(valid)) == (round(0.2 * count), round(0.1 * count)) and not test & valid
    assert reduced.csc.num_edges // 2 == count - len(test) - len(valid)


@pytest.mark.parametrize("use_store", [False, True])
def test_time_split_uses_first_occurrence_and_keeps_ties_together(tmp_path, use_store):
    rows = [(f"{1960 + i // 4}-03-01", i, i + 1) for i in range(40)] + [("1999-01-01", 1, 0)]
    pd.DataFrame(rows, columns=["t", "a", "b"])[::-1].to_csv(tmp_path / "edges.csv", index=False)
    data = di.load(tmp_path / "edges.csv", time_column="t")
    data = di.prepare(data, tmp_path / "store") if use_store else data
    reduced, held = di.hold_out(data, 0.22, valid=0.1)
    assert get_id_pairs(data, held.edges) == {frozenset((i, i + 1)) for i in range(32, 40)}
    assert get_id_pairs(data, held.valid.edges) == {frozenset((i, i + 1)) for i in range(28, 32)}
    assert reduced.csc.num_edges == 2 * 28


def test_time_split_removes_later_edges_of_other_relations(tmp_path):
    bought = pd.DataFrame({"user": np.arange(20) % 7, "item": np.arange(20) % 5, "t": range(20)})
    follows = pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, 3], "t": [3, 17, 18]})
    tables = {("user", "bought", "item"): bought, ("user", "follows", "user"): follows}
    data = di.load(tables, time_column="t")
    reduced, held = di.hold_out(data, 0.1)
    assert data.node_ids[held.edges.numpy().T].tolist() == [[4, 3], [5, 4]]
    assert get_id_pairs(data, held.later_edges) == {frozenset((2, 3))}
    assert reduced.csc.num_edges == 2 * 20


@pytest.mark.parametrize(("times", "message"), [([5] * 10, "1 distinct"), ([*range(9), "soon"], "'soon'")])
def test_time_split_rejects_invalid_times(times, message):
    edges = pd.DataFrame({"source": range(10), "target": range(1, 11), "t": list(map(str, times))})
    with pytest.raises(di.InputError, match=message):
        di.hold_out(di.load(edges, time_column="t"), 0.2)


def test_time_split_rejects_weights_that_include_later_rows():
    edges = pd.DataFrame({"source": [*range(10), 0], "target": [*range(1, 11), 1], "t": range(11), "w": 2})
    options = {"time_column": "t", "weight_column": "w"}
    assert di.hold_out(di.load(edges[:10], **options), 0.2)[0].csc.num_edges == 2 * 8
    with pytest.raises(di.InputError, match="would leak"):
        di.hold_out(di.load(edges, **options), 0.2)
