"""The objects that OGB's node loaders return."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl

RANDOM = np.random.default_rng(0)
EDGES, X = RANDOM.integers(30, size=(2, 90)), RANDOM.normal(size=(30, 4)).astype(np.float32)
CLASSES = (np.arange(30) % 3)[:, None]
SPLIT = {"train": np.arange(20, 30), "valid": np.arange(10, 20), "test": np.arange(10)}
RELATIONS = {("paper", "cites", "paper"): EDGES, ("author", "writes", "paper"): EDGES // [[3], [1]]}
COUNTS = {"author": 10, "paper": 30}
QUICK = {"dim": 8, "max_steps": 1, "progress": False, "device": "cpu"}


def build_item(library, labels=CLASSES):
    if library == "agnostic":
        return {"edge_index": EDGES, "edge_feat": None, "node_feat": X, "num_nodes": 30}, labels
    if library == "pyg":
        return Data(torch.tensor(X), torch.tensor(EDGES), y=torch.tensor(labels))
    graph = dgl.graph(tuple(EDGES), num_nodes=30)
    graph.ndata.update({"feat": torch.tensor(X), "year": torch.arange(30)[:, None]})
    return graph, torch.tensor(labels)


def build_heterogeneous_item(library):
    if library == "dgl":
        graph = dgl.heterograph({key: tuple(edges) for key, edges in RELATIONS.items()}, COUNTS)
        graph.nodes["paper"].data["feat"] = torch.tensor(X)
        return graph, {"paper": torch.tensor(CLASSES)}
    fields = {"edge_index_dict": RELATIONS, "num_nodes_dict": COUNTS}
    if library == "pyg":
        return Data(**fields, x_dict={"paper": torch.tensor(X)}, y_dict={"paper": torch.tensor(CLASSES)})
    return fields | {"node_feat_dict": {"paper": X}, "edge_feat_dict": None}, {"paper": CLASSES}


def assert_split(data, offset=0):
    assert [part.tolist() for part in data.split.parts] == [
        (rows + offset).tolist() for rows in SPLIT.values()
    ]


@pytest.mark.parametrize("library", ["dgl", "agnostic", "pyg"])
def test_load_reads_graph_labels_and_split_dict(library, tmp_path):
    item, expected = build_item(library), di.load(EDGES, features=X)
    for data in (di.load(item, split=SPLIT), di.prepare(item, tmp_path / "store", split=SPLIT)):
        assert torch.equal(data.csc.indices, expected.csc.indices) and np.array_equal(data.features, X)
        assert np.array_equal(data.labels, CLASSES[:, 0])
        assert_split(data)
    h = di.DGI(**QUICK).fit_embed(item)
    assert torch.equal(h, di.DGI(**QUICK).fit(item).embed(item))
    assert np.array_equal(h, di.embed_source(item, tmp_path / "run", di.DGI(**QUICK), split=SPLIT).embeddings)
    assert di.evaluate(h, torch.tensor(CLASSES), split=SPLIT) == di.evaluate_run(tmp_path / "run")


@pytest.mark.parametrize("library", ["dgl", "agnostic", "pyg"])
def test_load_reads_heterogeneous_graph_with_dicts_by_type(library):
    split = {part: {"paper": torch.tensor(rows)} for part, rows in SPLIT.items()}
    data = di.load(build_heterogeneous_item(library), split=split)
    assert list(data.schema.types) == ["author", "paper"] and len(data.schema.relations) == 2
    assert data.labels.tolist() == [-1] * 10 + CLASSES[:, 0].tolist()
    assert np.array_equal(data.features.to_dense()[10:], X)
    assert_split(data, offset=10)
    assert di.evaluate(data.features, data, split=split) == di.evaluate(data.features, data)
    with pytest.raises(di.InputError, match="dict by node type"):
        di.load(build_heterogeneous_item(library), split=SPLIT)


def test_load_reads_dataset_whose_features_are_on_edges():
    class Proteins(list):
        name, eval_metric, meta_info = "ogbn-proteins", "rocauc", {"split": "species"}

        def get_idx_split(self):
            return SPLIT

    graph = dgl.graph(([0, 1, 0, 2], [1, 0, 2, 0]), num_nodes=30)
    graph.edata["feat"], graph.ndata["species"] = (
        torch.tensor([[2.0, 0]] * 2 + [[4, 1]] * 2),
        torch.ones(30, 1),
    )
    data = di.load(Proteins([(graph, torch.tensor(X > 0).long())]))
    assert data.features[:4].tolist() == [[3, 0.5], [2, 0], [4, 1], [0, 0]] and "feat" not in graph.ndata
    assert (data.name, data.metric, data.split.name) == ("ogbn-proteins", "roc-auc", "official (species)")
    assert np.array_equal(data.labels, X > 0)
    assert_split(data)


def test_float_labels_with_nan_are_classes():
    labels = np.where(np.arange(30)[:, None] % 2, np.nan, CLASSES).astype(np.float32)
    data = di.load(build_item("dgl", labels))
    assert data.labels.tolist() == np.nan_to_num(labels[:, 0], nan=-1).astype(int).tolist()


def test_split_dict_holds_ids_for_table():
    edges = pd.DataFrame({"source": np.arange(100, 130), "target": np.roll(np.arange(100, 130), 7)})
    labels = pd.DataFrame({"id": np.arange(100, 130), "label": CLASSES[:, 0]})
    data = di.load(edges, labels=labels, split={part: rows + 100 for part, rows in SPLIT.items()})
    assert sorted(data.node_ids[data.split.train]) == list(range(120, 130))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"train": [0], "holdout": [1]}, "keys train, valid and test"),
        (SPLIT | {"test": [30]}, "row indices from 0 to 29"),
        ({part: {"edge": EDGES.T} for part in SPLIT}, "one of edges"),
    ],
)
def test_invalid_split_dict_is_rejected(split, message):
    with pytest.raises(di.InputError, match=message):
        di.load(build_item("dgl"), split=split)


def test_load_reads_dataset_without_ogb_metadata():
    class CustomDataset(list):
        def get_idx_split(self):
            return SPLIT

    data = di.load(CustomDataset([build_item("agnostic")]))
    assert data.split.name == "the dataset's split" and data.labels.tolist() == CLASSES[:, 0].tolist()
    assert_split(data)


def test_dataset_that_holds_no_graph_is_rejected():
    class LargeScaleDataset:
        def get_idx_split(self):
            return SPLIT

    with pytest.raises(di.InputError, match="got a LargeScaleDataset"):
        di.load(LargeScaleDataset())
