"""Triton kernels for the CSR product and PReLU. They accumulate in float32 and use no atomics."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_SIZE = 1024  # entries times columns that one warp holds in registers
_PRELU_BLOCK = 4096


@triton.jit
def _multiply_row(
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    output: tl.tensor,
    load_count: tl.tensor,
    store_count: tl.tensor,
    LOAD_VECTOR: tl.constexpr,
    STORE_VECTOR: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program computes COLUMNS columns of one row. It also loads the padding of `x`, so that loads vectorize."""
    row, stride, width = tl.program_id(0).to(tl.int64), load_count * LOAD_VECTOR, store_count * STORE_VECTOR
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    stop = tl.load(indptr + row + 1)
    total = tl.zeros((ENTRIES, COLUMNS), tl.float32)
    for start in range(tl.load(indptr + row), stop, ENTRIES):
        entries = start + tl.arange(0, ENTRIES)
        sources = tl.load(indices + entries, entries < stop, 0).to(tl.int64)
        mask = (entries < stop)[:, None] & (columns < stride)[None, :]
        gathered = tl.load(x + sources[:, None] * stride + columns[None, :], mask, 0)
        total += gathered.to(tl.float32) * tl.load(values + entries, entries < stop, 0)[:, None]
    tl.store(output + row * width + columns, tl.sum(total, 0), columns < width)


def select_tile(mean_row_length: float, width: int) -> tuple[int, int]:
    """Return the entries and the columns of a tile. The shorter the rows, the more columns it takes."""
    entry_count = 8 if mean_row_length > 3 else 2
    return entry_count, min(_TILE_SIZE // entry_count, triton.next_power_of_2(width))


def multiply_csr(indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """Return the (n, D) product of a CSR matrix of n rows and float32 `values` with an (m, D) `x`."""
    is_padded = x.stride() == (x.shape[1] + -x.shape[1] % 8, 1) and not x.storage_offset()
    if not is_padded or x.untyped_storage().nbytes() < len(x) * x.stride(0) * x.itemsize:
        x = x.contiguous()
    output = x.new_empty(len(indptr) - 1, width := x.shape[1])
    entry_count, column_count = select_tile(len(indices) / len(output), width)
    stride = width if x.is_contiguous() else x.stride(0)
    load_vector, store_vector = math.gcd(stride, 8), math.gcd(width, 8)
    with torch.cuda.device_of(x):
        _multiply_row[len(output), triton.cdiv(width, column_count)](
            *(indptr, indices, values, x, output, stride // load_vector, width // store_vector),
            *(load_vector, store_vector, entry_count, column_count),
            num_warps=1,
            enable_fp_fusion=True,
        )
    return output


@triton.jit(do_not_specialize=["size"])
def _prelu_forward(
    x: tl.tensor, slope: tl.tensor, output: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size.to(tl.int64) * 8
    values = tl.load(x + offsets, mask, 0).to(tl.float32)
    tl.store(output + offsets, tl.where(values > 0, values, values * tl.load(slope)), mask)


@triton.jit(do_not_specialize=["size"])
def _prelu_backward(
    x: tl.tensor,
    slope: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    block_sums: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size.to(tl.int64) * 8
    values, grads = (
        tl.load(x + offsets, mask, 0).to(tl.float32),
        tl.load(grad + offsets, mask, 0).to(tl.float32),
    )
    tl.store(grad_x + offsets, tl.where(values > 0, grads, grads * tl.load(slope)), mask)
    tl.store(block_sums + tl.program_id(0), tl.sum(tl.minimum(values, 0.0) * grads))


class PReLUFunction(torch.autograd.Function):
    """PReLU with one slope, on a multiple of 8 elements. torch's kernels broadcast the slope, and do not vectorize."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(x := x.contiguous(), slope)
        output, grid = torch.empty_like(x), (triton.cdiv(x.numel(), _PRELU_BLOCK),)
        with torch.cuda.device_of(x):
            _prelu_forward[grid](x, slope, output, x.numel() // 8, _PRELU_BLOCK, enable_fp_fusion=True)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = ctx.saved_tensors
        grad_x, sums = (
            torch.empty_like(x),
            x.new_empty(triton.cdiv(x.numel(), _PRELU_BLOCK), dtype=torch.float32),
        )
        _prelu_backward[len(sums),](
            x, slope, grad.contiguous(), grad_x, sums, x.numel() // 8, _PRELU_BLOCK, enable_fp_fusion=True
        )
        return grad_x, sums.sum(0, keepdim=True)
