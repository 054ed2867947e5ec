"""Linear maps: their initialization, and their product with tall matrices."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.ops.pointwise import is_output_of
from dgl_infomax.utils.memory import allocate_rows_like

_MIN_TALL_ROWS = 1024  # from here, a product takes longer than the overhead of a Python autograd function


def round_up_row_count(rows: int) -> int:
    """Round `rows` up by at most 3% or 256, because oneDNN compiles a kernel for each new shape."""
    return rows + -rows % (1 << max(8, rows.bit_length() - 6))


def init_glorot(module: nn.Module) -> None:
    """Give every `nn.Linear` in `module` Glorot weights and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def add_bias_(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add `bias` to `x` in place, in the dtype of `x`."""
    return x if bias is None else x.add_(bias.to(x.dtype))


def apply_affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias` in the dtype of `x`, from shapes (n, F), (F, D) and (D,)."""
    if x.is_cuda and x.ndim == 2 and x.itemsize == 2 and x.shape[1] % 8 and len(x) >= _MIN_TALL_ROWS:
        return affine_concatenated([x], [weight], bias)
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    if x.is_cpu and x.ndim == 2 and len(x) >= _MIN_TALL_ROWS and not torch.is_autocast_enabled("cpu"):
        return _Affine.apply(x, weight, bias)
    return F.linear(x, weight.T, bias)


def affine_concatenated(inputs: list[Tensor], weights: list[Tensor], bias: Tensor | None) -> Tensor:
    """Return the sum of `inputs[i] @ weights[i]` and `bias`, as one product in the dtype of `inputs`.

    Tensor cores need a multiple of 8 columns. The padding is ones, so the product also adds `bias` and its gradient
    needs no reduction.
    """
    padding = 8 - sum(x.shape[1] for x in inputs) % 8
    bias_rows = [] if bias is None else [bias[None]]
    zero_rows = weights[0].new_zeros(padding - len(bias_rows), weights[0].shape[1])
    x = torch.cat([*inputs, inputs[0].new_ones(len(inputs[0]), padding)], dim=1)
    return apply_affine(x, torch.cat([*weights, *bias_rows, zero_rows]))


def compute_row_dots(x: Tensor, vector: Tensor) -> Tensor:
    """Return `x @ vector` in the dtype of `x`, from shapes (n, D) and (D,). `torch.mv` is slow in bf16."""
    return apply_affine(x, vector[:, None]).squeeze(-1)


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.shape[1] == 1 and bias is None:
        return torch.mul(
            x, weight, out=None if torch.is_grad_enabled() else allocate_rows_like(len(x), weight)
        )
    if _should_use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, "none", [], "")
    return F.linear(x, weight.T, bias)


def _should_use_onednn(x: Tensor) -> bool:
    """With AVX-512 on AMD, oneDNN's float32 product is twice as fast as torch's default, which is MKL's."""
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # private, so any release may remove it
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_grad_enabled()
    )


def _multiply_transposed(x: Tensor, y: Tensor) -> Tensor:
    """Return `x.T @ y`, from shapes (n, F) and (n, D)."""
    if x.shape[1] > y.shape[1]:
        return _multiply_transposed(y, x).T
    if x.shape[1] == 1 and not torch.is_grad_enabled():
        offsets = torch.arange(0, len(x), _MIN_TALL_ROWS)
        partial_sums = F.embedding_bag(
            torch.arange(len(x)), y.detach(), offsets, mode="sum", per_sample_weights=x[:, 0]
        )
        return partial_sums.sum(0, keepdim=True)
    if not _should_use_onednn(x):
        return x.T @ y
    # oneDNN copies the transpose of x, which is fast only while the copy fits the cache.
    out = x.new_zeros(x.shape[1], y.shape[1])
    for x_chunk, y_chunk in zip(x.split(_MIN_TALL_ROWS), y.split(_MIN_TALL_ROWS), strict=True):
        out += _multiply(x_chunk.T, y_chunk)
    return out


class _Affine(torch.autograd.Function):
    """`x @ weight + bias`, whose backward pass skips the rows with a zero gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.follows_relu = is_output_of(x, _ReLU)
        return _multiply(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, needs_weight, needs_bias) = ctx.saved_tensors, ctx.needs_input_grad
        indices = grad._indices()[0] if grad.is_sparse else _find_nonzero_rows(grad)
        rows = (
            grad._values() if grad.is_sparse else grad if indices is None else grad.index_select(0, indices)
        )
        grad_x = _multiply(rows, weight.T) if needs_x else None
        if indices is not None and grad_x is not None:
            grad_x = _build_sparse_rows(indices, grad_x, x.shape)
            grad_x = grad_x if ctx.follows_relu else grad_x.to_dense()
        x = x if indices is None else x.index_select(0, indices)
        return (
            grad_x,
            _multiply_transposed(x, rows) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )


def relu_(x: Tensor) -> Tensor:
    """Apply ReLU to `x` in place. Between two calls of `apply_affine`, it keeps a row-sparse gradient sparse."""
    return _ReLU.apply(x) if is_output_of(x, _Affine) else x.relu_()


class _ReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x.relu_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (out,), relu_backward = ctx.saved_tensors, torch.ops.aten.threshold_backward
        if not grad.is_sparse:
            return relu_backward(grad, out, 0)
        indices = grad._indices()[0]
        rows = relu_backward(grad._values(), out.index_select(0, indices), 0)
        return _build_sparse_rows(indices, rows, out.shape)


def _build_sparse_rows(indices: Tensor, rows: Tensor, shape: torch.Size) -> Tensor:
    """Return a sparse matrix of `shape` that has `rows` at `indices`."""
    return torch.sparse_coo_tensor(indices[None], rows, shape, check_invariants=False)


def _find_nonzero_rows(grad: Tensor) -> Tensor | None:
    """Return the indices of the nonzero rows of `grad`, padded with zero rows, or None if most are nonzero.

    Under a margin loss, most of a batch has no gradient.
    """
    if torch.is_grad_enabled() or grad[::64].any(1).float().mean() > 0.7:
        return None
    is_zero = grad.norm(dim=1) == 0
    return is_zero.argsort(stable=True)[: round_up_row_count(len(grad) - int(is_zero.sum()))]
