"""Tables with a row per node: detect the id column, and align the rows with the nodes of a graph."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.endpoints import MIN_EVIDENCE_CELLS
from dgl_infomax.io.header import create_header_error, find_header
from dgl_infomax.io.ids import (
    MAX_ID_LENGTH,
    as_ids,
    as_integers,
    create_row_ids,
    normalize_float_ids,
    validate_ids,
)
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.table_reader import TableReader
from dgl_infomax.io.tables import find_column, find_name_index
from dgl_infomax.preprocessing.names import is_id_name, is_index_name, split_names
from dgl_infomax.preprocessing.parsing import (
    MISSING_VALUES,
    are_fractional_numbers,
    cast_to_text,
    combine_chunks,
    is_text,
    match_regex,
)
from dgl_infomax.preprocessing.table import ColumnTable

log = logging.getLogger(__name__)

_NULL_IDS = ("", "null", "\\n", "nan", "<na>", "#n/a")
_SUMMARY_ROW = r"(?i)^([-=]{3,}|(grand )?totals?|sum)$"
_ID_COLUMN = Option("id_column")


class NodeTable(ColumnTable):
    """A table whose `ids` are node ids."""

    def find_columns(self, selection: str, option: str) -> list[str]:
        """Return the names of the columns in `selection`, the comma-separated value of `option`."""
        names = list(self.columns)
        parts = [selection] if selection in names else split_names(selection)
        return [names[find_column(self.name, names, part, option)] for part in parts]

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return the rows where the (R,) `mask` is true."""
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, ids=self.ids.filter(mask), columns=columns)

    def align_rows(self, node_ids: pa.Array, excluded: Collection[str] = ()) -> Self:
        """Return one row for each of `node_ids`, with nulls if it has none. The columns `excluded` become null."""
        if self.ids.equals(node_ids):
            return self
        first_rows = match_ids(self.ids, self.ids)
        duplicates = np.flatnonzero(first_rows != np.arange(len(first_rows)))
        for name in set(self.value_columns) - set(excluded) if len(duplicates) else ():
            cells = (cast_to_text(self.columns[name].take(i)) for i in (duplicates, first_rows[duplicates]))
            if len(conflicting_ids := self.ids.take(duplicates).filter(pc.not_equal(*cells)).unique()):
                raise InputError(
                    f"{self.name} has different rows for the ids {format_items(conflicting_ids)} in "
                    f"{self.id_column!r}. Keep one row per id, or specify {_ID_COLUMN}."
                )
        rows = pc.index_in(node_ids, self.ids)
        columns = {
            name: pa.nulls(len(rows)) if name in excluded else combine_chunks(column).take(rows)
            for name, column in self.columns.items()
        }
        return replace(self, ids=node_ids, columns=columns)


def read_node_table(table: TableReader, node_ids: pa.Array, options: FileOptions, role: str) -> NodeTable:
    """Read `table` into memory, without its rows that have no id. A table without ids gets those of `create_row_ids`.

    The graph's `node_ids` identify the header and the id column. `role` is "features", "labels" or "nodes".
    """
    option = f"{role}_header"
    answer = getattr(options, option)
    start, header = find_header(table, option, answer, node_ids, (options.id_column, options.label_column))
    if not (columns := concatenate_columns(header, zip(*table.iter_batches(start), strict=True))):
        raise InputError(f"{table.name} has a header and no rows. Export it again.")
    id_column = _select_id_column(table, columns, bool(header), node_ids, options, role)
    first_name, first_column = next(iter(columns.items()))
    if id_column is None:
        ids = create_row_ids(len(first_column), node_ids, table.name)
        if table.head[0] == ["0"] and len(ids) > len(node_ids) and not answer:
            raise create_header_error(table, table.head[0], option)
        return NodeTable(table.name, ids, columns, None, bool(header), table.delimiter)
    is_numbered = not header and len(first_column) > MIN_EVIDENCE_CELLS and _is_row_counter(first_column)
    if is_numbered and id_column != first_name:
        columns = {"index" if name == first_name else name: column for name, column in columns.items()}
    ids = as_ids(columns[id_column], table.name)
    result = NodeTable(table.name, ids, columns, id_column, bool(header), table.delimiter)
    _reject_summary_rows(result, node_ids)
    if (is_null := _find_null_ids(ids, node_ids)).all():
        raise InputError(f"{table.name}: the id column {id_column!r} is empty. Specify {_ID_COLUMN}.")
    if is_null.any():
        log.warning("%s: skipped %d rows that have no id in %r", table.name, is_null.sum(), id_column)
        result = result.filter_rows(~is_null)
    return replace(result, ids=validate_ids(result.ids, table.name))


def _find_null_ids(ids: pa.Array, node_ids: pa.Array) -> np.ndarray:
    """Return the mask of the `ids` that mean no id. `NA` may be a name, unless `node_ids` are integers."""
    placeholders = _NULL_IDS if as_integers(node_ids[:1000]) is None else MISSING_VALUES
    is_null = np.array(pc.is_in(pc.ascii_lower(ids), pa.array(placeholders)))
    if is_null.any():
        is_null[is_null] = match_ids(ids.filter(is_null), node_ids) < 0
    return is_null


