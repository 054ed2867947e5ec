"""Open a file of any table format as a `TableReader`."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.json

from dgl_infomax.data.frames import is_frame
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.csv import CSVReader, EmptyTableError
from dgl_infomax.io.options import list_source_files
from dgl_infomax.io.table_parts import concatenate_parts
from dgl_infomax.io.table_reader import (
    BATCH_ROWS,
    CORRUPT_FILE_HINT,
    TableReader,
    convert_series,
    open_arrow_table,
    open_batches,
    open_frame,
)
from dgl_infomax.preprocessing.names import normalize_column_name
from dgl_infomax.utils.read_errors import wrap_read_errors

DELIMITERS = ("\t", "\x01", ";", ",", "|", "::", " ")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def get_format_suffix(path: Any) -> str:
    """Return the lower-case suffix that identifies the format of `path`: `.csv` for `Edges.CSV.gz`."""
    if not isinstance(path, Path):
        return "" if is_frame(path) else ".npy"  # a table or an array in memory
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def get_source_name(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the DataFrame" if is_frame(source) else "the array"


def open_bytes(path: Path) -> pa.NativeFile:
    file, compression = pa.OSFile(str(path)), _COMPRESSIONS.get(path.suffix.lower())
    return pa.CompressedInputStream(file, compression) if compression else file


def read_prefix(path: Path) -> str:
    """Return the first 64 KiB of `path`, without leading whitespace, to identify its format."""
    with wrap_read_errors(path, CORRUPT_FILE_HINT), open_bytes(path) as stream:
        return stream.read(2**16).decode("utf-8-sig", "ignore").lstrip()


def is_json_document(source: Any) -> bool:
    """Return whether `source` is a JSON file with one value, as opposed to a list or a sequence of records."""
    if get_format_suffix(source) != ".json" or not source.is_file():
        return False
    prefix = read_prefix(source)
    with suppress(ValueError, RecursionError):
        if prefix[json.JSONDecoder().raw_decode(prefix)[1] :].lstrip().startswith("{"):
            return False
    return not re.match(r"\[\s*\{", prefix)


def open_table(
    source: Any, delimiters: Sequence[str] = DELIMITERS, keep_row_numbers: bool = True
) -> TableReader:
    """Open `source`: a file, a directory or glob pattern of part files, `-` for standard input, or a DataFrame."""
    if not isinstance(source, Path):
        return open_frame(source, keep_row_numbers)
    if (paths := list_source_files(source)) == [source]:
        return _open_file(source, delimiters)
    nonempty = {}
    for path in paths:
        with suppress(EmptyTableError):  # Spark writes a part for an empty partition too
            nonempty[path] = _open_file(path, delimiters)
    if not nonempty:
        error = EmptyTableError if paths or source.is_dir() else InputError
        raise error(f"{source} does not exist, or contains no rows. Check the path.")
    return concatenate_parts(source, list(nonempty), list(nonempty.values()))


def _open_file(path: Path, delimiters: Sequence[str]) -> TableReader:
    name, suffix = str(path), get_format_suffix(path)
    opener: Callable[[], pa.NativeFile] = partial(open_bytes, path)
    with wrap_read_errors(path, CORRUPT_FILE_HINT):
        if suffix in (".parquet", ".parq", ".pq"):
            from pyarrow.parquet import ParquetFile

            file = ParquetFile(opener())
            schema, row_count = file.schema_arrow, file.metadata.num_rows
            return open_batches(
                name, schema, row_count, lambda: ParquetFile(opener()).iter_batches(BATCH_ROWS)
            )
        if suffix in (".feather", ".arrow"):
            from pyarrow.feather import read_table

            return open_arrow_table(name, read_table(opener()))
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            opener = _encode_as_csv(_read_sheet(path))
        elif suffix in _JSON_SUFFIXES:
            prefix = read_prefix(path)
            if prefix.startswith("{"):
                with suppress(pa.ArrowInvalid):  # Arrow is faster, but rejects NaN and columns of mixed types
                    return open_arrow_table(name, _read_json_lines(path))
            is_array = prefix.startswith("[") and (suffix == ".json" or re.match(r"\[\s*[\[{]", prefix))
            rows = read_json(path, is_lines=not is_array)
            if rows and all(isinstance(row, dict) for row in rows):
                columns = pd.DataFrame(rows, dtype=object).items()
                return open_arrow_table(name, pa.table({str(k): convert_series(v) for k, v in columns}))
            opener = _encode_as_csv(row if isinstance(row, list) else [row] for row in rows)
        elif not path.is_file():  # a pipe can be read only once
            name = "standard input" if name == "-" else name
            opener = partial(pa.BufferReader, path.read_bytes() if path.exists() else sys.stdin.buffer.read())
        reader = CSVReader(name, opener, delimiters)
    return TableReader(name, reader.iter_batches, None, reader.preamble, reader.delimiter)


def _read_json_lines(path: Path) -> pa.Table:
    """Arrow infers timestamps from strings, which would rewrite ids, so such a file is parsed again."""

    def replace_timestamps(dtype: pa.DataType) -> pa.DataType:
        if pa.types.is_list(dtype):
            return pa.list_(replace_timestamps(dtype.value_type))
        return pa.string() if pa.types.is_timestamp(dtype) else dtype

    table = pyarrow.json.read_json(open_bytes(path))
    schema = pa.schema({column.name: replace_timestamps(column.type) for column in table.schema})
    if schema == table.schema:
        return table
    return pyarrow.json.read_json(open_bytes(path), parse_options=pyarrow.json.ParseOptions(schema))


def read_json(path: Path, is_lines: bool = False) -> Any:
    """Return the content of the JSON file `path`, or with `is_lines` the list of its lines' values."""

    def merge_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        if duplicates := [k for k, v in pairs if merged[k] is not v and merged[k] != v]:
            raise InputError(
                f"{path} has different entries for {format_items(duplicates)}. Keep one per key."
            )
        return merged

    with wrap_read_errors(path, CORRUPT_FILE_HINT), open_bytes(path) as stream:
        text = stream.read()
        if is_lines:
            lines = text.removeprefix(b"\xef\xbb\xbf").splitlines()
            text = b"[%b]" % b",".join(line for line in lines if line.strip())
        try:
            return json.loads(text, object_pairs_hook=merge_pairs)
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error


