"""Header detection for edge lists, features, labels and node lists.

The first row is data if its ids are nodes or resemble the ids below it. It is a header if it has conventional names,
or a word above a numeric column. With evidence for both or for neither, an `InputError` asks for the option.
"""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.csv import EmptyTableError, RaggedRowError
from dgl_infomax.io.endpoints import are_paired, find_conventional_endpoints
from dgl_infomax.io.table_reader import TableReader
from dgl_infomax.io.tables import find_name_index
from dgl_infomax.preprocessing.names import is_id_name, normalize_column_name
from dgl_infomax.preprocessing.parsing import MISSING_NUMBERS, are_fractional_numbers, is_numeric_text

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 10
_CODE = re.compile(r"(?=.*[A-Za-z])(\S*?\d){3}\S*")  # such as a hash, whose shape may be unique
_TYPE_NAMES = {"string", "str", "text", "varchar", "object"}

type Row = list[str]


def find_header(
    table: TableReader,
    option: str,
    value: str | None,
    nodes: pa.Array | None,
    expected_names: Sequence[str | None] = (),
) -> tuple[int, Row | None]:
    """Return the index in `table.head` of the first data row, and the column names if there are any.

    Args:
        table: The table.
        option: The keyword that overrides the detection, such as "header".
        value: The value of `option`: "yes", "no" or None.
        nodes: The graph's ids, or None if `table` is its edge list.
        expected_names: The columns that other options specify.
    """
    rows = table.head
    if table.names is not None:
        return 0, table.names
    names = [str(name) for name in expected_names if name and not is_numeric_text(str(name))]
    detector = _HeaderDetector(table, nodes, names)
    start = detector.skip_titles(may_have_header=value != "no")
    # NumPy and SNAP write the header as a comment.
    comment = [cell for row in table.preamble[-1:] for cell in [row[0].lstrip("#% "), *row[1:]] if cell]
    fits_table = not value and len(comment) == len(rows[0])
    names_two_ids = sum(map(is_id_name, comment[:2])) == 2 and detector.is_data(rows[start])
    if fits_table and (detector.has_names(comment) or names_two_ids) > detector.has_names(rows[start]):
        return start, comment
    is_header = value == "yes" if value else detector.is_header(start)
    if is_header is None:
        raise create_header_error(table, rows[start], option)
    if not is_header:
        return start, None
    if start + 1 == len(rows):
        raise EmptyTableError(f"{table.name} has a header and no rows. Export it again.")
    header, next_row = rows[start], rows[start + 1]
    describes_columns = all(
        {normalize_column_name(name), *_TYPE_NAMES} & {*normalize_column_name(cell).split()}
        for name, cell in zip(header, next_row, strict=True)
    )
    is_description = describes_columns and not value and not detector.is_data(next_row)
    if not detector.find_known_ids(next_row) and (
        is_description or detector.has_word_above_numbers(start + 1)
    ):
        raise InputError(f"{table.name}: {format_items(next_row)} looks like a second header row. Delete it.")
    return start + 1, header


def create_header_error(
    table: TableReader, row: Row, option: str, cause: str = "may be a header or data"
) -> InputError:
    """Return the error that asks for `option`, because the first `row` of `table` is ambiguous."""
    hint = f"Specify {Option(option, 'yes')} or {Option(option, 'no')}."
    return InputError(f"{table.name}: the first row, {format_items(row)}, {cause}. {hint}")


