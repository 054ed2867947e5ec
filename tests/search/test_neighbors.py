import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.search import approximate, exact, neighbors

H = np.random.default_rng(0).normal(size=(70, 6)) * np.geomspace(0.1, 10, 70)[:, None]


def rank_densely(h, k):
    cosines = cosine_similarity(np.asarray(h, float))
    np.fill_diagonal(cosines, -np.inf)
    order = np.argsort(-cosines, kind="stable")[:, : min(k, len(h) - 1)]
    return order, np.take_along_axis(cosines, order, 1)


@given(st.integers(1, 80), st.integers(5, 80), st.sampled_from([50, 10**6]), st.booleans())
def test_neighbor_table_matches_dense_ranking_for_any_tile_size(k, tile, buffer_size, some):
    queries = np.array([69, 3, 40]) if some else np.arange(70)
    with patch.multiple(exact, TILE_SIZE=tile, MAX_BUFFERED_RESULTS=buffer_size):
        table = di.neighbor_table(H, k, nodes=queries if some else None)
    order, cosines = (part[queries] for part in rank_densely(H, k))
    assert table["id"].tolist() == queries.repeat(order.shape[1]).tolist()
    assert table["rank"].tolist() == list(range(1, order.shape[1] + 1)) * len(queries)
    assert table["neighbor"].tolist() == order.ravel().tolist()
    np.testing.assert_allclose(table["score"], cosines.ravel(), atol=1e-6)


def test_neighbor_table_orders_ties_by_row_and_skips_zero_or_non_finite_queries(monkeypatch, caplog):
    monkeypatch.setattr(exact, "TILE_SIZE", 16)
    h = np.eye(3)[np.arange(60) % 3]
    h[0], h[1, 0], h[59, 0] = 0, np.nan, np.inf
    results = di.neighbor_table(h, 2).groupby("id")["neighbor"].agg(list).to_dict()
    usable = range(2, 59)
    assert results == {i: [j for j in usable if j != i and j % 3 == i % 3][:2] for i in usable}
    assert "3 node(s)" in caplog.text
    assert di.neighbor_table(h[2:3]).empty


def test_neighbors_returns_frame_ids_and_tensor_row_indices():
    frame, nearest = pandas.DataFrame(H, [f"n{i}" for i in range(70)]), rank_densely(H, 1)[0][:, 0]
    for source in (
        frame,
        frame.reset_index(names="id"),
        pa.table(frame.add_prefix("x").reset_index(names="id")),
    ):
        assert di.neighbor_table(source, 1)["neighbor"].tolist() == [f"n{i}" for i in nearest]
    assert di.neighbor_table(frame, 1, nodes=frame.index[::-1])["id"].tolist() == frame.index[::-1].tolist()
    assert di.neighbors(frame, "n5", 1)[0].id == f"n{nearest[5]}"
    assert di.neighbors(torch.tensor(H, requires_grad=True), 5, 1)[0].id == nearest[5]
    with pytest.raises(di.InputError, match="ids 'x'"):
        di.neighbor_table(frame, nodes=["n1", "x"])


