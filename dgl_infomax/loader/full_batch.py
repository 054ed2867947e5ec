"""Batches that are entire graphs."""

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.loader.base import Batch, Loader, SeedBatcher, get_node_types
from dgl_infomax.ops.rows import FeatureView


def build_graph_batch(adjacency: Adjacency, x: FeatureView, nodes: slice, hops: int) -> Batch:
    """Return a batch of `hops` equal blocks over `nodes`, a range that no edge leaves."""
    features = FeatureView(x.take(nodes).gather(), x.dtype, x.device)
    block, types = adjacency.build_graph_block(nodes, x.device), get_node_types(adjacency.graph, x.device)
    return Batch([block] * hops, features, types=None if types is None else types[nodes])


class FullBatchLoader(Loader):
    """Every batch is the full graph."""

    def __init__(self, adjacency: Adjacency, x: FeatureView, hops: int) -> None:
        self.batch = build_graph_batch(adjacency, x, slice(0, adjacency.num_nodes), hops)

    def with_static_shapes(self) -> Loader:
        return self

    def load(self, step: int, tensors: list[Tensor]) -> Batch:
        return self.batch


class MultiGraphLoader(Loader):
    """A batch is one of `graphs`, with a second one picked at random as `Batch.other`."""

    def __init__(
        self, adjacency: Adjacency, x: FeatureView, hops: int, graphs: list[slice], seed: int
    ) -> None:
        self.graphs = [build_graph_batch(adjacency, x, nodes, hops) for nodes in graphs]
        self.order = SeedBatcher(len(graphs), 1, seed)
        self.steps_per_epoch = self.order.steps_per_epoch

    def load(self, step: int, tensors: list[Tensor]) -> Batch:
        count, index = len(self.graphs), int(self.order[step])
        batch, other = self.graphs[index], self.graphs[(index + int(torch.randint(1, count, ()))) % count]
        return Batch(batch.blocks, batch.x, other)
