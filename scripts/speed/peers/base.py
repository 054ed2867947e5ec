"""The peers' common code: the graph and features as a user holds them, the samplers and the training step."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from dgl_infomax.config import SampledSettings
from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.loader.prefetch import get_worker_count
from dgl_infomax.sampler.torch_sampler import TorchSampler
from dgl_infomax.utils.backend import dgl
from dgl_infomax.utils.tensors import build_csr_tensor

type CSCBlock = tuple[Tensor, Tensor, int]  # indptr, indices and the number of sources


@lru_cache(maxsize=1)
def _add_self_loops(data: Dataset) -> tuple[Tensor, Tensor]:
    """Return the int64 CSC arrays of a copy of the graph, with one self loop per node."""
    graph, count = data.csc, data.csc.num_nodes
    edges = (np.ones(graph.num_edges, bool), graph.indices.numpy(), graph.indptr.numpy())
    looped = scipy.sparse.csr_array(edges, (count, count)) + scipy.sparse.eye_array(count, dtype=bool)
    return torch.from_numpy(looped.indptr).long(), torch.from_numpy(looped.indices).long()


class Peer(ABC):
    """Holds a copy of the graph, and dense features on `device`.

    With `bf16`, it runs under autocast. With `device_sampler`, its batches come from our torch sampler, and
    otherwise from DGL's.
    """

    model: nn.Module

    def __init__(
        self,
        data: Dataset,
        settings: SampledSettings,
        device: torch.device,
        bf16: bool = False,
        device_sampler: bool = False,
    ) -> None:
        self.device, self.is_sampled, self.bf16 = device, settings.batch_size != "full", bf16
        self.settings: Any = settings
        self.num_nodes, (self.indptr, self.indices) = data.csc.num_nodes, _add_self_loops(data)
        self.sampler = (
            TorchSampler(Adjacency(data.csc), settings.fanouts or (), device) if device_sampler else None
        )
        x = data.features.to(device, copy=True).to_dense()
        self.x = x if settings.normalize == "none" else F.normalize(x, p=int(settings.normalize[1]))
        torch.manual_seed(settings.seed)

    @abstractmethod
    def loss(self) -> Tensor:
        """Return the loss of the next batch."""

    @abstractmethod
    def embed(self) -> Tensor:
        """Return the (N, dim) embeddings on the CPU."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def step(self) -> Tensor:
        self.model.train()
        self.optimizer.zero_grad()
        with self.autocast():
            loss = self.loss()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        s = self.settings
        return torch.optim.Adam(
            self.model.parameters(), lr=s.lr, weight_decay=s.weight_decay, fused=self.x.is_cuda or None
        )

    @cached_property
    def graph(self) -> Any:
        arrays = (self.indptr, self.indices, torch.arange(len(self.indices)))
        return dgl.graph(("csc", arrays), num_nodes=self.num_nodes)

    def samples(self, convert: Callable[[Tensor, list[Any]], Any]) -> Iterator[Any]:
        """Yield `convert(input nodes, blocks)` for endless batches of DGL's, prefetched by as many workers as ours."""
        samples = _Samples(self.graph, self.settings, convert)
        if not (workers := get_worker_count(self.device)):
            return iter(samples)
        return iter(
            DataLoader(samples, None, num_workers=workers, pin_memory=True, multiprocessing_context="fork")
        )

    def iter_batches(self) -> Iterator[tuple[Tensor, list[CSCBlock]]]:
        """Yield each batch's input nodes and blocks, the outermost hop first."""
        return self.samples(_convert_blocks) if self.sampler is None else self._sample_on_device(self.sampler)

    def _sample_on_device(self, sampler: TorchSampler) -> Iterator[tuple[Tensor, list[CSCBlock]]]:
        """Drop the sampler's padding and merge repeated nodes, which leaves a peer the least work."""
        index = torch.empty(self.num_nodes, dtype=torch.int64, device=self.device)
        while True:
            for nodes in torch.randperm(self.num_nodes, device=self.device).split(self.settings.batch_size):
                blocks: list[CSCBlock] = []
                for fanout in sampler.fanouts:
                    neighbors, weights = sampler.sample_neighbors(nodes, fanout)
                    is_edge = F.pad(weights > 0, (1, 0), value=True)
                    sources = torch.cat([nodes[:, None], neighbors], dim=1)[is_edge]
                    is_new = torch.zeros_like(index, dtype=torch.bool).index_fill_(0, sources, True)
                    nodes = torch.cat([nodes, is_new.index_fill_(0, nodes, False).nonzero()[:, 0]])
                    index[nodes] = torch.arange(len(nodes), device=self.device)
                    blocks.insert(0, (F.pad(is_edge.sum(1).cumsum(0), (1, 0)), index[sources], len(nodes)))
                yield nodes, blocks


def _convert_blocks(nodes: Tensor, blocks: list[Any]) -> tuple[Tensor, list[CSCBlock]]:
    return nodes, [(*block.adj_tensors("csc")[:2], block.num_src_nodes()) for block in blocks]


class _Samples(IterableDataset):
    def __init__(self, graph: Any, settings: Any, convert: Callable[[Tensor, list[Any]], Any]) -> None:
        self.graph, self.settings, self.convert = graph, settings, convert

    def __iter__(self) -> Iterator[Any]:
        dgl.seed(torch.initial_seed() % 2**31)  # or every worker would replay one stream
        sampler = dgl.dataloading.NeighborSampler(list(reversed(self.settings.fanouts)))
        for _ in itertools.count():
            order = torch.from_numpy(np.random.permutation(self.graph.num_nodes()))
            for seeds in order.split(self.settings.batch_size):
                nodes, _, blocks = sampler.sample_blocks(self.graph, seeds)
                yield self.convert(nodes, blocks)


def sparse_rows(indptr: Tensor, indices: Tensor, columns: int, values: Tensor | None = None) -> Tensor:
    """Return a torch CSR matrix, by default of ones."""
    values = torch.ones(len(indices), device=indices.device) if values is None else values
    return build_csr_tensor(indptr, indices, values, (len(indptr) - 1, columns))


def row_of_each_entry(indptr: Tensor, entries: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=entries)