def _read_sheet(path: Path) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=False).to_python() for n in book.sheet_names}
    except CalamineError as error:
        raise ValueError(error) from error
    if len(sheets := {name: rows for name, rows in sheets.items() if rows}) > 1:
        raise InputError(
            f"{path} has the sheets {format_items(sheets)}; expected one. Save it as a separate file."
        )
    # A spreadsheet stores every number as a float with 15 digits.
    sheet = next(iter(sheets.values()), [])
    return [[f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row] for row in sheet]


def _encode_as_csv(rows: Iterable[list[Any]]) -> Callable[[], pa.NativeFile]:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return partial(pa.BufferReader, text.getvalue().encode())


def find_name_index(names: Sequence[str], name: str) -> int | None:
    """Return the index of `name` in `names`: an exact match, or else one after normalization."""
    if name in names:
        return names.index(name)
    key = normalize_column_name(name)
    return next((i for i, other in enumerate(names) if key and normalize_column_name(other) == key), None)


def find_column(table_name: str, names: Sequence[str], value: str | int, option: str) -> int:
    """Return the index of the column that `option` specifies by `value`: a name, or a position from 1 or from -1."""
    value = str(value).strip()
    position = int(value) if re.fullmatch(r"-?\d+", value) else 0
    if position >= 0 and (index := find_name_index(names, value)) is not None:
        return index
    if 0 < abs(position) <= len(names):
        return position - 1 if position > 0 else len(names) + position
    raise InputError(
        f"{table_name} has no column {value!r}. For {Option(option)}, expected one of {format_items(names, limit=20)}."
    )
