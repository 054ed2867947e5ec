import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl

pyg = pytest.importorskip("torch_geometric.data")

RANDOM = np.random.default_rng(0)
EDGE_INDEX = torch.tensor([[*range(30), *range(20)], [*range(1, 30), 0, *range(7, 27)]])
X, Y = torch.tensor(RANDOM.random((30, 4)), dtype=torch.float32), torch.arange(30) % 3
WEIGHTS = torch.arange(1.0, 51)
MASKS = {name: torch.arange(30) // 10 == i for i, name in enumerate(["train_mask", "val_mask", "test_mask"])}
PEOPLE = pd.DataFrame(
    {"age": RANDOM.integers(20, 70, 30), "city": RANDOM.choice(["Oslo", "Lima"], 30), "team": Y.numpy()},
    pd.Index([f"p{index:02}" for index in range(30)], name="id"),
)


def list_edges(data):
    graph, ids = data.csc, data.frame(torch.zeros(len(data.node_ids), 1)).index
    weights = np.ones(graph.num_edges) if graph.weights is None else graph.weights
    return dict(
        zip(
            zip(ids[graph.indices.numpy()], ids[graph.get_targets()], strict=True),
            weights.tolist(),
            strict=True,
        )
    )


def create_graph(library):
    ids = torch.arange(30) * 10 + 5
    if library == "PyG":
        return pyg.Data(X, EDGE_INDEX, y=Y[:, None], edge_weight=WEIGHTS, n_id=ids, year=ids % 7, **MASKS)
    graph = dgl.graph(tuple(EDGE_INDEX))
    graph.ndata.update({"feat": X, "label": Y, dgl.NID: ids, **MASKS})
    graph.edata["weight"] = WEIGHTS
    if library == "DGL":
        return graph
    network = nx.DiGraph()
    for row, node in enumerate(ids.tolist()):
        masks = {name: True for name, mask in MASKS.items() if mask[row]}
        network.add_node(node, x=X[row].tolist(), y="abc"[Y[row]], **masks)
    network.add_weighted_edges_from(zip(*ids[EDGE_INDEX].tolist(), WEIGHTS.tolist(), strict=True))
    return network


@pytest.mark.parametrize("library", ["PyG", "DGL", "NetworkX"])
def test_load_reads_features_labels_masks_ids_and_weights(library, tmp_path):
    graph = create_graph(library)
    for data in (
        di.load(graph, directed=True, weighted=True),
        di.prepare(graph, tmp_path / "store", directed=True, weighted=True),
    ):
        assert list_edges(data) == dict(
            zip(map(tuple, (EDGE_INDEX * 10 + 5).T.tolist()), WEIGHTS.tolist(), strict=True)
        )
        assert data.features.equal(X) and data.labels.equal(Y)
        assert torch.cat([data.split.train, data.split.valid, data.split.test]).equal(torch.arange(30))


def create_people():
    network = nx.Graph()
    network.add_nodes_from(PEOPLE.to_dict("index").items())
    network.add_edges_from(PEOPLE.index.to_numpy()[EDGE_INDEX.T], minutes=2.5)
    return network


def test_attributes_are_encoded_like_table_columns():
    network = create_people()
    edges = nx.to_pandas_edgelist(network)
    for options in ({}, {"ignore_columns": "age"}, {"weight_column": "minutes"}):
        expected = di.load(edges, features=PEOPLE, label_column="team", **options)
        data = di.load(network, label_column="team", **options)
        assert data.features.equal(expected.features) and data.labels.equal(expected.labels)
        assert list_edges(data) == list_edges(expected)
    assert di.load(network, features="age").features.equal(di.load(edges, features=PEOPLE[["age"]]).features)
    assert di.load(network, features=[]).preprocessing == {"kind": "structural"}
    with pytest.raises(di.InputError, match="no node attribute 'agee'"):
        di.load(network, features=["agee"])


def test_tables_are_matched_by_id_and_arrays_by_row():
    network = nx.path_graph(PEOPLE.index[::-1])
    by_id, by_row = di.load(network, labels=PEOPLE.team), di.load(network, features=X, labels=Y)
    assert by_id.labels.equal(Y.flip(0)) and by_row.labels.equal(Y) and by_row.features.equal(X)
    backwards = nx.path_graph(range(29, -1, -1))
    assert di.load(backwards).node_ids.tolist() == list(backwards)
    with pytest.raises(di.InputError, match="could mean node i"):
        di.load(backwards, features=X)
    assert di.load(scipy.sparse.eye_array(30, k=1), features=X).features.equal(X)
    with pytest.raises(di.InputError, match="Expected a graph, got a set"):
        di.load({1, 2})


PLAYS = torch.tensor([list(range(30)) * 2, [*(i % 3 for i in range(30)), *(3 + i % 5 for i in range(30))]])
RELATIONS = {
    ("artist", "rev_plays", "user"): PLAYS.flip(0),
    ("user", "plays", "artist"): PLAYS,
    ("user", "knows", "user"): EDGE_INDEX,
}


def create_heterograph(library):
    if library == "DGL":
        graph = dgl.heterograph({key: tuple(edge_index) for key, edge_index in RELATIONS.items()})
        graph.nodes["user"].data.update({"feat": X, "label": Y, **MASKS})
        graph.edges["knows"].data["weight"] = WEIGHTS
        return graph
    graph = pyg.HeteroData({key: {"edge_index": edge_index} for key, edge_index in RELATIONS.items()})
    graph["user"].update({"x": X, "y": Y, **MASKS})
    graph["artist"].num_nodes, graph["knows"].edge_weight = 8, WEIGHTS
    return graph


@pytest.mark.parametrize("library", ["PyG", "DGL"])
def test_heterograph_loads_without_reverse_relations(library):
    data = di.load(create_heterograph(library))
    assert {relation.name for relation in data.schema.relations} == {"plays", "knows"}
    expected = {
        ((s, u), (t, v)) for (s, _, t), edge_index in RELATIONS.items() for u, v in edge_index.T.tolist()
    }
    assert list_edges(data).keys() == expected | {pair[::-1] for pair in expected}
    users = data.schema.rows_of("user")
    assert data.features.to_dense()[users].equal(X) and data.labels[users].equal(Y)
    assert data.split.test.tolist() == list(range(28, 38))
    directed = di.load(create_heterograph(library), directed=True, weighted=True)
    assert len(directed.schema.relations) == 3
    assert list_edges(directed)[("user", 1), ("user", 2)] == pytest.approx(2 / WEIGHTS.log().mean().exp())


@pytest.mark.parametrize("library", ["PyG", "DGL"])
def test_fit_gives_the_same_result_for_a_heterograph_and_its_dataset(library):
    graph, sizes = create_heterograph(library), {"artist": pd.DataFrame({"size": RANDOM.random(8) * 100})}
    model = di.DGI(dim=8, epochs=2).fit(graph, sizes)
    h = di.DGI(dim=8, epochs=2).fit_embed(di.load(graph, features=sizes))
    assert model.embed(graph, sizes).equal(h)
    assert torch.allclose(model.embed(graph, sizes, nodes="user"), h[8:], atol=1e-6)
    # The columns keep the training graph's scale.
    assert not torch.allclose(model.embed(graph, {"artist": sizes["artist"] * 2}), h, atol=1e-3)
    with pytest.raises(di.InputError, match="trained with a table"):
        model.embed(graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": X}, "as a dict"),
        ({"labels": {"users": Y}}, "key 'users'"),
        ({"features": {"artist": X}}, "30 rows"),
        ({"weight_column": "count"}, "attribute 'count'"),
    ],
)
def test_invalid_per_type_options_are_rejected(options, message):
    with pytest.raises(di.InputError, match=message):
        di.load(create_heterograph("DGL"), **options)


