"""One hop of message passing, as normalized sparse matrices."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dgl_infomax.ops.patterns import Pattern, compute_offsets, get_index_dtype
from dgl_infomax.ops.sparse import SparseMatrix

# The powers of the destination's and the source's scale in each normalization.
NORM_POWERS = {"both": (1, 1), "right": (2, 0), "gcn": (2, 0), "left": (0, 2), "none": (0, 0)}


def add_self_loops(pattern: Pattern, loops: Tensor | slice, weights: Tensor | None) -> tuple[Pattern, Any]:
    """Return `pattern` with column `loops[i]` inserted first in row i, and `weights` with 1 for those entries."""
    device = pattern.indptr.device
    dtype = get_index_dtype(max(len(pattern.indices) + pattern.num_rows, pattern.num_columns))
    loops = torch.arange(loops.start, loops.stop, device=device) if isinstance(loops, slice) else loops
    indptr = pattern.indptr + torch.arange(len(pattern.indptr), device=device)
    edge_positions = torch.arange(1, len(pattern.indices) + 1, device=device).add_(pattern.rows)

    def interleave(loop_values: Tensor, edge_values: Tensor) -> Tensor:
        output = edge_values.new_empty(len(loop_values) + len(edge_values))
        return output.index_copy_(0, indptr[:-1], loop_values).index_copy_(0, edge_positions, edge_values)

    looped = Pattern(
        indptr.to(dtype), interleave(loops.to(dtype), pattern.indices.to(dtype)), pattern.num_columns
    )
    return looped, weights if weights is None else interleave(weights.new_ones(len(loops)), weights)


@dataclass(frozen=True, eq=False)
class Block:
    """The in-edges of n destination nodes from m source nodes, with one self loop first in each row.

    It is normalized by the full graph's degrees, so a subgraph gives the full graph's result.
    """

    pattern: Pattern  # (n, m)
    weights: Tensor | None  # (entries,); None for all ones
    destinations: Tensor | slice  # the destinations' indices among the sources
    in_scales: Tensor  # (n,) in-degree ** -0.5 of each destination, with its self loop
    out_scales: Tensor  # (m,) out-degree ** -0.5 of each source
    _matrices: dict[str, SparseMatrix] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def build(
        cls, edges: Pattern, weights: Tensor | None, destinations: Tensor | slice, *scales: Tensor
    ) -> "Block":
        """Return the block of `edges`, with self loops of weight 1 added."""
        return cls(*add_self_loops(edges, destinations, weights), destinations, *scales)

    def matrix(self, norm: str) -> SparseMatrix:
        """Return (n, m) rows of D^-1/2 (A + I) D^-1/2 for the `norm` "both", or of D^-1 (A + I) for "right" and "gcn".

        "left" divides by the sources' degrees, and "none" does not normalize.
        """
        if norm not in self._matrices:
            self._matrices[norm] = SparseMatrix(self.pattern, self.normalize_weights(norm))
        return self._matrices[norm]

    def normalize_weights(self, norm: str) -> Tensor:
        """Return the (entries,) values of `matrix(norm)`."""
        in_power, out_power = NORM_POWERS[norm]
        values = self.pattern.expand_to_entries(self.in_scales if in_power == 1 else self.in_scales**in_power)
        if out_power:
            scales = self.out_scales.index_select(0, self.pattern.indices)
            values *= scales if out_power == 1 else scales.pow_(out_power)
        return values if self.weights is None else values.mul_(self.weights)

    def sample_neighbors(self, count: int) -> SparseMatrix:
        """Return the (n, m) mean over `count` samples from each row, in proportion to weight, self loop included."""
        uniform = torch.rand(self.pattern.num_rows, count, device=self.in_scales.device)
        entries, values = (
            self.pattern.sample_entries(uniform, self._cumulative_weights),
            uniform.fill_(1 / count),
        )
        if self.pattern.has_short_rows:  # the block's own pattern has its transpose cached
            zeros = values.new_zeros(len(self.pattern.indices))
            return SparseMatrix(self.pattern, zeros.index_add_(0, entries.view(-1), values.view(-1)))
        return SparseMatrix.from_columns(self.pattern.indices[entries], values, self.pattern.num_columns)

    @cached_property
    def _cumulative_weights(self) -> Tensor | None:
        return None if self.weights is None else compute_offsets(self.weights.double())

    def reweight_entries(self, weights: Tensor) -> "Block":
        """Return the block with the (entries,) `weights`, and without the entries whose weight is 0."""
        mask, indptr = weights > 0, self.pattern.indptr
        pattern = Pattern(
            compute_offsets(mask.to(indptr.dtype))[indptr], self.pattern.indices[mask], len(self.out_scales)
        )
        return replace(self, pattern=pattern, weights=weights[mask])
