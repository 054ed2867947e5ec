"""Euclidean distances between rows, with gradients that need few passes over memory."""

from typing import Any

import torch
from torch import Tensor

from dgl_infomax.ops.patterns import invert_permutation
from dgl_infomax.ops.sparse import SparseMatrix

_CHUNK_BYTES = 2**21  # of permuted rows, which stay in a CPU's cache


def compute_distances(h: Tensor, permutations: Tensor, *others: Tensor, overwrite: bool = False) -> Tensor:
    """Return the (p + k, n) distances ‖h_i − y_i‖ for each y in `others`, then ‖h_i − h_π(i)‖ for each π.

    `h` and the p `others` are (n, D), and `permutations` is (k, n). No permuted copy of `h` is stored.
    With `overwrite`, the differences are written into `others`.
    """
    return _Distances.apply(h, permutations, overwrite, *others)


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, permutations: Tensor, overwrite: bool, *others: Tensor) -> Tensor:
        differences = [y.detach().sub_(h) if overwrite else y - h for y in others]
        norms = [difference.norm(dim=1) for difference in differences]
        chunk_count = h.nbytes // _CHUNK_BYTES + 1 if h.is_cpu else 1
        for permutation in permutations:
            chunks = zip(permutation.tensor_split(chunk_count), h.tensor_split(chunk_count), strict=True)
            norms.append(
                torch.cat([h.index_select(0, index).sub_(rows).norm(dim=1) for index, rows in chunks])
            )
        out, ctx.overwrite = torch.stack(norms), overwrite
        ctx.save_for_backward(h, permutations, out, *differences)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, permutations, norms, *differences = ctx.saved_tensors
        # The gradient of a norm is the difference over the norm, and 0 for equal rows.
        paired, factors = torch.where(norms > 0, grad / norms, 0).tensor_split([len(differences)])
        # Row i is in 2k permuted pairs, with π(i) and with π⁻¹(i). So their gradient is a Laplacian times h.
        inverses = invert_permutation(permutations)
        factors = torch.cat([factors, factors.gather(1, inverses)])
        columns = torch.cat([torch.arange(len(h), device=h.device)[None], permutations, inverses])
        values = torch.cat([factors.sum(0, keepdim=True), -factors])
        grad_h = SparseMatrix.from_columns(columns.T, values.T, len(h)) @ h
        grads = []
        for difference, factor in zip(differences, paired[..., None], strict=True):
            grads.append(difference.mul_(factor) if ctx.overwrite else difference * factor)
            grad_h.sub_(grads[-1])
        return grad_h, None, None, *grads