def test_neighbors_command_escapes_formulas_for_a_file_of_ids(write_run, tmp_path, capsys):
    run = str(write_run([[1, 0], [1, 0.1], [0, 1]], ["=a", "007", "7"]))
    ids, out = tmp_path / "ids.csv", tmp_path / "near.csv"
    ids.write_text("007\n=a\n")
    command = ["neighbors", run, "--nodes", str(ids), "--top", "1", "--json", "--out"]
    assert main([*command, str(out)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == {"path": str(out), "nodes": 2, "top": 1, "search": "exact", "recall": 1}
    rows = pandas.read_csv(out, dtype=str)[["id", "rank", "neighbor"]].to_numpy().tolist()
    assert rows == [["007", "1", "'=a"], ["'=a", "1", "007"]]
    assert main([*command, str(out)]) == main([*command, str(ids), "--overwrite"]) == 2
    assert main(["neighbors", run, "--all"]) == main(["neighbors", run]) == 2
    assert main(["neighbors", run, "--all", "--out", str(out), "--overwrite"]) == 0
    assert len(pandas.read_csv(out)) == 6
    assert main([*command, str(out), "--overwrite", "--nodes-header", "yes"]) == 0
    assert pandas.read_csv(out)["id"].tolist() == ["'=a"]


@pytest.mark.parametrize("dim", [7, 64])
def test_a_long_search_is_approximate_and_reports_its_true_recall(monkeypatch, caplog, dim):
    monkeypatch.setattr(neighbors, "MAX_EXACT_WORK", 1)
    monkeypatch.setattr(approximate, "SAMPLE_QUERIES", 300)
    random = np.random.default_rng(0)
    h = random.normal(size=(60, dim))[np.arange(3000) % 60] + 0.7 * random.normal(size=(3000, dim))
    table, (order, _) = di.neighbor_table(h, device="cpu"), rank_densely(h, 10)
    recall = (table["neighbor"].to_numpy().reshape(-1, 10, 1) == order[:, None]).any(2).mean()
    assert table.attrs["search"] == "approximate"
    assert 0.95 <= recall == pytest.approx(table.attrs["recall"], abs=0.015)
    np.testing.assert_allclose(
        table["score"], cosine_similarity(h)[table["id"], table["neighbor"]], atol=1e-6
    )
    assert f"recall of {table.attrs['recall']:.3f}" in caplog.text


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_approximate_index_ranks_inner_products_and_excludes_seen_edges(monkeypatch, dtype):
    monkeypatch.setattr(approximate, "SAMPLE_QUERIES", 100)
    random = np.random.default_rng(0)
    h = random.normal(size=(40, 32))[np.arange(3300) % 40] + 0.5 * random.normal(size=(3300, 32)) + 0.3
    h = (h * random.uniform(1, 2, (3300, 1))).astype(dtype)
    scores = h[:300].astype(float) @ h[300:].T
    seen = (
        np.argsort(np.argsort(-scores)) < np.where(np.arange(300) == 7, 2000, 3)[:, None]
    )  # 7 has seen most
    users, items = seen.nonzero()
    edges = NeighborIndex(users.searchsorted(np.arange(3301)), items + 300)
    search_filter = exact.SearchFilter(range(300, 3300), False, edges)
    search, recall = neighbors._select_search(
        h, np.arange(300), 5, search_filter, "approximate", False, "cpu"
    )
    ((_, results, values),) = search(float)
    scores[seen] = -np.inf
    np.testing.assert_allclose(values, np.take_along_axis(scores, results - 300, 1), rtol=1e-5)
    correct = values >= np.sort(scores)[:, -5:-4] - 1e-3
    assert correct[7].all() and 0.95 <= correct.mean() == pytest.approx(recall, abs=0.03)


def test_unseen_reloads_the_edges_of_a_homogeneous_run(tmp_path):
    graph = nx.gnm_random_graph(30, 120, seed=0)
    nx.write_edgelist(graph, tmp_path / "edges.txt", data=False)
    (tmp_path / "some.txt").write_text("\n".join(map(str, range(29, 9, -1))))
    model = di.DGI(dim=8, max_steps=1, progress=False)
    run = di.embed_source(tmp_path / "edges.txt", tmp_path / "run", model, nodes=tmp_path / "some.txt")
    results = di.neighbor_table(run, 30, unseen=True).groupby("id")["neighbor"].agg(set).to_dict()
    assert results == {node: set(range(10, 30)) - {node, *graph[node]} for node in range(10, 30)}


def test_the_search_stays_exact_where_no_index_reaches_the_recall(caplog):
    h = np.random.default_rng(0).normal(size=(1000, 32))
    table = di.neighbor_table(h, 3, search="approximate")
    assert (table.attrs["search"], table["neighbor"].tolist()) == (
        "exact",
        rank_densely(h, 3)[0].ravel().tolist(),
    )
    assert "the search is exact" in caplog.text


def test_neighbor_table_takes_ids_as_nodes_and_indices_as_rows():
    frame = pandas.DataFrame(H, np.arange(70)[::-1])
    assert di.neighbor_table(frame, 1, nodes=[5, 2, 5])["id"].tolist() == [5, 2]
    assert di.neighbor_table(frame, 1, rows=[5, 2]).equals(di.neighbor_table(frame, 1, nodes=[64, 67]))
    for options in ({"rows": [70]}, {"rows": [1], "nodes": [1]}, {"nodes": []}):
        with pytest.raises(di.InputError, match=r"rows|nodes"):
            di.neighbor_table(frame, **options)


def test_search_is_exact_where_faiss_and_torch_conflict(monkeypatch, caplog):
    h = np.random.default_rng(0).normal(size=(1000, 4))
    monkeypatch.setattr(neighbors, "sys", SimpleNamespace(platform="darwin", modules=sys.modules))
    monkeypatch.setitem(sys.modules, "dgl_infomax.search.approximate", None)
    table = di.neighbor_table(h, 3, search="approximate")
    assert table["neighbor"].tolist() == rank_densely(h, 3)[0].ravel().tolist()
    assert "cannot share a process" in caplog.text
