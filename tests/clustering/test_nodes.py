import json

import networkx as nx
import numpy as np
import pandas
import pytest

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.clustering import kmeans

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.permutation(np.repeat([0, 1, 2], [150, 100, 50]))
H = (np.eye(3, 8)[GROUPS] + 0.05 * RANDOM.normal(size=(300, 8))) * RANDOM.uniform(0.01, 100, (300, 1))


@pytest.fixture(autouse=True)
def limit_candidate_counts(monkeypatch):
    monkeypatch.setattr(kmeans, "CANDIDATE_COUNTS", (2, 3, 4))


def test_cluster_recovers_planted_directions_and_numbers_them_by_size(monkeypatch):
    monkeypatch.setattr(kmeans, "SAMPLE_ROWS", 1)
    monkeypatch.setattr(kmeans, "CHUNK_VALUES", 100)
    frame = pandas.DataFrame(H, [f"n{i}" for i in range(300)])
    assert di.cluster(frame, 3)["cluster"].to_dict() == dict(zip(frame.index, GROUPS, strict=True))
    assert np.array_equal(frame, H)


def test_cluster_command_escapes_formulas(write_run, tmp_path, capsys):
    out = tmp_path / "groups.csv"
    command = [
        "cluster",
        str(write_run(H, [f"={i}" for i in range(300)])),
        "--clusters",
        "3",
        "--out",
        str(out),
    ]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["sizes"] == [150, 100, 50]
    expected = {"id": [f"'={i}" for i in range(300)], "cluster": GROUPS.tolist()}
    assert pandas.read_csv(out).to_dict("list") == expected
    assert (main(command), main([*command, "--overwrite"])) == (2, 0)


@pytest.mark.parametrize(
    ("h", "count", "message"), [(H, 0, "from 1 to 300"), (H, 301, "from 1 to 300"), (H * np.nan, 2, "NaN")]
)
def test_invalid_input_raises_input_error(h, count, message):
    with pytest.raises(di.InputError, match=message):
        di.cluster(h, count)


def write_planted_graph(directory):
    """Write a weighted, directed graph of communities of 40, 30 and 20 nodes, and return it."""
    graph = nx.DiGraph(nx.random_partition_graph([40, 30, 20], 0.4, 0.01, seed=0, directed=True).edges)
    weights = np.random.default_rng(0).lognormal(0, 2, len(graph.edges))
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    nx.to_pandas_edgelist(graph).to_csv(directory / "edges.csv", index=False)
    return graph


def embed_edges(directory, settings=None, **options):
    model = di.DGI(dim=16, max_steps=1, progress=False, **settings or {})
    di.embed_source(directory / "edges.csv", directory / "run", model, **options)
    return di.Run(directory / "run")


def list_communities(frame):
    return [set(ids) for ids in frame.groupby("cluster").groups.values()]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("planted")
    graph = nx.Graph(list(write_planted_graph(directory).edges))
    return embed_edges(directory, cache_dir=directory / "cache"), graph


def test_command_without_a_count_finds_communities_and_reports_modularity(planted, tmp_path, capsys):
    run, graph = planted
    command = ["cluster", str(run.path), "--out", str(tmp_path / "out.csv"), "--overwrite"]
    assert main([*command, "--json"]) == 0
    result, frame = json.loads(capsys.readouterr().out), pandas.read_csv(tmp_path / "out.csv", index_col="id")
    expected = [set(range(40)), set(range(40, 70)), set(range(70, 90))]
    assert list_communities(frame) == expected and frame.equals(di.cluster(run))
    assert (result["clusters"], result["algorithm"]) == (3, "leiden")
    assert result["modularity"] == pytest.approx(nx.community.modularity(graph, expected))
    assert main(command) == 0
    assert f"modularity: {result['modularity']:.3f}" in capsys.readouterr().out
    assert main([*command, "--no-graph"]) == 0
    assert "algorithm: k-means\nmodularity: not available" in capsys.readouterr().out


def test_given_count_gives_the_same_clusters_with_and_without_a_graph_and_in_evaluate(planted):
    run, graph = planted
    frame = di.cluster(run, 2, seed=3)
    assert frame.attrs["modularity"] == pytest.approx(nx.community.modularity(graph, list_communities(frame)))
    assert frame.equals(di.cluster(run.frame(), 2, seed=3))
    assert di.evaluate(run.frame(), frame["cluster"], task="cluster", seed=3).test == pytest.approx(1)


def test_dataset_is_matched_to_embeddings_by_id(planted):
    run, graph = planted
    frame = di.cluster(run.frame().sample(70, random_state=0), graph=di.load(graph))
    expected = nx.community.modularity(graph.subgraph(frame.index), list_communities(frame))
    assert frame.attrs == {"algorithm": "leiden", "modularity": pytest.approx(expected)}
    assert expected > 0.5
    with pytest.raises(di.InputError, match="must be True, False or a Dataset, got a Graph"):
        di.cluster(run, graph=graph)


def test_modularity_uses_weights_and_directions_of_the_embedded_nodes(tmp_path):
    graph = write_planted_graph(tmp_path)
    frame = di.cluster(
        embed_edges(tmp_path, {"weighted": True, "directed": True}, nodes=list(range(85, 5, -1)))
    )
    expected = nx.community.modularity(graph.subgraph(range(6, 86)), list_communities(frame))
    assert frame.attrs["modularity"] == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"hold_out": 0.1}])
def test_missing_source_falls_back_to_stored_edges_or_to_the_embeddings(options, tmp_path, caplog):
    write_planted_graph(tmp_path)
    run = embed_edges(tmp_path, **options)
    expected = di.cluster(run, graph=bool(options))
    (tmp_path / "edges.csv").unlink()
    frame = di.cluster(run)
    assert frame.equals(expected)
    assert (frame.attrs["modularity"] is None) == ("without modularity" in caplog.text) == (not options)
    assert options or "edges.csv" in caplog.text


def test_type_without_internal_edges_is_clustered_by_its_embeddings():
    data = di.load({("user", "item"): pandas.DataFrame({"user": range(300), "item": GROUPS})})
    frame = data.frame(np.zeros((303, 8)))
    frame.loc["user"] = H.astype(frame.dtypes.iloc[0])
    frame.loc["item"] = np.eye(3, 8, dtype=frame.dtypes.iloc[0])
    users = di.cluster(frame, graph=data, type="user")
    assert users.attrs == {"algorithm": "k-means", "modularity": None}
    assert users["cluster"].tolist() == GROUPS.tolist()
    assert di.cluster(frame, graph=data).attrs["modularity"] == pytest.approx(1 - 1 / 4 - 1 / 9 - 1 / 36)


@pytest.mark.filterwarnings("error")
def test_cluster_warns_once_if_embeddings_have_fewer_directions_than_clusters(caplog):
    assert di.cluster(np.eye(3)[GROUPS], 5)["cluster"].tolist() == GROUPS.tolist()
    assert caplog.messages == ["found 3 of 5 clusters: too few embeddings differ in direction"]
