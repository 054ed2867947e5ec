"""The sparse-dense matrix product, for every device and precision."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.ops.kernels import find_triton_kernels
from dgl_infomax.ops.patterns import Pattern, compute_offsets, get_index_dtype, invert_permutation
from dgl_infomax.ops.pointwise import upcast_to_float32
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.csr import select_rows
from dgl_infomax.utils.memory import allocate_matrix, allocate_rows_like, is_large
from dgl_infomax.utils.tensors import build_csr_tensor

# On a CPU, x is read in column blocks if it exceeds the cache and its rows are reused: the matrix has at least
# _MIN_REUSE times as many entries as rows plus columns. In float32, that pays once x exceeds one core's cache.
_CACHE_BYTES, _CORE_CACHE_BYTES, _MIN_REUSE, _COLUMN_BLOCK_ROW_BYTES = 2**23, 2**19, 17, 256
# A large result is filled in chunks, since `embedding_bag` cannot write into `allocate_rows_like`'s memory.
_CHUNK_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A CSR matrix. `matrix @ x` has the dtype of `x`, and accumulates in float32 or better."""

    pattern: Pattern
    values: Tensor  # (entries,)
    _values_by_dtype: dict[torch.dtype, Tensor] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_tensor(cls, matrix: Tensor) -> "SparseMatrix":
        """Convert a dense or CSR tensor."""
        if matrix.layout == torch.strided:
            rows, indices = matrix.nonzero(as_tuple=True)
            indptr, values = compute_offsets(rows.bincount(minlength=len(matrix))), matrix[rows, indices]
        else:
            indptr, indices, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        dtype = get_index_dtype(max(len(indices), matrix.shape[1]))
        return cls(Pattern(indptr.to(dtype), indices.to(dtype), matrix.shape[1]), values)

    @classmethod
    def from_columns(cls, columns: Tensor, values: Tensor, num_columns: int) -> "SparseMatrix":
        """Return the matrix with k entries in each row, from (rows, k) `columns` and `values`."""
        return cls(Pattern.from_columns(columns, num_columns), values.reshape(-1))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_rows, self.pattern.num_columns

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.pattern.indices.nbytes

    @cached_property
    def T(self) -> "SparseMatrix":
        return self._reorder_entries(*self.pattern.transposed)

    def __len__(self) -> int:
        return self.pattern.num_rows

    def __getitem__(self, rows: Tensor | slice) -> "SparseMatrix":
        indptr, entries = select_rows(self.pattern.indptr, rows)
        return SparseMatrix(
            Pattern(indptr, self.pattern.indices[entries], self.shape[1]), self.values[entries]
        )

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.multiply(x)

    def multiply(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return `self @ x[rows]` without copying `x`. If `x` requires a gradient, `rows` must be a permutation."""
        return _Product.apply(x, self.values, self, rows, torch.is_grad_enabled())

    def maximum(self, x: Tensor) -> Tensor:
        """Return the column-wise maximum of `x` over each row's entries, or 0 for an empty row."""
        pattern = self.pattern
        if x.is_cpu and not x.requires_grad:  # five times as fast, since it returns no argmax
            ones = build_csr_tensor(
                pattern.indptr, pattern.indices, x.new_ones(len(pattern.indices)), self.shape
            )
            return torch.sparse.mm(ones, x, "amax")
        max_mode = 2
        *_, argmax = torch.embedding_bag(
            x.detach().contiguous(), pattern.indices, pattern.indptr, False, max_mode, False, None, True
        )
        # Gathered in float32, so that the gradient does not accumulate in bf16.
        maxima = upcast_to_float32(x).gather(0, argmax.long().clamp_(min=0)).to(x.dtype)
        return maxima * (pattern.indptr.diff() > 0)[:, None]

    def normalize_rows(self, power: int) -> "SparseMatrix":
        """Return each row divided by its L1 or L2 norm, for `power` 1 or 2. Zero rows are unchanged."""
        sums = SparseMatrix(self.pattern, self.values.abs() ** power) @ self.values.new_ones(self.shape[1], 1)
        norms = sums.squeeze(1).pow(1 / power).clamp(min=1e-12)
        return SparseMatrix(self.pattern, self.values / self.pattern.expand_to_entries(norms))

    def to(self, device: torch.device) -> "SparseMatrix":
        return (
            self if device == self.device else SparseMatrix(self.pattern.to(device), self.values.to(device))
        )

    def to_dense(self) -> Tensor:
        flat_indices = self.pattern.rows.long() * self.shape[1] + self.pattern.indices
        return self.values.new_zeros(self.shape).put_(flat_indices, self.values, accumulate=True)

    @property
    def _reuses_rows(self) -> bool:
        return len(self.values) >= _MIN_REUSE * sum(self.shape)

    def _compute_product(self, x: Tensor, rows: Tensor | None, training: bool) -> Tensor:
        x, indptr, indices = x.detach(), self.pattern.indptr, self.pattern.indices
        row_bytes = x.shape[1] * x.itemsize
        cache_bytes = min(_CACHE_BYTES, _CORE_CACHE_BYTES) if x.dtype == torch.float32 else _CACHE_BYTES
        exceeds_cache = row_bytes >= _COLUMN_BLOCK_ROW_BYTES and row_bytes * self.shape[1] > cache_bytes
        if x.is_cpu and self._reuses_rows and exceeds_cache:
            return self._multiply_column_blocks(x, rows)
        if rows is not None:
            indices = rows.to(indices.dtype).index_select(0, indices)
        # Training batches are small, so one hub would delay a kernel that does not split rows.
        kernels = (
            find_triton_kernels(x) if len(indices) and (self.pattern.has_short_rows or not training) else None
        )
        if kernels:
            return kernels.multiply_csr(
                indptr, indices.contiguous(), self._cast_values(torch.float32).contiguous(), x
            )
        x = x.contiguous()
        if training and x.is_cuda and 0 < len(indices) <= len(self) * len(x):
            # cuSPARSE splits long rows, but it is not deterministic.
            dtype = torch.promote_types(x.dtype, torch.float32)
            matrix = build_csr_tensor(indptr, indices, self._cast_values(dtype), (len(self), len(x)))
            return (matrix @ x.to(dtype)).to(x.dtype)
        operands = indptr, indices, self._cast_values(x.dtype), x
        if not is_large(len(self), x):
            return _sum_bags(*operands)
        return _sum_bags_into(allocate_rows_like(len(self), x), *operands)

    def _multiply_column_blocks(self, x: Tensor, rows: Tensor | None) -> Tensor:
        """Multiply one column block of `x` and one tile of its rows at a time, so that reused rows stay cached."""
        matrix, width = self._tiled or self, _COLUMN_BLOCK_ROW_BYTES // x.itemsize
        output, buffer = (
            allocate_rows_like(len(self), x),
            allocate_matrix(self.shape[1], width, x.dtype).view(-1),
        )
        for columns, destination in zip(x.split(width, dim=1), output.split(width, dim=1), strict=True):
            packed = buffer[: self.shape[1] * columns.shape[1]].view(self.shape[1], -1)
            packed = (
                packed.copy_(columns) if rows is None else torch.index_select(columns, 0, rows, out=packed)
            )
            operands = matrix.pattern.indptr, matrix.pattern.indices, matrix._cast_values(x.dtype), packed
            if matrix is self:
                _sum_bags_into(destination, *operands)
            else:
                destination.copy_(_sum_bags(*operands).view(-1, *destination.shape).sum(0))
        return output

    @cached_property
    def _tiled(self) -> "SparseMatrix | None":
        return self.pattern.tiled and self._reorder_entries(*self.pattern.tiled)

    def _reorder_entries(self, pattern: Pattern, order: Tensor) -> "SparseMatrix":
        return SparseMatrix(pattern, self.values.detach().index_select(0, order))

    def _cast_values(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._values_by_dtype:
            self._values_by_dtype[dtype] = self.values.detach().to(dtype)
        return self._values_by_dtype[dtype]


def _sum_bags(indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return F.embedding_bag(
        indices, x, indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def _sum_bags_into(output: Tensor, indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor) -> Tensor:
    for chunk in iter_slices(len(output), _CHUNK_BYTES // (x.shape[1] * x.itemsize)):
        offsets, entries = select_rows(indptr, chunk)
        output[chunk] = _sum_bags(offsets, indices[entries], values[entries], x)
    return output


class _Product(torch.autograd.Function):
    """The backward pass is the product over the transpose: torch's own accumulates in bf16, and saturates at 256."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, values: Tensor, matrix: SparseMatrix, rows: Tensor | None, training: bool
    ) -> Tensor:
        ctx.matrix, ctx.rows = matrix, rows
        ctx.save_for_backward(x if values.requires_grad else None)
        return matrix._compute_product(x, rows, training)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        matrix, rows = ctx.matrix, ctx.rows
        grad_x = grad_values = None
        if ctx.needs_input_grad[0]:
            transposed, inverse = matrix.T, None if rows is None else invert_permutation(rows)
            if inverse is not None and grad.is_cpu and not transposed._reuses_rows:
                transposed, inverse = transposed[inverse], None  # cheaper than permuting the result
            grad_x = transposed._compute_product(grad, None, True)
            if inverse is not None:
                grad_x = torch.index_select(grad_x, 0, inverse, out=allocate_rows_like(len(inverse), grad_x))
        if ctx.needs_input_grad[1]:
            (x,) = ctx.saved_tensors
            columns = matrix.pattern.indices if rows is None else rows[matrix.pattern.indices]
            grad_values = (grad[matrix.pattern.rows] * x[columns]).sum(1, dtype=matrix.values.dtype)
        return grad_x, grad_values, None, None, None
