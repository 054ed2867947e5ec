"""Propagation by powers of Â, and row-wise functions of its result."""

from collections.abc import Callable

from torch import Tensor

from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureView, RowFunction, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.propagator import Propagator


def propagate(
    propagator: Propagator,
    x: Table,
    hops: int,
    nodes: Tensor | None = None,
    first: RowFunction | None = None,
) -> ChunkStream:
    """Return Â^hops first(x) for the row indices `nodes`, or for all nodes. `first` is a row-wise function."""
    if not hops:
        return propagator.map_rows(first or FeatureView.dense, propagator.view(x, nodes))

    def apply_hop(block: Block, x: FeatureView) -> Tensor:
        return x.aggregate(block.matrix("both"))

    def apply_first_hop(block: Block, x: FeatureView) -> Tensor:
        return apply_hop(block, x if first is None else x.derive(first, first))

    return propagator.apply_layers([apply_first_hop] + [apply_hop] * (hops - 1), x, nodes)


def map_chunks(function: Callable[..., Tensor], stream: ChunkStream, *views: FeatureView) -> ChunkStream:
    """Return `function(chunk, *the same rows of each of views)` for each chunk of `stream`."""
    return stream.map(lambda chunk, rows: function(chunk, *(view.take(rows).dense() for view in views)))
