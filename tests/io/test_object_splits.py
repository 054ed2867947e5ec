import networkx as nx
import numpy as np
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl

pyg = pytest.importorskip("torch_geometric.data")

ROWS = torch.arange(30)
EDGE_INDEX, X, Y = torch.stack([ROWS, ROWS.roll(1)]), torch.rand(30, 4), ROWS % 3
TRAIN, VALID, TEST = ROWS[:6], ROWS[6:15], ROWS[15:]
PARTS = [part.tolist() for part in (TRAIN, VALID, TEST)]


def to_mask(rows):
    return torch.isin(ROWS, rows)


def list_parts(data):
    return [part.tolist() for part in data.split.parts]


def create_graph(library, attributes):
    if library == "PyG":
        return pyg.Data(X, EDGE_INDEX, y=Y, **attributes)
    graph = dgl.graph(tuple(EDGE_INDEX))
    graph.ndata.update({"feat": X, "label": Y})
    for name, values in attributes.items():
        if isinstance(values, torch.Tensor) and len(values) == 30:
            graph.ndata[name] = values
        else:
            setattr(graph, name, values)
    return graph


@pytest.mark.parametrize("library", ["PyG", "DGL"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"train_idx": TRAIN, "val_idx": VALID, "test_idx": TEST},
        {"idx_train": TRAIN.tolist(), "idx_val": VALID.numpy(), "idx_test": range(15, 30)},
        {"train_index": TRAIN[:, None], "valid_indices": VALID[None], "test_nid": TEST.flip(0)},
        {"split_idx": {"train": TRAIN, "valid": VALID, "test": TEST}},
        {"splits": [{"train": TRAIN, "val": VALID, "test": TEST}, {"train": TEST, "test": TRAIN}]},
        {"train_mask": TRAIN, "validation_mask": to_mask(VALID).float(), "test_idx": to_mask(TEST)},
        {"train_masks": torch.stack([to_mask(TRAIN), to_mask(TEST)]), "val_mask": to_mask(VALID)},
        {"train_mask": torch.stack([to_mask(TRAIN), to_mask(TEST)], 1), "val_idx": VALID},
        {"train_mask": to_mask(TRAIN), "val_mask": to_mask(VALID)},
        {"val_mask": to_mask(VALID), "test_mask": to_mask(TEST)},
        {"is_train": to_mask(TRAIN), "is_val": to_mask(VALID), "is_test": to_mask(TEST)},
    ],
    ids=",".join,
)
def test_load_reads_every_spelling_of_a_split(library, attributes):
    data = di.load(create_graph(library, attributes))
    assert list_parts(data) == PARTS and data.features.equal(X)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"train_idx": TRAIN}, [TRAIN, [], ROWS[6:]]),
        ({"test_mask": to_mask(TEST)}, [ROWS[:15], [], TEST]),
        ({"train_idx": TRAIN, "test_idx": TEST}, [TRAIN, [], TEST]),
        ({"train_idx": ROWS[:15], "val_idx": TEST}, [ROWS[:15], [], TEST]),
    ],
)
def test_load_completes_a_partial_split(attributes, expected):
    assert list_parts(di.load(create_graph("PyG", attributes))) == [list(map(int, part)) for part in expected]


@pytest.mark.parametrize("form", ["ids", "column", "flags"])
def test_networkx_split_is_read_and_is_not_a_feature(form):
    network = nx.cycle_graph(range(129, 99, -1))
    ids = np.array(network)
    for name, rows in zip(("train", "val", "test"), PARTS, strict=True):
        if form == "ids":
            network.graph[f"{name}_nodes"] = set(ids[rows].tolist())
        for row in rows:
            split = {"ids": {}, "column": {"split": name}, "flags": {name: True}}[form]
            network.nodes[ids[row]].update(split, label="abc"[row % 3], size=float(X[row, 0]))
    data = di.load(network)
    assert list_parts(data) == PARTS and data.features.shape[1] == 1


def test_attributes_that_only_resemble_a_split_are_features():
    graph = create_graph("DGL", {"test": X[:, 0], "training": X[:, 1], "is_valid": X[:, 2] > 0.5})
    del graph.ndata["feat"]
    data = di.load(graph)
    assert data.split.name == "random 10/10/80" and data.features.shape[1] == 3


def test_edge_masks_are_not_a_node_split():
    edge_index = torch.cat([EDGE_INDEX, EDGE_INDEX.flip(0)], 1)
    graph = pyg.Data(X, edge_index, y=Y, train_mask=torch.arange(60) < 50, val=torch.rand(60))
    assert di.load(graph).split.name == "random 10/10/80"


def test_heterograph_split_is_read_per_type():
    graph = pyg.HeteroData({("user", "likes", "item"): {"edge_index": EDGE_INDEX}})
    graph["item"].num_nodes = 30
    graph["user"].update({"x": X, "y": Y})
    expected = [[row + 30 for row in part] for part in PARTS]
    per_type, per_graph, nested = (graph.clone() for _ in range(3))
    per_type["user"].update({"train_idx": TRAIN, "val_idx": VALID})
    per_graph.train_idx, per_graph.val_idx = TRAIN, VALID
    nested.split_idx = {"train": {"user": TRAIN}, "valid": {"user": VALID}, "test": {"user": TEST}}
    assert [list_parts(di.load(graph)) for graph in (per_type, per_graph, nested)] == [expected] * 3
    per_graph["item"].y = Y
    with pytest.raises(di.InputError, match="'train_idx' is ambiguous"):
        di.load(per_graph)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"train_idx": torch.tensor([0, 30])}, "'train_idx' to be a mask of length 30 or row indices"),
        ({"train_idx": TRAIN, "test_idx": [-1]}, "'test_idx'"),
        ({"train_mask": to_mask(TRAIN)[:20]}, "'train_mask'"),
        ({"train_idx": ["a", "b"]}, "'train_idx'"),
        ({"split": ROWS % 3}, "'split' of graph to hold 'train'"),
    ],
)
def test_load_rejects_an_invalid_split(attributes, message):
    with pytest.raises(di.InputError, match=message):
        di.load(create_graph("PyG", attributes))
