"""OGB's link datasets, on generated files in their layouts and on the real ogbl-ddi."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.datasets.ogb_link import NAMES
from dgl_infomax.utils.backend import import_ogb

NODES = 80
SPLITS = {"ogbl-ddi": "target", "ogbl-ppa": "throughput"}


def write_ogbl(name):
    """Write the dataset `name`, and return its training edges, its split and its split directory."""
    rng = np.random.default_rng(0)
    root = Path(os.environ["DGL_INFOMAX_DATA"], name.replace("-", "_"))
    (root / "raw").mkdir(parents=True)
    (directory := root / "split" / SPLITS.get(name, "time")).mkdir(parents=True)
    (root / "RELEASE_v1.txt").touch()
    edges = rng.integers(NODES - 1, size=(400, 2))  # the last node is isolated
    tables = {"edge": edges, "num-node-list": [NODES], "num-edge-list": [len(edges)]}
    tables |= {} if name == "ogbl-ddi" else {"node-feat": rng.random((NODES, 5))}
    tables |= {"edge_weight": [1] * 400, "edge_year": [2001] * 400} if name == "ogbl-collab" else {}
    for table, rows in tables.items():
        np.savetxt(root / "raw" / f"{table}.csv.gz", rows, "%s", ",")
    split = {}
    for part in ("valid", "test"):
        pairs = rng.integers(NODES, size=(60, 2))
        if name == "ogbl-collab":
            pairs[:10] = edges[:10]  # authors who collaborate again
        split[part] = {"edge": pairs, "edge_neg": rng.integers(NODES, size=(2, 300)).T}
        if name == "ogbl-citation2":
            negatives = rng.integers(NODES, size=(60, 1000))
            split[part] = {
                "source_node": pairs[:, 0],
                "target_node": pairs[:, 1],
                "target_node_neg": negatives,
            }
        torch.save(split[part], directory / f"{part}.pt", _use_new_zipfile_serialization=name != "ogbl-ddi")
    return edges, split, directory


def score_with_ogb(name, part, score_rows):
    if "edge" in part:
        positive, negative = score_rows(*part["edge"].T), score_rows(*part["edge_neg"].T)
    else:
        positive = score_rows(part["source_node"], part["target_node"])
        negative = score_rows(part["source_node"][:, None], part["target_node_neg"])
    evaluator = import_ogb("ogb.linkproppred").Evaluator(name)
    result = evaluator.eval({"y_pred_pos": torch.tensor(positive), "y_pred_neg": torch.tensor(negative)})
    return float(result["mrr_list"].mean()) if "mrr_list" in result else result[evaluator.eval_metric]


@pytest.mark.parametrize("name", NAMES)
def test_embed_scores_equal_ogb_evaluator(name, tmp_path, capsys):
    edges, split, _ = write_ogbl(name)
    di.prepare(name, tmp_path / "store")
    source = name if name == "ogbl-ddi" else str(tmp_path / "store")
    flags = ["--dim", "8", "--max-steps", "2", "--json", "--no-progress"]
    assert main(["embed", source, "--out", str(tmp_path / "run"), *flags]) == 0
    (score,) = json.loads(capsys.readouterr().out)["scores"]
    run, adjacency = di.Run(tmp_path / "run"), np.zeros((NODES, NODES), bool)
    assert run.report["format_version"] == 3
    adjacency[*edges.T] = adjacency[*edges.T[::-1]] = True
    np.fill_diagonal(adjacency, False)
    assert (run.edges.get_submatrix(np.arange(NODES), np.arange(NODES)).toarray() == adjacency).all()
    degrees, h = adjacency.sum(1), torch.nn.functional.normalize(torch.tensor(run.embeddings)).numpy()
    for result, score_rows, tolerance in (
        (score, di.load_predictor(run).score_rows, 1e-3),
        (score["baselines"]["degree product"], lambda u, v: degrees[u] * degrees[v], 1e-6),
        (score["baselines"]["embeddings"], lambda u, v: (h[u] * h[v]).sum(-1), 5e-3),
    ):
        expected = [score_with_ogb(name, split[part], score_rows) for part in ("valid", "test")]
        assert [result["valid"], result["test"]] == pytest.approx(expected, abs=tolerance)


def test_hold_out_rejects_dataset_with_official_split():
    write_ogbl("ogbl-ppa")
    with pytest.raises(di.InputError, match="official link split"):
        di.hold_out(di.load("ogbl-ppa"), 0.1)


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("created",)


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (DirectoryCreator(), "must not call"),
        (np.array([[0, 1]], object), "expected numbers"),
        (np.array([[0, NODES]]), "expected 0 to 79"),
        (np.array([[0.0, 1.0]]), "integer array"),
        (np.array([[0, 1, 2]]), "two columns"),
    ],
)
def test_load_rejects_invalid_split_without_running_code(edges, message, is_zip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, split, directory = write_ogbl("ogbl-ddi")
    torch.save(split["test"] | {"edge": edges}, directory / "test.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(di.InputError, match=rf"test\.pt.*{message}"):
        di.load("ogbl-ddi")
    assert not Path("created").exists()


def test_real_ddi_has_published_counts(real_data):
    if not (real_data / "ogbl_ddi").is_dir():
        pytest.skip("ogbl_ddi is not among the real graphs")
    data = di.load("ogbl-ddi", data_dir=real_data)
    assert (len(data.node_ids), data.csc.num_edges // 2) == (4_267, 1_067_911)
    assert [pairs.shape[1] for pairs in data.held_out.get_arrays().values()] == [
        133_489,
        95_599,
        133_489,
        101_882,
    ]
