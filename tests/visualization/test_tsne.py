import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from dgl_infomax.utils.tensors import from_scipy
from dgl_infomax.visualization import plots


def test_tsne_preserves_nearest_neighbors():
    x = torch.tensor(load_digits().data[:600], dtype=torch.float32)
    assert trustworthiness(x, plots._compute_tsne(x, 0)) > 0.97


@pytest.mark.parametrize(
    "x",
    [np.ones((1, 3)), np.eye(2), np.ones((30, 4)), np.arange(-4, 5)[:, None], np.zeros((9, 2)), np.eye(6)],
)
@pytest.mark.parametrize("form", [lambda x: torch.tensor(x, dtype=torch.float32), from_scipy])
def test_tsne_returns_finite_points_for_degenerate_rows(x, form):
    points = plots._compute_tsne(form(x), 0)
    assert points.shape == (len(x), 2) and np.isfinite(points).all()
