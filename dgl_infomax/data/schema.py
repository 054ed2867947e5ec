"""The node types and relations of a graph. This module does not import torch, so a run can be read without it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dgl_infomax.errors import InputError, Option, format_items


class Relation(NamedTuple):
    """An edge type, from nodes of type `source` to nodes of type `target`."""

    name: str
    source: str
    target: str


@dataclass(frozen=True)
class Schema:
    """The T node types and the R relations of a graph. Their positions here are their indices.

    The rows of each type are consecutive. Its features are a separate column block of the (N, F) feature matrix.
    That block is zero in the rows of other types, and is empty if the type has no features.
    """

    # Checkpoint digests hash the `repr`, so these four names and their order are part of the checkpoint format.
    types: tuple[str, ...]
    starts: tuple[int, ...]  # T + 1 row offsets
    columns: tuple[int, ...]  # T + 1 feature column offsets
    relations: tuple[Relation, ...]
    is_homogeneous: bool = field(default=False, repr=False)  # the source names no types or relations

    @classmethod
    def create_homogeneous(cls, num_nodes: int, num_features: int = 0) -> "Schema":
        """Return the schema of a homogeneous graph: the type "node" and the relation "edge"."""
        return cls(("node",), (0, num_nodes), (0, num_features), (Relation("edge", "node", "node"),), True)

    def or_none(self) -> "Schema | None":
        """Return the value of the public `schema` attributes, which is None for a homogeneous graph."""
        return None if self.is_homogeneous else self

    @property
    def has_node_types(self) -> bool:
        """Whether there is more than one node type."""
        return len(self.types) > 1

    @property
    def nonempty_types(self) -> list[str]:
        return [name for name, count in zip(self.types, np.diff(self.starts), strict=True) if count]

    @property
    def types_with_features(self) -> list[str]:
        return [name for name, width in zip(self.types, np.diff(self.columns), strict=True) if width]

    def get_type_index(self, node_type: str) -> int:
        """Return the index of `node_type` in `types`."""
        if node_type not in self.types:
            raise InputError(
                f"Unknown node type {node_type!r}; expected one of {format_items(self.types, 100)}."
            )
        return self.types.index(node_type)

    def rows_of(self, node_type: str) -> slice:
        """Return the slice of the rows of `node_type`."""
        return slice(*self.starts[self.get_type_index(node_type) :][:2])

    def get_column_slice(self, node_type: str) -> slice:
        """Return the slice of the feature columns of `node_type`."""
        return slice(*self.columns[self.get_type_index(node_type) :][:2])

    def get_row_range(self, node_type: str | None) -> range:
        """Return the rows of a user-specified `node_type`, which must have some, or all rows for None."""
        if node_type is None:
            return range(self.starts[-1])
        if self.is_homogeneous:
            raise InputError(
                f"Got the node type {node_type!r}, but these nodes have no types. Omit the type, or load the graph "
                f"with {Option('types')}, or pass a DataFrame that is indexed by type and id."
            )
        if not (rows := range(self.starts[-1])[self.rows_of(node_type)]):
            raise InputError(
                f"No node of type {node_type!r} was embedded. Embed again without {Option('nodes')}."
            )
        return rows

    def get_type_indices(self, rows: Any = None) -> np.ndarray:
        """Return the type index of each of `rows`, or of all rows."""
        rows = np.arange(self.starts[-1]) if rows is None else np.asarray(rows)
        return np.searchsorted(self.starts, rows, "right") - 1

    @cached_property
    def endpoint_types(self) -> np.ndarray:
        """(R, 2) indices of each relation's source type and target type."""
        indices = [self.get_type_index(name) for relation in self.relations for name in relation[1:]]
        return np.array(indices, np.int64).reshape(-1, 2)

    @cached_property
    def relation_by_types(self) -> np.ndarray | None:
        """(T, T) symmetric index of the relation between two types, or -1. None if some pair has several."""
        if len(np.unique(np.sort(self.endpoint_types), axis=0)) < len(self.endpoint_types):
            return None
        table, (sources, targets) = np.full((len(self.types),) * 2, -1), self.endpoint_types.T
        table[sources, targets] = table[targets, sources] = np.arange(len(sources))
        return table

    def restrict_to_rows(self, rows: Any) -> "Schema":
        """Return the schema of the subset `rows`, which must be grouped by type."""
        types = self.get_type_indices(rows)
        if (np.diff(types) < 0).any():
            raise InputError("Expected rows in the order of their node types. Sort the rows.")
        return replace(self, starts=tuple(types.searchsorted(np.arange(len(self.starts))).tolist()))

    def __str__(self) -> str:
        """Describe the types and the relations for a summary line. A homogeneous graph gives ""."""
        if self.is_homogeneous:
            return ""
        sizes = zip(self.types, np.diff(self.starts), np.diff(self.columns), strict=True)
        types = [
            f"{name} ({rows:,}" + (f" with {width:,} features)" if width else ")")
            for name, rows, width in sizes
        ]
        names = [relation.name for relation in self.relations]
        relations = ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
        return f"types {', '.join(types)}; " * self.has_node_types + f"relations {relations}"

    def as_dict(self) -> dict[str, Any] | None:
        """Return the JSON value that runs and stores hold, which is None for a homogeneous graph."""
        content = {name: list(getattr(self, name)) for name in ("types", "starts", "columns")}
        return None if self.is_homogeneous else content | {"relations": list(map(list, self.relations))}

    @classmethod
    def from_dict(cls, content: dict[str, Any] | None, num_nodes: int = 0) -> "Schema":
        """Invert `as_dict`. `num_nodes` is used only if `content` is None."""
        if content is None:
            return cls.create_homogeneous(num_nodes)
        types, starts, columns = (tuple(content[name]) for name in ("types", "starts", "columns"))
        return cls(types, starts, columns, tuple(Relation(*fields) for fields in content["relations"]))
