import weakref

import pytest
import torch
from graphs import ENCODERS, assert_near, encoder_id, features, messy_graph

import dgl_infomax as di
from dgl_infomax.nn import MLP, encoders
from dgl_infomax.ops.rows import FeatureView


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
def test_chunked_mlp_equals_torch(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(encoders, "_CHUNK_ROWS", 2)  # a sum of 551 like terms would stall in bf16
    torch.manual_seed(0)
    mlp, x, index = MLP([6, 20, 5]), features(300, 6).abs(), torch.randint(300, (1101,))
    first, second = mlp.layers
    actual = mlp(FeatureView.wrap(x.to(dtype)).take(index))
    expected = (x[index] @ first.weight.T + first.bias).relu() @ second.weight.T + second.bias
    assert_near(actual, expected, tolerance)
    for pair in zip(
        *(torch.autograd.grad(h.sum(), mlp.parameters()) for h in (actual, expected)), strict=True
    ):
        assert_near(*pair, tolerance)


@pytest.mark.parametrize("batch_size", ["full", 16])
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (di.SUGRL, {}),
        (di.GGD, {}),
        *(pytest.param(di.DGI, encoder, id=encoder_id(encoder)) for encoder in ENCODERS),
    ],
)
def test_training_calls_each_layers_forward(method, settings, batch_size):
    called = set()

    def zero_activations(module, inputs, output):
        called.add(module)
        return output * 0 if isinstance(module, di.nn.PReLU) else None

    model = method(**settings, dim=8, max_steps=2, batch_size=batch_size, progress=False)
    with torch.nn.modules.module.register_module_forward_hook(zero_activations):
        model.fit(messy_graph(), features())
    encoder = model.network.mlp if method is di.SUGRL else model.network.encoder
    assert called >= set(encoder.layers)
    if method is not di.SUGRL:  # whose weights decay
        assert all(map(torch.equal, encoder.parameters(), model.untrained().network.encoder.parameters()))


@pytest.mark.parametrize("hidden_in_loss", [False, True])
@pytest.mark.parametrize("loss_rows", [0, 300, 2000])
def test_mlp_with_zero_gradient_rows_equals_torch(loss_rows, hidden_in_loss):
    torch.manual_seed(0)
    mlp, x, rows = MLP([6, 20, 9, 5]), features(2000, 6).requires_grad_(), torch.randperm(2000)[:loss_rows]
    reference = torch.nn.Sequential(
        *(part for layer in mlp.layers for part in (torch.nn.ReLU(), TorchLinear(layer)))
    )[1:]
    hidden = []
    for last in (mlp.layers[-1], reference[-1]):
        last.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    losses = (
        model(x)[rows].square().sum() + (hidden[-1].sum() if hidden_in_loss else 0)
        for model in (mlp, reference)
    )
    for actual, expected in zip(
        *(torch.autograd.grad(loss, [x, *mlp.parameters()]) for loss in losses), strict=True
    ):
        assert torch.allclose(actual, expected, rtol=1e-3, atol=1e-2)


class TorchLinear(torch.nn.Linear):
    def __init__(self, layer):
        super().__init__(layer.in_features, layer.out_features)
        self.weight, self.bias = layer.weight, layer.bias


@pytest.mark.parametrize("widths", [[6, 20, 5], [6, 20, 9, 5]])
@pytest.mark.parametrize("dropout", [0, 0.25])
@pytest.mark.parametrize("loss_rows", [300, 4500])
def test_mlp_recomputation_frees_activations_and_preserves_gradients(widths, dropout, loss_rows, monkeypatch):
    mlp, x, activations = MLP(widths, dropout), features(4500, 6).requires_grad_(), []

    def track_storage(module, inputs, output):
        activations.append(weakref.ref(output.untyped_storage()))

    mlp.layers[0].register_forward_hook(track_storage)
    monkeypatch.setattr(encoders, "_CHUNK_ROWS", 2**11)
    results = []
    for max_saved_bytes in (0, 2**30):
        monkeypatch.setattr(encoders, "_MAX_SAVED_BYTES", max_saved_bytes)
        activations.clear()
        torch.manual_seed(0)
        h = mlp(FeatureView.wrap(x))
        assert {reference() is None for reference in activations} == {max_saved_bytes == 0}
        results.append([h, *torch.autograd.grad(h[:loss_rows].square().sum(), [x, *mlp.parameters()])])
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected)
