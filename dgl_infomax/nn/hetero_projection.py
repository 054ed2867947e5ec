"""Principal components of features that differ by node type."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.data.schema import Schema
from dgl_infomax.nn.projection import Projection
from dgl_infomax.ops.patterns import Pattern
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.sparse import SparseMatrix

_IMPUTED_NORM = 0.5  # the norm of the imputed components of a node whose type has features


def select_type_features(features: FeatureMatrix, schema: Schema, node_type: str) -> FeatureMatrix:
    """Return the rows and columns of `node_type` in the (N, F) `features`."""
    return _slice_columns(features[schema.rows_of(node_type)], schema.get_column_slice(node_type))


class HeteroProjection(nn.Module):
    """One `Projection` per node type with features, so that each type is weighted and centered separately.

    The types' components are interleaved, so the leading columns hold the leading components of every type.
    """

    order: Tensor  # (width,) of the columns among all the types' components
    owners: Tensor  # (width,) each column's type, as its index in `types`

    def __init__(self, schema: Schema, components: int, weightings: Sequence[str]) -> None:
        super().__init__()
        self.schema, self.types = schema, schema.types_with_features
        widths = [block.stop - block.start for block in map(schema.get_column_slice, self.types)]
        self.parts = nn.ModuleList(map(Projection, widths, [components] * len(widths), weightings))
        counts = torch.tensor(widths).clamp(max=components)
        order = torch.cat([*map(torch.arange, counts.tolist())]).argsort(stable=True)[:components]
        self.width = len(order)
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("owners", torch.repeat_interleave(counts)[order], persistent=False)

    def fit(self, features: FeatureMatrix, seed: int) -> Tensor:
        """Fit to (N, F) `features` on the CPU, and return the (width,) standard deviations of the components."""
        blocks = (select_type_features(features, self.schema, name) for name in self.types)
        stds = [cast(Projection, part).fit(x, seed) for part, x in zip(self.parts, blocks, strict=True)]
        return torch.cat(stds)[self.order]

    def forward(self, x: FeatureMatrix) -> Tensor:
        """Map (n, F) `x` to (n, width) with every type's projection. The caller masks the other types' columns."""
        blocks = (_slice_columns(x, self.schema.get_column_slice(name)) for name in self.types)
        components = [part(block) for part, block in zip(self.parts, blocks, strict=True)]
        return torch.cat(components, 1)[:, self.order]

    def get_owner_types(self, schema: Schema) -> Tensor:
        """Return the (N, 1) index in `types` of each node's type in `schema`, or -1 if it has no features."""
        indices = [self.types.index(name) if name in self.types else -1 for name in schema.types]
        return torch.tensor(indices).float()[schema.get_type_indices(), None]

    def mask_other_types(self, z: Tensor, owners: Tensor) -> Tensor:
        """Zero the columns of the (n, width) `z` that belong to another type than the row's in `owners`."""
        return z * (self.owners == owners)

    def impute_other_types(self, neighbor_mean: Tensor, z: Tensor, owners: Tensor) -> Tensor:
        """Return `z` with its masked columns imputed from the direction of `neighbor_mean`."""
        norms = torch.where(owners < 0, 1, _IMPUTED_NORM)
        return z + F.normalize(neighbor_mean * (self.owners != owners)) * norms


def _slice_columns(x: FeatureMatrix, block: slice) -> FeatureMatrix:
    if isinstance(x, Tensor):
        return x[:, block]
    width, indices = block.stop - block.start, x.pattern.indices - block.start
    clamped = indices.clamp(0, width - 1)
    return SparseMatrix(Pattern(x.pattern.indptr, clamped, width), x.values * (clamped == indices))
