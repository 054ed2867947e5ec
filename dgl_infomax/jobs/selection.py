"""Resolving a job's `nodes` or `rows` to the rows that it embeds."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dgl_infomax.data.dataset import Dataset, has_label
from dgl_infomax.data.node_ids import find_rows, match_ids, select_rows
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.node_table import read_node_table
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.selections import read_nodes
from dgl_infomax.io.tables import get_format_suffix, open_table
from dgl_infomax.preprocessing.names import split_names
from dgl_infomax.preprocessing.parsing import cast_to_text
from dgl_infomax.utils.filesystem import resolve_user_path

_LABELED = ("labelled", "labeled")


def get_selection_file(nodes: Any) -> Path | None:
    """Return the file that `nodes` names, if any."""
    is_path = isinstance(nodes, str | os.PathLike) and nodes not in _LABELED
    return path if is_path and (path := resolve_user_path(nodes)).exists() else None


def is_type_selection(nodes: Any, schema: Schema) -> bool:
    """Return whether `nodes` lists node types of `schema`. They take precedence over a file of that name."""
    is_text = isinstance(nodes, str | os.PathLike)
    return is_text and schema.has_node_types and set(split_names(nodes)) <= set(schema.types)


def select_job_rows(data: Dataset, nodes: Any, rows: Any, header: str | None) -> torch.Tensor | None:
    """Return the distinct (n,) rows of `data` that `nodes` or `rows` select, grouped by type. None is all rows."""
    schema = data.graph_schema
    if isinstance(nodes, str | os.PathLike) and rows is None:
        nodes, rows = None, _read_rows(data, nodes, header)
    if (rows := select_rows(data.node_ids, schema, nodes, rows)) is None:
        return None
    rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
    return torch.from_numpy(rows[schema.get_type_indices(rows).argsort(kind="stable")])


def _read_rows(data: Dataset, nodes: str | os.PathLike[str], header: str | None) -> np.ndarray:
    """Return the rows or the mask that `nodes` selects: "labelled", node types separated by commas, or a file."""
    schema = data.graph_schema
    if nodes in _LABELED:
        if data.labels is None:
            raise InputError(
                f"{Option('nodes', str(nodes))} requires labels, and {data.name} has none. Specify {Option('labels')}."
            )
        return has_label(data.labels).numpy()
    if not schema.has_node_types:
        return read_nodes(nodes, data.node_ids, header)
    if is_type_selection(nodes, schema):
        return np.isin(schema.get_type_indices(), list(map(schema.get_type_index, split_names(nodes))))
    if (path := get_selection_file(nodes)) is None:
        raise InputError(
            f"{Option('nodes')} must be a file or some of the types {format_items(schema.types)}, got {str(nodes)!r}."
        )
    if get_format_suffix(path) not in (".npy", ".json"):
        known_ids, options = as_ids(data.node_ids, path).unique(), FileOptions(nodes_header=header)
        table = read_node_table(open_table(path, delimiters="\t;,|"), known_ids, options, "nodes")
        for column in (cast_to_text(table.columns[name]) for name in table.value_columns):
            if pc.any(pc.is_in(column, pa.array(schema.types))).as_py():
                return find_rows(table.ids, data.node_ids, schema, column, source=str(path))
    rows = read_nodes(path, data.node_ids, header)
    matching_rows = np.flatnonzero(match_ids(data.node_ids, data.node_ids[rows]) >= 0)
    if len(ambiguous_ids := data.node_ids[np.setdiff1d(matching_rows, rows)]):
        raise InputError(
            f"{path} lists {format_items(ambiguous_ids)}, which several types have as an id. "
            "Specify a table with the columns type and id."
        )
    return rows
