"""`version-3` holds what release 0.3.0 wrote for two stores of `version-2`. Never regenerate it with later code."""

import shutil
from pathlib import Path

import numpy as np
import torch
from graphs import assert_near

import dgl_infomax as di

ROOT = Path(__file__).with_name("version-3")
STORES = Path(__file__).with_name("version-2") / "stores"
# The eigenvectors of so small a graph amplify the rounding differences between processors.
TOLERANCE = 5e-3


def test_stored_model_reproduces_embeddings_of_directed_weighted_graph():
    model = di.load_model(ROOT / "directed-infomax.pt", device="cpu")
    h = model.embed(di.load(STORES / "weighted", directed=True))
    assert_near(h, torch.tensor(np.load(ROOT / "directed-infomax.npy")), TOLERANCE)


def test_featureless_checkpoint_resumes_with_encoder_of_revision_2(tmp_path, pin_eigenvector_signs):
    pin_eigenvector_signs("featureless-infomax")
    checkpoint = shutil.copy(ROOT / "featureless-infomax-checkpoint.pt", tmp_path)
    data = di.load(STORES / "featureless")
    model = di.Infomax(dim=16, max_steps=6, device="cpu", precision="fp32", progress=False)
    model.fit(data, checkpoint=checkpoint)
    assert 0 < model.history.resumed_from_step < 6 and model.settings.revision == 2
    assert_near(model.embed(data), torch.tensor(np.load(ROOT / "featureless-infomax.npy")), TOLERANCE)
