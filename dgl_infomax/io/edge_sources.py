"""Identify the format of each edge source of a graph, and read it."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dgl_infomax.data.schema import Relation
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.adjacency import read_edge_array
from dgl_infomax.io.arrays import ARRAY_SUFFIXES
from dgl_infomax.io.csv import EmptyTableError, RaggedRowError
from dgl_infomax.io.edge_list import EdgeSource, read_edge_list
from dgl_infomax.io.graph_spec import GraphSpec
from dgl_infomax.io.options import EDGE_TABLE_OPTIONS, ENDPOINT_OPTIONS, FileOptions
from dgl_infomax.io.read_options import COLUMN_OPTIONS, REUSED_OPTIONS, ReadOptions
from dgl_infomax.io.tables import (
    get_format_suffix,
    get_source_name,
    is_json_document,
    open_table,
    read_prefix,
)
from dgl_infomax.preprocessing.names import get_by_name, is_index_name

log = logging.getLogger(__name__)

_FORMATS = dict.fromkeys(ARRAY_SUFFIXES, "array") | {
    f".{name}": name for name in ("graphml", "gexf", "gml", "adjlist")
}
_UNSUPPORTED_SUFFIXES = (
    ".dot .gv .g6 .s6 .metis .zip .xz .pkl .pickle .gpickle .pt .mat .h5 .ttl .tgf .gdf .lgl"
)


def read_edge_sources(
    spec: GraphSpec, defaults: ReadOptions, scratch: Path, progress: bool
) -> dict[Relation, EdgeSource]:
    """Read every edge source of `spec`. `defaults` are a trained model's `read_options`."""
    sources, empty_count = {}, 0
    for relation, (source, options) in spec.edges.items():
        file_format = _detect_format(source, options)
        options = _resolve_options(options, defaults, " ".join(relation), file_format)
        try:
            edges = _read_edge_source(source, file_format, options, scratch, progress, len(spec.edges) > 1)
        except EmptyTableError:
            if (empty_count := empty_count + 1) == len(spec.edges):
                raise
            log.warning(
                "%s has no edges, so the relation %r is empty", get_source_name(source), relation.name
            )
            edges = EdgeSource(dict.fromkeys(relation[1:], pa.array([], pa.string())), lambda _: ())
        explicit = {name: value for name in REUSED_OPTIONS if (value := getattr(options, name))}
        types = {"types": options.endpoint_types if options.types else None}
        sources[relation] = replace(edges, read_options=edges.read_options | explicit | types)
    return sources


def reject_table_options(source: Any, options: FileOptions) -> None:
    for name in EDGE_TABLE_OPTIONS:
        if getattr(options, name):
            raise InputError(
                f"{Option(name)} applies to a table, and {get_source_name(source)} is not a table. Omit it."
            )


def _detect_format(source: Any, options: FileOptions) -> str:
    """Return "array", "json" or a choice of `edge_format`, by the extension or else the signature of `source`."""
    suffix = get_format_suffix(source)
    if suffix in ARRAY_SUFFIXES or (suffix in _FORMATS and not options.edge_format):
        return _FORMATS[suffix]
    if not isinstance(source, Path) or not source.is_file():
        if options.edge_format not in (None, "table"):
            raise InputError(
                f"{Option('edge_format', options.edge_format)} requires one file, got {get_source_name(source)}."
            )
        return "table"
    if options.edge_format:
        return options.edge_format
    if suffix in _UNSUPPORTED_SUFFIXES.split():
        raise InputError(f"{source}: edges are not read from {suffix} files. Save them as CSV or GraphML.")
    prefix = read_prefix(source)
    if suffix == ".xml":
        return "gexf" if "<gexf" in prefix else "graphml"
    if re.match(r"(?i)(%[^\n]*+\s++)*+\*(vertices|network)\b", prefix):
        return "pajek"
    return "json" if is_json_document(source) and re.match(r"(?s)\{.*?[\[{]", prefix) else "table"


def _resolve_options(
    options: FileOptions, defaults: ReadOptions, table_name: str, file_format: str
) -> FileOptions:
    """Fill `options` from `defaults`, and select the entry `table_name` of each value that is a dict by table."""
    if file_format != "table":
        defaults = defaults | dict.fromkeys((*ENDPOINT_OPTIONS, "id_lists"))
    values: dict[str, Any] = {}
    for name in (*COLUMN_OPTIONS, *REUSED_OPTIONS):
        value = getattr(options, name) or defaults.get(name)
        values[name] = get_by_name(value, table_name) if isinstance(value, dict) else value
    return replace(options, **values)


def _read_edge_source(
    source: Any, file_format: str, options: FileOptions, scratch: Path, progress: bool, is_one_of_many: bool
) -> EdgeSource:
    if file_format == "array":
        reject_table_options(source, options)
        return read_edge_array(source, options, scratch, progress)
    if file_format != "table":
        from dgl_infomax.io.graph_files import read_graph_file  # NetworkX is slow to import

        return read_graph_file(source, file_format, options, scratch)
    table = open_table(source, keep_row_numbers=False)
    # Among several tables, `weighted` applies to those that have a column for it.
    if is_one_of_many and len(table.head[0]) - sum(map(is_index_name, table.names or ())) <= 2:
        options = replace(options, weighted=False)
    try:
        return read_edge_list(table, options, scratch, progress)
    except RaggedRowError as error:
        hint = f"If each row lists a node and its neighbors, specify {Option('edge_format', 'adjlist')}."
        raise InputError(f"{error.text} {hint}") from error
