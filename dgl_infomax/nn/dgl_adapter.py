"""Conversion between our blocks and DGL's graphs, for users' encoders and training loops."""

from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.errors import InputError
from dgl_infomax.ops.blocks import NORM_POWERS, Block, add_self_loops
from dgl_infomax.ops.patterns import Pattern, compute_offsets
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.utils.backend import dgl


@dataclass(frozen=True, eq=False)
class GraphBlock:
    """A user's DGL graph or block, normalized by its own degrees exactly as in DGL's layers."""

    pattern: Pattern  # (destinations, sources)
    edge_ids: Tensor | slice  # DGL's id of each entry
    _matrices: dict[str, SparseMatrix] = field(default_factory=dict, init=False, repr=False)

    @property
    def destinations(self) -> slice:
        return slice(0, self.pattern.num_rows)

    def matrix(self, norm: str, edge_weight: Tensor | None = None) -> SparseMatrix:
        """As `Block.matrix`, but only `gcn` adds self loops. `edge_weight` scales messages, and not degrees."""
        edge_count = len(self.pattern.indices)
        if edge_weight is not None:
            if edge_weight.numel() != edge_count:
                raise ValueError(
                    f"edge_weight must have {edge_count} values, got shape {tuple(edge_weight.shape)}."
                )
            return self._normalize(norm, edge_weight.reshape(-1)[self.edge_ids])
        if norm not in self._matrices:
            self._matrices[norm] = self._normalize(
                norm, torch.ones_like(self.pattern.indices, dtype=torch.float64)
            )
        return self._matrices[norm]

    def _normalize(self, norm: str, values: Tensor) -> SparseMatrix:
        pattern, (in_power, out_power) = self.pattern, NORM_POWERS[norm]
        if norm == "gcn":
            pattern, values = add_self_loops(pattern, self.destinations, values)
        values = values * pattern.expand_to_entries(pattern.indptr.diff().double() ** (-in_power / 2))
        return SparseMatrix(
            pattern, values * (pattern.count_column_entries().double() ** (-out_power / 2))[pattern.indices]
        )


# Caches of the two conversions. A DGL graph replaces its index `_graph` whenever its edges change.
_BLOCKS: WeakKeyDictionary[Any, tuple[Any, Block | GraphBlock]] = WeakKeyDictionary()
_DGL_GRAPHS: WeakKeyDictionary[Block, Any] = WeakKeyDictionary()


def as_block(graph: Any, device: torch.device) -> Block | GraphBlock:
    """Return `graph` as a block on `device`. A DGL graph is converted again only if it or `device` changes."""
    if isinstance(graph, Block | GraphBlock):
        return graph
    index, block = _BLOCKS.get(graph, (None, None))
    if block is None or index is not graph._graph or block.pattern.indptr.device != device:
        indptr, indices, edge_ids = (part.to(device) for part in graph.adj_tensors("csc"))
        block = GraphBlock(
            Pattern(indptr, indices, graph.num_src_nodes()), edge_ids if len(edge_ids) else slice(None)
        )
        _BLOCKS[graph] = (graph._graph, block)
    return block


def convert_sampled_block(block: Any, adjacency: Adjacency | None, device: torch.device) -> Block:
    """Return a caller's DGL `block` with one self loop per node, normalized by the degrees in `adjacency`.

    Without `adjacency`, the degrees are those in `block`. A source whose in-edges it lacks gets the mean scale.
    """
    if len(block.canonical_etypes) > 1:
        raise InputError("expected blocks of `data.graph`, which has one node type and one edge type.")
    indptr, indices, _ = (array.long().cpu() for array in block.adj_tensors("csc"))
    pattern, row_count = Pattern(indptr, indices, block.num_src_nodes()), block.num_dst_nodes()
    is_edge = indices != pattern.rows
    pattern = Pattern(compute_offsets(is_edge.long())[indptr], indices[is_edge], pattern.num_columns)
    counts, weights = pattern.indptr.diff(), None
    if adjacency is None:
        in_scales = (counts + 1).rsqrt()
        out_scales = torch.cat([in_scales, in_scales.mean().expand(pattern.num_columns - row_count)])
    else:
        graph, nodes = adjacency.graph, block.srcdata[dgl.NID].long().cpu()
        targets = nodes[:row_count]
        in_scales, out_scales = adjacency.scales[0][targets], adjacency.scales[1][nodes]
        degrees = graph.indptr[targets + 1] - graph.indptr[targets]
        weights = pattern.expand_to_entries(degrees / counts.clamp(min=1)).to(device)
        if graph.weights is not None:
            edge_ids = graph.to_dgl(edge_ids=False).edge_ids(nodes[pattern.indices], targets[pattern.rows])
            weights *= adjacency.get_edge_weights(edge_ids).to(device)  # type: ignore[union-attr]
    scales = in_scales.to(device), out_scales.to(device)
    return Block.build(pattern.to(device), weights, slice(0, row_count), *scales)


def convert_to_dgl(block: Block, *, bipartite: bool) -> Any:
    """Return `block` as a DGL block, or else as a DGL graph. `edata["weight"]` holds the entries of Â."""
    if block not in _DGL_GRAPHS or _DGL_GRAPHS[block].is_block != bipartite:
        # DGL's layers count edges, so padding is dropped. The copy also keeps the cache from referring to its key.
        unpadded = replace(block) if block.weights is None else block.reweight_entries(block.weights)
        pattern = unpadded.pattern
        # The edge ids are optional, but DGL's attention layers crash in the backward pass without them.
        edges = (
            "csc",
            (pattern.indptr.long().cpu(), pattern.indices.long().cpu(), torch.arange(len(pattern.indices))),
        )
        if bipartite:
            graph = dgl.create_block(edges, pattern.num_columns, pattern.num_rows)
        else:
            graph = dgl.graph(edges, num_nodes=pattern.num_rows)
        graph.edata["weight"] = unpadded.matrix("both").values.cpu()
        if pattern.indptr.is_cuda and dgl_has_cuda():
            graph = graph.to(pattern.indptr.device)
        _DGL_GRAPHS[block], _BLOCKS[graph] = graph, (graph._graph, unpadded)
    return _DGL_GRAPHS[block]


def dgl_has_cuda() -> bool:
    try:
        dgl.graph(([0], [0])).to("cuda")
    except dgl.DGLError:
        return False
    return True
