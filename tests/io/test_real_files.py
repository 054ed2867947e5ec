"""Published files, unmodified, compared with pandas and NetworkX."""

import json

import networkx as nx
import pandas as pd
import pytest
import scipy.io

NEPTUNE = "air-routes/air-routes-latest"


@pytest.fixture
def directory(real_data):
    return real_data / "user-files"


def assert_same_graph(data, pairs, nodes=()):
    pairs = [(str(u), str(v)) for u, v in pairs]
    assert set(data.node_ids.astype(str)) == {*map(str, nodes), *(end for pair in pairs for end in pair)}
    assert data.csc.num_edges == 2 * len({(min(u, v), max(u, v)) for u, v in pairs if u != v})


def test_linqs_cora_matches_pandas(read, directory):
    edges, content = directory / "linqs-cora/cora.cites", directory / "linqs-cora/cora.content"
    data = read(edges, directed=False, features=content)
    table = pd.read_csv(content, sep="\t", header=None, index_col=0).loc[data.node_ids]
    assert_same_graph(data, pd.read_csv(edges, sep="\t", header=None).to_numpy())
    assert (data.features.to_dense().numpy() == table.iloc[:, :-1].to_numpy()).all()
    assert [data.class_names[label] for label in data.labels] == table.iloc[:, -1].tolist()


@pytest.mark.parametrize(
    ("edges", "features", "labels", "ids", "column"),
    [
        ("github/musae_git_edges", "github/musae_git_features", "github/musae_git_target", "id", "ml_target"),
        ("twitch/PTBR_edges", "twitch/PTBR", "twitch/PTBR_target", "new_id", "mature"),
    ],
)
def test_musae_matches_pandas(read, directory, edges, features, labels, ids, column):
    edges, features, labels = (
        directory / f"{edges}.csv",
        directory / f"{features}.json",
        directory / f"{labels}.csv",
    )
    data = read(edges, directed=False, features=features, labels=labels, label_column=column)
    lists = json.loads(features.read_text())
    assert_same_graph(data, pd.read_csv(edges).to_numpy().tolist(), lists)
    assert data.features[17].to_dense().nonzero().ravel().tolist() == sorted(set(lists["17"]))
    assert data.labels.tolist() == pd.read_csv(labels).sort_values(ids)[column].astype(int).tolist()


def test_twitch_graphs_share_their_features(read, directory):
    first = read(directory / "twitch/PTBR_edges.csv", features=directory / "twitch/PTBR.json")
    files = {"edges": directory / "twitch/RU_edges.csv", "features": directory / "twitch/RU.json"}
    unfitted, fitted = (
        read(**files).features.to_dense(),
        read(**files, preprocessing=first.preprocessing).features,
    )
    assert (unfitted[:, : first.features.shape[1]] == fitted.to_dense()).all()


def test_neptune_matches_pandas(read, directory):
    edges, nodes = directory / f"{NEPTUNE}-edges.csv", directory / f"{NEPTUNE}-nodes.csv"
    data = read(edges, directed=False, features=nodes)
    assert_same_graph(data, pd.read_csv(edges)[["~from", "~to"]].to_numpy(), pd.read_csv(nodes)["~id"])
    used = {rule["column"] for rule in data.preprocessing["columns"]}
    assert {"lat:double", "country:string"} <= used
    assert not used & {"~id", "desc:string"}


def test_graphml_matches_networkx(read, directory):
    path = directory / "air-routes/air-routes-small-latest.graphml"
    graph = nx.read_graphml(path)
    assert_same_graph(read(path, directed=False), graph.edges(), graph)


def test_snap_matches_networkx(read, directory):
    path = directory / "snap/as20graph.txt"
    assert_same_graph(read(path, directed=False), nx.read_edgelist(path).edges())


def test_matrix_market_matches_scipy(read, directory):
    path = directory / "matrix-market/chesapeake.mtx"
    matrix = scipy.io.mmread(path)
    assert_same_graph(read(path, directed=False), zip(matrix.row + 1, matrix.col + 1, strict=True))
