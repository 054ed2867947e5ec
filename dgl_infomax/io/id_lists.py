"""Endpoint cells that list several nodes, as in a table with one row for each shopping basket."""

import re
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.table_reader import TableReader
from dgl_infomax.preprocessing.parsing import is_list

_PADDING = "[]{} '\""
_WHITESPACE = r"\s+"


def find_list_columns(
    table: TableReader, rows: list[list[str]], endpoints: tuple[int, int], id_lists: str | None
) -> dict[int, str]:
    """Return the delimiter pattern of each endpoint column that holds lists, given the first data `rows`.

    An Arrow list column needs no confirmation. Text that resembles lists raises unless `id_lists` is specified.
    """
    if columns := {i: "" for i in endpoints if table.types and is_list(pa.nulls(0, table.types[i]))}:
        return columns
    if id_lists == "no":
        return {}
    cells = {column: sorted({row[column] for row in rows}) for column in endpoints}
    delimiters = {column: _find_delimiter("".join(cells[column])) for column in endpoints}
    for column, other_column in (endpoints, endpoints[::-1]):
        compound_cells = [cell for cell in cells[column] if re.search(delimiters[column], cell)]
        # A cell that occurs in both columns is the id of one node.
        is_candidate = compound_cells and set(compound_cells).isdisjoint(cells[other_column])
        if is_candidate and _are_id_lists(cells[column], delimiters[column]):
            columns[column] = delimiters[column]
            if not id_lists:
                raise InputError(
                    f"{table.name}: the endpoint {compound_cells[0][:60]!r} may be a list of nodes. Specify "
                    f"{Option('id_lists', 'yes')} for one edge per item, or {Option('id_lists', 'no')} if it is one id."
                )
    return columns or ({endpoints[1]: delimiters[endpoints[1]]} if id_lists else {})


def _find_delimiter(text: str) -> str:
    return next((pattern for pattern in (";", r"\|", ",") if re.search(pattern, text)), _WHITESPACE)


def _are_id_lists(cells: list[str], delimiter: str) -> bool:
    """Return whether the items of `cells` are interchangeable, unlike the words of names and titles."""
    lists = [[item.strip(_PADDING) for item in re.split(delimiter, cell)] for cell in cells]
    lengths, items = set(map(len, lists)), list(chain.from_iterable(lists))
    shapes = {re.sub(r"\d+", "0", item) for item in items if item}
    are_codes = all("0" in shape for shape in shapes)
    if lengths == {2} and shapes == {"0"} and delimiter in (",", _WHITESPACE):
        return False  # a coordinate or a decimal
    if are_codes and len(shapes) == 1 and lengths != {2}:
        return True
    if len(lengths) > 2 and (are_codes or delimiter not in (",", _WHITESPACE)):
        return True
    later_items = {item for row in lists for item in row[1:]}
    may_be_names = delimiter == _WHITESPACE and len(lengths) <= 2 and not are_codes
    return not may_be_names and 2 * sum(row[0] in later_items for row in lists) > len(lists)


def explode_column(batch: list[pa.Array], column: int, delimiter: str, table_name: str) -> list[pa.Array]:
    """Return `batch` with one row for each item of `column`. An empty `delimiter` denotes an Arrow list column."""
    if delimiter:
        lists = pc.split_pattern_regex(pc.utf8_trim(as_ids(batch[column], table_name), _PADDING), delimiter)
        items = pc.utf8_trim(lists.flatten(), _PADDING)
    else:
        lists, items = batch[column], pc.list_flatten(batch[column])
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    is_item = pc.not_equal(items, "") if delimiter else np.ones(len(items), bool)
    return [(items if i == column else cells.take(rows)).filter(is_item) for i, cells in enumerate(batch)]
