"""Encoders. A graph encoder is a stack of one-hop layers, so that inference can run layer by layer."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from dgl_infomax.nn.compilation import accept_compiled_weights
from dgl_infomax.nn.dgl_adapter import as_block
from dgl_infomax.nn.layers import GraphConv, Linear, SAGEConv
from dgl_infomax.ops.activation_memory import concatenate_rows, recompute_in_backward
from dgl_infomax.ops.dense import init_glorot, relu_
from dgl_infomax.ops.pointwise import PReLU, sample_dropout
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.utils.chunks import iter_slices

_CHUNK_ROWS = 2**14
# A larger hidden layer is recomputed in the backward pass, in chunks that stay in the cache.
_MAX_SAVED_BYTES, _RECOMPUTED_CHUNK_ROWS = 2**28, 2**11


class Encoder(nn.Module):
    """A stack of `layers`, each of which is called with its block and the previous layer's output."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        init_glorot(self)
        accept_compiled_weights(self)

    def forward(self, blocks: Any, x: Tensor | FeatureView) -> Tensor:
        """Encode the destination nodes of the last block.

        Args:
            blocks: One block per layer with the outermost hop first, or one graph for all layers.
            x: The (sources, in_width) features of the first block's source nodes.

        Returns:
            The (destinations, dim) embeddings.
        """
        if not isinstance(blocks, Sequence):
            blocks = [blocks] * len(self.layers)
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x)
        assert isinstance(x, Tensor)
        return x


class MeanPool(nn.Module):
    """σ(XΘ' ‖ D⁻¹ÂXΘ): a layer of DGI's Reddit encoder."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.own = Linear(in_width, out_width // 2)  # saved models use this attribute name
        self.neighbors = GraphConv(in_width, out_width // 2, norm="right", allow_zero_in_degree=True)
        self.activation = PReLU()

    def forward(self, graph: Any, x: Tensor | FeatureView) -> Tensor:
        rows = FeatureView.wrap(x)
        block = as_block(graph, rows.device)
        self_features = rows.take(block.destinations).derive(self.own, self.own)
        return self.activation(torch.cat([self_features.dense(), self.neighbors(block, rows)], dim=1))


class DenseSkip(nn.Module):
    """A layer of DGI's PPI encoder. It returns σ(D⁻¹ÂXΘ) + X, so each layer reads the sum of the earlier ones.

    The `first` layer adds XW_skip instead of X, and the `last` one has no skip connection.
    """

    def __init__(self, in_width: int, out_width: int, *, first: bool, last: bool) -> None:
        super().__init__()
        self.conv = GraphConv(
            in_width, out_width, norm="right", activation=PReLU(), allow_zero_in_degree=True
        )
        self.skip = Linear(in_width, out_width, bias=False) if first and not last else None
        self.last = last

    def forward(self, graph: Any, x: Tensor | FeatureView) -> Tensor:
        rows = FeatureView.wrap(x)
        block = as_block(graph, rows.device)
        out = self.conv(block, rows)
        if self.last:
            return out
        skip = rows.take(block.destinations)
        return out + (skip if self.skip is None else skip.derive(self.skip, self.skip)).dense()


class MLP(nn.Module):
    """Linear layers with ReLU between them.

    Args:
        widths: The input width, then the output width of each layer.
        dropout: The dropout probability of the input.
    """

    def __init__(self, widths: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        # A hidden layer is cheap to recompute if it is much wider than the input.
        self._recomputable_width = widths[1] if len(widths) > 2 and widths[1] >= 2 * widths[0] else 0
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))
        init_glorot(self)
        accept_compiled_weights(self)

    def forward(self, x: Tensor | FeatureView) -> Tensor:
        """Map `x` of shape (n, widths[0]) to shape (n, widths[-1])."""
        if not (
            isinstance(x, FeatureView) and x.is_resident and x.device.type == "cpu" and len(x) > _CHUNK_ROWS
        ):
            return self._apply_layers(FeatureView.wrap(x))
        # In chunks, the gradient of a hidden layer is never allocated in full.
        recompute = len(x) * self._recomputable_width * x.dtype.itemsize > _MAX_SAVED_BYTES
        apply_layers = self._apply_with_recomputation if recompute else self._apply_layers
        chunks = iter_slices(len(x), _RECOMPUTED_CHUNK_ROWS if recompute else _CHUNK_ROWS)
        return concatenate_rows((apply_layers(x.take(chunk)) for chunk in chunks), len(x))

    def _apply_layers(self, x: FeatureView) -> Tensor:
        return self._apply_later_layers(self.layers[0](x.dropout(self.dropout * self.training)))

    def _apply_with_recomputation(self, x: FeatureView) -> Tensor:
        """Like `_apply_layers`, but the backward pass recomputes the first layer's input and output."""
        first, apply_dropout = self.layers[0], sample_dropout(x.dense(), self.dropout * self.training)
        with recompute_in_backward(dropped := apply_dropout(), apply_dropout):
            h = first(dropped)
        with recompute_in_backward(h, lambda: first(apply_dropout()).relu_()):
            return self._apply_later_layers(h)

    def _apply_later_layers(self, h: Tensor) -> Tensor:
        for layer in islice(self.layers, 1, None):
            h = layer(relu_(h))
        return h


def build_encoder(
    name: str,
    in_width: int,
    dim: int = 512,
    layers: int = 1,
    aggregator: str = "mean",
    *,
    inplace: bool = False,
) -> Encoder:
    """Build a graph encoder with PReLU after every layer.

    Args:
        name: `gcn`, `sage`, `mean-pool` or `dense-skip`.
        in_width: The number of input features.
        dim: The output width of every layer.
        layers: The number of layers.
        aggregator: `mean`, `gcn` or `pool`, for `sage`.
        inplace: Save the output itself for the backward pass. The caller must then not modify it.

    Returns:
        A module that maps a graph or a list of blocks, and (sources, in_width) features, to (destinations, dim).
    """

    def build_layer(depth: int) -> nn.Module:
        width, activation = dim if depth else in_width, PReLU(inplace=inplace or depth < layers - 1)
        match name:
            case "gcn":
                return GraphConv(width, dim, activation=activation, allow_zero_in_degree=True)
            case "sage":
                return SAGEConv(width, dim, aggregator, activation=activation)
            case "mean-pool":
                return MeanPool(width, dim)
            case "dense-skip":
                return DenseSkip(width, dim, first=depth == 0, last=depth == layers - 1)
        raise ValueError(f"name must be gcn, sage, mean-pool or dense-skip, got {name!r}.")

    return Encoder(build_layer(depth) for depth in range(layers))
