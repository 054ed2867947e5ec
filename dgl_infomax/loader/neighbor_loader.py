"""Batches of seed nodes with their sampled neighborhoods."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.loader.base import Batch, Loader, SeedBatcher, get_node_types
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.kernels import align_rows
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.sampler.base import Sampler, SamplerOutput
from dgl_infomax.sampler.torch_sampler import TorchSampler
from dgl_infomax.utils.device import fits_on_device

_PADDING_TRIAL_BATCHES = 4
# On a CPU, a feature table is copied to the training precision if it is this wide and at most this large.
_MIN_CAST_COLUMNS, _MAX_CAST_BYTES = 256, 2**29


def build_sampler(name: Any, adjacency: Adjacency, fanouts: Sequence[int], device: torch.device) -> Sampler:
    if name == "torch":
        return TorchSampler(adjacency, fanouts, device)
    from dgl_infomax.sampler.dgl_sampler import DGLSampler

    return DGLSampler(adjacency, fanouts, device, name)


def build_sampled_batch(
    sample: SamplerOutput, scales: Sequence[Tensor], x: FeatureView, node_types: Tensor | None
) -> Batch:
    """Return the batch of `sample` on the device of `x`. `scales` are the graph's `Adjacency.scales`."""
    (nodes, hops, permute), device, blocks = sample, x.device, []
    # Each hop's nodes are a prefix of `nodes`.
    in_scales = scales[0].index_select(0, nodes[: hops[0].pattern.num_rows]).to(device)
    out_scales = scales[1].index_select(0, nodes).to(device)
    for pattern, weights in hops:
        destinations = slice(0, pattern.num_rows)
        hop_scales = in_scales[destinations], out_scales[: pattern.num_columns]
        blocks.append(Block(pattern.to(device), weights.to(device), destinations, *hop_scales))
    x = x.take(nodes)
    if x.table.device != device:  # the features do not fit the GPU, so each batch's rows are copied to it
        x = FeatureView(x.gather(), x.dtype, device)
    return Batch(
        blocks, x, types=None if node_types is None else node_types.index_select(0, nodes), permute=permute
    )


class NeighborLoader(Loader):
    """`fanouts` go from the seeds outward. Each block's product is an unbiased estimate of the full graph's."""

    def __init__(
        self,
        adjacency: Adjacency,
        x: FeatureView,
        fanouts: Sequence[int],
        sampler: Any,
        batch_size: int,
        seed: int,
    ) -> None:
        cast_bytes = len(x) * x.width * x.dtype.itemsize
        casts = x.device.type == "cuda" or (x.width >= _MIN_CAST_COLUMNS and cast_bytes <= _MAX_CAST_BYTES)
        if x.is_resident and casts and fits_on_device(cast_bytes, x.device):
            table = x.dense()  # in bf16, a step gathers half the bytes
            # Other samplers' blocks go to cuSPARSE, which needs contiguous rows.
            x = FeatureView(align_rows(table) if sampler == "torch" else table, x.dtype, x.device)
        self.adjacency, self.x = adjacency, x
        self.sampler = build_sampler(sampler, adjacency, fanouts, x.device)
        self.scales = [scale.to(x.device) for scale in adjacency.scales]
        self.node_types = get_node_types(adjacency.graph, x.device)
        self.seeds = SeedBatcher(adjacency.num_nodes, batch_size, seed)
        self.steps_per_epoch, self.uses_workers = self.seeds.steps_per_epoch, self.sampler.uses_workers

    def with_static_shapes(self) -> Loader | None:
        if not self.x.is_resident:
            return None
        clone = copy.copy(self)
        clone.sampler = self.sampler.with_static_shapes(
            [self.seeds[i] for i in range(_PADDING_TRIAL_BATCHES)]
        )
        return clone

    def prepare(self, step: int) -> list[Tensor]:
        return self.sampler.prepare(self.seeds[step], self.seeds.get_random_seed(step))

    def load(self, step: int, tensors: list[Tensor]) -> Batch:
        return build_sampled_batch(self.sampler.sample(tensors), self.scales, self.x, self.node_types)

    def load_seeds(self, seeds: Tensor) -> Batch:
        """Return the batch of the (n,) distinct `seeds`, outside of training."""
        return self.load(0, [tensor.to(self.x.device) for tensor in self.sampler.prepare(seeds, 0)])
