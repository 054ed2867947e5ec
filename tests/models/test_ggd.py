import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F

import dgl_infomax as di
from dgl_infomax.models.ggd import GGDLoss, mask_columns
from dgl_infomax.ops.rows import FeatureView


def test_ggd_loss_matches_paper_in_value_and_gradient():
    torch.manual_seed(0)
    loss, h = GGDLoss(6).double(), torch.randn(9, 6, dtype=torch.float64, requires_grad=True)
    targets = (torch.arange(9) < 5).double()
    expected = F.binary_cross_entropy_with_logits(loss.projector(h).sum(1), targets)
    actual, leaves = loss(h[:5], h[5:]), [h, *loss.parameters()]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, leaves), torch.autograd.grad(expected, leaves))


@pytest.mark.parametrize("sparse", [False, True])
def test_mask_columns_zeroes_only_selected_columns(sparse):
    x = torch.arange(1.0, 81).view(4, 20)
    masked = mask_columns(FeatureView.wrap(x.to_sparse() if sparse else x), 0.2).dense()
    is_kept = masked[0] != 0
    assert is_kept.sum() == 16 and torch.equal(masked, x * is_kept)


@pytest.mark.parametrize(
    "settings",
    [{}, {"encoder": "sage", "fanouts": (3, 3), "batch_size": 16}, {"encoder": "dense-skip", "layers": 2}],
)
def test_ggd_output_is_h_plus_five_hop_propagation(settings, device, tmp_path):
    random = np.random.default_rng(0)
    edges = np.triu(random.random((40, 40)) < 0.1, 1)
    graph, x = scipy.sparse.csr_array(edges), random.normal(size=(40, 7))
    model = di.GGD(dim=8, max_steps=3, device=device, progress=False, **settings).fit(graph, x)
    h = model.continued(smoothing=0, max_steps=0).fit_embed(graph, x).numpy()
    a = edges + edges.T + np.eye(40)
    expected = h + np.linalg.matrix_power(a / np.sqrt(np.outer(a.sum(0), a.sum(0))), 5) @ h
    model.save(tmp_path / "model.pt")
    np.testing.assert_allclose(di.load_model(tmp_path / "model.pt").embed(graph, x), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(graph, x, nodes=[9, 2]), expected[[9, 2]], atol=1e-5)


def test_ggd_reaches_validation_accuracy_on_cora(real_data):
    data = di.load("cora", data_dir=real_data)
    model = di.GGD.preset("paper", "cora", epochs=100, progress=False).fit(data)
    assert model.losses[-1] < model.losses[0] / 2
    assert di.evaluate(model.embed(data), data).valid > 0.79
