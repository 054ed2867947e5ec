"""Simple Unsupervised Graph Representation Learning (Mo et al., AAAI 2022), as in its reference implementation.

`nn.losses.SUGRLLoss` is the loss.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import SUGRLSettings
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.loader.base import Batch, Loader
from dgl_infomax.models.estimator import forward_settings
from dgl_infomax.models.sampled_method import SampledMethod, is_large_and_dense
from dgl_infomax.nn.encoders import MLP
from dgl_infomax.nn.losses import SUGRLLoss
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.pointwise import dropout, upcast_to_float32
from dgl_infomax.ops.rows import FeatureMatrix, FeatureView, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.propagator import Propagator

STRUCTURAL_DROPOUT = 0.2
_NORMS = {"symmetric": "both", "mean": "right"}


class SUGRLNetwork(nn.Module):
    supports_cuda_graph = True

    def __init__(self, in_features: int, settings: SUGRLSettings) -> None:
        super().__init__()
        s = self.settings = settings
        self.norm = _NORMS[s.adjacency]
        self.mlp = MLP([in_features, *s.hidden, s.dim], s.dropout)
        self.loss = SUGRLLoss(
            s.alpha, s.beta, s.structural_weight, s.neighbor_weight, s.upper_weight, s.distance, inplace=True
        )

    def forward(self, batch: Batch) -> Tensor:
        s, (block,) = self.settings, batch.blocks
        # The anchors: H = MLP(X).
        h = upcast_to_float32(self.mlp(batch.x))
        anchors = h if len(h) == block.pattern.num_rows else h[block.destinations]
        # The structural positives: H⁺ = Â dropout(H), a GCN with the MLP's weights.
        structural = block.matrix(self.norm) @ dropout(h, STRUCTURAL_DROPOUT)
        # The neighbor positives: H̃⁺ is the mean of H over m sampled neighbors.
        neighbor = block.sample_neighbors(s.neighbors) @ h
        # The negatives, which are SUGRL's corruption: H⁻ is each of k shuffles of the anchors, within each type.
        permutations = torch.stack([batch.permutation(len(anchors)) for _ in range(s.negatives)])
        return self.loss(anchors, structural, neighbor, permutations)

    def embed(self, block: Block, x: FeatureView) -> Tensor:
        """Return the L2-normalized ÂH for the destinations of `block`."""
        return F.normalize(x.derive(self.mlp, self.mlp).aggregate(block.matrix(self.norm)))


class SUGRL(SampledMethod[SUGRLSettings]):
    """SUGRL: trains an MLP with triplet losses whose positives are a node's aggregated neighbors."""

    name = "sugrl"

    @forward_settings(SUGRLSettings)
    def __init__(
        self,
        *,
        dim: int = 128,
        epochs: int | None = None,
        max_steps: int | None = None,
        patience: int | None = None,
        lr: float = 0.005,
        weight_decay: float = 5e-5,
        batch_size: int | str | None = None,
        directed: bool | None = None,
        weighted: bool | None = None,
        damp_weights: bool = True,
        inductive: bool = False,
        device: str | torch.device = "auto",
        precision: str = "auto",
        seed: int = 0,
        progress: bool = True,
        fanouts: Sequence[int] | None = None,
        sampler: str | object = "auto",
        normalize: str = "auto",
        hidden: Sequence[int] = (512,),
        dropout: float = 0.2,
        negatives: int = 2,
        neighbors: int = 5,
        alpha: float = 0.8,
        beta: float = 0.4,
        structural_weight: float = 10.0,
        neighbor_weight: float = 10.0,
        upper_weight: float = 1000.0,
        upper_reduction: str = "mean",
        distance: str = "euclidean",
        adjacency: str = "auto",
        propagate: bool | None = None,
    ) -> None: ...

    def _build(self) -> nn.Module:
        return SUGRLNetwork(self._input_width, self.settings)

    def _resolve_settings(
        self, settings: SUGRLSettings, inputs: GraphData, device: torch.device
    ) -> SUGRLSettings:
        s = super()._resolve_settings(settings, inputs, device)
        if s.adjacency == "auto":  # these two follow the authors' choices for OGB and for the smaller graphs
            s = replace(s, adjacency="mean" if is_large_and_dense(inputs) else "symmetric")
        if s.propagate is None:
            s = replace(s, propagate=is_large_and_dense(inputs))
        if s.batch_size != "full" and s.epochs is None and s.max_steps is None:
            return replace(s, max_steps=s.default_batched_steps)
        return s

    def _count_floats_per_node(self, settings: SUGRLSettings, in_features: int) -> int:
        return 2 * in_features + 3 * sum(settings.hidden) + 10 * settings.dim

    def _transform(self, inputs: GraphData, propagator: Propagator, components: None) -> FeatureMatrix:
        x = super()._transform(inputs, propagator, components)
        if not self.settings.propagate:
            return x
        return propagator.materialize(
            propagator.apply_layers([lambda block, x: x.aggregate(block.matrix(self.network.norm))], x)
        )

    def _build_loader(self, inputs: GraphData, x: FeatureView) -> Loader:
        if self.settings.upper_reduction == "sum":
            # Scale the mean by the node count, so that a batch estimates the sum over the graph.
            self.network.loss.upper_weight = self.settings.upper_weight * inputs.num_nodes
        return super()._build_loader(inputs, x)

    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        s, sources = self.settings, inputs.adjacency.find_receptive_fields(rows, 1)[0]
        output_bytes = 4 * s.dim * (inputs.num_nodes if sources is None else len(sources))
        scaled = super()._estimate_scratch_bytes(inputs, rows)
        if s.propagate:  # the scaled features are dropped once they are propagated
            return [4 * inputs.features.numel(), max([output_bytes, *scaled])]
        return [*scaled, output_bytes]

    def _infer(self, propagator: Propagator, x: Table, rows: Tensor | None) -> ChunkStream:
        return propagator.apply_layers([self.network.embed], x, rows)

    def _count_hops(self, *, raw_features: bool = False) -> int:
        return super()._count_hops(raw_features=raw_features) + bool(raw_features and self.settings.propagate)

    def _transform_blocks(self, blocks: list[Block], x: FeatureView) -> tuple[list[Block], FeatureView]:
        blocks, x = super()._transform_blocks(blocks, x)
        if self.settings.propagate:
            x = FeatureView.wrap(x.aggregate(blocks[0].matrix(self.network.norm)))
        return blocks[-1:], x

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        return self.network.embed(blocks[0], x)