def _reject_summary_rows(table: NodeTable, node_ids: pa.Array) -> None:
    """Raise `InputError` for a row that may be a total or a footnote as well as a node without edges."""
    is_suspect = match_regex(table.ids, _SUMMARY_ROW)
    if " " in table.ids[-1].as_py() and table.value_columns:
        last_cells = (cast_to_text(table.columns[name][-1:])[0].as_py() for name in table.value_columns)
        is_suspect[-1] |= not any(last_cells)
    for row in np.flatnonzero(is_suspect):
        if pc.index(node_ids, table.ids[row]).as_py() < 0:
            cells = format_items([column[row] for column in table.columns.values()])
            raise InputError(
                f"{table.name}: the row {cells} is a sum or a note; expected a node id in "
                f"{table.id_column!r}. Delete that row."
            )


def concatenate_columns(
    header: list[str] | None, chunked: Iterable[Sequence[pa.Array]]
) -> dict[str, pa.Array]:
    """Concatenate each column of `chunked`, under its name in `header`, made unique."""
    columns: dict[str, pa.Array] = {}
    for i, chunks in enumerate(chunked):
        name = header[i] if header else f"column {i + 1}"
        column = combine_chunks(pa.chunked_array(chunks))
        # A leading or trailing delimiter on every row does not create a column.
        if (header and name) or pc.max(cast_to_text(column)).as_py():
            columns[f"{name or 'unnamed'} {i + 1}" if name in columns or not name else name] = column
    return columns


def _select_id_column(
    table: TableReader,
    columns: dict[str, pa.Array],
    has_header: bool,
    node_ids: pa.Array,
    options: FileOptions,
    role: str,
) -> str | None:
    """Return the name of the id column, or None if the rows are in the order of the ids."""
    names, requested = list(columns), str(options.id_column or "")
    if requested and (find_name_index(names, requested) is not None or requested.lstrip("-").isdecimal()):
        return names[find_column(table.name, names, requested, "id_column")]
    if table.index:
        return table.index
    if len(names) == 1 and (role != "features" or (has_header and is_id_name(names[0]))):
        return None if role == "labels" else names[0]
    label_index = find_name_index(names, str(options.label_column or ""))
    candidates = {name: columns[name] for i, name in enumerate(names) if i != label_index or len(names) == 1}
    has_names = has_header and not all(map(str.isdecimal, names))
    detected = _detect_id_column(table.name, candidates, node_ids, has_names)
    # `id_column` applies to both features and labels, whose id columns may have different names.
    if requested and not (detected and (not has_header or is_id_name(detected))):
        find_column(table.name, names, requested, "id_column")
    return detected


def _detect_id_column(
    table_name: str, columns: dict[str, pa.Array], node_ids: pa.Array, has_names: bool
) -> str | None:
    """Return the column that matches most of `node_ids`, or None if the table has neither names nor ids."""
    names = list(columns)
    row_count = len(columns[names[0]])
    candidates = {}  # the distinct ids of each column
    for name, column in columns.items():
        # Values that cannot be ids, such as large floats, are an error only in a column that is named as ids.
        with nullcontext() if is_id_name(name) else suppress(InputError):
            if _may_hold_ids(column, node_ids):
                ids = as_ids(column, table_name).unique()
                candidates[name] = normalize_float_ids(ids.filter(~_find_null_ids(ids, node_ids)))
    hits = {name: pc.sum(pc.is_in(node_ids, ids)).as_py() for name, ids in candidates.items()}
    # Counts and row numbers may match integer ids by chance, so an id name or the first column has priority.
    counters = [n for n in candidates if (is_index_name(n) or not has_names) and _is_row_counter(columns[n])]
    preferred = [name for name in candidates if (is_id_name(name) if has_names else name == names[0])]
    if not has_names and names[0] in counters and len(names) > 2 and row_count > MIN_EVIDENCE_CELLS:
        preferred += [name for name in names[1:2] if len(candidates.get(name, ())) == row_count]
    matching = [name for name in preferred if 2 * hits[name] >= min(len(node_ids), len(candidates[name]))]
    for name in [] if matching else [name for name in candidates if name not in preferred]:
        min_hits = len(node_ids) if name in counters else min(len(node_ids), row_count) / 2
        if hits[name] >= min_hits and (not preferred or (has_names and name not in counters)):
            matching.append(name)
    if best := [name for name in matching if hits[name] == max(map(hits.__getitem__, matching))]:
        best = [name for name in best if name not in counters or not has_names] or best
        tied = [*best, *(matching if is_index_name(best[0]) else ())]
        if any(not columns[name].equals(columns[best[0]]) for name in tied):
            raise InputError(
                f"{table_name}: the columns {format_items(sorted({*tied}))} all hold ids. Specify {_ID_COLUMN}."
            )
        return best[0]
    if preferred or not has_names:
        return preferred[0] if preferred else None  # the caller reports ids that do not match
    raise InputError(
        f"{table_name}: none of the columns {format_items(names, limit=10)} holds the graph's ids, such as "
        f"{format_items(node_ids)}. Add a column of ids, or specify {_ID_COLUMN}."
    )


def _is_row_counter(column: pa.Array) -> bool:
    numbers = as_integers(normalize_float_ids(cast_to_text(column)))
    return numbers is not None and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _may_hold_ids(column: pa.Array, node_ids: pa.Array) -> bool:
    """Cheaply rule out a `column` of measurements, of few distinct values, or of too much text."""
    is_string = is_text(column) and column.nbytes <= min(MAX_ID_LENGTH * len(column), 2**31)
    if not (is_string or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    cells = set(cast_to_text(column[:1000].unique()[:100]).to_pylist())
    if len(cells) < min(len(column), 1000) / 20 or (len(column) > 2 and cells <= {"0", "1"}):
        return False
    # Some graphs do have ids like arXiv's 0704.0001.
    return not are_fractional_numbers(cells) or (
        is_string and are_fractional_numbers(node_ids[:100].to_pylist())
    )
