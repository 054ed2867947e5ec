from types import SimpleNamespace

import pytest
import torch
from graphs import assert_near, features
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.ops.dense import affine_concatenated, apply_affine

widths = st.sampled_from([1, 2, 19, 70])


@given(
    st.integers(1000, 2200),
    widths,
    widths,
    st.booleans(),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from([(torch.float32, 1e-5), (torch.bfloat16, 0.03)]),
)
def test_product_and_gradients_equal_float64(count, width, out, has_bias, nonzero_fraction, precision):
    dtype, tolerance = precision
    inputs = [features(count, width).abs().to(dtype), features(width, out, seed=1).abs()]
    inputs += [features(1, out)[0]] * has_bias
    upstream = features(count, out, seed=3).abs() * (features(count, 1, nonzero_fraction, 4) != 0)
    references = [tensor.double().requires_grad_() for tensor in inputs]
    actual = apply_affine(*(tensor.requires_grad_() for tensor in inputs))
    expected = references[0] @ references[1] + sum(references[2:])
    assert actual.dtype == dtype
    assert_near(actual, expected, tolerance)
    grads = torch.autograd.grad(actual, inputs, upstream.to(dtype))
    for pair in zip(grads, torch.autograd.grad(expected, references, upstream.double()), strict=True):
        assert_near(*pair, tolerance)


@pytest.mark.parametrize("out", [1, 5])
def test_second_derivatives_equal_torchs(out):
    x, weight = features(1500, 6).requires_grad_(), features(6, out).requires_grad_()
    results = []
    for product in (apply_affine, torch.matmul):
        grads = torch.autograd.grad(product(x, weight).relu().square().mean(), (x, weight), create_graph=True)
        results += torch.autograd.grad(sum(grad.square().sum() for grad in grads), weight)
    assert_near(*results, 1e-4)


@pytest.mark.parametrize("state", ["available", "absent", "disabled"])
def test_private_onednn_product_is_used_only_if_present_and_enabled(state, monkeypatch):
    calls = []

    def record_linear(x, weight, bias, *_):
        calls.append(len(x))
        return torch.nn.functional.linear(x, weight, bias)

    operators = SimpleNamespace() if state == "absent" else SimpleNamespace(_linear_pointwise=record_linear)
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", state != "disabled")
    x, weight = features(1500, 6), features(6, 5)
    assert_near(apply_affine(x, weight), x.double() @ weight.double())
    assert calls == ([1500] if state == "available" else [])


@pytest.mark.parametrize("widths", [(100,), (8, 16), (3, 4)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_affine_concatenated_equals_the_sum_of_products(widths, has_bias, device):
    inputs = [features(30, width).to(device).requires_grad_() for width in widths]
    weights = [features(width, 5, seed=1).to(device).requires_grad_() for width in widths]
    bias = features(1, 5, seed=2)[0].to(device).requires_grad_() if has_bias else None
    actual = affine_concatenated(inputs, weights, bias)
    expected = sum(map(torch.matmul, inputs, weights), bias if has_bias else 0)
    assert_near(actual, expected)
    leaves = [*inputs, *weights, *[bias] * has_bias]
    for grads in zip(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (actual, expected)), strict=True):
        assert_near(*grads, 1e-4)
