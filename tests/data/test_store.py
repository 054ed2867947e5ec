import errno
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.data import store
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import sample_split
from dgl_infomax.io import resolver
from dgl_infomax.io.cache import load_cached
from dgl_infomax.utils.filesystem import lock_path
from dgl_infomax.utils.tensors import from_scipy


def create_dataset(directory=None):
    csc = CSCGraph.from_edges(
        np.array([0, 2]), np.array([1, 1]), 3, weights=np.array([0.5, 2]), directed=True
    )
    labels = torch.tensor([1, -1, 0])
    return di.Dataset(
        "rich",
        csc,
        from_scipy(np.array([[0, 1], [0, 0], [2, 3]])),
        np.array(["007", "NA", "é"]),
        labels,
        sample_split(labels),
        "roc-auc",
        ["no", "yes"],
        np.array([0, 0, 0]),
        {"kind": "table"},
        read_options={"weighted": True, "weight_column": "amount"},
    )


@pytest.fixture
def stored(tmp_path):
    store.write_store(tmp_path / "store", create_dataset)
    return tmp_path / "store"


def test_store_round_trip_preserves_every_field(stored, tmp_path):
    expected = create_dataset()
    for data in (di.prepare(stored, tmp_path / "copy"), di.load(stored, directed=True, weighted=True)):
        assert [indices.tolist() for indices in data.graph.edges()] == [[0, 2], [1, 1]]
        assert data.graph.edata["weight"].tolist() == [0.5, 2]
        assert data.features.is_sparse_csr
        assert data.read_options.items() >= expected.read_options.items()
        assert data.features.to_dense().tolist() == [[0, 1], [0, 0], [2, 3]]
        assert (data.split.name, data.split.train.tolist()) == ("random 10/10/80", [0, 2])
        for field in ("name", "node_ids", "labels", "metric", "class_names", "graph_ids", "preprocessing"):
            assert np.array_equal(getattr(data, field), getattr(expected, field))


def test_in_place_changes_do_not_reach_the_store(tmp_path):
    features = di.prepare("synthetic:small", tmp_path / "store").features
    before = features.clone()
    assert torch.equal(features.mul_(2), 2 * before)
    assert torch.equal(di.load(tmp_path / "store").features, before)


def test_prepared_store_equals_the_loaded_dataset(tmp_path):
    loaded, opened = di.load("synthetic:small"), di.prepare("synthetic:small", tmp_path / "store")
    assert torch.equal(loaded.features, opened.features)
    assert torch.equal(torch.stack(loaded.graph.edges()), torch.stack(opened.graph.edges()))
    loaded.features.zero_()  # a small graph's features are writable
    assert json.loads((tmp_path / "store/store.json").read_text())["format_version"] == 2
    assert all(path.suffix in (".npy", ".json") for path in (tmp_path / "store").iterdir())


def test_prepare_replaces_only_a_store_and_only_with_overwrite(stored, tmp_path):
    with pytest.raises(di.InputError, match="overwrite"):
        di.prepare("synthetic:small", stored)
    with pytest.raises(di.InputError, match="not a store"):
        di.prepare("synthetic:small", tmp_path, overwrite=True)
    with lock_path(stored, wait=False), pytest.raises(di.InputError, match="another job"):
        di.prepare("synthetic:small", stored, overwrite=True)
    (stored / "edges.csv").write_text("0,1\n")
    with pytest.raises(di.InputError, match=r"edges\.csv"):
        di.prepare(stored / "edges.csv", stored, overwrite=True)
    assert di.load(stored).name == "rich"
    assert di.prepare("synthetic:small", stored, overwrite=True).name == "synthetic:small"


