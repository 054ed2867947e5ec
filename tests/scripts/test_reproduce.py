import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from dgl_infomax.datasets import registry

NODES = 60


@pytest.fixture
def reproduce(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/accuracy")
    monkeypatch.setattr(registry, "_download_files", lambda *args: pytest.fail("a download was started"))
    yield import_module("reproduce")
    del sys.modules["reproduce"], sys.modules["tables"]  # pandas would take the latter for PyTables


def write_reddit(directory, rng):
    directory.mkdir()
    upper = np.triu(rng.random((NODES, NODES)) < 0.1, 1)
    scipy.sparse.save_npz(directory / "reddit_graph.npz", scipy.sparse.coo_matrix(upper + upper.T))
    labels = np.arange(NODES) % 2
    np.savez(
        directory / "reddit_data.npz",
        feature=np.eye(2)[labels],
        label=labels,
        node_types=np.arange(NODES) % 3 + 1,
    )


def write_ppi(directory, rng):
    directory.mkdir()
    for part, ids in {"train": (1, 2), "valid": (3,), "test": (4,)}.items():
        graph_ids = np.repeat(ids, 6)
        nodes = [{"id": index} for index in range(len(graph_ids))]
        links = [{"source": index, "target": index + 1} for index in range(0, len(nodes), 2)]
        (directory / f"{part}_graph.json").write_text(json.dumps({"nodes": nodes, "links": links}))
        labels = rng.integers(2, size=(len(nodes), 3))
        for name, array in {
            "graph_id": graph_ids,
            "feats": rng.random((len(nodes), 4)),
            "labels": labels,
        }.items():
            np.save(directory / f"{part}_{name}.npy", array)


def write_arxiv(directory, rng):
    tables = {
        "raw/edge": rng.integers(NODES, size=(200, 2)),
        "raw/num-node-list": [NODES],
        "raw/num-edge-list": [200],
        "raw/node-feat": rng.random((NODES, 5)),
        "raw/node-label": np.arange(NODES) % 2,
        **{
            f"split/time/{part}": range(index, NODES, 3)
            for index, part in enumerate(("train", "valid", "test"))
        },
    }
    for name, rows in tables.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(directory / f"{name}.csv.gz", rows, "%s", ",")
    (directory / "RELEASE_v1.txt").touch()


def test_reproduce_includes_present_graphs_and_lists_missing_ones(reproduce, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, write in {"reddit": write_reddit, "ppi": write_ppi, "ogbn_arxiv": write_arxiv}.items():
        write(tmp_path / name, np.random.default_rng(0))
    reproduce.main(["--data-dir", str(tmp_path), "--seeds", "1", "--max-steps", "1", "--out", "runs.json"])
    lines = capsys.readouterr().out.splitlines()
    rows = {
        tuple(cells[:2]): cells[2:]
        for cells in ([c.strip() for c in line.split("|")[1:-1]] for line in lines)
    }
    assert rows["reddit", "Raw features"][:3] == ["100.0", "58.5", "+41.5"]
    assert rows["ppi", "DGI"][1] == "63.8" and rows["ppi", "DGI"][-2] == "micro-f1"
    assert (rows["ogbn-arxiv", "SUGRL"][4], rows["ogbn-arxiv", "SUGRL-batch"][-1]) == ("6", "random 10/90")
    assert rows["ogbn-arxiv", "L_S + L_N + L_U"][:4] == rows["ogbn-arxiv", "SUGRL"][:4]
    skipped = [line[2:].partition(":")[0] for line in lines[lines.index("Skipped:") + 1 :]]
    assert skipped == [graph for graph in reproduce.GRAPHS if graph not in ("reddit", "ppi", "ogbn-arxiv")]
    settings = [
        run["settings"] for run in json.loads(Path("runs.json").read_text()) if run["case"][1] == "sugrl"
    ]
    active_terms = {"".join(term for term, name in reproduce.TERMS.items() if s[name]) for s in settings}
    assert active_terms == set(reproduce.ABLATION_SCORES)