def test_captions_are_not_labels_and_inapplicable_options_are_rejected():
    network = create_people()
    nx.set_node_attributes(network, {node: f"Person {node}" for node in network}, "label")
    assert di.load(network).labels is None
    for options, message in (
        ({"ignore_columns": "agee"}, "no node attribute"),
        ({"types": "a,b"}, "table of edges"),
    ):
        with pytest.raises(di.InputError, match=message):
            di.load(network, **options)


@pytest.mark.parametrize("features", [None, []])
def test_pickled_dataset_preserves_types_directions_and_weights(features):
    data = di.load(create_heterograph("DGL"), directed=True, weighted=True, features=features)
    data.graph.ndata["mine"] = torch.arange(38)
    clone = pickle.loads(pickle.dumps(data))
    assert (clone.schema, list_edges(clone)) == (data.schema, list_edges(data))
    assert clone.graph.ndata["mine"].equal(torch.arange(38))
    assert di.DGI(dim=4, epochs=1).fit_embed(clone).equal(di.DGI(dim=4, epochs=1).fit_embed(data))
    assert repr(clone).startswith(
        f"<Dataset 'graph', 38 nodes, {'4 features, ' * (features is None)}30 labeled; types"
    )


def test_load_reads_a_saved_heterograph(tmp_path):
    dgl.save_graphs(str(tmp_path / "plays.bin"), [create_heterograph("DGL")])
    data, expected = (
        di.load(tmp_path / "plays.bin", weighted=True),
        di.load(create_heterograph("DGL"), weighted=True),
    )
    assert (data.schema, list_edges(data)) == (expected.schema, list_edges(expected))
    assert data.features.equal(expected.features) and data.preprocessing == expected.preprocessing


