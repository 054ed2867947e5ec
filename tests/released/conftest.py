from pathlib import Path

import numpy as np
import pytest
import torch

from dgl_infomax.evaluation import run_evaluation
from dgl_infomax.ops.spectral import orient_columns
from dgl_infomax.transforms.positional_encoding import SpectralEncoder


@pytest.fixture(autouse=True)
def keep_stored_runs_unchanged(monkeypatch):
    """Evaluating a run records its score, which only a copy outside this directory may get."""
    record_score = run_evaluation.record_score

    def record_in_copy(directory, score):
        if not directory.is_relative_to(Path(__file__).parent.resolve()):
            record_score(directory, score)

    monkeypatch.setattr(run_evaluation, "record_score", record_in_copy)


@pytest.fixture
def pin_eigenvector_signs(monkeypatch):
    """Return a function that gives the eigenvectors the signs of the processor that wrote the checkpoint `name`.

    A checkpoint of revision 2 does not store them, and rounding decides them.
    """

    def pin_signs(name):
        path = Path(__file__).with_name("eigenvector-signs") / f"{name}.npy"

        def orient(encoder, rotation):
            assert encoder.revision == 2
            return orient_columns(rotation) * torch.from_numpy(np.load(path))

        monkeypatch.setattr(SpectralEncoder, "_orient", orient)

    return pin_signs
