"""DGL's GraphConv and SAGEConv on this package's sparse product.

They keep DGL's arguments, parameters and results. The graph may stay on the CPU while the features are on a GPU.
"""

from typing import Any

from torch import Tensor, nn

from dgl_infomax.nn.dgl_adapter import GraphBlock, as_block
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.convolution import add_root_term_, convolve
from dgl_infomax.ops.dense import apply_affine
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.utils.backend import dgl

Features = Tensor | FeatureView | tuple[Tensor, Tensor]


def _build_matrix(block: Block | GraphBlock, norm: str, edge_weight: Tensor | None) -> SparseMatrix:
    if edge_weight is None:
        return block.matrix(norm)
    if isinstance(block, Block):
        # The caller's weights replace the block's, as in DGL.
        block = GraphBlock(block.pattern, slice(None))
    return block.matrix(norm, edge_weight.to(block.pattern.indptr.device))


class Linear(nn.Linear):
    """`torch.nn.Linear` in the dtype of its input, which may be sparse."""

    def forward(self, input: Tensor | FeatureView) -> Tensor:
        return FeatureView.wrap(input).linear(self.weight.T, self.bias)


class GraphConv(dgl.nn.GraphConv):
    def forward(
        self, graph: Any, feat: Features, weight: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Map (sources, in_feats) `feat` to (destinations, out_feats), as `dgl.nn.GraphConv` does."""
        rows = FeatureView.wrap(feat[0] if isinstance(feat, tuple) else feat)
        block = as_block(graph, rows.device)
        if not self._allow_zero_in_degree and bool((block.pattern.indptr.diff() == 0).any()):
            raise dgl.DGLError(
                "Expected an in-degree of at least 1, got nodes with no in-edges. "
                "Add self loops, or set allow_zero_in_degree=True."
            )
        if weight is not None and self.weight is not None:
            raise dgl.DGLError(
                "`weight` was passed to a layer that has a weight parameter. Construct it with weight=False."
            )
        weight = self.weight if weight is None else weight
        matrix = _build_matrix(block, self._norm, edge_weight)
        out = convolve(matrix, rows, weight, self.bias, key=self)
        return out if self._activation is None else self._activation(out)


class SAGEConv(dgl.nn.SAGEConv):
    def __init__(
        self, in_feats: Any, out_feats: int, aggregator_type: str = "mean", *args: Any, **kwargs: Any
    ) -> None:
        if aggregator_type not in ("mean", "gcn", "pool"):
            raise ValueError(f"aggregator_type must be mean, gcn or pool, got {aggregator_type!r}.")
        super().__init__(in_feats, out_feats, aggregator_type, *args, **kwargs)

    def forward(self, graph: Any, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """Map (sources, in_feats) `feat`, or a (source, destination) pair, to (destinations, out_feats)."""
        rate = self.feat_drop.p if self.training else 0.0
        rows = FeatureView.wrap(feat[0] if isinstance(feat, tuple) else feat).dropout(rate)
        block = as_block(graph, rows.device)
        if isinstance(feat, tuple):
            self_features = FeatureView.wrap(feat[1]).dropout(rate)
        else:
            rows, self_features = rows.split_destinations(block.destinations)
        has_self_weight = self._aggre_type != "gcn"
        weight, bias = self.fc_neigh.weight.T, (self.fc_self if has_self_weight else self).bias
        if self._aggre_type == "pool":
            if edge_weight is not None:
                raise ValueError(
                    "edge_weight must be None for the pool aggregator. Omit it, or use mean or gcn."
                )
            out = apply_affine(self._aggregate_max(block, rows), weight, bias)
            out = add_root_term_(out, self_features, self.fc_self.weight.T, key=self)
        else:
            matrix = _build_matrix(block, "right" if has_self_weight else "gcn", edge_weight)
            root = (self_features, self.fc_self.weight.T) if has_self_weight else None
            out = convolve(matrix, rows, weight, bias, self, root)
        if not has_self_weight and isinstance(feat, tuple) and isinstance(block, GraphBlock):
            # The matrix's loops read the first sources, which need not be the destination features in `feat`.
            difference = self_features.dense() - rows.take(block.destinations).dense()
            out = out + apply_affine(difference, weight) / (block.pattern.indptr.diff()[:, None] + 1)
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _aggregate_max(self, block: Block | GraphBlock, rows: FeatureView) -> Tensor:
        pooled = rows.derive(self, lambda rows: rows.linear(self.fc_pool.weight.T, self.fc_pool.bias).relu_())
        table = pooled.table if pooled.order is None else pooled.dense()
        assert isinstance(table, Tensor)
        return block.matrix("none").to(table.device).maximum(table).to(rows.device)