def test_embed_error_names_the_types_with_features():
    model, graph = di.DGI(dim=4, epochs=1).fit(create_heterograph("DGL")), create_heterograph("DGL")
    with pytest.raises(di.InputError, match="4 for 'user'"):
        model.embed(di.load(graph, features={"user": [], "artist": X[:8]}))


@pytest.mark.parametrize("convert", [float, int, str])
def test_networkx_coordinates_are_features_and_not_labels(convert):
    network = nx.path_graph(PEOPLE.index)
    positions = pd.DataFrame(RANDOM.random((30, 2)) * 900, PEOPLE.index, ["x", "y"]).map(convert)
    nx.set_node_attributes(network, positions.to_dict("index"))
    data, expected = di.load(network), di.load(nx.to_pandas_edgelist(network), features=positions)
    assert data.labels is None and data.features.shape[1] == 2 and data.features.equal(expected.features)
    nx.set_node_attributes(network, PEOPLE.team.to_dict(), "label")
    data = di.load(network)
    assert data.labels.equal(Y) and data.features.equal(expected.features)


def test_dgl_coordinates_are_not_labels(tmp_path):
    graph = dgl.graph(tuple(EDGE_INDEX))
    graph.ndata.update({"x": X[:, 0], "y": X[:, 1]})
    dgl.save_graphs(str(tmp_path / "graph.bin"), [graph])
    assert di.load(graph).labels is None and di.load(tmp_path / "graph.bin").labels is None
    assert di.load(graph, label_column="y").metric == "r2"


@pytest.mark.parametrize("labels", [Y.tolist(), list("abc" * 10)])
def test_classes_in_y_beside_a_scalar_x_are_labels(labels):
    network = nx.path_graph(30)
    nx.set_node_attributes(network, {row: {"x": float(X[row, 0]), "y": labels[row]} for row in network})
    data = di.load(network)
    assert data.labels.equal(Y) and data.features.shape[1] == 1


@pytest.mark.parametrize(
    "edge_index",
    [
        EDGE_INDEX.T,
        EDGE_INDEX.T.numpy(),
        EDGE_INDEX.T.tolist(),
        EDGE_INDEX[0],
        EDGE_INDEX + 0.5,
        [[0, 1], [2]],
    ],
)
def test_malformed_edge_index_is_rejected(edge_index):
    heterograph = create_heterograph("PyG")
    heterograph["knows"].edge_index = edge_index
    for graph in (pyg.Data(X, edge_index), pyg.Data(edge_index=edge_index), heterograph):
        for call in (di.load, di.DGI(dim=4, epochs=1).fit):
            with pytest.raises(di.InputError, match=r"edge_index of shape \(2, E\)"):
                call(graph)
