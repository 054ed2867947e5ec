"""Autograd helpers that lower the peak memory of a training step."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from dgl_infomax.utils.memory import allocate_rows_like


def recompute_in_backward(activation: Tensor, recompute: Callable[[], Tensor]) -> saved_tensors_hooks:
    """Return a context in which autograd does not save `activation`, but calls `recompute` once for its value.

    `torch.utils.checkpoint` would also repeat the layer that consumes `activation`, and imports Dynamo.
    """
    identity, recompute = id(activation), cache(torch.no_grad()(recompute))
    return saved_tensors_hooks(
        lambda tensor: recompute if id(tensor) == identity else tensor.detach(),
        lambda packed: packed if isinstance(packed, Tensor) else packed(),
    )


def concatenate_rows(chunks: Iterable[Tensor], row_count: int) -> Tensor:
    """Return `torch.cat(chunks)`, which has `row_count` rows, and release each chunk's storage once it is copied."""
    views: list[Tensor] = []
    start = 0
    for chunk in chunks:
        if not views:
            out = allocate_rows_like(row_count, chunk)
        chunk.data = out[start : start + len(chunk)].copy_(chunk.detach())
        views.append(chunk)
        start += len(chunk)
    return _JoinViews.apply(out, *views)


class _JoinViews(torch.autograd.Function):
    """Connects `out` to the autograd graphs of the `views` that partition its rows."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, *views: Tensor) -> Tensor:
        ctx.row_counts = [len(view) for view in views]
        return out.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *grad.split(ctx.row_counts)
