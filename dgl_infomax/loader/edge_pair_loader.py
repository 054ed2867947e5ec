"""Batches of feature rows, for encoders whose features were propagated before training."""

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.loader.base import Batch, Loader, SeedBatcher
from dgl_infomax.ops.patterns import compute_offsets
from dgl_infomax.ops.rows import FeatureView


def sample_one_neighbor(adjacency: Adjacency, nodes: Tensor, generator: torch.Generator) -> Tensor:
    """Return an in-neighbor of each of the (n,) `nodes`, in proportion to edge weight, or else the node itself."""
    edges, weights = adjacency.get_in_edges(nodes)
    cumulative_weights = None if weights is None else compute_offsets(weights.double())
    entries = edges.sample_entries(torch.rand(len(nodes), 1, generator=generator), cumulative_weights)
    has_neighbor = edges.indptr.diff() > 0
    return nodes.masked_scatter(has_neighbor, edges.indices[entries[has_neighbor, 0]])


class EdgePairLoader(Loader):
    """A batch is the rows of n seed nodes, followed by the rows of one random neighbor of each."""

    def __init__(self, adjacency: Adjacency, x: FeatureView, batch_size: int, seed: int) -> None:
        self.adjacency, self.x = adjacency, x
        self.seeds = SeedBatcher(adjacency.num_nodes, batch_size, seed)
        self.steps_per_epoch = self.seeds.steps_per_epoch

    def prepare(self, step: int) -> list[Tensor]:
        seeds, generator = self.seeds[step], torch.Generator().manual_seed(self.seeds.get_random_seed(step))
        return [torch.cat([seeds, sample_one_neighbor(self.adjacency, seeds, generator)])]

    def with_static_shapes(self) -> Loader | None:
        return self if self.x.is_resident else None

    def load(self, step: int, tensors: list[Tensor]) -> Batch:
        return Batch([], self.x.take(tensors[0]))
