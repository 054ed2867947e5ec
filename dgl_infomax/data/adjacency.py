"""A graph with its degrees and scaled edge weights, from which normalized blocks are built."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from dgl_infomax.data.edge_weights import Damping
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.patterns import Pattern, compute_offsets
from dgl_infomax.utils.csr import select_rows
from dgl_infomax.utils.transfer import copy_to_device

type Nodes = Tensor | slice


class Adjacency:
    """Edge weights are divided by their mean, so that a self loop of weight 1 means the same at any scale.

    With `damp_weights`, heavy-tailed weights are damped first.
    """

    def __init__(self, graph: CSCGraph, damp_weights: bool = True) -> None:
        self.graph = graph
        self.num_nodes = graph.num_nodes
        weights = graph.weights if damp_weights else None
        self.damping = None if weights is None else Damping.from_weights(weights, self.num_nodes)

    def to(self, device: torch.device) -> "Adjacency":
        """Return the adjacency with its arrays on `device`. On a GPU, the indices are int32."""
        if device == self.graph.indptr.device:
            return self
        scales, mean_weight, clone = self.scales, self._mean_weight, copy.copy(self)
        indices = copy_to_device(self.graph.indices, device, torch.int32)
        clone.graph = replace(self.graph, indices=indices, relations=None).to(device)
        clone.scales, clone._mean_weight = (scales[0].to(device), scales[1].to(device)), mean_weight
        return clone

    @cached_property
    def max_degree(self) -> int:
        return int(self.graph.indptr.diff().max())

    def split_nodes(
        self, nodes: Tensor | None = None, max_rows: int = 2**16, max_edges: int = 2**21
    ) -> list[Nodes]:
        """Split `nodes`, or all nodes, into chunks of at most about `max_rows` nodes and `max_edges` in-edges."""
        indptr = self.graph.indptr
        offsets = indptr if nodes is None else compute_offsets(indptr[nodes + 1] - indptr[nodes])
        cost = torch.arange(len(offsets)).mul_(max_edges // max_rows).add_(offsets)
        cuts = torch.searchsorted(cost, torch.arange(0, max(int(cost[-1]), 1), max_edges))
        bounds = sorted({*cuts.tolist(), len(offsets) - 1})
        return [slice(a, b) if nodes is None else nodes[a:b] for a, b in pairwise(bounds)]

    def get_in_edges(self, nodes: Nodes) -> tuple[Pattern, Tensor | None]:
        """Return the adjacency matrix's rows of `nodes`, and their weights."""
        indptr, entries = select_rows(self.graph.indptr, nodes)
        return Pattern(indptr, self.graph.indices[entries], self.num_nodes), self.get_edge_weights(entries)

    def get_edge_weights(self, entries: Tensor | slice) -> Tensor | None:
        """Return the scaled weights at the indices `entries` of `graph.indices`, or None if there are none."""
        weights = self.graph.weights
        return None if weights is None else self._damp_weights(weights[entries]) / self._mean_weight

    def _damp_weights(self, weights: Tensor) -> Tensor:
        return weights if self.damping is None else self.damping(weights)

    @cached_property
    def _mean_weight(self) -> float:
        if self.graph.weights is None:
            return 1
        parts = map(self._damp_weights, self.graph.weights.split(2**22))
        return sum(float(part.sum(dtype=torch.float64)) for part in parts) / max(self.graph.num_edges, 1)

    @cached_property
    def scales(self) -> tuple[Tensor, Tensor]:
        """(N,) in-degree ** -0.5 and out-degree ** -0.5. The degrees are weighted, and include the self loop."""
        if self.graph.weights is None and not self.graph.directed:
            scale = self.graph.indptr.diff().add_(1).float().rsqrt_()
            return scale, scale
        in_degrees, out_degrees = torch.ones(2, self.num_nodes, dtype=torch.float64)
        for chunk in self.split_nodes():
            edges, weights = self.get_in_edges(chunk)
            weights = (torch.ones(len(edges.indices)) if weights is None else weights).double()
            in_degrees[chunk].index_add_(0, edges.rows, weights)
            out_degrees.index_add_(0, edges.indices, weights)
        return in_degrees.rsqrt_().float(), out_degrees.rsqrt_().float()

    def build_graph_block(self, nodes: slice, device: torch.device) -> Block:
        """Return the block of `nodes`, a range that no edge leaves: the full graph, or one graph of a union."""
        edges, weights = self.get_in_edges(nodes)
        indices = edges.indices - nodes.start if nodes.start else edges.indices
        return Block.build(
            Pattern(edges.indptr, indices, edges.num_rows).to(device),
            None if weights is None else weights.to(device),
            slice(0, edges.num_rows),
            *(scale[nodes].to(device) for scale in self.scales),
        )

    def iter_blocks(
        self, chunks: list[Nodes], sources: Tensor | None, device: torch.device
    ) -> Iterator[Block]:
        """Yield each chunk's block of all in-edges on `device`. Columns index `sources`, or else all nodes."""
        (in_scales, out_scales), source_index = self.scales, None
        if sources is not None:
            source_index = torch.empty(self.num_nodes, dtype=torch.int64, device=device)
            source_index[sources] = torch.arange(len(sources), device=device)
            out_scales = out_scales[sources]
        out_scales = out_scales.to(device)
        for chunk in chunks:
            edges, weights = self.get_in_edges(chunk)
            edges, weights = edges.to(device), None if weights is None else weights.to(device)
            destinations = chunk if isinstance(chunk, slice) else chunk.to(device)
            if source_index is not None:
                edges = Pattern(edges.indptr, source_index[edges.indices], len(out_scales))
                destinations = source_index[destinations]
            yield Block.build(edges, weights, destinations, in_scales[chunk].to(device), out_scales)

    def find_receptive_fields(self, nodes: Tensor | None, hops: int) -> list[Tensor | None]:
        """Return the sorted nodes within `hops`, ..., 1 hops of `nodes`, and then `nodes`. None means all nodes."""
        fields = [nodes]
        for _ in range(hops):
            if nodes is not None:
                reached = torch.zeros(self.num_nodes, dtype=torch.bool).index_fill_(0, nodes, True)
                for chunk in self.split_nodes(nodes):
                    reached[self.get_in_edges(chunk)[0].indices] = True
                nodes = None if reached.all() else reached.nonzero().squeeze(1)
            fields.insert(0, nodes)
        return fields
