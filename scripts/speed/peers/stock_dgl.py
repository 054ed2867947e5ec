"""DGI in DGL's own layers and sampler. PyPI's DGL has no CUDA, so it runs on the CPU alone."""

import warnings
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import DGISettings
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.utils.backend import dgl
from dgl_infomax.utils.device import get_total_memory
from peers.base import Peer

INFERENCE_BATCH = 4096


class Model(nn.Module):
    def __init__(self, in_features: int, settings: DGISettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            dgl.nn.GraphConv(*widths, activation=nn.PReLU())
            if settings.encoder == "gcn"
            else dgl.nn.SAGEConv(*widths, "mean", activation=nn.PReLU())
            for widths in pairwise([in_features] + [settings.dim] * settings.hops)
        )
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(settings.dim, settings.dim)))

    def encode(self, blocks: list[Any], x: Tensor) -> Tensor:
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x)
        return x

    def forward(self, blocks: list[Any], x: Tensor) -> Tensor:
        real, corrupted = self.encode(blocks, x), self.encode(blocks, x[torch.randperm(len(x))])
        direction = self.weight @ torch.sigmoid(real.mean(0))
        logits = torch.cat([real @ direction, corrupted @ direction])
        targets = torch.cat([torch.ones(len(real)), torch.zeros(len(corrupted))])
        return F.binary_cross_entropy_with_logits(logits, targets)


class StockDGI(Peer):
    model: Model

    def __init__(self, data: Dataset, settings: DGISettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.model = Model(self.x.shape[1], settings)
        self.batches = (
            self.samples(lambda nodes, blocks: (blocks, self.x[nodes])) if self.is_sampled else None
        )
        # Full-graph layers embed faster, if their five live tables fit.
        self.embeds_full_graph = 5 * 4 * self.num_nodes * settings.dim < get_total_memory() // 2

    def loss(self) -> Tensor:
        blocks, x = next(self.batches) if self.batches else ([self.graph] * self.settings.hops, self.x)
        return self.model(blocks, x)

    @torch.no_grad()
    def embed(self) -> Tensor:
        self.model.eval()
        if self.embeds_full_graph:
            return self.model.encode([self.graph] * self.settings.hops, self.x)
        h, nodes = self.x, torch.arange(self.num_nodes)
        sampler = dgl.dataloading.MultiLayerFullNeighborSampler(1)
        loader = dgl.dataloading.DataLoader(self.graph, nodes, sampler, batch_size=INFERENCE_BATCH)
        with warnings.catch_warnings(
            action="ignore"
        ):  # about the CPU affinity of workers, which are not used
            for layer in self.model.layers:
                out = torch.empty(self.num_nodes, self.settings.dim)
                for sources, destinations, (block,) in loader:
                    out[destinations] = layer(block, h[sources])
                h = out
        return h
