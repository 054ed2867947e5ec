"""`embed(out=)`, `save` and `embed_source` never replace an input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from graphs import features, messy_graph

import dgl_infomax as di

QUICK = {"dim": 12, "max_steps": 1, "progress": False, "device": "cpu"}  # as wide as the features


@pytest.fixture(autouse=True)
def source_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    for index in range(2):
        nodes = np.arange(index, 60, 2)
        pd.DataFrame({"source": nodes, "target": (nodes + 1) % 60}).to_csv(f"parts/p{index}.csv", index=False)
    np.save("x.npy", features().numpy())
    np.save("labels.npy", np.eye(3, dtype=np.float32).repeat(20, 0))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("path", ["x.npy", "link.npy", "parts/p0.csv", "parts/new.npy"])
def test_outputs_never_replace_or_join_loaded_source(path):
    Path("link.npy").symlink_to("x.npy")
    data = di.load("parts", features="x.npy")
    model, expected = di.DGI(**QUICK).fit(data), read_files()
    for write in (model.save, lambda path: model.embed(data, out=path)):
        with pytest.raises(di.InputError, match="is a source"):
            write(path)
    assert read_files() == expected


@pytest.mark.parametrize("path", ["x.npy", "labels.npy", "parts/p0.csv"])
def test_outputs_never_replace_file_that_caller_read(path):
    graph, x = messy_graph(), np.load("x.npy")
    model, expected = di.DGI(**QUICK).fit(graph, x), read_files()
    for write in (model.save, lambda path: model.embed(graph, x, out=path)):
        with pytest.raises(di.InputError, match="never replaced"):
            write(path)
    assert read_files() == expected


@pytest.mark.parametrize("was_embeddings", [False, True])
def test_embed_never_replaces_matrix_that_it_did_not_write(was_embeddings):
    graph = messy_graph()
    if was_embeddings:
        di.DGI(**QUICK).fit_embed(graph, features(), out="mine.npy")
    np.save("mine.npy", features(seed=1).numpy())
    expected = read_files()
    with pytest.raises(di.InputError, match="never replaced"):
        di.DGI(**QUICK).fit_embed(graph, np.tanh(np.load("mine.npy")), out="mine.npy")
    assert read_files() == expected


def test_outputs_replace_earlier_results():
    graph, x = messy_graph(), features()
    for seed in range(2):
        model = di.DGI(**QUICK, seed=seed).fit(graph, x)
        model.save("model.pt")
        model.embed(graph, x, out="h.npy")
    di.load_model("model.pt").save("model.pt")
    assert di.load_model("model.pt").digest == model.digest
    assert torch.equal(torch.from_numpy(np.load("h.npy")), model.embed(graph, x))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_embed_replaces_earlier_embeddings_of_another_width(dtype):
    graph, x = messy_graph(), features()
    for dim in (8, 12, 16):
        h = di.Infomax(**QUICK | {"dim": dim}).fit(graph, x).embed(graph, x, out="h.npy", dtype=dtype)
        assert h.shape == (60, dim) and np.array_equal(np.load("h.npy"), h)


def test_embed_never_replaces_earlier_embeddings_that_are_its_features():
    graph = messy_graph()
    di.DGI(**QUICK).fit_embed(graph, features(), out="h.npy")
    expected = read_files()
    with pytest.raises(di.InputError, match="never replaced"):
        di.DGI(**QUICK | {"dim": 8}).fit_embed(graph, np.load("h.npy"), out="h.npy")
    assert read_files() == expected


def test_embed_fails_if_another_job_creates_its_new_file():
    def write_from_another_job(progress):
        Path("h.npy").write_text("first")

    with pytest.raises(di.InputError, match="another job"):
        di.DGI(**QUICK).fit_embed(messy_graph(), features(), out="h.npy", callback=write_from_another_job)
    assert Path("h.npy").read_text() == "first"


@pytest.mark.parametrize("is_loaded", [False, True])
def test_run_is_never_written_into_source_directory(is_loaded):
    expected = read_files()
    with pytest.raises(di.InputError, match="is a source"):
        di.embed_source(di.load("parts") if is_loaded else "parts", "parts/run", di.DGI(**QUICK))
    assert read_files() == expected


def test_run_records_sources_but_not_data_directory_or_feature_ranks(tmp_path):
    run = di.embed_source("parts/p*.csv", "run", di.DGI(**QUICK), features="x.npy", cache_dir=".")
    assert set(map(Path, run.sources)) == {tmp_path.resolve() / name for name in ("parts/p*.csv", "x.npy")}
    assert {path.name for path in run.path.iterdir()} == {
        "config.toml",
        "metrics.json",
        "embeddings.npy",
        "node_ids.npy",
        "model.pt",
        "report.json",
    }