def test_full_disk_preserves_the_previous_store(stored, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(di.InputError, match="No space left"):
        di.prepare("synthetic:small", stored, overwrite=True)
    assert di.load(stored).name == "rich"
    assert [path for path in stored.parent.iterdir() if path.is_dir()] == [stored]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "labels.npy").unlink(), "labels.npy"),
        (
            lambda path: (path / "indices.npy").write_bytes((path / "indices.npy").read_bytes()[:-4]),
            "indices.npy",
        ),
        (lambda path: np.save(path / "weights.npy", np.ones(9, np.float32)), "weights.npy"),
        (lambda path: np.save(path / "indices.npy", np.array([0, -1])), "out of range"),
        (lambda path: np.save(path / "features_indices.npy", np.array([1, 0, 2])), "out of range"),
        (lambda path: np.save(path / "weights.npy", np.ones(2, np.float32)), "weights.npy: it is damaged"),
        (lambda path: (path / "store.json").write_text("{"), "not a store"),
        (
            lambda path: (path / "store.json").write_text(
                json.dumps(store.read_store_metadata(path) | {"format_version": 99})
            ),
            "newer",
        ),
    ],
)
def test_damaged_store_is_rejected(stored, damage, message):
    damage(stored)
    with pytest.raises(di.InputError, match=message):
        di.load(stored)


def test_cache_converts_once_and_rebuilds_a_damaged_entry(tmp_path):
    reads = []

    def load(options):
        return load_cached(
            tmp_path, "rich", [], options, lambda directory: reads.append(directory) or create_dataset()
        )

    with ThreadPoolExecutor(3) as pool:
        assert [data.name for data in pool.map(load, [{}] * 3)] == ["rich"] * 3
    assert len(reads) == 1
    next(tmp_path.glob("*/indptr.npy")).unlink()
    assert load({}).graph.num_edges() == 2
    load({"directed": True})
    assert len(reads) == 3


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("coar", {}, "Did you mean cora"),
        ("synthetic:small", {"split": "best"}, "no split 'best'"),
        ("synthetic:small", {"feature": "x"}, "no option 'feature'"),
        ("synthetic:small", {"features": "x"}, "features.* applies to a file"),
        ("tolokers", {}, "tolokers.npz is missing"),
    ],
)
def test_load_rejects_invalid_sources_and_options(source, options, message):
    with pytest.raises(di.InputError, match=message):
        di.load(source, **options)


def test_store_rejects_options_that_it_was_not_prepared_with(tmp_path):
    di.prepare("synthetic:small", tmp_path / "store")
    for options in ({"directed": True}, {"weighted": True}, {"preprocessing": {"kind": "table"}}):
        with pytest.raises(di.InputError, match=r"prepare it again|original files"):
            di.load(tmp_path / "store", **options)


def test_cache_is_invalidated_when_a_source_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(resolver, "LARGE_FILE_BYTES", 1)
    edges, features, cache = tmp_path / "edges.csv", tmp_path / "x.npy", tmp_path / "cache"
    edges.write_text("source,target\n0,1\n1,2\n")
    np.save(features, np.eye(3))

    def load():
        data = di.load(edges, features=features, cache_dir=cache)
        (entry,) = cache.glob("edges*")
        return data.graph.num_edges(), data.features.shape[1], (entry / "store.json").stat().st_mtime_ns

    assert load() == load()
    np.save(features, np.eye(3, 2))
    assert load()[:2] == (4, 2)
    edges.write_text("source,target\n0,1\n")
    assert load()[:2] == (2, 2)


@pytest.mark.parametrize("large", [1, 2**30])
def test_featureless_store_derives_the_same_features_as_its_source(tmp_path, monkeypatch, large):
    monkeypatch.setattr(resolver, "LARGE_FILE_BYTES", large)
    edges = tmp_path / "edges.csv"
    edges.write_text("source,target\n" + "".join(f"n{i},n{i * i % 20}\n" for i in range(20)))
    assert di.prepare(edges, tmp_path / "store", directed=True).features.shape == (20, 0)
    assert torch.equal(di.load(tmp_path / "store").features, di.load(edges, directed=True).features)


MEMORY_LIMITED_SCRIPT = """
import dataclasses, resource, sys, psutil, torch
from dgl_infomax import prepare
from dgl_infomax.data.subgraph import induce_subgraph
from dgl_infomax.datasets import synthetic
torch.set_num_threads(1)
synthetic.SHAPES["wide"] = dataclasses.replace(synthetic.SHAPES["small"], features=2**15)
cap = psutil.Process().memory_info().data + 150 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
data = prepare("synthetic:wide", sys.argv[1])
print(induce_subgraph(data, torch.arange(1900)).features.nbytes // 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA counts anonymous maps only on Linux")
def test_prepare_and_subgraph_work_beyond_the_memory_limit(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path / "store"], capture_output=True, text=True
    )
    assert process.stdout.strip() == "237", process.stderr
