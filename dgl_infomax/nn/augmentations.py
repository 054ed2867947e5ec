"""Random augmentations of a batch's features and edges."""

import torch
from torch import Tensor

from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureView


def mask_columns(rows: FeatureView, share: float) -> FeatureView:
    """Zero a random subset of the feature columns, the same in every row.

    Args:
        rows: The (n, F) features of a batch.
        share: The fraction of the columns to zero.

    Returns:
        The (n, F) masked features.
    """
    x = rows.gather()
    mask = (torch.randperm(rows.width, device=rows.device) >= int(share * rows.width)).to(rows.dtype)
    factors = mask if isinstance(x, Tensor) else mask.index_select(0, x.pattern.indices)
    return FeatureView(x, rows.dtype, rows.device).with_values(factors.mul)


def drop_edges(blocks: list[Block], share: float) -> list[Block]:
    """Drop random edges, except self loops, and rescale the others so that sums keep their expected value.

    Args:
        blocks: The blocks of a batch.
        share: The probability of dropping an edge, in [0, 1).

    Returns:
        One block for each of `blocks`.
    """
    if not 0 <= share < 1:
        raise ValueError(f"share must be >= 0 and < 1, got {share}.")
    # In full-batch training, all layers share one block, and therefore one view of it.
    views = {block: _drop_block_edges(block, share) for block in dict.fromkeys(blocks)}
    return [views[block] for block in blocks]


def _drop_block_edges(block: Block, probability: float) -> Block:
    indptr, indices = block.pattern.indptr, block.pattern.indices
    factors = (torch.rand(len(indices), device=indices.device) >= probability) / (1 - probability)
    factors[indptr[:-1]] = 1  # each row's self loop is its first entry
    return block.reweight_entries(factors if block.weights is None else factors * block.weights)
