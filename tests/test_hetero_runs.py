"""Every command on the run of a heterogeneous graph, whose ids collide across types."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, ndcg_score, roc_auc_score

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.data.hetero import build_hetero_dataset
from dgl_infomax.data.schema import Relation
from dgl_infomax.data.store import write_store
from dgl_infomax.search import exact

RANDOM = np.random.default_rng(0)
TASTES = np.arange(60) % 3
BOUGHT = RANDOM.random((60, 45)) < np.where(TASTES[:, None] == np.arange(45) % 3, 0.6, 0.03)
BRANDS, ITEMS, USERS = slice(0, 3), slice(3, 48), slice(48, 108)
H = RANDOM.normal(size=(108, 5)) * RANDOM.uniform(0.2, 3, (108, 1))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    nodes = {
        name: di.Dataset("", None, torch.empty(count, 0), np.arange(count), labels)
        for name, count, labels in (
            ("user", 60, torch.tensor(TASTES)),
            ("item", 45, None),
            ("brand", 3, None),
        )
    }
    relations = [Relation("makes", "brand", "item"), Relation("bought", "user", "item")]
    edges = [(0, np.arange(45) % 3, np.arange(45), None), (1, *BOUGHT.nonzero(), None)]
    return build_hetero_dataset("shop", nodes, relations, edges, tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    """A run that held edges out, and whose source is gone."""
    directory = tmp_path_factory.mktemp("heterogeneous")
    write_store(directory / "store", lambda scratch: shop)
    model = di.Infomax(dim=16, max_steps=3, progress=False)
    result = di.embed_source(directory / "store", directory / "run", model, hold_out=0.2)
    (directory / "store").rename(directory / "moved")
    return result


@pytest.fixture
def command(run, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        name, *words = line.split()
        assert main([name, str(run.path), *words, "--json"]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return call


def build_interaction_matrix(pairs):
    table = np.zeros_like(BOUGHT)
    table[pairs[0] - USERS.start, pairs[1] - ITEMS.start] = True
    return table


@given(st.integers(1, 50), st.integers(4, 70), st.booleans())
def test_unseen_neighbors_are_top_inner_products_among_non_edges(shop, k, tile, shuffled):
    frame = shop.frame(H).sample(frac=1, random_state=0).reset_index() if shuffled else shop.frame(H)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "TILE_SIZE", tile)
        table = di.neighbor_table(frame, k, type="user", among="item", unseen=shop)
    scores = np.where(BOUGHT, -np.inf, H[USERS] @ H[ITEMS].T)
    expected = {user: np.argsort(-scores[user])[: min(k, sum(~BOUGHT[user]))].tolist() for user in range(60)}
    assert table.groupby("id")["neighbor"].agg(list).to_dict() == expected
    np.testing.assert_allclose(table["score"], scores[table["id"], table["neighbor"]], atol=1e-4)


def test_neighbors_default_to_same_type_and_cosine(shop, monkeypatch):
    monkeypatch.setattr(exact, "TILE_SIZE", 16)
    table, normalized = di.neighbor_table(shop.frame(H), 1), H / np.linalg.norm(H, axis=1, keepdims=True)
    for name, rows in (("brand", BRANDS), ("item", ITEMS), ("user", USERS)):
        expected = np.argsort(-normalized[rows] @ normalized[rows].T)[:, 1]
        assert table[table["type"] == name]["neighbor"].tolist() == expected.tolist()
    assert di.neighbors(shop.frame(H), 59, 1)[0].id == expected[59]  # only a user has this id


@pytest.mark.parametrize("query_type", ["user", "item"])
def test_recall_and_ndcg_match_dense_rankings(shop, query_type):
    held = di.hold_out(shop, 0.2)[1]
    orient = np.asarray if query_type == "user" else np.transpose
    expected = orient(build_interaction_matrix(held.edges))
    observed = orient(BOUGHT) & ~expected
    scaled = observed / np.sqrt(np.outer(observed.sum(1).clip(1), observed.sum(0).clip(1)))
    score = di.evaluate(shop.frame(H), held, task="recommend", type=query_type)

    def compute_metrics(scores):
        scores, truth = np.where(observed, -1e9, scores)[expected.any(1)], expected[expected.any(1)]
        hits = np.take_along_axis(truth, np.argsort(-scores)[:, :20], 1)
        return np.mean(hits.sum(1) / truth.sum(1)), ndcg_score(truth, scores, k=20)

    assert (score.test, score.also["ndcg@20"]) == pytest.approx(
        compute_metrics(orient(H[USERS] @ H[ITEMS].T))
    )
    axes = np.linalg.svd(observed)[2]
    for name, value, tolerance in (
        ("item to item", compute_metrics(observed @ scaled.T @ scaled)[0], 0.005),
        (
            "truncated SVD",
            max(compute_metrics(observed @ axes[:r].T @ axes[:r])[0] for r in (8, 16, 32)),
            0.005,
        ),
        (
            "popularity",
            compute_metrics(np.ones(observed.shape) * observed.sum(0))[0],
            0.06,
        ),  # it has many ties
    ):
        assert score.baselines[name].test == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("relation", [None, "bought", "item,user"])
def test_hold_out_takes_one_relation_and_ranks_by_inner_product(shop, relation):
    reduced, held = di.hold_out(shop, 0.2, relation=relation)
    assert (
        build_interaction_matrix(held.edges).sum()
        == build_interaction_matrix(held.non_edges).sum()
        == round(0.2 * BOUGHT.sum())
    )
    assert (
        BOUGHT[build_interaction_matrix(held.edges)].all()
        and not BOUGHT[build_interaction_matrix(held.non_edges)].any()
    )
    assert reduced.schema == shop.schema
    assert reduced.graph.num_edges() == shop.graph.num_edges() - 2 * held.edges.shape[1]
    sources, targets = np.hstack([held.edges, held.non_edges])
    truth = np.repeat([1, 0], held.edges.shape[1])
    assert di.evaluate(H, held).test == pytest.approx(roc_auc_score(truth, (H[sources] * H[targets]).sum(1)))
    assert di.hold_out(shop, 0.2, relation="makes")[1].edges[0].max() < BRANDS.stop
    with pytest.raises(di.InputError, match=r"makes \(brand,item\), bought"):
        di.hold_out(shop, 0.2, relation="sold")


@pytest.mark.parametrize("rank_by", ["predictor", "similarity"])
def test_neighbors_command_matches_recommendation_score(shop, run, command, rank_by):
    held = di.hold_out(shop, 0.2)[1]
    predictor = di.load_predictor(run) if rank_by == "predictor" else None
    score = command(f"evaluate --task recommend --rank-by {rank_by}")
    assert score == di.evaluate(run.embeddings, held, task="recommend", predictor=predictor).as_dict()
    assert (
        command(f"evaluate --task link --rank-by {rank_by}")
        == di.evaluate(run.embeddings, held, predictor=predictor).as_dict()
    )
    expected = build_interaction_matrix(held.edges)
    trial = di.neighbor_table(
        run, 20, type="user", among="item", rank_by=rank_by, unseen=di.hold_out(shop, 0.2)[0]
    )
    hits = np.bincount(trial["id"].astype(int), expected[trial["id"], trial["neighbor"]])
    assert score["test"] == pytest.approx(np.mean(hits[expected.any(1)] / expected.sum(1)[expected.any(1)]))
    flags = f"--type user --among item --unseen --top 20 --rank-by {rank_by}"
    command(f"neighbors --all {flags} --out near.csv")
    neighbors = pd.read_csv("near.csv")
    assert not BOUGHT[neighbors["id"], neighbors["neighbor"]].any()
    one = command(f"neighbors 2 {flags}")["neighbors"]
    assert [each["id"] for each in one] == neighbors[neighbors["id"] == 2]["neighbor"].tolist()
    assert "--type" in command("neighbors 2", 2) and "'brand', 'item'" in command(
        "neighbors 2 --type shop", 2
    )


def test_output_tables_include_node_type(run, command):
    command("export h.parquet")
    exported = pd.read_parquet("h.parquet")
    assert list(exported)[:3] == ["type", "id", "dim_0"]
    assert exported["type"].tolist() == ["brand"] * 3 + ["item"] * 45 + ["user"] * 60
    command("cluster --clusters 3 --out all.csv")
    command("cluster --clusters 3 --type user --out users.csv")
    assert pd.read_csv("all.csv")[["type", "id"]].equals(exported[["type", "id"]])
    assert pd.read_csv("users.csv").set_index("id").equals(di.cluster(run.frame().loc["user"], 3))
    command("plot --type item --out items.png --coordinates xy.csv")
    assert pd.read_csv("xy.csv")[["type", "id"]].to_numpy().tolist() == [["item", i] for i in range(45)]


def test_label_and_split_files_apply_to_one_node_type(shop, run, command):
    pd.DataFrame({"id": range(45), "part": ["train", "test"] * 22 + ["test"]}).to_csv(
        "parts.csv", index=False
    )
    pd.DataFrame({"id": range(45), "kind": np.arange(45) % 3}).to_csv("kinds.csv", index=False)
    assert "--type" in command("evaluate --labels kinds.csv", 2)
    score = command("evaluate --labels kinds.csv --type item --split parts.csv --predictions all.csv")
    actual = pd.read_csv("all.csv")
    assert actual[["type", "id"]].to_numpy().tolist() == [["item", i] for i in range(45)]
    tested = actual[actual["split"] == "test"]
    assert tested["id"].tolist() == [*range(1, 45, 2), 44]
    assert score["also"]["macro-f1"] == pytest.approx(
        f1_score(tested["id"] % 3, tested["class"], average="macro")
    )
    with pytest.raises(di.InputError, match=r"h\.loc"):
        di.evaluate(run.frame(), pd.Series(TASTES))
    assert di.predict(run.frame()[::-1], shop).index.tolist() == [("user", i) for i in range(60)]
