"""`version-2` holds what release 0.2.0 wrote for two generated graphs. Never regenerate it with later code.

The homogeneous graph has 40 nodes. The heterogeneous one has 150, so that its rank exceeds the 64 columns of the link
encoder: in that release, directions beyond the rank amplify the rounding differences between processors.

A run or a checkpoint is named STORE-METHOD, except for the two runs that were read from `files`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import assert_near

import dgl_infomax as di

ROOT = Path(__file__).with_name("version-2")
FILES = ROOT / "files"
COMMON = {"dim": 16, "max_steps": 6, "device": "cpu", "precision": "fp32", "progress": False}
SAMPLED = {"batch_size": 16, "layers": 2, "encoder": "sage", "weighted": True, "directed": True}
STORE_RUNS = {
    "plain-dgi": (di.DGI, {}),
    "plain-ggd": (di.GGD, {}),
    "plain-sugrl": (di.SUGRL, {"hidden": [8]}),
    "weighted-dgi": (di.DGI, SAMPLED),
    "featureless-infomax": (di.Infomax, {}),
    "heterogeneous-infomax": (di.Infomax, {}),
    "heterogeneous-dgi": (di.DGI, {}),
}
# The features have a text column and a duration column.
TABLE = {"weight_column": "amount", "features": FILES / "nodes.parquet", "labels": FILES / "labels.csv"}
HETEROGENEOUS = {
    "types": "user,item",
    "relation_column": "action",
    "features": {"user": FILES / "users.csv"},
    "labels": {"user": FILES / "user-labels.csv"},
}
# The eigenvectors of so small a graph amplify the rounding differences between processors.
TOLERANCE = 5e-3


def get_store_path(name):
    return ROOT / "stores" / name.split("-")[0]


def load_store(name):
    return di.load(get_store_path(name), directed=name.startswith("weighted"))


def build_model(name):
    method, settings = STORE_RUNS[name]
    return method(**COMMON, **settings)


def assert_matches_run(embeddings, name):
    expected = di.Run(ROOT / "runs" / name).embeddings
    assert_near(torch.tensor(np.asarray(embeddings)), torch.tensor(expected), TOLERANCE)


@pytest.mark.parametrize("name", STORE_RUNS)
def test_stored_model_reproduces_stored_embeddings(name):
    run, data = di.Run(ROOT / "runs" / name), load_store(name)
    assert run.frame().index.equals(data.frame(run.embeddings).index)
    assert_matches_run(di.load_model(run.path, device="cpu").embed(data), name)
    assert di.evaluate_run(run, device="cpu") == di.evaluate(run.embeddings, data, device="cpu")


@pytest.mark.parametrize("name", ["table-infomax", "weighted-dgi"])
def test_stored_model_encodes_text_and_durations_as_in_training(name, tmp_path):
    model = di.load_model(ROOT / "runs" / name, device="cpu")
    assert_matches_run(
        di.embed_source(FILES / "edges.csv", tmp_path / "run", model, **TABLE).embeddings, name
    )


@pytest.mark.parametrize("name", ["heterogeneous-infomax", "heterogeneous-dgi"])
def test_stored_model_embeds_heterogeneous_files(name, tmp_path):
    model = di.load_model(ROOT / "runs" / name, device="cpu")
    run = di.embed_source(FILES / "pairs.csv", tmp_path / "run", model, **HETEROGENEOUS)
    assert_matches_run(run.embeddings, name)


@pytest.mark.parametrize("name", ["featureless-infomax", "heterogeneous-infomax"])
def test_stored_model_survives_save_and_continued_training(name, tmp_path):
    di.load_model(ROOT / "runs" / name).save(tmp_path / "model.pt")
    model = di.load_model(tmp_path / "model.pt", device="cpu", progress=False)
    assert_matches_run(model.continued(max_steps=0).fit_embed(load_store(name)), name)


@pytest.mark.parametrize("name", ["plain-sugrl", "weighted-dgi", "heterogeneous-infomax"])
def test_checkpoint_resumes_to_stored_embeddings(name, tmp_path, pin_eigenvector_signs):
    pin_eigenvector_signs(name)
    (tmp_path / "run.partial").mkdir()
    shutil.copy(ROOT / "checkpoints" / f"{name}.pt", tmp_path / "run.partial" / "checkpoint.pt")
    run = di.embed_source(get_store_path(name), tmp_path / "run", build_model(name), resume=True)
    assert run.report["resumed_from_step"] == 3
    assert_matches_run(run.embeddings, name)


@pytest.mark.parametrize("name", STORE_RUNS)
def test_resume_recognizes_finished_run(name, tmp_path):
    stored = di.Run(shutil.copytree(ROOT / "runs" / name, tmp_path / "run"))
    dtype = stored.embeddings.dtype.name
    run = di.embed_source(get_store_path(name), stored.path, build_model(name), resume=True, dtype=dtype)
    assert run.report == stored.report


def test_held_out_edges_are_scored_from_stored_run(tmp_path):
    run = di.Run(shutil.copytree(ROOT / "runs" / "held-out-infomax", tmp_path / "run"))
    _, held_out = di.hold_out(di.load(FILES / "pairs.csv", **HETEROGENEOUS), 0.2)
    for task in ("link", "recommend"):
        expected = di.evaluate(run.embeddings, held_out, task=task).test
        assert di.evaluate_run(run, task=task).baselines["embeddings"].test == expected


def test_overwrite_removes_feature_ranks(tmp_path):
    path = shutil.copytree(ROOT / "runs" / "table-infomax", tmp_path / "run")
    assert (path / "feature_ranks.npz").exists()
    di.embed_source(get_store_path("plain"), path, build_model("plain-dgi"), overwrite=True)
    assert not (path / "feature_ranks.npz").exists()
