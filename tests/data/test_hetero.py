import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data import external_sort, hetero
from dgl_infomax.data.hetero import build_hetero_dataset
from dgl_infomax.data.schema import Relation
from dgl_infomax.data.store import open_store, write_store
from dgl_infomax.data.subgraph import induce_subgraph
from dgl_infomax.utils.tensors import from_scipy

COUNTS = {"user": 7, "item": 5, "brand": 3}
RELATIONS = [
    Relation("viewed", "user", "item"),
    Relation("makes", "brand", "item"),
    Relation("follows", "user", "user"),
    Relation("sold to", "item", "user"),
]


def create_nodes(count, width=0, **fields):
    return di.Dataset("", None, torch.rand(count, width), np.arange(count), **fields)


def sample_edges(relations, seed=0, weighted=()):
    rng = np.random.default_rng(seed)
    for index, (name, source, target) in enumerate(relations):
        size = 24 - 5 * index
        weights = rng.uniform(1, 9, size) * 100**index if name in weighted else None
        yield (
            index,
            rng.integers(COUNTS[source], size=size),
            rng.integers(COUNTS[target], size=size),
            weights,
        )


def build_shop(directory, relations=RELATIONS, edges=None, directed=False, **types):
    nodes = {name: create_nodes(count) for name, count in COUNTS.items()} | types
    edges = sample_edges(relations) if edges is None else edges
    return build_hetero_dataset("shop", nodes, relations, edges, directory, directed=directed)


def list_edges(data):
    """Each stored edge's two (type, id) pairs, with its relation's name and its weight."""
    graph = data.csc
    names = [
        (data.schema.types[t], i) for t, i in zip(data.schema.get_type_indices(), data.node_ids, strict=True)
    ]
    weights = [None] * graph.num_edges if graph.weights is None else graph.weights.tolist()
    stored = zip(graph.indices, graph.get_targets(), graph.get_relation_indices(), weights, strict=True)
    return {(names[u], names[v]): (data.schema.relations[r].name, w) for u, v, r, w in stored}


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans(), st.booleans(), st.booleans())
def test_edges_get_their_rarest_relation_and_normalized_weights(seed, count, directed, weighted, mixed):
    relations, weighted_names = RELATIONS[:count], ("viewed", "follows", "sold to") * weighted
    edges = list(sample_edges(relations, seed, weighted_names))
    names, sums = defaultdict(set), Counter()
    for index, sources, targets, weights in edges:
        name, source, target = relations[index]
        scale = scipy.stats.gmean(weights) if count > 1 and weights is not None else 1
        for position, pair in enumerate(zip(sources, targets, strict=True)):
            u, v = (source, pair[0]), (target, pair[1])
            sums[u, v] += 0 if weights is None else weights[position] / scale
            for endpoints in [(u, v), (v, u)][: 1 if directed else 2] if u != v else ():
                names[endpoints].add(index)
    if mixed and not weighted:  # one table, with a column that names each edge's relation
        indices = np.concatenate([np.full(len(chunk[1]), chunk[0]) for chunk in edges])
        edges = [(indices, *(np.concatenate([chunk[side] for chunk in edges]) for side in (1, 2)), None)]
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.multiple(external_sort, RUN_EDGES=16, SAMPLE_STRIDE=2),
        mock.patch.object(hetero, "RUN_EDGES", 10),
    ):
        data = build_shop(Path(directory), relations, edges, directed)
    actual, graph = list_edges(data), data.csc
    assert actual.keys() == names.keys()
    for (u, v), (name, weight) in actual.items():
        assert name == relations[max(names[u, v])].name
        expected = max(sums[u, v], 0 if directed else sums[v, u]) if name in weighted_names else 1
        assert weight == (pytest.approx(expected, rel=1e-5) if weighted else None)
    assert (graph.relations is None) == (count < 4)
    entries = torch.randperm(graph.num_edges)[:9]
    assert torch.equal(graph.get_relation_indices(entries), graph.get_relation_indices()[entries])
    assert torch.equal(graph.get_relation_indices(slice(3, 8)), graph.get_relation_indices()[3:8])


