"""Elementwise functions. On a CPU, torch vectorizes neither its dropout nor the gradient of its PReLU."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.ops.kernels import find_triton_kernels
from dgl_infomax.utils.memory import allocate_rows_like

_MIN_INPLACE_SLOPE = 1e-6
# PReLU's backward pass reads its inputs twice, so it works on chunks that stay in the cache.
_CHUNK_BYTES = 2**21


class PReLU(nn.PReLU):
    """`torch.nn.PReLU` for inputs of any floating-point dtype.

    Args:
        num_parameters: The number of slopes: 1, or one per channel.
        init: The initial slope.
        device: The device of the slopes.
        dtype: The dtype of the slopes.
        inplace: Whether the module may overwrite its input.
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        inplace: bool = False,
    ) -> None:
        super().__init__(num_parameters, init, device, dtype)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and input.ndim and self.num_parameters == 1:
            return _PReLU.apply(input, self.weight, self.inplace)
        if self.num_parameters == 1 and input.numel() % 8 == 0 and (kernels := find_triton_kernels(input)):
            return kernels.PReLUFunction.apply(input, self.weight)
        return F.prelu(input, self.weight.to(input.dtype))


class _PReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: Tensor, inplace: bool) -> Tensor:
        ctx.slope, ctx.may_overwrite_gradient = slope.item(), False
        # A positive slope preserves the signs, so the output can replace x in the backward pass.
        ctx.overwritten = inplace and ctx.slope > _MIN_INPLACE_SLOPE
        if ctx.overwritten:
            ctx.mark_dirty(x)
        ctx.save_for_backward(x, slope)
        return F.leaky_relu(x, ctx.slope, ctx.overwritten)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, slope = ctx.saved_tensors
        grad_x = grad if ctx.may_overwrite_gradient else allocate_rows_like(len(x), x)
        chunks = [tensor.tensor_split(x.nbytes // _CHUNK_BYTES + 1) for tensor in (x, grad, grad_x)]
        grad_slope, buffer = slope.new_zeros(1), torch.empty_like(chunks[0][0])
        for x_chunk, grad_chunk, out in zip(*chunks, strict=True):
            # Not `dot`, which has no fast path in bf16.
            grad_slope += torch.clamp(x_chunk, max=0, out=buffer[: len(out)]).mul_(grad_chunk).sum()
            torch.ops.aten.leaky_relu_backward(grad_chunk, x_chunk, ctx.slope, False, grad_input=out)
        return grad_x, grad_slope / slope if ctx.overwritten else grad_slope, None


def allow_gradient_overwrite(x: Tensor) -> Tensor:
    """Return `x`, whose gradient the caller declares unshared. If a PReLU computed `x`, it reuses that memory."""
    if is_output_of(x, _PReLU):
        vars(x.grad_fn)["may_overwrite_gradient"] = True
    return x


def is_output_of(x: Tensor, function: type) -> bool:
    return getattr(x.grad_fn, "_forward_cls", None) is function


def upcast_to_float32(x: Tensor) -> Tensor:
    """Return `x` in float32, or unchanged if it is float64. Losses are reduced in that dtype."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def concatenate_scaled(*blocks: tuple[Tensor, Tensor | float]) -> Tensor:
    """Multiply each (n, ·) matrix of `blocks` by its factors, and concatenate them along columns."""
    if torch.is_grad_enabled():
        return torch.cat([x * factors for x, factors in blocks], dim=1)
    first, widths = blocks[0][0], [x.shape[1] for x, _ in blocks]
    dtype = reduce(torch.promote_types, (torch.result_type(x, factors) for x, factors in blocks))
    output = first.new_empty(len(first), sum(widths), dtype=dtype)
    for (x, factors), destination in zip(blocks, output.split(widths, dim=1), strict=True):
        torch.mul(x, factors, out=destination)
    return output


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element of `x` with probability `rate`, rounded to a multiple of 1/256, and rescale the rest."""
    return sample_dropout(x, rate)()


def sample_dropout(x: Tensor, rate: float) -> Callable[[], Tensor]:
    """Sample the mask of `dropout(x, rate)`, and return a function that applies it."""
    if not rate:
        return lambda: x
    threshold = min(round(rate * 256), 255)
    # Each random 64-bit word decides eight elements.
    words = torch.empty((x.numel() + 7) // 8, dtype=torch.int64, device=x.device).random_(-(2**63), None)
    mask = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(threshold)
    return lambda: _ApplyMask.apply(x, mask, 256 / (256 - threshold))


class _ApplyMask(torch.autograd.Function):
    """`x * mask * scale`. The backward pass needs only the mask, which takes one byte per element."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.mask, ctx.scale = mask, scale
        out = allocate_rows_like(len(x), x).copy_(mask)
        return torch.addcmul(x.new_zeros(()), out, x, value=scale, out=out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _ApplyMask.forward(ctx, grad, ctx.mask, ctx.scale), None, None
