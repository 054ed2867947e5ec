"""Read edges from a table."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.hetero import MAX_RELATIONS, HeteroEdgeChunk
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.csv import EmptyTableError, RaggedRowError
from dgl_infomax.io.endpoints import SINGLE_COLUMN_OPTIONS, are_conventional, find_columns
from dgl_infomax.io.header import create_header_error, find_header
from dgl_infomax.io.id_index import index_endpoints
from dgl_infomax.io.id_lists import explode_column, find_list_columns
from dgl_infomax.io.id_spaces import count_degrees, validate_single_id_space, validate_type_columns
from dgl_infomax.io.ids import as_ids, as_integers, validate_ids
from dgl_infomax.io.node_table import NodeTable, concatenate_columns
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.read_options import ReadOptions
from dgl_infomax.io.table_reader import TableReader
from dgl_infomax.preprocessing.names import split_names
from dgl_infomax.preprocessing.parsing import cast_to_text, match_regex, parse_numbers
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

# The null values of databases and spreadsheets, and the horizontal rules of their text output.
_NULL_ID = r"NULL|NaN|\\N|#?N/A|<NA>|#[A-Z/0]+[!?]|:?[-=]{3,}[-=+:]*"
# Among names these are valid ids: NA is Namibia. Among codes such as `u7`, or among numbers, they are nulls.
_NULL_CODE = r"(?i:n/a|nan|null|none|nil|undefined|unknown|total|sum|[-?.])"
_NULL_NUMBER = r"NA|-?[Ii]nf|\pL+\.? \d+|[０-９]+"


@dataclass(frozen=True)
class EdgeSource:
    """The edges of one file, before its nodes are assigned to rows."""

    ids: dict[str, pa.Array]  # the distinct endpoint ids of each node type
    # Given the row of each of `ids`, yields the edges between those rows, each with its index in `relations`.
    edges: Callable[[dict[str, np.ndarray]], Iterable[HeteroEdgeChunk]]
    description: str = ""  # how the endpoints were read
    relations: list[str] | None = None  # if a column names them
    attributes: NodeTable | None = None  # one row per edge, if `edge_attributes` is specified
    features: NodeTable | None = None  # node attributes, if the file has any
    lists_all_nodes: bool = False
    read_options: ReadOptions = field(default_factory=dict)
    # With a `time_column`: given the same rows as `edges`, yields the sources, the targets and the times.
    times: Callable[[dict[str, np.ndarray]], Iterable[list[np.ndarray]]] | None = None


def read_edge_list(table: TableReader, options: FileOptions, scratch: Path, progress: bool) -> EdgeSource:
    """Read one edge per row of `table`. Temporary files are created in `scratch`."""
    reader = _EdgeReader(table, options, progress)
    columns, names, types = reader.columns, reader.names, options.endpoint_types
    source, target = (names[column] for column in columns.endpoints)
    titles = (source, target) if reader.header else None
    ids, replay = index_endpoints(reader.iter_batches([""]), scratch)
    if options.missing_ends != "keep" and as_integers(ids) is None and (null_ids := _find_null_ids(ids)):
        if not options.missing_ends:
            raise InputError(
                f"{table.name}: some edges have the endpoint {format_items(null_ids)}, which looks like a "
                f"missing value. Skip those rows with {Option('missing_ends', 'skip')}, or read it as an id with "
                f"{Option('missing_ends', 'keep')}."
            )
        ids, replay = index_endpoints(reader.iter_batches(["", *null_ids]), scratch)
    if not len(ids):
        raise EmptyTableError(
            f"{table.name} has no edge with both endpoints. "
            f"Check {Option('source_column')} and {Option('target_column')}."
        )
    if reader.skipped_count:
        counts = reader.skipped_count, reader.row_count
        log.warning("%s: skipped %d of %d rows with a missing endpoint", table.name, *counts)
    reader.validate_first_rows(ids)

    # The mask over `ids` of each node type. The same id may name a node of each type.
    masks, description = {types[0]: np.ones(len(ids), bool)}, "as one node type"
    if columns.node_types and (types[0] != types[1] or not options.types):
        validate_type_columns(table.name, ids, replay, list(reader.node_types), types[0] != types[1])
    if types[0] != types[1]:
        masks = dict(zip(types, count_degrees(replay(np.arange(len(ids))), len(ids))[:2] > 0, strict=True))
        description = f"as the types {types[0]!r} and {types[1]!r}"
    elif not options.types and validate_single_id_space(table, titles, ids, replay):
        description = "which share no id"

    def iter_rows(rows_by_type: dict[str, np.ndarray]) -> Iterable[list[np.ndarray]]:
        if len(masks) == 1:
            return replay(rows_by_type[types[0]])
        source_rows, target_rows = (rows_by_type[name][masks[name].cumsum() - 1] for name in types)
        return ([source_rows[u], target_rows[v], *rest] for u, v, *rest in replay(np.arange(len(ids))))

    def iter_edges(rows_by_type: dict[str, np.ndarray]) -> Iterator[HeteroEdgeChunk]:
        for sources, targets, relations, weights, *_ in iter_rows(rows_by_type):
            yield relations if len(relations) else 0, sources, targets, weights if len(weights) else None

    read_options: ReadOptions = {
        "weight_column": None if columns.weight is None else names[columns.weight],
        "relation_column": None if columns.relation is None else names[columns.relation],
        "edge_attributes": [names[column] for column in columns.attributes] or None,
    }
    # Conventional names are detected in any order and spelling, so a snapshot need not repeat them.
    if options.source_column or options.target_column or (titles and not are_conventional(*titles)):
        read_options |= {"source_column": source, "target_column": target}
    weighting = "unweighted" if columns.weight is None else f"weighted by {names[columns.weight]!r}"
    log.info("%s: %s, %s", table.name, "a header names the columns" if titles else "no header", weighting)
    return EdgeSource(
        {name: validate_ids(ids.filter(mask), table.name) for name, mask in masks.items()},
        iter_edges,
        f"endpoints read from {source!r} and {target!r}, {description}",
        list(reader.relations) or None,
        reader.get_attributes(),
        read_options=read_options,
        times=None if columns.time is None else lambda rows: ([*b[:2], b[4]] for b in iter_rows(rows)),
    )


def read_edge_header(table: TableReader, options: FileOptions) -> tuple[int, list[str] | None, list[str]]:
    """Return the index of the first data row of the edge `table`, its header if any, and a name for each column."""
    if len(table.head[0]) < 2:
        raise RaggedRowError(
            f"{table.name} has one column ({format_items([row[0] for row in table.head[:3]])}); expected at least "
            "two. Separate them with commas, semicolons, tabs or spaces, and give all rows the same length."
        )
    expected_names = [getattr(options, name) for name in SINGLE_COLUMN_OPTIONS] + split_names(options.types)
    start, header = find_header(table, "header", options.header, None, expected_names)
    return start, header, header or [f"column {i + 1}" for i in range(len(table.head[0]))]


class _EdgeReader:
    """Finds the columns of an edge table, and holds the counts and values of the latest pass over it."""

    def __init__(self, table: TableReader, options: FileOptions, progress: bool) -> None:
        self.table, self.options, self.progress = table, options, progress
        self.start, self.header, self.names = read_edge_header(table, options)
        rows = table.head[self.start :]
        self.columns = find_columns(table.name, self.names, rows, options)
        self._list_columns = find_list_columns(table, rows, self.columns.endpoints, options.id_lists)

    def iter_batches(self, null_ids: list[str]) -> Iterator[list[Any]]:
        """Yield sources, targets, relations, weights, times and node types; the last four may be empty.

        An endpoint in `null_ids` counts as missing.
        """
        self.row_count = self.skipped_count = 0
        self.relations: dict[str, int] = {}
        self.node_types: dict[str, int] = {}
        self._attribute_batches: list[list[pa.Array]] = []
        name, columns = self.table.name, self.columns
        with create_progress_bar(
            enabled=self.progress, desc=Path(name).name, unit=" edges", unit_scale=True, delay=2
        ) as bar:
            for batch in self.table.iter_batches(self.start):
                for column, delimiter in self._list_columns.items():
                    batch = explode_column(batch, column, delimiter, name)
                endpoints = [as_ids(batch[column], name) for column in columns.endpoints]
                is_missing = np.any([pc.equal(ids, null) for ids in endpoints for null in null_ids], axis=0)
                if is_missing.any():
                    if self.options.missing_ends != "skip":
                        row = is_missing.argmax()
                        raise InputError(
                            f"{name}: edge {self.row_count + row + 1:,} "
                            f"({format_items([ids[row] for ids in endpoints])}) lacks an endpoint. "
                            f"Correct it, or skip such rows with {Option('missing_ends', 'skip')}."
                        )
                    batch, endpoints = ([c.filter(~is_missing) for c in part] for part in (batch, endpoints))
                self.row_count += len(is_missing)
                self.skipped_count += int(is_missing.sum())
                bar.update(len(is_missing))
                if is_missing.all():
                    continue
                if columns.attributes:
                    self._attribute_batches.append([endpoints[0], *(batch[i] for i in columns.attributes)])
                types = np.array([_encode_names(batch[i], self.node_types) for i in columns.node_types])
                weights, times = (self._read_numbers(role, batch, endpoints) for role in ("weight", "time"))
                yield [*endpoints, self._read_relations(batch), weights, times, types]

    def validate_first_rows(self, ids: pa.Array) -> None:
        """Raise if the edges, whose distinct endpoints are `ids`, contradict the first row or a comment before it."""
        table, edge_count = self.table, self.row_count
        declared = re.search(r"# Nodes: \d+\s+Edges: (\d{1,30})", table.comments)  # SNAP
        if declared and edge_count < int(declared[1]) != 2 * edge_count:
            raise InputError(
                f"{table.name} has {edge_count:,} edges, but its leading comment declares {int(declared[1]):,}. "
                "If it is truncated, copy it again. If it is meant to be a subset, delete that comment."
            )
        if self.options.header or table.names:
            return
        row, titles = table.head[max(self.start - 1, 0)], [self.names[i] for i in self.columns.endpoints]
        recurring = ids.filter(pc.is_in(ids, pa.array(titles)))
        if self.start and len(recurring) == 2 and not titles[0].isdecimal():
            cause = f"looks like a header, but {format_items(recurring)} are nodes in later rows"
            raise create_header_error(table, row, "header", cause)
        has_edge_count = not self.start and str(edge_count - 1) in row[1:]
        if has_edge_count and row[0].isdecimal() and 5 < len(ids) <= int(row[0]) + 2 < 4 * edge_count:
            raise create_header_error(table, row, "header", "may count the nodes and edges")

    def get_attributes(self) -> NodeTable | None:
        if not self._attribute_batches:
            return None
        sources, *chunks = zip(*self._attribute_batches, strict=True)
        columns = concatenate_columns([self.names[i] for i in self.columns.attributes], chunks)
        return NodeTable(self.table.name, pa.chunked_array(sources), columns, delimiter=self.table.delimiter)

    def _read_relations(self, batch: list[pa.Array]) -> np.ndarray:
        if self.columns.relation is None:
            return np.empty(0)
        indices = _encode_names(batch[self.columns.relation], self.relations)
        if len(self.relations) > MAX_RELATIONS:
            raise InputError(
                f"{self.table.name} names over {MAX_RELATIONS:,} relations, such as {format_items(self.relations, 3)}. "
                f"Set {Option('relation_column')} to a column with fewer values."
            )
        return indices.astype(np.int16)

    def _read_numbers(self, role: str, batch: list[pa.Array], endpoints: list[pa.Array]) -> np.ndarray:
        """Parse the column of `batch` whose `role` is "weight" or "time"."""
        if (column := getattr(self.columns, role)) is None:
            return np.empty(0)
        cells, name = batch[column], self.table.name
        values, _ = parse_numbers(cells, self.table.delimiter, f"the {role} column of {name}", self.options)
        for row in np.flatnonzero(~np.isfinite(values) | ((values < 0) & (role == "weight")))[:1]:
            expected = "a finite number >= 0" if role == "weight" else "a date or a finite number"
            raise InputError(
                f"{name}: the edge {format_items([ids[row] for ids in endpoints])} has the {role} "
                f"{format_items([cells[row]])}; expected {expected}. Correct it, or do not use {role}s."
            )
        return values


def _encode_names(column: pa.Array, indices: dict[str, int]) -> np.ndarray:
    """Return the int32 index of each cell of `column`, adding new names to `indices`."""
    encoded = cast_to_text(column).dictionary_encode()
    mapping = [indices.setdefault(name, len(indices)) for name in encoded.dictionary.to_pylist()]
    return np.array(mapping, np.int32)[encoded.indices]


def _find_null_ids(ids: pa.Array) -> list[str]:
    """Return the `ids` that denote no node. `# ann` next to `ann` comes from a row that is commented out."""
    sample = ids[:: 1 + len(ids) // 1000]
    forms = {_NULL_CODE: r"\d", _NULL_NUMBER: r"^[\d.]+$"}
    patterns = [_NULL_ID, *(null for null, form in forms.items() if match_regex(sample, form).mean() > 0.7)]
    suspects = ids.filter(match_regex(ids, f"^({'|'.join(patterns)}|# .*)$")).to_pylist()
    uncommented = pa.array([text[2:] for text in suspects if text.startswith("# ")], pa.string())
    known_ids = set(ids.filter(pc.is_in(ids, uncommented)).to_pylist())
    return [text for text in suspects if not text.startswith("# ") or text[2:] in known_ids]
