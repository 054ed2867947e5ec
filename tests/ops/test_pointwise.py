import pytest
import torch
from graphs import assert_near, features

from dgl_infomax.ops.pointwise import PReLU, allow_gradient_overwrite, concatenate_scaled, dropout


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("slope", [0.25, 2e-6, 0, -0.5, 1, 1.5])
def test_prelu_equals_torchs_also_at_zero(slope, inplace, device, monkeypatch):
    monkeypatch.setattr("dgl_infomax.ops.pointwise._CHUNK_BYTES", 900)
    x = features(50, 30, density=0.7).to(device).requires_grad_()
    upstream = features(50, 30, seed=1).to(device)
    results = []
    for module in (PReLU(1, slope, inplace=inplace).to(device), torch.nn.PReLU(1, slope).to(device)):
        out = module(x.clone())
        results.append((out, *torch.autograd.grad(out, (x, module.weight), upstream)))
    for ours, expected in zip(*results, strict=True):
        assert_near(ours, expected)


@pytest.mark.parametrize(("slopes", "shape"), [(30, (50, 30)), (30, (4, 30, 2)), (1, (7,)), (1, ())])
def test_prelu_takes_torchs_arguments(slopes, shape):
    x = -torch.rand(shape).add(1).requires_grad_()
    ours, reference = PReLU(slopes), torch.nn.PReLU(slopes)
    assert torch.equal(ours.weight, reference.weight)
    assert_near(ours(x), reference(x))
    assert_near(*(torch.autograd.grad(module(x).sum(), module.weight)[0] for module in (ours, reference)))


def test_slope_gradient_accumulates_accurately_in_bf16():
    module = PReLU()
    module(-torch.ones(30_000, 100, dtype=torch.bfloat16)).sum().backward()
    assert module.weight.grad.item() == pytest.approx(-3e6, rel=0.01)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_zeroes_the_expected_fraction_and_preserves_the_mean(rate, device):
    torch.manual_seed(0)
    x = torch.ones(50_001, 4, device=device, requires_grad=True)
    out = dropout(x, rate)
    # Each column reads another part of the random words.
    assert torch.allclose((out == 0).float().mean(0).cpu(), torch.tensor(rate), atol=0.01)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - round(rate * 256) / 256)])
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


@pytest.mark.parametrize("shape", [(1, 8), (700, 24), (5, 3)])
@pytest.mark.parametrize("slope", [0.25, -0.5])
def test_prelu_equals_torchs_on_each_device(shape, slope, device):
    x, layer = features(*shape).to(device).requires_grad_(), PReLU(init=slope).to(device)
    actual, expected = layer(x), torch.nn.functional.prelu(x, layer.weight)
    assert_near(actual, expected)
    grads = (torch.autograd.grad(y.sin().sum(), (x, layer.weight)) for y in (actual, expected))
    for pair in zip(*grads, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("may_overwrite", [False, True])
def test_prelu_overwrites_its_gradient_only_if_allowed(inplace, may_overwrite, monkeypatch):
    monkeypatch.setattr("dgl_infomax.ops.pointwise._CHUNK_BYTES", 900)
    x, upstream, layer = features(50, 30).requires_grad_(), features(50, 30, seed=1), PReLU(inplace=inplace)
    expected = torch.autograd.grad(torch.prelu(x, layer.weight), (x, layer.weight), upstream)
    out, grad = layer(x.clone()), upstream.clone()
    out = allow_gradient_overwrite(out) if may_overwrite else out
    for pair in zip(torch.autograd.grad(out, (x, layer.weight), grad), expected, strict=True):
        assert_near(*pair)
    assert torch.equal(grad, upstream) != may_overwrite


@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_scaled_blocks_are_concatenated(is_grad_enabled, device):
    x, factors = features(9, 7).to(device), features(9, 1, seed=1).to(device)
    with torch.set_grad_enabled(is_grad_enabled):
        actual = concatenate_scaled((x[:, :3], factors), (x[:, :0], 1), (x[:, 3:], 2))
    assert torch.equal(actual, torch.cat([x[:, :3] * factors, 2 * x[:, 3:]], dim=1))
