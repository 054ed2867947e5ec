"""A batch, and the interface between a loader and the trainer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.utils import distributed


@dataclass(frozen=True, eq=False)
class Batch:
    """The input of one training step."""

    blocks: list[Block]  # the outermost hop first; the last block's destinations are the seed nodes
    x: FeatureView  # the features of the first block's sources
    other: "Batch | None" = None  # a second graph, to serve as the corruption
    types: Tensor | None = None  # the node type index of each row of `x`, on a heterogeneous graph
    permute: Callable[[int], Tensor] | None = None  # the sampler's faster replacement of `torch.randperm`

    def permutation(self, count: int | None = None) -> Tensor:
        """Return a random permutation that keeps each row within its node type.

        Otherwise a discriminator could succeed by telling the types apart.

        Args:
            count: Permute only the first `count` rows, which are the seed nodes. By default, all rows of `x`.

        Returns:
            (count,) int64 row indices.
        """
        count = len(self.x) if count is None else count
        order = self.permute(count) if self.permute else torch.randperm(count, device=self.x.device)
        if self.types is None:
            return order
        types = self.types[: len(order)]
        return order.scatter(0, types.argsort(stable=True), order[types[order].argsort(stable=True)])


def get_node_types(graph: CSCGraph, device: torch.device) -> Tensor | None:
    """Return the (N,) node type indices of `graph` on `device`, or None if it has one node type."""
    schema = graph.graph_schema
    return torch.from_numpy(schema.get_type_indices()).to(device) if schema.has_node_types else None


def derive_seed(*keys: int) -> int:
    """Return a seed that depends only on `keys`, so that prefetching and resuming do not change results."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)


class Loader(ABC):
    """Builds each step's batch in two stages: `prepare` on the host, and `load` on the training device."""

    steps_per_epoch = 1
    uses_workers = False  # whether `prepare` is slow enough to run ahead in worker processes

    def prepare(self, step: int) -> list[Tensor]:
        """Return the flat CPU tensors that `load` needs for `step`. This may run in a worker process."""
        return []

    def with_static_shapes(self) -> "Loader | None":
        """Return a loader whose `load` a CUDA graph can capture, or None if there is none."""
        return None

    @abstractmethod
    def load(self, step: int, tensors: list[Tensor]) -> Batch:
        """Return the batch of `step`. `tensors` is the result of `prepare`, on the training device."""


class SeedBatcher:
    """Divides `count` items into nearly equal shards, one per step and rank, reshuffled in each epoch."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
        self.steps_per_epoch = math.ceil(count / (batch_size * self.world_size))
        self._epoch, self._order = -1, torch.empty(0)

    def __getitem__(self, step: int) -> Tensor:
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, epoch))
            self._epoch, self._order = epoch, torch.randperm(self.count, generator=generator)
        shard_count, shard = (
            self.steps_per_epoch * self.world_size,
            step_in_epoch * self.world_size + self.rank,
        )
        start, stop = (index * self.count // shard_count for index in (shard, shard + 1))
        # With fewer items than shards, an item is used twice.
        return self._order[start : max(stop, start + 1)]

    def get_random_seed(self, step: int) -> int:
        return derive_seed(self.seed, self.rank, step)
