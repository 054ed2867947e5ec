"""Resolve node ids to row indices. Ids match as written: 7, 7.0 and "7" are the same id, and "007" is another."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option, format_items

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def match_ids(ids: Any, node_ids: Any) -> np.ndarray:
    """Return the (n,) int64 index of the first occurrence of each of `ids` in `node_ids`, or -1."""
    if isinstance(node_ids, np.ndarray) and node_ids.dtype.kind in "iU" and len(ids) == 1:
        # Arrow's NumPy conversion imports pandas, which would dominate the run time of a single query.
        text = _format_id(_to_numpy(ids).item(0))
        key = int(text) if node_ids.dtype.kind == "i" and _INTEGER.fullmatch(text) else text
        return np.append(np.flatnonzero(node_ids == key), -1)[:1]
    ids, node_ids = _to_arrow(ids), _to_arrow(node_ids)
    if ids.type != node_ids.type:
        ids, node_ids = ids.cast(pa.large_string()), node_ids.cast(pa.large_string())
    if 8 * len(ids) >= len(node_ids):
        return pc.index_in(ids, node_ids).fill_null(-1).to_numpy().astype(np.int64)
    # Hashing the few queries is faster than hashing every node id.
    rows = pc.indices_nonzero(pc.is_in(node_ids, ids))
    return rows.take(pc.index_in(ids, node_ids.take(rows))).cast(pa.int64()).fill_null(-1).to_numpy().copy()


def find_rows(
    ids: Any,
    node_ids: np.ndarray,
    schema: Schema | None = None,
    node_type: Any = None,
    *,
    source: str = "the graph",
    allow_unknown: bool = False,
) -> np.ndarray:
    """Return the (n,) int64 row of each of `ids`, in their order.

    Args:
        ids: (n,) ids, (type, id) pairs, or a dict from type to ids.
        node_ids: (N,) id of each row. Ids are unique within a type.
        schema: The node types of the rows. None stands for a homogeneous graph.
        node_type: The type of all `ids`, or (n,) types. If None, no id may occur in more than one type.
        source: The name of the owner of `node_ids`, for error messages.
        allow_unknown: Return -1 for an unknown id instead of raising `InputError`.
    """
    schema = schema or Schema.create_homogeneous(len(node_ids))
    ids, node_type = _split_types(ids, node_type)
    if node_type is None:
        masks = dict.fromkeys(schema.types, np.ones(len(ids), bool))
    elif isinstance(node_type, str):
        masks = {node_type: np.ones(len(ids), bool)}
    else:
        types = _to_numpy(node_type).astype(str)
        masks = {name: types == name for name in np.unique(types).tolist()}
    rows = np.full(len(ids), -1)
    for name, mask in masks.items():
        type_rows = schema.rows_of(name)
        matches = match_ids(ids[mask], node_ids[type_rows])
        indices = np.flatnonzero(mask)[matches >= 0]
        for index in indices[rows[indices] >= 0][:1]:
            raise InputError(
                f"The id {format_items([ids[index]])} is ambiguous: the types "
                f"{schema.types[schema.get_type_indices(rows[index])]!r} and {name!r} both have it. "
                f"Specify {Option('type', python='its type')}."
            )
        rows[indices] = matches[matches >= 0] + type_rows.start
    if not allow_unknown and len(unknown_ids := ids[rows < 0]):
        is_one_type = isinstance(node_type, str)
        examples = node_ids[schema.rows_of(node_type)] if is_one_type else node_ids
        raise InputError(
            f"Unknown {node_type if is_one_type else 'node'} ids {format_items(unknown_ids)} in {source}; "
            f"expected ids as written, such as {format_items(examples[:3])}."
        )
    return rows


def select_rows(
    node_ids: np.ndarray, schema: Schema, nodes: Any = None, rows: Any = None
) -> np.ndarray | None:
    """Return the (n,) int64 rows that a user selected, or None if `nodes` and `rows` are both None.

    `nodes` holds ids in a form that `find_rows` accepts, or is the name of a node type. `rows` holds row indices.
    Either can be an (N,) boolean mask.
    """
    if nodes is None and rows is None:
        return None
    if nodes is not None and rows is not None:
        raise InputError("Expected either `nodes` (ids) or `rows` (row indices), got both. Omit one.")
    if isinstance(nodes, str) and not schema.is_homogeneous:
        return np.array(schema.get_row_range(nodes))
    selection = _to_numpy(rows if nodes is None else nodes)
    is_mask = isinstance(selection, np.ndarray) and selection.dtype == bool
    if is_mask and selection.shape == node_ids.shape:
        selection = np.flatnonzero(selection)
    elif rows is None and not is_mask:
        selection = find_rows(nodes if isinstance(nodes, Mapping) else selection, node_ids, schema)
    is_valid = selection.ndim == 1 and len(selection) and selection.dtype.kind in "iu"
    if not is_valid or selection.min() < 0 or selection.max() >= len(node_ids):
        expected = "id" if rows is None else f"row index from 0 to {len(node_ids) - 1}"
        raise InputError(
            f"Expected `{'nodes' if rows is None else 'rows'}` to select at least one node, by {expected} or by a "
            f"mask of length {len(node_ids):,}; got {np.array2string(selection, threshold=6)}."
        )
    return selection.astype(np.int64)


def _split_types(ids: Any, node_type: Any) -> tuple[np.ndarray, Any]:
    """Return `ids` as an (n,) array, and the types that they include or else `node_type`."""
    if isinstance(ids, Mapping):
        ids = [(name, node) for name, type_ids in ids.items() for node in _to_numpy(type_ids).tolist()]
    if (ids := _to_numpy(ids)).ndim != 1:
        raise InputError(f"Expected a one-dimensional sequence of node ids, got shape {ids.shape}.")
    if ids.dtype == object and len(ids) and all(type(pair) is tuple and len(pair) == 2 for pair in ids):
        node_type, ids = zip(*ids, strict=True)
    return _to_numpy(ids), node_type


def _to_numpy(values: Any) -> np.ndarray:
    """Convert a sequence, tensor or scalar to an array. Mixed Python values keep their types, as objects."""
    if hasattr(values, "__array__"):
        return np.atleast_1d(values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values))
    items = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    items = [item.item() if getattr(item, "shape", None) == () else item for item in items]
    if set(map(type, items)) in ({int}, {bool}) and (array := np.array(items)).dtype.kind != "f":
        return array
    return np.fromiter(items, object, len(items))


def _to_arrow(ids: Any) -> pa.Array:
    """Convert `ids` to int64 if they are integer-valued numbers, and to strings otherwise."""
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = _to_numpy(ids)
        ids = pa.array(ids if ids.dtype != object else [_format_id(node) for node in ids])
    if pa.types.is_integer(ids.type) or pa.types.is_floating(ids.type):
        with suppress(pa.ArrowInvalid):
            ids = ids.cast(pa.int64())
    if ids.type != pa.int64():
        ids = ids.cast(pa.large_string())
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def _format_id(node: Any) -> str:
    text = str(int(node) if isinstance(node, float) and node.is_integer() else node)
    return text.encode(errors="replace").decode()  # Arrow rejects the surrogates of an undecodable argument
