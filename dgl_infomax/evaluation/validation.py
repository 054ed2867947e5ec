"""Alignment and validation of the embeddings, labels and split that a caller passed."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas
import torch

from dgl_infomax.data.dataset import SPLIT_PARTS, Dataset, Split
from dgl_infomax.data.frames import align_frame, build_node_index, is_frame, set_id_index
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Schema
from dgl_infomax.data.splits import sample_split
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.io.object_splits import convert_split

PERCENTAGES = re.compile(r"\d+(/\d+){1,2}")


def align_inputs(h: Any, data: Any, split: Split | str | None) -> tuple[Any, Any, Split | str | None, Any]:
    """Put `h`, the labels `data` and the masks of `split` into the nodes' order, where they are pandas objects.

    Returns:
        The three arguments, and the index of the node ids, or None if no argument has ids.
    """
    ids = None
    if isinstance(data, Dataset | HeldOut) and data.node_ids is not None:
        ids = build_node_index(data.node_ids, data.schema)
    if is_frame(h):
        h = set_id_index(h)
        has_default_index = (
            isinstance(h.index, pandas.RangeIndex) and h.index.name is None and not h.index.start
        )
        if ids is None and not has_default_index and not isinstance(data, Labels | HeldOut):
            ids = h.index

    def align(values: Any, name: str, allow_missing: bool = False) -> Any:
        if not is_frame(values):
            return values
        if ids is not None:
            return align_frame(values, ids, name, allow_missing=allow_missing)
        # Any other index may hold ids or stale row indices, and they cannot be distinguished here.
        if hasattr(values, "index") and not values.index.equals(pandas.RangeIndex(len(values))):
            raise InputError(
                f"The {name} have an index, but the other arguments have no ids to match it to. Pass a Dataset, "
                "or embeddings that are indexed by id. If the rows are in the nodes' order, pass .to_numpy()."
            )
        return align_frame(values, range(len(values)), name)

    if isinstance(split, Mapping):
        node_ids = np.arange(h.shape[0])
        schema = data.schema if isinstance(data, Dataset) else None
        split = convert_split(split, node_ids, schema or Schema.create_homogeneous(len(node_ids)))
    if isinstance(split, Split):
        parts = [
            align(part, "masks of the split") if getattr(part, "dtype", None) == np.bool_ else part
            for part in split.parts
        ]
        parts = [np.array(part) if is_frame(part) else part for part in parts]
        split = Split(split.name, *parts)
    return align(h, "embeddings"), align(data, "labels", allow_missing=True), split, ids


def resolve_split(split: Split | str | None, labels: Labels, seed: int) -> Split:
    """Return `split`, or else that of `labels`, or else one sampled with `seed`, restricted to labeled rows.

    The rows are sorted, so that a memory-mapped file is read sequentially.
    """
    split = split or labels.split or "10/10/80"
    if isinstance(split, str):
        split = _sample_split(split, labels, seed)
    if not isinstance(split, Split):
        raise InputError(
            f"{Option('split')} must be a Split or percentages such as '80/10/10', got a {type(split).__name__}."
        )
    labeled = labels.get_labeled_mask()
    assigned, parts = torch.zeros_like(labeled), []
    for name in SPLIT_PARTS:
        try:
            rows = torch.as_tensor(getattr(split, name)).cpu()
        except (TypeError, ValueError):
            raise InputError(f"The split's {name} part must be row indices or a mask, not ids.") from None
        if rows.dtype == torch.bool and len(rows) == len(labeled):
            rows = rows.nonzero()[:, 0]
        if len(rows) and (rows.dtype == torch.bool or rows.min() < 0 or rows.max() >= len(labeled)):
            raise InputError(f"The split's {name} part must hold row indices from 0 to {len(labeled) - 1}.")
        mask = torch.zeros_like(labeled).index_fill_(0, rows.long(), True) & labeled
        if (mask & assigned).any():
            raise InputError(f"The split's {name} part shares nodes with another. Put each node in one part.")
        if name != "valid" and not mask.any():
            raise InputError(
                f"The split ({split.name}) has no labeled {name} node. Label more nodes, or change it."
            )
        assigned |= mask
        parts.append(mask.nonzero()[:, 0])
    return Split(split.name, *parts)


def _sample_split(text: str, labels: Labels, seed: int) -> Split:
    percentages = list(map(int, text.split("/"))) if PERCENTAGES.fullmatch(text) else []
    if sum(percentages) != 100 or not (percentages[0] and percentages[-1]):
        raise InputError(
            f"{Option('split')} must be training, validation and test percentages that add up to 100, "
            f"such as 80/10/10, got {text!r}."
        )
    return sample_split(labels.values, percentages[0] / 100, sum(percentages[1:-1]) / 100, seed)