@pytest.mark.parametrize(("item_width", "sparse"), [(0, False), (2, False), (40, True)])
def test_features_are_block_diagonal_by_type(tmp_path, item_width, sparse):
    item = torch.rand(5, item_width) * (torch.rand(5, item_width) < (0.1 if sparse else 1))
    user = create_nodes(7, 3)
    data = build_shop(
        tmp_path,
        user=user,
        item=di.Dataset("", None, from_scipy(item.numpy()) if item_width else item, np.arange(5)),
    )
    assert data.schema.types == ("brand", "item", "user")
    assert data.features.is_sparse_csr == sparse
    assert np.array_equal(
        data.features.to_dense(), scipy.linalg.block_diag(np.zeros((3, 0)), item, user.features)
    )
    assert data.features.to_dense()[data.schema.rows_of("user"), data.schema.get_column_slice("user")].equal(
        user.features
    )


def test_labeled_types_have_separate_classes_and_splits(tmp_path):
    split = di.Split("given", torch.tensor([0]), torch.tensor([1]), torch.tensor([2]))
    brand = create_nodes(3, labels=torch.tensor([1, 0, 1]), split=split)
    user = create_nodes(
        7, labels=torch.tensor([0, 1, 1, -1, -1, -1, 0]), split=split, class_names=["new", "old"]
    )
    alone = build_shop(tmp_path / "alone", user=user)
    assert alone.labels.tolist() == [-1] * 8 + user.labels.tolist()
    assert (alone.class_names, alone.split.test.tolist()) == (["new", "old"], [10])
    both = build_shop(tmp_path / "both", user=user, brand=brand)
    assert [both.class_names[both.labels[row]] for row in both.split.train] == ["brand: 1", "user: new"]
    with pytest.raises(di.InputError, match="different kinds of label"):
        build_shop(tmp_path, user=user, brand=create_nodes(3, labels=torch.rand(3).double()))


def test_multilabel_types_have_separate_label_columns(tmp_path):
    brand = create_nodes(3, labels=torch.tensor([[1.0], [0], [torch.nan]]), class_names=["luxury"])
    user = create_nodes(7, labels=torch.tensor([[1.0, 0], [1, 1]] * 3 + [[0, 1]]), class_names=["a", "b"])
    data = build_shop(tmp_path, user=user, brand=brand)
    assert data.class_names == ["brand: luxury", "user: a", "user: b"]
    assert data.labels[[0, 1, 8, 9]].tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0], [0, 1, 1]]
    assert data.labels[2:8].isnan().all()


def test_edge_beyond_its_types_rows_is_rejected(tmp_path):
    with pytest.raises(di.InputError, match="'viewed' refers to row 5 of the type 'item'"):
        build_shop(tmp_path, edges=[(0, np.array([0, 1]), np.array([0, 5]), None)])


def test_schema_is_preserved_by_store_subgraph_and_run(tmp_path):
    user = di.Dataset("", None, torch.rand(7, 4), np.array(list("abcdefg")))
    write_store(tmp_path / "store", lambda directory: build_shop(directory, user=user))
    data, stored = build_shop(tmp_path, user=user), open_store(tmp_path / "store")
    assert (stored.schema, list_edges(stored)) == (data.schema, list_edges(data))
    assert json.loads((tmp_path / "store/store.json").read_text())["format_version"] == 2

    part = induce_subgraph(stored, np.array([6, 4, 5, 8, 9, 10, 12]))
    selected = set(part.frame(torch.zeros(7, 1)).index)
    assert selected == {*(("item", i) for i in "123"), *(("user", i) for i in "abce")}
    assert list_edges(part) == {
        endpoints: attributes
        for endpoints, attributes in list_edges(data).items()
        if set(endpoints) <= selected
    }

    run = di.embed_source(tmp_path / "store", tmp_path / "run", di.DGI(dim=4, epochs=1))
    assert (run.schema, run.report["schema"]) == (data.schema, data.schema.as_dict())
    assert np.array_equal(run.frame().loc[("user", "c")], run.embeddings[10])
