"""`HeldOut`, the edges of a link split that training must not read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.schema import Relation, Schema

_ARRAY_FIELDS = ("edges", "non_edges", "negative_targets", "later_edges")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The test edges and negative pairs of a link split, with the graph metadata that scoring them needs."""

    edges: torch.Tensor  # (2, K) int64: removed from the graph, in both directions
    non_edges: torch.Tensor  # (2, K), or fewer in a nearly complete graph: not adjacent in either direction
    num_nodes: int
    is_bipartite: bool = False  # whether each pair spans two node types, or the sides of a bipartite graph
    relation: Relation | None = None  # of `edges`, if they all come from one
    train_edges: NeighborIndex | None = None  # the training edges
    node_ids: np.ndarray | None = None
    schema: Schema | None = None
    valid: "HeldOut | None" = None  # the validation edges and negatives
    # (K, M) int32: each edge's own negatives, which share its source and replace `non_edges`
    negative_targets: torch.Tensor | None = None
    later_edges: torch.Tensor | None = None  # (2, L): edges of other relations that a split by time removed
    name: str = ""  # of a split that is not random
    metric: str | None = None  # the default

    @classmethod
    def from_arrays(cls, arrays: dict[str, torch.Tensor], prefix: str = "", **fields: Any) -> "HeldOut":
        """Invert `get_arrays`, given the other `fields`."""
        parts: dict[str, Any] = {
            name: arrays[prefix + name] for name in _ARRAY_FIELDS if prefix + name in arrays
        }
        has_valid = f"{prefix}valid_edges" in arrays
        fields["valid"] = cls.from_arrays(arrays, f"{prefix}valid_", **fields) if has_valid else None
        return cls(**fields | parts)

    def get_arrays(self, prefix: str = "") -> dict[str, torch.Tensor]:
        """Return the test and validation pairs, by names that start with `prefix`."""
        arrays = {
            prefix + name: value for name in _ARRAY_FIELDS if (value := getattr(self, name)) is not None
        }
        return arrays | (self.valid.get_arrays(f"{prefix}valid_") if self.valid else {})

    def with_graph(
        self, train_edges: NeighborIndex | None, node_ids: np.ndarray | None, schema: Schema | None
    ) -> "HeldOut":
        """Return the split with the given training graph, also in `valid`."""
        valid = self.valid and self.valid.with_graph(train_edges, node_ids, schema)
        return replace(self, train_edges=train_edges, node_ids=node_ids, schema=schema, valid=valid)

    def describe(self, edge_count: int) -> str:
        """Return the name of the split, if `edge_count` of its edges are scored."""
        relation = f" of {self.relation.name}" if self.relation else ""
        return f"{self.name and f'{self.name}, '}{edge_count:,} held-out edges{relation}"