class _HeaderDetector:
    """Compares each of the first rows of a table with the others."""

    def __init__(self, table: TableReader, nodes: pa.Array | None, expected_names: list[str]) -> None:
        self.table, self.rows, self.expected_names = table, table.head, expected_names
        self.is_edge_list = nodes is None
        self.id_columns = [0, 1]
        if nodes is not None:
            columns = [set(column) for column in zip(*self.rows, strict=True)]
            # Hashing the cells instead of the nodes is fast for a graph of any size.
            self.nodes = set(nodes.filter(pc.is_in(nodes, pa.array(set().union(*columns)))).to_pylist())
            self.id_columns = [int(np.argmax([len(column & self.nodes) for column in columns]))]

    def skip_titles(self, may_have_header: bool) -> int:
        """Return the index of the header or of the first data row. Raise if a title may be either of those."""
        rows, min_cells = self.rows, min(len(self.rows[0]), 2)
        is_table_row = (sum(map(bool, row)) >= min_cells or not row[0] or self.is_data(row) for row in rows)
        start = next(compress(count(), is_table_row), 0)
        if may_have_header:  # a title may fill several cells, so search the next rows for a better header
            indices = range(start, min(start + MAX_TITLE_ROWS, len(rows)))
            named = (i for i in indices if self.has_names(rows[i]))
            headers = (i for i in named if i == start or not self.is_data(rows[i]))
            stop = next(
                (i for i in indices if self.is_data(rows[i]) or self.has_word_above_numbers(i)), start
            )
            start = next(headers, start if self.is_data(rows[stop]) else stop)
        for title in [*self.table.preamble, *rows[:start]]:
            if not (text := " ".join(title).strip()) or text[0] in "#%":
                continue
            is_data = self.find_known_ids(title) or sum(self._match_id_shapes(title)) == len(self.id_columns)
            is_header = len(title) != len(rows[0]) and self.has_names(title) > self.has_names(rows[start])
            if sum(map(bool, title)) > 1 and (is_data or is_header):
                raise RaggedRowError(
                    f"{self.table.name}: the row {format_items(title)} does not fit the table below it, which has "
                    f"{len(rows[0])} columns. Correct it, or comment it out with '# '."
                )
            log.info("%s: skipped the title %r", self.table.name, text[:80])
        return start

    def is_header(self, index: int) -> bool | None:
        """Return whether row `index` is a header, or None if the evidence is missing or conflicts."""
        row, later_rows = self.rows[index], self.rows[index + 1 :]
        numbers = [cell for cell in row if is_numeric_text(cell)]
        if _is_range(row, 0) and later_rows:
            return self._is_pandas_header(row, [other[0] for other in later_rows])
        if _is_range(row, 1) and len(row) > 1 and len(later_rows) > MAX_TITLE_ROWS:
            is_duplicate_id = not self.is_edge_list and any(other[0] == "1" for other in later_rows)
            return None if is_duplicate_id or not self._has_recurring_id(row) else False
        if not row[0] and (
            _is_range(row[1:], 0) or (len(row) > 2 and not numbers and not self.find_known_ids(row))
        ):
            return True  # pandas and R leave the name of the index empty
        if evidence_count := self.has_names(row) + self.has_word_above_numbers(index):
            return True if evidence_count == 2 or not self.find_known_ids(row) else None
        if self.is_data(row) or are_fractional_numbers(numbers):
            return False
        if self.is_edge_list:
            is_pair = len(row[0]) > 2 and are_paired(row[0], row[1])
            return False if self._has_recurring_id(row) else is_pair or None
        words = [i for i, cell in enumerate(row) if cell and cell not in numbers]
        if any(row[i] == other[i] for other in later_rows if other != row or len(row) == 1 for i in words):
            return False
        are_years = len(numbers) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers)
        return (len(row) > 1 and (not numbers or (are_years and numbers == sorted(set(numbers))))) or None

    def find_known_ids(self, row: Row) -> set[str]:
        """Return the ids in `row` that are nodes."""
        return (self._get_other_ids(row) if self.is_edge_list else self.nodes) & set(self._get_ids(row))

    def is_data(self, row: Row) -> bool:
        return bool(self.find_known_ids(row)) or any(self._match_id_shapes(row))

    def has_names(self, row: Row) -> bool:
        """Return whether `row` names one of `expected_names`, the endpoints, or the id column."""
        if any(find_name_index(row, name) is not None for name in self.expected_names):
            return True
        if self.is_edge_list:
            return bool(find_conventional_endpoints(row))
        cells = [row[0], *self._get_ids(row)]
        return any(is_id_name(cell) or normalize_column_name(cell) == "name" for cell in cells)

    def has_word_above_numbers(self, index: int) -> bool:
        """Return whether row `index` has a word above a column of numbers, or of codes that all contain a digit."""
        row = self.rows[index]
        known_ids = self.find_known_ids(row)
        later_rows = [other for other in self.rows[index + 1 :] if other != row]
        for name, *column in zip(row, *later_rows, strict=True):
            if name.lower() in MISSING_NUMBERS or is_numeric_text(name) or name in known_ids:
                continue
            cells = [cell for cell in column if cell.lower() not in MISSING_NUMBERS]
            are_codes = (
                len(cells) > 3 and "0" not in _get_shape(name) and all("0" in _get_shape(c) for c in cells)
            )
            if are_codes or (cells and all(map(is_numeric_text, cells))):
                return not any(self._match_id_shapes(row))
        return False

    def _get_ids(self, row: Row) -> list[str]:
        return [row[column] for column in self.id_columns if column < len(row) and row[column]]

    def _get_other_ids(self, row: Row) -> set[str]:
        return {cell for other in self.rows if other != row for cell in self._get_ids(other)}

    def _match_id_shapes(self, row: Row) -> list[bool]:
        """Return, for each id in `row`, whether it is a number or a code like the ids of the other rows."""
        shapes = set(map(_get_shape, self._get_other_ids(row))) or {"0"}
        return [
            "0" in (shape := _get_shape(cell)) and (shape in shapes or bool(_CODE.fullmatch(cell)))
            for cell in self._get_ids(row)
        ]

    def _is_pandas_header(self, row: Row, first_column: list[str]) -> bool | None:
        """pandas names columns 0, 1, 2, ..., which is also a common first edge or node."""
        if self.is_edge_list:  # SNAP and NetworkX write sorted edges, delimited by spaces
            return False if self.table.delimiter == " " and first_column[0] in ("0", "1") else None
        if (are_fractions := all("." in cell for cell in first_column)) or len(row) == 1:
            return are_fractions
        is_unique = len(set(first_column)) == len(first_column)
        return "0" in first_column or not self.find_known_ids(row) if is_unique else None

    def _has_recurring_id(self, row: Row) -> bool:
        """Return whether the id of `row` is a node, or one of its endpoints occurs in any other edge of the file."""
        if self.find_known_ids(row) or not self.is_edge_list:
            return bool(self.find_known_ids(row))
        for sources, targets, *_ in self.table.iter_batches():
            is_other = pc.invert(pc.and_(pc.ends_with(sources, row[0]), pc.equal(targets, row[1])))
            other_ids = pa.concat_arrays([sources.filter(is_other), targets.filter(is_other)])
            if pc.is_in(other_ids, pa.array(row[:2])).true_count:
                return True
        return False


@lru_cache(4096)
def _get_shape(cell: str) -> str:
    """Return `cell` with 0 in place of each number in it."""
    return "0" if is_numeric_text(cell) else re.sub(r"\d+", "0", cell)


def _is_range(row: Row, start: int) -> bool:
    return row == list(map(str, range(start, start + len(row))))
