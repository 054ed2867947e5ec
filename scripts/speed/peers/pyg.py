"""PyG's `DeepGraphInfomax`. Its loss is the sum of two means, so twice ours.

PyG's `NeighborLoader` needs pyg-lib or torch-sparse, which PyPI has no wheels of. DGL's sampler stands in,
and gives each layer only the edges that it needs, as PyG's `trim_to_layer` would.
"""

import warnings
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch_geometric.nn import DeepGraphInfomax, GCNConv, SAGEConv

from dgl_infomax.config import DGISettings
from dgl_infomax.data.dataset import Dataset
from peers.base import Peer, row_of_each_entry, sparse_rows

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)", module="torch_geometric")

INFERENCE_ROWS = 2**16

Hop = tuple[Tensor, int]  # an edge_index or a sparse adjacency, and the number of its destinations


class Encoder(nn.Module):
    def __init__(self, in_features: int, settings: DGISettings) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            GCNConv(*widths, cached=True, add_self_loops=False)
            if settings.encoder == "gcn"
            else SAGEConv(*widths)
            for widths in pairwise([in_features] + [settings.dim] * settings.hops)
        )
        self.activations = nn.ModuleList(nn.PReLU() for _ in self.convs)

    def forward(self, x: Tensor, hops: list[Hop]) -> Tensor:
        for conv, activation, (edges, count) in zip(self.convs, self.activations, hops, strict=True):
            x = activation(conv(x if isinstance(conv, GCNConv) else (x, x[:count]), edges))
        return x


class PyGDGI(Peer):
    """With `sparse`, the layers get a torch CSR adjacency in place of an edge_index."""

    model: DeepGraphInfomax

    def __init__(
        self, data: Dataset, settings: DGISettings, device: torch.device, sparse: bool = True, **options: bool
    ) -> None:
        super().__init__(data, settings, device, **options)
        self.sparse, self.x = sparse, self.x.bfloat16() if self.bf16 else self.x
        self.model = DeepGraphInfomax(
            settings.dim,
            Encoder(self.x.shape[1], settings),
            summary=lambda z, *_: z.mean(0).sigmoid(),
            corruption=lambda x, hops: (x[torch.randperm(len(x), device=x.device)], hops),
        ).to(device)
        self.batches = self.iter_batches() if self.is_sampled else None

    @cached_property
    def hops(self) -> list[Hop]:
        return [self._hop(self.indptr, self.indices, self.num_nodes)] * self.settings.hops

    def _hop(self, indptr: Tensor, indices: Tensor, sources: int) -> Hop:
        indptr, indices = (part.to(self.device, non_blocking=True) for part in (indptr, indices))
        if self.sparse:
            values = torch.ones_like(indices, dtype=self.x.dtype)
            return sparse_rows(indptr, indices, sources, values), len(indptr) - 1
        return torch.stack([indices, row_of_each_entry(indptr, len(indices))]), len(indptr) - 1

    def loss(self) -> Tensor:
        if self.batches is None:
            return self.model.loss(*self.model(self.x, self.hops))
        nodes, blocks = next(self.batches)
        x = self.x[nodes.to(self.device, non_blocking=True)]
        return self.model.loss(*self.model(x, [self._hop(*block) for block in blocks]))

    @torch.no_grad()
    def embed(self) -> Tensor:
        with self.autocast():
            return self._apply_layers().float().cpu()

    def _apply_layers(self) -> Tensor:
        encoder, h = self.model.encoder.eval(), self.x
        if self.settings.encoder == "gcn":
            return encoder(h, self.hops)
        indices = self.indices.to(self.device)
        for conv, activation in zip(encoder.convs, encoder.activations, strict=True):
            out = h.new_empty(self.num_nodes, self.settings.dim)
            for start in range(0, self.num_nodes, INFERENCE_ROWS):
                rows, bounds = slice(start, start + INFERENCE_ROWS), self.indptr[start:][: INFERENCE_ROWS + 1]
                edges, _ = self._hop(bounds - bounds[0], indices[bounds[0] : bounds[-1]], self.num_nodes)
                out[rows] = activation(conv((h, h[rows]), edges))
            h = out
        return h
