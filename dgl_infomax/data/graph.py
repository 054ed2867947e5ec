"""The graph in compressed sparse column (CSC) format, which every method reads, and its DGL view."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import ref

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.edge_weights import convert_to_float32, get_storage_scale, validate_weights
from dgl_infomax.data.schema import Schema

WEIGHT = "weight"
MAX_NODES = 2**31 - 1  # blocks and the external sort use 32-bit node indices
# DGL's operators on edge data need an array of edge ids, which is omitted for a larger graph to save memory.
MAX_EDGE_IDS = 2**23


@dataclass(frozen=True, eq=False)
class CSCGraph:
    """Node v's in-neighbors are `indices[indptr[v]:indptr[v + 1]]`: sorted, distinct, and never v itself.

    Self loops are not stored. The layers add exactly one to each node, so a sampler cannot drop it.
    Indices are int64, because DGL's default sampler corrupts int32 graphs. The arrays may be memory maps.
    """

    indptr: torch.Tensor  # (N + 1,) int64
    indices: torch.Tensor  # (E,) int64
    weights: torch.Tensor | None = None  # (E,) float32, positive
    directed: bool = False
    schema: Schema | None = None  # None for a homogeneous graph; see `graph_schema`
    relations: torch.Tensor | None = None  # (E,) uint8 or int16, unless the endpoint types determine them

    @classmethod
    def from_edges(
        cls,
        sources: np.ndarray,
        targets: np.ndarray,
        num_nodes: int,
        *,
        weights: np.ndarray | None = None,
        directed: bool = False,
    ) -> "CSCGraph":
        """Build a graph from (E,) `sources` and `targets`: drop self loops, coalesce, and symmetrize unless `directed`.

        The `weights` of duplicate edges are summed. An undirected edge takes the maximum of its two directions.
        """
        validate_weights(weights)
        mask = sources != targets
        values = np.ones(np.count_nonzero(mask), bool) if weights is None else weights[mask].astype(float)
        matrix = scipy.sparse.csr_array(
            (values, (targets[mask], sources[mask])), shape=(num_nodes, num_nodes)
        )
        matrix.sum_duplicates()
        if not directed:
            matrix = matrix.maximum(matrix.T)
        matrix.eliminate_zeros()
        scale = get_storage_scale(float(weights.max())) if weights is not None and len(weights) else 1
        return cls(
            torch.from_numpy(matrix.indptr.astype(np.int64)),
            torch.from_numpy(matrix.indices.astype(np.int64)),
            None if weights is None else torch.from_numpy(convert_to_float32(matrix.data, scale)),
            directed,
        )

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        """The number of stored edges, in which an undirected edge counts twice."""
        return len(self.indices)

    @property
    def graph_schema(self) -> Schema:
        """The schema, also for a homogeneous graph."""
        return self.schema or Schema.create_homogeneous(self.num_nodes)

    def to(self, device: torch.device) -> "CSCGraph":
        """Return the graph with its arrays on `device`."""
        if device == self.indptr.device:
            return self
        arrays: dict[str, Any] = {k: v.to(device) for k, v in vars(self).items() if torch.is_tensor(v)}
        return replace(self, **arrays)

    def get_targets(self) -> np.ndarray:
        """Return the (E,) target node of each edge."""
        return np.repeat(np.arange(self.num_nodes), np.diff(self.indptr.numpy()))

    def get_relation_indices(self, entries: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        """Return the int64 relation index of the edges `entries`. Both directions of an edge have the same one."""
        if self.relations is not None:
            return self.relations[entries].long()
        schema, device = self.graph_schema, self.indptr.device
        starts = torch.tensor(schema.starts[1:], device=device)
        source_types = torch.bucketize(self.indices[entries], starts, right=True)
        if isinstance(entries, slice):
            entries = torch.arange(*entries.indices(self.num_edges), device=device)
        target_types = torch.bucketize(entries, self.indptr[starts], right=True)
        return torch.as_tensor(schema.relation_by_types, device=device)[source_types, target_types]

    def to_dgl(self, *, edge_ids: bool = True) -> Any:
        """Return a DGL graph that shares the arrays. Its edge ids are positions in `indices`.

        Samplers do not need the array of those ids, which `edge_ids=False` omits.
        """
        from dgl_infomax.utils.backend import dgl

        count = self.num_edges if edge_ids and self.num_edges <= MAX_EDGE_IDS else 0
        arrays = self.indptr, self.indices, torch.arange(count, device=self.indptr.device)
        view = dgl.graph(("csc", arrays), num_nodes=self.num_nodes)
        if self.weights is not None:
            view.edata[WEIGHT] = self.weights
        # An attribute and not a subclass, because `dgl.save_graphs` rejects subclasses.
        view._view_source = ViewSource(self, ref(view), view._graph)
        return view


@dataclass(eq=False)
class ViewSource:
    """The origin of a DGL view, so that `fit(data.graph, data.features)` is equivalent to `fit(data)`."""

    csc: CSCGraph
    view: ref[Any]  # DGL's transforms copy a graph's attributes, and such a copy is not the view
    graph_index: Any  # DGL replaces this object when nodes or edges are added or removed
    # The following are set by `Dataset.graph`.
    node_ids: np.ndarray | None = None
    features: ref[torch.Tensor] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    read_options: dict[str, Any] = field(default_factory=dict)
    source_files: tuple[Path, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as None, so that a pickled view is an ordinary DGL graph."""
        return type(None), ()


def get_view_source(graph: Any) -> ViewSource | None:
    """Return the origin of `graph`, if `CSCGraph.to_dgl` returned it and its node count has not changed since."""
    source: ViewSource | None = getattr(graph, "_view_source", None)
    return source if source and graph.num_nodes() == source.csc.num_nodes and source.view() is graph else None


def get_source_csc(graph: Any) -> CSCGraph | None:
    """Return `graph` if it is a `CSCGraph`, its source if it is an unmodified DGL view, and otherwise None."""
    if isinstance(graph, CSCGraph):
        return graph
    source = get_view_source(graph)
    if source and source.graph_index is graph._graph and graph.edata.get(WEIGHT) is source.csc.weights:
        return source.csc
    return None
