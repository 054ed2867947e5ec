"""The train, validation and test split that a DGL, NetworkX or PyG graph carries, as masks, indices or a column."""

import logging
import re
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.attributes import NodeAttributes, is_networkx, is_pyg
from dgl_infomax.data.dataset import SPLIT_PARTS, Dataset, Split, has_label
from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.data.schema import Schema
from dgl_infomax.data.splits import create_split
from dgl_infomax.errors import InputError, Option, format_items

log = logging.getLogger(__name__)

_FORM = r"masks?|idxs?|inds?|index|indexes|indices|n?ids?|nodes?|node_?(?:ids?|idx|index|indices)|rows|set"
_NAME = re.compile(
    rf"(?:(?P<prefix>is|{_FORM})_?)?"
    r"(?:(?P<train>train(?:ing)?)|(?P<valid>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    rf"(?:_?(?P<suffix>{_FORM}))?",
    re.IGNORECASE,
)

type SplitAttributes = dict[str, tuple[str, Any]]  # part -> the name and the values of its attribute


def _get_part(name: Any) -> str | None:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    return next(part for part in SPLIT_PARTS if match[part]) if match else None


def find_node_splits(attributes: NodeAttributes) -> SplitAttributes:
    """Return the node `attributes` that define a split, and exclude them from the features."""
    names = {name: part for name in attributes if (part := _get_part(name))}
    # Names such as `test`, `is_valid` or `train_id` may be features, unless they are masks of several parts.
    ambiguous = [name for name in names if not re.search("mask|idx|ind|nid", name.lower())]
    masks = [name for name in names if name not in ambiguous or _is_binary(_to_array(attributes[name]))]
    if len({names[name] for name in masks}) < 2:
        masks = [name for name in masks if name not in ambiguous]
    split = {names[name]: (name, attributes[name]) for name in reversed(masks)}
    attributes.excluded_names.update(masks)
    for name, values in attributes.items():
        categories = {v for v in values if isinstance(v, str)} if isinstance(values, list) else set()
        parts = {value: _get_part(value) for value in categories} if len(categories) <= 5 else {}
        if len(column_parts := {*parts.values()} - {None}) > 1:
            column = np.array([parts.get(value) for value in values])
            attributes.excluded_names.add(name)
            split = split or {part: (name, column == part) for part in column_parts if part}
    return split


def read_split(
    attributes: NodeAttributes, split: SplitAttributes, data: Dataset, labeled_types: int
) -> Split | None:
    """Return the split of the labeled nodes of `data`, from `split` and the graph-level attributes, or None.

    Of several splits, the first is used. A missing training or test part gets the remaining labeled nodes.
    `labeled_types` is the number of node types that have labels.
    """
    assert data.labels is not None
    split = _find_graph_splits(attributes, labeled_types) | split
    if not split:
        if "split" in attributes.candidate_names:
            raise InputError(
                f"Expected the node attribute 'split' of {data.name} to hold 'train', 'valid' or 'test'. "
                f"Replace it by train_mask, val_mask and test_mask, or list it in {Option('ignore_columns')}."
            )
        return None
    is_labeled = has_label(data.labels).numpy()
    masks = {part: np.zeros_like(is_labeled) for part in SPLIT_PARTS}
    for part, (name, values) in split.items():
        masks[part] = _to_mask(name, values, data.node_ids, is_networkx(attributes.graph)) & is_labeled
    remaining = is_labeled & ~np.logical_or.reduce(list(masks.values()))
    if missing := next((part for part in ("train", "test") if not masks[part].any()), None):
        masks[missing] = remaining
        log.info("%s defines no %s nodes, so the remaining labeled nodes are used", data.name, missing)
    if not masks["test"].any():
        log.info("%s: the validation nodes are used as the test nodes", data.name)
        masks["valid"], masks["test"] = masks["test"], masks["valid"]
    form = "masks" if all("mask" in name for name, _ in split.values()) else "split"
    return create_split(f"the graph's {form}", *map(np.flatnonzero, masks.values()))


