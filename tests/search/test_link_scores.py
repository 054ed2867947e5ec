"""A run's link predictor: `score-links`, `neighbors --unseen`, and evaluation on the user's pairs."""

import shutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.evaluation import recommendation
from dgl_infomax.evaluation.pair_files import read_link_split

GRAPH = nx.relabel_nodes(nx.watts_strogatz_graph(60, 8, 0.1, seed=0), "n{}".format)
EDGES = nx.to_pandas_edgelist(GRAPH)


def embed(source, out, seed=0, **options):
    return di.embed_source(source, out, di.Infomax(dim=8, max_steps=2, seed=seed, progress=False), **options)


def list_predictors(run):
    return list(run.path.glob("link-predictor-*"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("links")
    EDGES.to_csv(directory / "edges.csv", index=False)
    run = embed(directory / "edges.csv", directory / "run", hold_out=0.2, hold_out_valid=0.1)
    assert not list_predictors(run)
    di.load_predictor(run)
    return run


@pytest.mark.parametrize("header", ["source,target\n", ""])
def test_score_links_keeps_order_and_duplicates(run, tmp_path, header, monkeypatch):
    monkeypatch.setattr(di.LinkPredictor, "fit", None)  # the saved predictor is used
    monkeypatch.setattr("dgl_infomax.search.link_scores.CHUNK_PAIRS", 3)
    pairs = [["n7", "n40"], ["n2", "n1"], ["n7", "n40"], ["n5", "n5"]]
    (tmp_path / "pairs.csv").write_text(header + "\n".join(map(",".join, pairs)))
    assert (
        main(
            ["score-links", str(run.path), str(tmp_path / "pairs.csv"), "--out", str(tmp_path / "s.parquet")]
        )
        == 0
    )
    table = pd.read_parquet(tmp_path / "s.parquet")
    assert list(table) == ["source", "target", "score"] and table.iloc[:, :2].to_numpy().tolist() == pairs
    np.testing.assert_allclose(table["score"], di.load_predictor(run).score_pairs(pairs), atol=1e-4)
    assert di.score_links(run, table[["target", "source"]]).equals(table)


def test_score_links_rejects_unknown_id_and_overwriting_its_input(run, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("source,target\nn1,n999\n")
    with pytest.raises(di.InputError, match=r"pairs\.csv.*n999"):
        di.score_links(run, path)
    with pytest.raises(di.InputError):
        di.score_links(run, path, path, overwrite=True)
    assert path.read_text().endswith("n999\n")


def test_overwrite_deletes_predictor_and_model_seed_keeps_split(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    options = {"hold_out": 0.2, "hold_out_valid": 0.1, "overwrite": True}
    other = embed(run.path.parent / "edges.csv", tmp_path / "run", seed=1, **options)
    assert list_predictors(run) and not list_predictors(other)
    assert np.array_equal(other.held_out_edges, run.held_out_edges)
    other = embed(run.path.parent / "edges.csv", tmp_path / "run", split_seed=1, **options)
    assert not np.array_equal(other.held_out_edges, run.held_out_edges)


@pytest.mark.parametrize("rank_by", [None, "similarity"])
def test_unseen_excludes_training_validation_and_test_edges(run, rank_by, device):
    table = di.neighbor_table(run, 60, unseen=True, rank_by=rank_by, device=device)
    suggested = set(zip(table["id"], table["neighbor"], strict=True))
    assert suggested == set(nx.complement(GRAPH).to_directed().edges)
    if rank_by is None:
        scores = di.score_links(run, table[["id", "neighbor"]], device=device)["score"]
        np.testing.assert_allclose(table["score"], scores, atol=1e-4)
        assert table.groupby("id")["score"].is_monotonic_decreasing.all()


def test_unseen_on_subset_excludes_held_out_edges(run, tmp_path):
    nodes = [f"n{i}" for i in range(10, 40)]
    subset = embed(run.path.parent / "edges.csv", tmp_path / "run", hold_out=0.3, nodes=nodes)
    table = di.neighbor_table(subset, 30, unseen=True)
    expected = nx.complement(GRAPH.subgraph(nodes)).to_directed().edges
    assert set(zip(table["id"], table["neighbor"], strict=True)) == set(expected)


def test_neighbors_in_memory_accepts_only_aligned_predictor(run):
    data, predictor = di.load(EDGES), di.load_predictor(run)
    frame = data.frame(predictor.embeddings)
    assert di.neighbors(frame, "n3", unseen=data, rank_by=predictor) == di.neighbors(run, "n3", unseen=True)
    with pytest.raises(di.InputError, match="in its order"):
        di.neighbors(frame[::-1], "n3", unseen=data, rank_by=predictor)


@pytest.mark.parametrize(("task", "heuristic"), [("link", "degree product"), ("recommend", "popularity")])
def test_evaluate_run_reports_both_rankings_and_heuristics(run, task, heuristic, device):
    score, plain = (di.evaluate_run(run, task=task, rank_by=x, device=device) for x in (None, "similarity"))
    assert (score.probe, plain.probe) == ("link predictor", "cosine") and score.valid is not None
    assert score.baselines["embeddings"].test == plain.test
    assert all(name in str(score) for name in ("link predictor", "embeddings", "Adamic-Adar", heuristic))


def test_evaluate_run_samples_users_for_the_predictor_unless_exhaustive(run, monkeypatch):
    expected = di.evaluate_run(run, task="recommend")
    monkeypatch.setattr(recommendation, "MAX_PREDICTOR_WORK", 0)
    monkeypatch.setattr(recommendation, "MIN_PREDICTOR_USERS", 10)
    assert di.evaluate_run(run, task="recommend").split.endswith("for 10 sampled nodes")
    assert di.evaluate_run(run, task="recommend", baselines=True).test == expected.test


def test_factorize_matches_dense_svd():
    matrix = np.random.default_rng(0).random((30, 10)) * 0.5 ** np.arange(10)
    users, items = recommendation._factorize(scipy.sparse.csr_array(matrix), 3, 0)
    left, values, right = np.linalg.svd(matrix)
    np.testing.assert_allclose(users[:, :3] @ items[:, :3].T, left[:, :3] * values[:3] @ right[:3], atol=1e-4)


def test_read_link_split_samples_negatives_in_both_orders(run):
    test = pd.DataFrame(run.node_ids[run.held_out_edges.T], columns=["source", "target"])
    sources, targets = read_link_split(run, (test, None), (None, None), 0).non_edges
    assert 0.3 < (sources < targets).float().mean() < 0.7


def test_evaluate_run_scores_user_pairs_without_training_edges(run, tmp_path):
    test = pd.DataFrame(run.node_ids[run.held_out_edges.T], columns=["source", "target"])
    train_graph = nx.restricted_view(GRAPH, [], list(test.itertuples(index=False)))
    negatives = nx.to_pandas_edgelist(nx.complement(GRAPH))[::9]
    known = nx.to_pandas_edgelist(train_graph)[:5]
    pd.concat([test, known]).to_csv(tmp_path / "test.csv", index=False)
    score = di.evaluate_run(run, test_pairs=tmp_path / "test.csv", test_negatives=negatives)
    pairs, truth = pd.concat([test, negatives]), np.repeat([1, 0], [len(test), len(negatives)])
    assert score.test == pytest.approx(roc_auc_score(truth, di.score_links(run, pairs)["score"]), abs=1e-4)
    expected = [value for *_, value in nx.adamic_adar_index(train_graph, pairs.to_numpy().tolist())]
    assert score.baselines["Adamic-Adar"].test == pytest.approx(roc_auc_score(truth, expected), abs=1e-3)
    assert di.evaluate_run(run, test_pairs=test, valid_pairs=test[:9]).valid is not None
    with pytest.raises(di.InputError, match="memorization"):
        di.evaluate_run(run, test_pairs=known)


def test_bipartite_pairs_are_matched_by_type(tmp_path, device):
    rng = np.random.default_rng(0)
    pairs = pd.DataFrame(rng.integers((30, 40), size=(400, 2)), columns=["user", "item"]).drop_duplicates()
    pairs[:-30].to_csv(tmp_path / "train.csv", index=False)
    run, test = embed(tmp_path / "train.csv", tmp_path / "run", types="user,item"), pairs[-30:]
    table = di.score_links(run, test[["item", "user"]], device=device)
    assert table[["source", "target"]].to_numpy().tolist() == test.to_numpy().tolist()
    expected = di.load_predictor(run).score_pairs(test.to_numpy(), ("user", "item"))
    np.testing.assert_allclose(table["score"], expected, atol=1e-4)
    score = di.evaluate_run(run, test_pairs=test, device=device)
    assert score.task == "recommend" and score.split.endswith(f"{test['user'].nunique()} user nodes")
