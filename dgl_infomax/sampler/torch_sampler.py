"""Uniform neighbor sampling in plain torch, on any device, with static shapes and no host synchronization.

Nodes are not deduplicated, so a sample is a forest: each node has `fanout` slots for its neighbors. The sparsity
pattern of a hop then depends only on its size, and is built once, with its transpose.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.ops.patterns import Pattern
from dgl_infomax.sampler.base import SampledHop, Sampler, SamplerOutput


def limit_fanouts(fanouts: Sequence[int], max_degree: int) -> list[int]:
    """Return the slots per node at each hop: at most `max_degree`, which also replaces -1."""
    return [max(1, max_degree if fanout < 0 else min(fanout, max_degree)) for fanout in fanouts]


class TorchSampler(Sampler):
    """Samples on `device`, from torch's default generator there. `fanouts` go from the seeds outward."""

    def __init__(self, adjacency: Adjacency, fanouts: Sequence[int], device: torch.device) -> None:
        self.fanouts = limit_fanouts(fanouts, adjacency.max_degree)
        self.adjacency = adjacency.to(device)
        self.degrees = self.adjacency.graph.indptr.diff()
        self.slots = torch.arange(max(self.fanouts) + 1, device=device)
        self._patterns: dict[tuple[int, int], Pattern] = {}
        self._permutations: dict[int, Tensor] = {}

    def prepare(self, seeds: Tensor, random_seed: int) -> list[Tensor]:
        return [seeds.int()]

    def sample(self, tensors: list[Tensor]) -> SamplerOutput:
        (nodes,), hops = tensors, list[SampledHop]()
        for fanout in self.fanouts:
            neighbors, weights = self.sample_neighbors(nodes, fanout)
            pattern = self._get_pattern(len(nodes), fanout)
            hops.insert(0, SampledHop(pattern, F.pad(weights, (1, 0), value=1).view(-1)))
            nodes = torch.cat([nodes, neighbors.view(-1)])
        return SamplerOutput(nodes, hops, self._permute)

    def sample_neighbors(self, nodes: Tensor, fanout: int) -> tuple[Tensor, Tensor]:
        """Return (n, fanout) in-neighbors of the (n,) `nodes`, and their weights in an unbiased sum.

        This is stratified sampling: a node's d neighbors are divided into k = min(d, fanout) consecutive strata,
        and each slot picks one neighbor of its stratum. The picks are distinct, and a random rotation of the list
        gives each neighbor the probability k / d. Slots beyond k repeat a pick, or the node itself, with weight 0.
        """
        graph, slots = self.adjacency.graph, self.slots[:fanout]
        if not graph.num_edges:
            return nodes[:, None].repeat(1, fanout), torch.zeros(len(nodes), fanout, device=nodes.device)
        starts, degrees = (each.index_select(0, nodes)[:, None] for each in (graph.indptr, self.degrees))
        divisors = degrees.clamp(min=1)
        counts = divisors.clamp(max=fanout)
        bounds = self.slots[: fanout + 1] * divisors // counts
        random = torch.randint(2**62, bounds.shape, device=nodes.device)
        offsets = (random[:, 1:] % bounds.diff()).add_(bounds[:, :-1]).add_(random[:, :1]) % divisors
        entries = offsets.add_(starts).clamp_(max=graph.num_edges - 1)
        neighbors = torch.where(degrees > 0, graph.indices[entries].int(), nodes[:, None])
        weights = (slots < degrees) * (degrees / counts)
        edge_weights = self.adjacency.get_edge_weights(entries)
        return neighbors, weights if edge_weights is None else weights * edge_weights

    def _permute(self, count: int) -> Tensor:
        """Return a fixed permutation under a random rotation. The rows are new in each step, so that saves a sort."""
        if count not in self._permutations:
            generator = torch.Generator().manual_seed(count)
            self._permutations[count] = torch.randperm(count, generator=generator).to(self.slots.device)
        return (self._permutations[count] + torch.randint(count, (1,), device=self.slots.device)).remainder_(
            count
        )

    def _get_pattern(self, node_count: int, fanout: int) -> Pattern:
        if (node_count, fanout) not in self._patterns:
            sources = torch.arange(node_count * (fanout + 1), dtype=torch.int32, device=self.slots.device)
            columns = torch.cat([sources[:node_count, None], sources[node_count:].view(-1, fanout)], dim=1)
            self._patterns[node_count, fanout] = Pattern.from_columns(columns, len(sources))
        return self._patterns[node_count, fanout]
