"""Neighbor sampling with DGL's samplers, on the CPU.

Samples are padded to sizes that recur, so that a GPU can replay a CUDA graph, and oneDNN can reuse its kernels.
"""

import copy
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import batched, chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.graph import WEIGHT
from dgl_infomax.errors import InputError, Option
from dgl_infomax.ops.blocks import add_self_loops
from dgl_infomax.ops.dense import round_up_row_count
from dgl_infomax.ops.patterns import Pattern, compute_offsets
from dgl_infomax.sampler.base import SampledHop, Sampler, SamplerOutput
from dgl_infomax.utils.backend import dgl
from dgl_infomax.utils.device import CPU

_TRIAL_SEEDS = 64
_MIN_ROUNDED_NODES = 2048  # below this, padding would be too large a fraction of the rows


class _HopArrays(NamedTuple):
    """The edges sampled into n nodes, grouped by node."""

    counts: Tensor  # (n,)
    indices: Tensor  # (edges,) indices into the sample's nodes
    weights: Tensor  # (edges,)


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """On several threads, DGL's samples are not reproducible."""
    thread_count = torch.get_num_threads()
    dgl.utils.set_num_threads(1)
    try:
        yield
    finally:
        dgl.utils.set_num_threads(thread_count)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """A caller's sampler may read the generators of torch, NumPy or Python. Their states are restored on exit."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    with torch.random.fork_rng([]):
        for set_seed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
            set_seed(seed % 2**32)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class DGLSampler(Sampler):
    """`sampler` is `uniform` or `labor`, whose `fanouts` go from the seeds outward, or a caller's DGL sampler."""

    uses_workers = True

    def __init__(
        self, adjacency: Adjacency, fanouts: Sequence[int], device: torch.device, sampler: Any
    ) -> None:
        graph, self.adjacency, self.is_custom = adjacency.graph, adjacency, not isinstance(sampler, str)
        self.degrees = graph.indptr.diff().to(device, torch.float32)
        self.padded_sizes: list[int] | None = None
        if self.is_custom:  # its blocks may lack the graph's edge ids, so they carry the weights
            weights = adjacency.get_edge_weights(slice(None))
            self.dgl_graph, self.sampler = replace(graph, weights=weights).to_dgl(), sampler
            if type(sampler).__module__.startswith("dgl."):  # it would cache the graph in the caller's object
                self.sampler = copy.copy(sampler)
            return
        # Without an array of edge ids, an edge's id is its index in `graph.indices`.
        self.dgl_graph = replace(graph, weights=None).to_dgl(edge_ids=False).formats("csc")
        samplers = {"uniform": dgl.dataloading.NeighborSampler, "labor": dgl.dataloading.LaborSampler}
        with _use_one_thread():
            self.sampler = samplers[sampler](list(reversed(fanouts)))

    def with_static_shapes(self, seed_batches: list[Tensor]) -> Sampler:
        samples = (self._sample_arrays(seeds, index) for index, seeds in enumerate(seed_batches))
        sizes = torch.tensor([_get_sizes(*sample) for sample in samples]).double()
        clone = copy.copy(self)
        clone.padded_sizes = (sizes.amax(0) * 1.02 + 2 * sizes.std(0) + 1).long().tolist()
        return clone

    def prepare(self, seeds: Tensor, random_seed: int) -> list[Tensor]:
        nodes, hops = self._sample_arrays(seeds, random_seed)
        nodes, hops = _pad_sample(nodes, hops, self.padded_sizes or _round_up_sizes(nodes, hops))
        return [nodes, *chain.from_iterable(hops)]

    def sample(self, tensors: list[Tensor]) -> SamplerOutput:
        nodes, *arrays = tensors
        hops, source_count = [], len(nodes)
        for counts, indices, weights in batched(arrays, len(_HopArrays._fields)):
            indptr = compute_offsets(counts)
            indptr[-1:].fill_(len(indices))  # padding belongs to the last row
            edges, source_count = Pattern(indptr, indices, source_count), len(counts)
            factors = self.degrees.index_select(0, nodes[: len(counts)]) / counts.clamp(min=1)
            weights = weights * edges.expand_to_entries(factors)
            hops.append(SampledHop(*add_self_loops(edges, slice(0, len(counts)), weights)))
        return SamplerOutput(nodes, hops)

    def sample_blocks(self, seeds: Tensor, random_seed: int) -> Any:
        """Return the DGL sampler's input nodes, output nodes and blocks for `seeds`."""
        sampler, base_class = self.sampler, dgl.dataloading.BlockSampler
        has_blocks = getattr(type(sampler), "sample_blocks", None) not in (None, base_class.sample_blocks)
        with _use_one_thread(), _seed_global_generators(random_seed) if self.is_custom else nullcontext():
            dgl.seed(random_seed % 2**31)
            if hasattr(sampler, "set_seed"):  # LABOR has its own generator
                sampler.set_seed(random_seed)
            return (sampler.sample_blocks if has_blocks else sampler.sample)(self.dgl_graph, seeds)

    def _sample_arrays(self, seeds: Tensor, random_seed: int) -> tuple[Tensor, list[_HopArrays]]:
        blocks = [block.cpu() for block in self.sample_blocks(seeds, random_seed)[2]]
        return blocks[0].srcdata[dgl.NID].int(), [self._convert_block(block) for block in blocks]

    def _convert_block(self, block: Any) -> _HopArrays:
        indptr, indices, order = block.adj_tensors("csc")
        order, weights = order if len(order) else slice(None), None
        if self.is_custom:
            weights = self._read_custom_weights(block, Pattern(indptr, indices, block.num_src_nodes()), order)
        elif self.adjacency.graph.weights is not None:
            weights = self.adjacency.get_edge_weights(block.edata[dgl.EID][order])
        weights = torch.ones(len(indices)) if weights is None else weights
        return _HopArrays(indptr.diff().int(), indices.int(), weights)

    def _read_custom_weights(self, block: Any, edges: Pattern, order: Tensor | slice) -> Tensor:
        """Return the weights of the `edges` of `block`, corrected for a sampler that is not uniform."""
        ones = torch.ones(len(edges.indices))
        weights = block.edata.get(WEIGHT, ones)[order]
        if not getattr(self.sampler, "prob", None):
            return weights * block.edata.get("edge_weights", ones)[order]  # LABOR's importance weights
        # Heavy edges are sampled more often, so each row is rescaled to the node's mean weight.
        nodes, indptr = block.dstdata[dgl.NID], self.adjacency.graph.indptr
        means = (self.adjacency.scales[0][nodes] ** -2 - 1) / (indptr[nodes + 1] - indptr[nodes])
        sums = torch.zeros(len(nodes)).index_add_(0, edges.rows, weights)
        return weights * edges.expand_to_entries(means * edges.indptr.diff() / sums)


