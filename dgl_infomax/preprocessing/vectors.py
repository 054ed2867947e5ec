"""Columns whose cells are vectors or records."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.preprocessing.names import normalize_column_name
from dgl_infomax.preprocessing.parsing import (
    MISSING_VALUES,
    cast_to_text,
    combine_chunks,
    is_formatted_number,
    is_list,
    is_text,
    match_regex,
)
from dgl_infomax.preprocessing.table import ColumnTable

_ENTRY = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan)"
_ENTRIES = rf"\s*{_ENTRY}(?:[,;|\s]+{_ENTRY})+\s*"
_VECTOR = rf"(?i)^(?:\[\s*{_ENTRY}\s*\]|\[{_ENTRIES}\]|\({_ENTRIES}\)|\{{{_ENTRIES}\}}|{_ENTRIES})$"
_FRACTION = r"\.\d|^\[.*\."  # NumPy writes [1. 2.], whereas 1. 2. 2024 is a date
# What `repr` adds in `[np.float64(0.5)]`, `array([0.5], dtype=float32)`, `tensor([0.5])` and `[[0.5]]`.
_REPR = r"np\.\w+\(([^()]*)\)|^(?:array|tensor)\(\[?(\[[^\]]*\])\]?[^\]]*\)$|^\[(\[[^\]]*\])\]$"


def has_repeated_entries(matrix: np.ndarray) -> bool:
    """Return whether most rows of `matrix` repeat a value, as vectors of counts do and sets of ids do not."""
    return (np.diff(np.sort(matrix), axis=1) == 0).any(axis=1).mean() > 0.5


def expand_vectors(columns: dict[str, pa.Array], trained: Collection[str] = ()) -> dict[str, pa.Array]:
    """Replace each vector or struct in `columns` by a column per entry, such as `v[0]` or `address.city`.

    `trained` are the column names of a trained model, which decide whether a text column holds vectors.
    """
    trained_keys = set(map(normalize_column_name, trained))
    expanded: dict[str, pa.Array] = {}
    for name, column in columns.items():
        column, key = combine_chunks(column), normalize_column_name(name)
        if is_text(column):
            is_vector = False if key in trained_keys else f"{key} 0" in trained_keys or None
            column = _parse_vectors(column, is_vector)
        if pa.types.is_struct(column.type):
            names = [f"{name}.{field.name}" for field in column.type]
            expanded |= expand_vectors(dict(zip(names, column.flatten(), strict=True)), trained)
        elif width := _get_vector_width(column):
            expanded |= {f"{name}[{index}]": pc.list_element(column, index) for index in range(width)}
        else:
            expanded[name] = column
    return expanded


def _parse_vectors(column: pa.Array, is_vector: bool | None) -> pa.Array:
    """Return `column` as lists if its cells are like `[0.5, 2.0]`, `0.5;2.0` or `0.5, 2.0`, or else unchanged.

    `is_vector` resolves the forms that may also be numbers or categories. None infers it.
    """
    if not any(re.search(r"^\[|[,;|\s]|^$", cell or "") for cell in column[:10].to_pylist()):
        return column
    text = column
    if any(re.search(_REPR, cell) for cell in column.drop_null()[:100].to_pylist()):
        text = pc.replace_substring_regex(column, _REPR, r"\1\2\3")
    cells = text.filter(is_filled := _is_filled(text))
    if not len(cells) or not all(match_regex(part, _VECTOR).all() for part in (cells[:100], cells)):
        return column
    entries = pc.ascii_trim(pc.if_else(is_filled, text, None), "[](){} \t\r\n")
    vectors = pc.split_pattern_regex(entries, r"[,;|\s]+").cast(pa.list_(pa.float64()))
    has_fractions = bool(match_regex(cells, _FRACTION).any())
    if not (width := _get_vector_width(vectors)):  # lists of categories, which are compared as numbers
        return vectors if has_fractions and match_regex(cells[:1], r"[\[;]").all() else column
    if is_vector is None and is_formatted_number(pc.ascii_trim(cells[:1000], "()")).mean() <= 0.5:  # 1,234.5
        is_vector = has_fractions or has_repeated_entries(np.reshape(vectors.flatten(), (-1, width)))
    return vectors if is_vector else column


def _is_filled(text: pa.Array) -> np.ndarray:
    return ~np.asarray(pc.is_in(pc.ascii_lower(text.fill_null("")), pa.array([*MISSING_VALUES, "[]"])))


def _get_vector_width(column: pa.Array) -> int:
    """Return the common length of the numeric lists in `column`, or 0 if there is none."""
    if not is_list(column):
        return 0
    lengths = pc.unique(pc.list_value_length(column)).drop_null().to_pylist()
    dtype = column.type.value_type
    is_numeric = pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)
    return lengths[0] if is_numeric and len(lengths) == 1 else 0


def reject_ragged_vectors(table: ColumnTable, name: str) -> None:
    """Raise `InputError` if most cells of the column `name` are vectors of floats, but they differ in length."""
    text = cast_to_text(table.columns[name])
    sample = text[:1000].filter(pc.not_equal(text[:1000], ""))
    sample = pc.replace_substring(sample, "...", "")  # NumPy abbreviates a long vector
    if 2 * (match_regex(sample, _VECTOR) & match_regex(sample, _FRACTION)).sum() <= len(sample):
        return
    lengths = pc.count_substring_regex(text, _ENTRY, ignore_case=True).to_numpy()
    width = np.bincount(lengths[lengths > 0]).argmax()
    for row in np.flatnonzero(_is_filled(text) & ((lengths != width) | ~match_regex(text, _VECTOR)))[:1]:
        raise InputError(
            f"{table.name}: expected a vector of {width} numbers in the column {name!r}, got "
            f"{format_items([text[row]])} in the row of {format_items([table.ids[row]])}. Correct that cell, "
            f"or drop the column with {Option('ignore_columns')}."
        )
