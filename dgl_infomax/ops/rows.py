"""A lazy view of selected and permuted rows of a feature matrix."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from dgl_infomax.ops.concatenated import ConcatenatedMatrix
from dgl_infomax.ops.dense import add_bias_, apply_affine
from dgl_infomax.ops.pointwise import dropout
from dgl_infomax.ops.sparse import SparseMatrix

FeatureMatrix = Tensor | SparseMatrix
Table = FeatureMatrix | ConcatenatedMatrix
RowFunction = Callable[["FeatureView"], Tensor]


def as_feature_matrix(x: FeatureMatrix) -> FeatureMatrix:
    """Return `x`, converted to a `SparseMatrix` if it is a sparse tensor."""
    if isinstance(x, Tensor) and x.layout != torch.strided:
        return SparseMatrix.from_tensor(x.to_sparse_csr())
    return x


@dataclass(frozen=True, eq=False)
class SharedCache:
    """A cache of row-wise functions' results, shared by several views of the same rows.

    In training these are the real and the corrupted view. In inference they are the chunks of a layer.
    """

    in_chunks: Callable[[RowFunction, "FeatureView"], Tensor] | None = None  # how inference computes a result
    _results: dict[Hashable, Tensor] = field(default_factory=dict, repr=False)

    def get(self, key: Hashable, function: RowFunction, rows: "FeatureView") -> Tensor:
        if key not in self._results:
            self._results[key] = self.in_chunks(function, rows) if self.in_chunks else function(rows)
        return self._results[key]


@dataclass(frozen=True, eq=False)
class FeatureView:
    """The (n, F) matrix `table[index][order]`, without a copy. Results have this `dtype` and `device`."""

    table: Table  # (N, F), dense or sparse, perhaps memory-mapped
    dtype: torch.dtype
    device: torch.device
    index: Tensor | None = None  # (n,) row indices
    order: Tensor | None = None  # (n,) a permutation
    shared: SharedCache | None = None

    @classmethod
    def wrap(cls, x: "FeatureView | FeatureMatrix") -> "FeatureView":
        if isinstance(x, FeatureView):
            return x
        x = as_feature_matrix(x)
        return cls(x, (x if isinstance(x, Tensor) else x.values).dtype, x.device)

    def __len__(self) -> int:
        return len(self.table if self.index is None else self.index)

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def is_resident(self) -> bool:
        """Whether the table is dense and on `device`, so that gathering rows does not involve the host."""
        return not isinstance(self.table, SparseMatrix) and self.table.device == self.device

    def pair_with_permutation(self, order: Tensor) -> tuple["FeatureView", "FeatureView"]:
        """Return this view and its permutation by the (n,) `order`. The two share the results of `derive`."""
        rows = replace(self, shared=SharedCache())
        return rows, replace(rows, order=order)

    def take(self, rows: Tensor | slice) -> "FeatureView":
        if isinstance(rows, slice) and (rows.start, rows.stop) == (0, len(self)):
            return self
        if isinstance(rows, Tensor):
            rows = rows.to(self.table.device)
        for mapping in (self.order, self.index):
            if mapping is not None:
                rows = mapping[rows]
        if isinstance(rows, slice):
            return FeatureView(self.table[rows], self.dtype, self.device)
        return FeatureView(self.table, self.dtype, self.device, rows)

    def split_destinations(self, rows: Tensor | slice) -> tuple["FeatureView", "FeatureView"]:
        """Return this view and `take(rows)`. The first must feed one product, whose gradient is updated in place."""
        table, is_plain = self.table, self.index is None and self.order is None
        if is_plain and isinstance(rows, slice) and isinstance(table, Tensor) and table.requires_grad:
            table, taken = _SliceRows.apply(table, rows)
            return replace(self, table=table), FeatureView(taken, self.dtype, self.device)
        return self, self.take(rows)

    def _get_row_indices(self) -> Tensor | None:
        if self.index is None or self.order is None:
            return self.order if self.index is None else self.index
        return self.index[self.order]

    def gather(self) -> FeatureMatrix:
        """Return the rows on `device`. Sparse rows stay sparse."""
        table, row_indices = self.table, self._get_row_indices()
        if not isinstance(table, Tensor):
            rows = (table if row_indices is None else table[row_indices]).to(self.device)
            return rows if isinstance(rows, SparseMatrix) else rows.to_dense(self.dtype)
        if row_indices is not None and table.is_cpu and self.device.type == "cuda":
            pinned = torch.empty(len(row_indices), self.width, dtype=table.dtype, pin_memory=True)
            table = torch.index_select(table, 0, row_indices, out=pinned).to(self.device, non_blocking=True)
        elif row_indices is not None:
            table = table.index_select(0, row_indices)
        return table.to(self.device, self.dtype)

    def dense(self) -> Tensor:
        table = self.gather()
        return table.to_dense().to(self.dtype)

    def with_values(self, function: Callable[[Tensor], Tensor]) -> "FeatureView":
        """Return the view after an elementwise `function` that maps 0 to 0."""
        x = self.gather()
        table = function(x) if isinstance(x, Tensor) else SparseMatrix(x.pattern, function(x.values))
        return FeatureView(table, self.dtype, self.device)

    def dropout(self, rate: float) -> "FeatureView":
        return self.with_values(lambda values: dropout(values, rate)) if rate else self

    def derive(self, key: Hashable, function: RowFunction) -> "FeatureView":
        """Return the view after a row-wise `function`. It commutes with `order`, so it is cached under `key`."""
        rows = FeatureView(self.table, self.dtype, self.device, self.index)
        table = self.shared.get(key, function, rows) if self.shared else function(rows)
        return FeatureView(table, self.dtype, self.device, order=self.order)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return `self @ weight + bias`, from an (F, D) `weight` and a (D,) `bias`."""
        x = self.gather()
        return (
            apply_affine(x, weight, bias)
            if isinstance(x, Tensor)
            else add_bias_(x @ weight.to(self.dtype), bias)
        )

    def aggregate(self, matrix: SparseMatrix) -> Tensor:
        """Return `matrix @ self`. A dense table is read in place."""
        table = self.table
        if not isinstance(table, Tensor):
            return self.derive(FeatureView.dense, FeatureView.dense).aggregate(matrix)
        if table.requires_grad and self.index is not None:
            return matrix.to(self.device) @ self.dense()
        return matrix.to(table.device).multiply(table, self._get_row_indices()).to(self.device, self.dtype)


class _SliceRows(torch.autograd.Function):
    """Returns `x` and `x[rows]`. Autograd's own slice would pad its gradient to the size of `x`, and add both."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        ctx.rows = rows
        return x.view_as(x), x[rows]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, rows_grad: Tensor) -> tuple[Tensor, None]:
        grad[ctx.rows].add_(rows_grad)
        return grad, None
