"""The sparsity pattern of a CSR matrix, and index arithmetic on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

# A tile has at least this many columns, and on average this many entries in each row.
_MIN_TILE_COLUMNS, _MIN_TILE_ENTRIES = 1024, 48


def count_indices(indices: Tensor, size: int) -> Tensor:
    """Return how often each value below `size` occurs in `indices`. Unlike `bincount`, it does not synchronize."""
    return indices.new_zeros(size).index_add_(0, indices, torch.ones_like(indices))


def get_index_dtype(max_value: int) -> torch.dtype:
    return torch.int32 if max_value < 2**31 else torch.int64


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return the (n + 1,) exclusive prefix sums of (n,) `lengths`."""
    return F.pad(lengths.cumsum(0, dtype=lengths.dtype), (1, 0))


def invert_permutation(permutation: Tensor) -> Tensor:
    """Return the inverse of each permutation along the last axis."""
    indices = torch.arange(permutation.shape[-1], device=permutation.device, dtype=permutation.dtype)
    return torch.empty_like(permutation).scatter_(-1, permutation.long(), indices.expand_as(permutation))


@dataclass(frozen=True, eq=False)
class Pattern:
    """The positions of a CSR matrix's entries. Matrices with different values share it and its cached transpose."""

    indptr: Tensor  # (rows + 1,)
    indices: Tensor  # (entries,) of the same dtype
    num_columns: int
    has_short_rows: bool = False  # known to have no hub, whose row a GPU would need to split

    @classmethod
    def from_columns(cls, columns: Tensor, num_columns: int) -> "Pattern":
        """Return the pattern whose row i has the k entries `columns[i]`, from (rows, k) indices."""
        indptr = torch.arange(
            0, columns.numel() + 1, columns.shape[1], device=columns.device, dtype=columns.dtype
        )
        return cls(indptr, columns.reshape(-1), num_columns, has_short_rows=True)

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    def expand_to_entries(self, row_values: Tensor) -> Tensor:
        """Return (entries,) copies of the (rows,) `row_values`."""
        return row_values.index_select(0, self.rows)

    @cached_property
    def rows(self) -> Tensor:
        """(entries,) the row index of each entry."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))

    def _pop_rows(self) -> Tensor:
        """Return `rows`, and remove it from the cache. The cached patterns below are its last readers."""
        rows = self.rows
        vars(self).pop("rows", None)
        return rows

    def count_column_entries(self) -> Tensor:
        return count_indices(self.indices, self.num_columns)

    def sample_entries(self, uniform: Tensor, cumulative_weights: Tensor | None) -> Tensor:
        """Return the entry indices that (rows, k) `uniform` numbers in [0, 1) pick from each row.

        With `cumulative_weights`, the `compute_offsets` of float64 weights, picks are proportional to weight.
        """
        starts, stops = self.indptr[:-1, None], self.indptr[1:, None]
        if cumulative_weights is None:
            entries = (uniform * (stops - starts)).to(starts.dtype).add_(starts)
        else:
            targets = cumulative_weights[starts].lerp(cumulative_weights[stops], uniform.double())
            entries = torch.searchsorted(cumulative_weights, targets, right=True).sub_(1)
        return entries.clamp_(starts, stops - 1)

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose, and the index in this pattern of each of its entries."""
        order = self.indices.sort(stable=True).indices.to(self.indices.dtype)
        indptr = compute_offsets(self.count_column_entries())
        is_forest = self.has_short_rows and len(self.indices) == self.num_columns  # one entry per column
        return Pattern(indptr, self._pop_rows().index_select(0, order), self.num_rows, is_forest), order

    @cached_property
    def tiled(self) -> tuple["Pattern", Tensor] | None:
        """Column ranges stacked vertically, and each entry's index in this pattern. None if rows are too short."""
        by_entries = len(self.indices) // (_MIN_TILE_ENTRIES * self.num_rows)
        tile_count = min(self.num_columns // _MIN_TILE_COLUMNS, by_entries, 255)
        if tile_count < 4:  # summing the tiles' results would cost more than tiling saves
            return None
        tiles = self.indices // -(-self.num_columns // tile_count)
        order = tiles.byte().sort(stable=True).indices.to(self.indices.dtype)
        counts = count_indices(tiles.mul_(self.num_rows).add_(self._pop_rows()), tile_count * self.num_rows)
        return Pattern(compute_offsets(counts), self.indices.index_select(0, order), self.num_columns), order

    def to(self, device: torch.device) -> "Pattern":
        if device == self.indptr.device:
            return self
        return replace(self, indptr=self.indptr.to(device), indices=self.indices.to(device))
