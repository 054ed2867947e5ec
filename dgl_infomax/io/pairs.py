"""Read pairs of node ids, in their order and with their duplicates."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from dgl_infomax.data.frames import is_frame
from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.edge_list import read_edge_header
from dgl_infomax.io.endpoints import find_columns
from dgl_infomax.io.ids import as_ids, normalize_float_ids
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.tables import open_table
from dgl_infomax.preprocessing.parsing import cast_to_text
from dgl_infomax.utils.filesystem import resolve_user_path


def read_pairs(source: Any, node_ids: np.ndarray, schema: Schema, **file_options: Any) -> np.ndarray:
    """Return the (2, E) int32 rows of the pairs in `source`, a file or a DataFrame, among `node_ids`.

    `file_options` are fields of `FileOptions`. Node types come from columns such as `source_type` and
    `target_type`, else from the option `types`, else from the relations of `schema`, if they all agree.
    """
    table = open_table(source if is_frame(source) else resolve_user_path(source), keep_row_numbers=False)
    endpoint_types = {relation[1:] for relation in schema.relations}
    if schema.has_node_types and len(endpoint_types) == 1 and not file_options.get("types"):
        file_options["types"] = list(endpoint_types.pop())
    known_ids = as_ids(node_ids, "the graph")
    if not file_options.get("header") and match_ids(table.head[0][:2], known_ids).min() >= 0:
        file_options["header"] = "no"
    start, _, names = read_edge_header(table, options := FileOptions(**file_options))
    columns = find_columns(table.name, names, table.head[start:], options)
    if schema.has_node_types and not (options.types or columns.node_types):
        raise InputError(
            f"Each node type has its own ids. Specify the types of {table.name}, as in "
            f"{Option('types', ','.join(schema.relations[0][1:]))}, or add the columns source_type and target_type."
        )

    def find_endpoint_rows(batch: list[Any], side: int) -> np.ndarray:
        ids = as_ids(batch[columns.endpoints[side]], table.name)
        node_type = options.endpoint_types[side] if schema.has_node_types else schema.types[0]
        masks = {node_type: np.ones(len(ids), bool)}
        if schema.has_node_types and columns.node_types:
            types = cast_to_text(batch[columns.node_types[side]])
            masks = {name: np.asarray(pc.equal(types, name)) for name in types.unique().to_pylist()}
        rows = np.empty(len(ids), np.int32)
        for name, mask in masks.items():
            span, type_ids = schema.rows_of(name), ids.filter(mask)
            candidates = known_ids[span]
            if (matches := match_ids(type_ids, candidates)).min() < 0:
                matches = np.where(matches < 0, match_ids(normalize_float_ids(type_ids), candidates), matches)
            if len(unknown_ids := type_ids.filter(matches < 0).unique()):
                raise InputError(
                    f"{table.name} has the unknown {name} ids {format_items(unknown_ids)}; expected ids of the "
                    f"run, such as {format_items(candidates[:3])}. Delete those rows, or embed a graph that has them."
                )
            rows[mask] = matches + span.start
        return rows

    chunks = [[find_endpoint_rows(batch, side) for side in (0, 1)] for batch in table.iter_batches(start)]
    if not chunks:
        raise InputError(f"{table.name} has only a header; expected at least one pair.")
    return np.hstack(chunks)