def measure_fanouts(adjacency: Adjacency, sampler: Any) -> tuple[int, ...]:
    """Validate a caller's DGL `sampler` on a trial batch, and return its fan-outs from the seeds outward."""
    name, probability = type(sampler).__name__, getattr(sampler, "prob", None)
    if probability and (probability != WEIGHT or adjacency.graph.weights is None):
        raise InputError(
            f"{name} reads the edge attribute {probability!r}. The sampled graph has only {WEIGHT!r}, "
            f"and only with {Option('weighted', True)}."
        )
    if getattr(sampler, "edge_dir", "in") != "in":
        raise InputError(f"nodes aggregate their in-neighbors, so {name} needs edge_dir='in'.")
    hint = (
        "Expected a sampler of node blocks for a homogeneous graph, such as dgl.dataloading.NeighborSampler."
    )
    nodes = torch.arange(0, adjacency.num_nodes, max(1, adjacency.num_nodes // _TRIAL_SEEDS))
    try:
        *_, blocks = DGLSampler(adjacency, (), CPU, sampler).sample_blocks(nodes, 0)
    except (dgl.DGLError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name} failed on a trial batch: {error!r}. {hint}") from error
    if not (
        isinstance(blocks, list) and blocks and all(getattr(block, "is_block", False) for block in blocks)
    ):
        raise InputError(f"{name} returns no list of blocks. {hint}")
    for block in reversed(blocks):
        sources = block.srcdata[dgl.NID].long().cpu()
        if block.num_dst_nodes() != len(nodes) or not torch.equal(sources[: len(nodes)], nodes):
            raise InputError(
                f"a block of {name} must start with the nodes of the next one, as dgl.to_block does."
            )
        nodes = sources
    fanouts = getattr(sampler, "fanouts", ())
    if len(fanouts) != len(blocks) or not all(isinstance(fanout, Integral) and fanout for fanout in fanouts):
        fanouts = [max(1, int(block.in_degrees().max())) for block in blocks]
    return tuple(map(int, reversed(fanouts)))


def _get_sizes(nodes: Tensor, hops: list[_HopArrays]) -> list[int]:
    """Return the number of `nodes`, followed by the destination count and the edge count of each hop."""
    return [len(nodes), *(len(array) for hop in hops for array in (hop.counts, hop.indices))]


def _round_up_sizes(nodes: Tensor, hops: list[_HopArrays]) -> list[int]:
    """Return `_get_sizes` with the node counts rounded up."""
    sizes = _get_sizes(nodes, hops)
    for index in (0, *range(1, len(sizes), 2)):
        if sizes[index] > _MIN_ROUNDED_NODES:
            sizes[index] = round_up_row_count(sizes[index])
    return sizes


def _pad_sample(nodes: Tensor, hops: list[_HopArrays], sizes: list[int]) -> tuple[Tensor, list[_HopArrays]]:
    """Return the sample padded to `sizes`, or unchanged if it exceeds them. The seed nodes are not padded."""
    padding = [size - length for size, length in zip(sizes, _get_sizes(nodes, hops), strict=True)]
    padding[-2] = 0
    if min(padding) < 0:
        return nodes, hops
    # No edge reads a padding node, but a corruption may permute it in. So these repeat sampled nodes.
    repeats = nodes[torch.arange(padding[0]) * len(nodes) // max(padding[0], 1)]
    return torch.cat([nodes, repeats]), [
        # A padding edge is the last row's self loop with weight 0, which changes no sum and no maximum.
        _HopArrays(
            F.pad(hop.counts, (0, row_count)),
            F.pad(hop.indices, (0, edge_count), value=len(hop.counts) + row_count - 1),
            F.pad(hop.weights, (0, edge_count)),
        )
        for hop, (row_count, edge_count) in zip(hops, batched(padding[1:], 2), strict=True)
    ]