def convert_split(
    split: Split | Mapping[str, Any], node_ids: np.ndarray, schema: Schema, holds_ids: bool = False
) -> Split:
    """Convert a `split` such as OGB's, whose parts are masks, row indices, or ids if `holds_ids`.

    With several node types in `schema`, each part of a dict is itself a dict by type.
    """
    is_dict, masks = isinstance(split, Mapping), {part: np.zeros(len(node_ids), bool) for part in SPLIT_PARTS}
    parts = dict(split) if isinstance(split, Mapping) else dict(zip(SPLIT_PARTS, split.parts, strict=True))
    if not {"train", "test"} <= {*map(_get_part, parts)} <= {*SPLIT_PARTS}:
        raise InputError(
            f"{Option('split')} must have the keys train, valid and test, got {format_items(parts)}."
        )
    for key, values in parts.items():
        if is_dict and schema.has_node_types and not isinstance(values, Mapping):
            raise InputError(
                f"The split's {key!r} must be a dict by node type: {format_items(schema.types)}."
            )
        for node_type, nodes in values.items() if isinstance(values, Mapping) else [(None, values)]:
            if str(node_type).startswith(("edge", "source_node")) and node_type not in schema.types:
                raise InputError(
                    "Expected a split of nodes, got one of edges. Load a link dataset by its name."
                )
            rows = schema.rows_of(node_type) if node_type and schema.has_node_types else slice(None)
            masks[_get_part(key) or ""][rows] = _to_mask(key, nodes, node_ids[rows], holds_ids and is_dict)
    return create_split(getattr(split, "name", "the given split"), *map(np.flatnonzero, masks.values()))


def _find_graph_splits(attributes: NodeAttributes, labeled_types: int) -> SplitAttributes:
    """Return the split attributes that are not per node, such as `train_idx` or OGB's `split_idx` dict."""
    graph, node_type = attributes.graph, attributes.node_type
    scopes: list[Any] = [graph.graph if is_networkx(graph) else getattr(graph, "__dict__", {})]
    if is_pyg(graph):
        scopes = [graph.stores[0], graph[node_type]] if node_type else [graph.stores[0]]
    split: SplitAttributes = {}
    for scope in scopes:
        for name, value in scope.items():
            is_container = "split" in str(name)
            value = value[0] if is_container and isinstance(value, list | tuple) and value else value
            items = value.items() if is_container and isinstance(value, Mapping) else [(name, value)]
            for key, values in items:
                if not (part := _get_part(key)) or name in attributes or isinstance(values, str | Number):
                    continue
                if isinstance(values, Mapping):
                    values = values.get(node_type)
                elif scope is scopes[0] and labeled_types > 1:
                    raise InputError(
                        f"Several node types have labels, so the graph's {name!r} is ambiguous. Make it a dict by type."
                    )
                # In a PyG `Data`, such a name can also be an edge mask or an edge value.
                is_edge_attribute = is_pyg(graph) and not node_type and scope.is_edge_attr(name)
                if values is not None and not (is_edge_attribute and _to_array(values).dtype.kind in "bf"):
                    split[part] = key, values
    return split


def _to_mask(name: str, values: Any, node_ids: np.ndarray, holds_ids: bool) -> np.ndarray:
    """Convert the attribute `name` to an (N,) mask. Its `values` are a mask, row indices, or ids if `holds_ids`."""
    array, num_nodes = _to_array(values), len(node_ids)
    if array.ndim > 1 and num_nodes in array.shape[:2] and (array.dtype == bool or _is_binary(array)):
        array = array.reshape(num_nodes, -1)[:, 0] if len(array) == num_nodes else array[0]
    if array.shape == (num_nodes,) and _is_binary(array):
        return array.astype(bool)
    if holds_ids and array.dtype != bool:
        rows = match_ids(values, node_ids)
    else:
        rows = array if array.ndim < 2 else array[0] if len(array) <= array.shape[1] else array[:, 0]
    is_valid = rows.ndim == 1 and (not len(rows) or rows.dtype.kind in "iuf")
    if not is_valid or not np.isin(rows, np.arange(num_nodes)).all():
        expected = "ids of the graph's nodes" if holds_ids else f"row indices from 0 to {num_nodes - 1:,}"
        raise InputError(
            f"Expected the graph's {name!r} to be a mask of length {num_nodes:,} or {expected}, "
            f"got {array.size:,} values such as {format_items(array.ravel()[:5])}."
        )
    return np.isin(np.arange(num_nodes), rows)


def _to_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    items = [False if value is None else value for value in values]  # None is an absent flag
    try:
        return np.array(items)
    except ValueError:  # ragged
        return np.fromiter(items, object, len(items))


def _is_binary(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())
