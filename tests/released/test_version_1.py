"""`version-1` holds what release 0.1.0 wrote for a generated graph of 24 nodes. Never regenerate it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import assert_near

import dgl_infomax as di

FILES = Path(__file__).with_name("version-1")


@pytest.mark.parametrize("method", ["infomax", "dgi", "sugrl", "ggd"])
def test_stored_model_reproduces_stored_embeddings(method):
    run, data = di.Run(FILES / method), di.load(FILES / "store")
    assert run.node_ids.tolist() == data.node_ids.tolist()
    assert_near(di.load_model(run.path, device="cpu").embed(data), torch.tensor(run.embeddings))
    assert di.evaluate_run(run, device="cpu") == di.evaluate(run.embeddings, data, device="cpu")


def test_checkpoint_resumes_to_same_losses(tmp_path):
    settings = {"dim": 8, "max_steps": 6, "device": "cpu", "precision": "fp32", "progress": False}
    data, checkpoint = di.load(FILES / "store"), shutil.copy(FILES / "checkpoint.pt", tmp_path)
    resumed = di.DGI(**settings).fit(data, checkpoint=checkpoint)
    assert resumed.history.resumed_from_step == 3
    assert resumed.losses == pytest.approx(di.DGI(**settings).fit(data).losses, rel=1e-5)


@pytest.mark.parametrize("name", ["table-infomax", "edges-infomax", "edges-dgi"])
def test_stored_model_reproduces_embeddings_of_files(name, tmp_path):
    """The weights are uneven and the table has free text, both of which a new model treats differently."""
    directory, model = FILES / "files", di.load_model(FILES / "files" / f"{name}.pt", device="cpu")
    table = {"features": directory / "nodes.csv"} if name.startswith("table") else {}
    run = di.embed_source(directory / "edges.csv", tmp_path / "run", model, **table)
    assert_near(torch.tensor(run.embeddings), torch.tensor(np.load(directory / f"{name}.npy")), 1e-4)


def test_revision_1_checkpoint_resumes_to_stored_embeddings(tmp_path):
    directory, model = FILES / "files", di.Infomax(dim=8, max_steps=6, weighted=True, device="cpu")
    (tmp_path / "run.partial").mkdir()
    shutil.copy(directory / "table-infomax-checkpoint.pt", tmp_path / "run.partial" / "checkpoint.pt")
    table = {"features": directory / "nodes.csv", "ignore_columns": "bio"}  # that release omitted free text
    run = di.embed_source(directory / "edges.csv", tmp_path / "run", model, resume=True, **table)
    assert run.report["resumed_from_step"] == 3
    assert_near(torch.tensor(run.embeddings), torch.tensor(np.load(directory / "table-infomax.npy")), 1e-3)
