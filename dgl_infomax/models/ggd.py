"""Graph Group Discrimination (Zheng et al., NeurIPS 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import GGDSettings
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.loader.base import Batch
from dgl_infomax.models.encoder_method import EncoderMethod
from dgl_infomax.models.estimator import forward_settings
from dgl_infomax.nn.augmentations import mask_columns
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.dense import compute_row_dots
from dgl_infomax.ops.pointwise import upcast_to_float32
from dgl_infomax.ops.rows import FeatureView, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.functional import map_chunks, propagate
from dgl_infomax.propagation.propagator import Propagator


class GGDLoss(nn.Module):
    """The projector and the loss. GGD has no summary: a node's logit depends only on its embedding."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.projector = nn.Linear(dim, dim)

    def forward(self, real: Tensor, corrupted: Tensor) -> Tensor:
        """Return the loss of the (N, dim) `real` embeddings H and the (M, dim) `corrupted` embeddings H̃."""
        # A node's logit is the sum of its projected embedding: z = 1ᵀ(Wh + b) = (Wᵀ1)ᵀh + 1ᵀb.
        direction, bias = self.projector.weight.sum(0), self.projector.bias.sum()
        real_logits, corrupted_logits = (
            upcast_to_float32(compute_row_dots(h, direction)) + bias for h in (real, corrupted)
        )
        # The loss: −(Σ log σ(z) + Σ log(1 − σ(z̃))) / (N + M).
        return -F.logsigmoid(torch.cat([real_logits, -corrupted_logits])).mean()


class GGDNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, settings: GGDSettings) -> None:
        super().__init__()
        self.encoder, self.loss, self.mask = encoder, GGDLoss(settings.dim), settings.mask
        self.supports_cuda_graph = settings.encoder != "custom"

    def forward(self, batch: Batch) -> Tensor:
        # The augmentation masks feature columns. The corruption keeps the edges and permutes the feature rows.
        x = mask_columns(batch.x, self.mask)
        x, corrupted_x = x.pair_with_permutation(batch.permutation())
        return self.loss(self.encoder(batch.blocks, x), self.encoder(batch.blocks, corrupted_x))


class GGD(EncoderMethod[GGDSettings]):
    """Graph Group Discrimination: classifies nodes as real or corrupted, without a summary or a discriminator."""

    name = "ggd"

    @forward_settings(GGDSettings)
    def __init__(
        self,
        *,
        dim: int = 512,
        epochs: int | None = None,
        max_steps: int | None = None,
        patience: int | None = None,
        lr: float = 0.001,
        weight_decay: float = 0.0,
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
        encoder: str | nn.Module = "gcn",
        aggregator: str = "mean",
        layers: int | None = None,
        mask: float = 0.2,
        smoothing: int = 5,
    ) -> None: ...

    def _build(self) -> nn.Module:
        return GGDNetwork(self._build_encoder(), self.settings)

    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        s = self.settings
        if not s.smoothing:
            return super()._estimate_scratch_bytes(inputs, rows)
        table_bytes = 4 * s.dim * inputs.num_nodes
        smoothing = [table_bytes] * min(2, s.smoothing - 1)
        return [table_bytes, *max(super()._estimate_scratch_bytes(inputs, None), smoothing, key=sum)]

    def _infer(self, propagator: Propagator, x: Table, rows: Tensor | None) -> ChunkStream:
        """Return H + ÂᵏH."""
        if not self.settings.smoothing:
            return super()._infer(propagator, x, rows)
        h = propagator.materialize(super()._infer(propagator, x, None))
        smoothed = propagate(propagator, h, self.settings.smoothing, rows)
        return map_chunks(torch.add, smoothed, propagator.view(h, rows))

    def _count_hops(self, *, raw_features: bool = False) -> int:
        return super()._count_hops(raw_features=raw_features) + self.settings.smoothing

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        h = smoothed = super()._encode(blocks[: self.settings.hops], x)
        for block in blocks[self.settings.hops :]:
            smoothed = block.matrix("both") @ smoothed
        return h[: len(smoothed)] + smoothed if self.settings.smoothing else h
