"""Deep Graph Infomax (Veličković et al., ICLR 2019), in the paper's notation. `nn.losses.DGILoss` is the loss."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from dgl_infomax.config import DGISettings
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.loader.base import Batch, Loader
from dgl_infomax.loader.full_batch import MultiGraphLoader
from dgl_infomax.models.encoder_method import EncoderMethod
from dgl_infomax.models.estimator import forward_settings
from dgl_infomax.models.sampled_method import is_large_and_dense
from dgl_infomax.nn.encoders import Encoder
from dgl_infomax.nn.losses import DGILoss
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.pointwise import allow_gradient_overwrite
from dgl_infomax.ops.rows import FeatureView

_MAX_TWO_LAYER_DEGREE = 32  # above it, a second layer is expensive, and one layer already averages many nodes


class DGINetwork(nn.Module):
    def __init__(self, encoder: nn.Module, settings: DGISettings) -> None:
        super().__init__()
        self.encoder, self.loss = encoder, DGILoss(settings.dim)
        self.corruption_dropout = settings.corruption_dropout
        self.supports_cuda_graph = settings.encoder != "custom"

    def forward(self, batch: Batch) -> Tensor:
        # The corruption: (X̃, Ã) = C(X, A).
        if batch.other is None:  # the same edges, with the feature rows permuted within each type
            x, corrupted_x = batch.x.pair_with_permutation(batch.permutation())
            corrupted_blocks = batch.blocks
        else:  # another training graph, with dropout on its features
            x, corrupted_x = batch.x, batch.other.x.dropout(self.corruption_dropout)
            corrupted_blocks = batch.other.blocks
        # The encoder: H = E(X, A) and H̃ = E(X̃, Ã).
        return self.loss(self._encode(batch.blocks, x), lambda: self._encode(corrupted_blocks, corrupted_x))

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        h = self.encoder(blocks, x)
        # Only the loss reads a built-in encoder's output.
        return allow_gradient_overwrite(h) if isinstance(self.encoder, Encoder) else h


class DGI(EncoderMethod[DGISettings]):
    """Deep Graph Infomax: discriminates real from corrupted nodes by their agreement with the graph summary."""

    name = "dgi"

    @forward_settings(DGISettings)
    def __init__(
        self,
        *,
        dim: int = 512,
        epochs: int | None = None,
        max_steps: int | None = None,
        patience: int | None = 20,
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
        corruption: str = "auto",
        corruption_dropout: float = 0.5,
    ) -> None: ...

    def _build(self) -> nn.Module:
        return DGINetwork(self._build_encoder(), self.settings)

    def _resolve_settings(
        self, settings: DGISettings, inputs: GraphData, device: torch.device
    ) -> DGISettings:
        is_sparse = inputs.csc.num_edges < _MAX_TWO_LAYER_DEGREE * inputs.num_nodes
        is_depth_auto = not settings.layers and not settings.fanouts and self._module is None
        if is_depth_auto and is_sparse and is_large_and_dense(inputs):
            settings = replace(settings, layers=2)
        resolved = super()._resolve_settings(settings, inputs, device)
        has_other_graph = len(inputs.graph_slices) > 1 and resolved.batch_size == "full"
        if settings.corruption == "other-graph" and not has_other_graph:
            raise InputError(
                f"{Option('corruption', 'other-graph')} requires several training graphs "
                f"and {Option('batch_size', 'full')}."
            )
        if settings.corruption == "auto":
            return replace(resolved, corruption="other-graph" if has_other_graph else "permute")
        return resolved

    def _build_loader(self, inputs: GraphData, x: FeatureView) -> Loader:
        s = self.settings
        if s.corruption == "other-graph":
            return MultiGraphLoader(inputs.adjacency, x, s.hops, inputs.graph_slices, s.seed)
        return super()._build_loader(inputs, x)
