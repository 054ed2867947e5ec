"""SUGRL in plain torch, on the whole graph or on seeds and one hop from DGL's sampler."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import SUGRLSettings
from dgl_infomax.data.dataset import Dataset
from peers.base import Peer, row_of_each_entry, sparse_rows

STRUCTURAL_DROPOUT = 0.2


class PlainSUGRL(Peer):
    def __init__(self, data: Dataset, settings: SUGRLSettings, device: torch.device, **options: bool) -> None:
        super().__init__(data, settings, device, **options)
        layers: list[nn.Module] = []
        for widths in pairwise([self.x.shape[1], *settings.hidden, settings.dim]):
            layers += [linear := nn.Linear(*widths), nn.ReLU(inplace=True)]
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)
        self.model = nn.Sequential(*layers[:-1]).to(device)
        self.degrees = self.indptr.diff().float().to(device)
        self.adjacency = self._normalized(torch.arange(self.num_nodes), self.indptr, self.indices)
        if settings.propagate:
            self.x = self.adjacency @ self.x
        self.batches = self.iter_batches() if self.is_sampled else None

    def _normalized(self, nodes: Tensor, indptr: Tensor, indices: Tensor) -> Tensor:
        """Â over `nodes`, of which the first are its rows. A sampled row stands for the whole."""
        nodes, indptr, indices = (
            part.to(self.device, non_blocking=True) for part in (nodes, indptr, indices)
        )
        rows = row_of_each_entry(indptr, len(indices))
        values = (1 / indptr.diff())[rows]
        if self.settings.adjacency != "mean":
            roots = self.degrees[nodes].sqrt()
            values = values * roots[rows] / roots[indices]
        return sparse_rows(indptr, indices, len(nodes), values)

    def loss(self) -> Tensor:
        s, x, adjacency = self.settings, self.x, self.adjacency
        if self.batches is not None:
            nodes, ((indptr, indices, _),) = next(self.batches)
            x, adjacency = x[nodes.to(self.device)], self._normalized(nodes, indptr, indices)
        h = self.model(F.dropout(x, s.dropout)).float()
        count, indptr = adjacency.shape[0], adjacency.crow_indices()
        anchors = h[:count]
        with torch.autocast(self.device.type, enabled=False):
            structural = adjacency @ F.dropout(h, STRUCTURAL_DROPOUT)
        picks = (torch.rand(count, s.neighbors, device=self.device) * indptr.diff()[:, None]).long()
        neighbors = adjacency.col_indices()[indptr[:-1, None] + picks]
        neighbor = h.index_select(0, neighbors.flatten()).view(count, s.neighbors, -1).mean(1)
        to_structural, to_neighbor = (F.pairwise_distance(anchors, other) for other in (structural, neighbor))
        upper_weight = s.upper_weight * (self.num_nodes if s.upper_reduction == "sum" else 1) / s.negatives
        loss = h.new_zeros(())
        for _ in range(s.negatives):
            shuffled = anchors.index_select(0, torch.randperm(count, device=self.device))
            to_negative = F.pairwise_distance(anchors, shuffled)
            loss += s.structural_weight * F.relu(to_structural - to_negative + s.alpha).mean()
            loss += s.neighbor_weight * F.relu(to_neighbor - to_negative + s.alpha).mean()
            loss += upper_weight * F.relu(to_negative - to_structural.detach() - s.alpha - s.beta).mean()
        return loss

    @torch.no_grad()
    def embed(self) -> Tensor:
        return F.normalize(self.adjacency @ self.model(self.x)).cpu()
