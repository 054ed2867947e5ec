"""Writing a result as a Parquet, CSV or TSV table, in which users' text stays text."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.utils.filesystem import PathLike, validate_output_path, write_atomically

log = logging.getLogger(__name__)

TEXT_VALUES = 1 << 19  # cells that a thread formats at a time
DELIMITERS = {".csv": ",", ".tsv": "\t"}
# What a spreadsheet would evaluate as a formula. Leading apostrophes count too, so that escaping is reversible.
FORMULA = r"^'*(\s*[=+\-@]|[\t\r])"
NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def validate_table_path(path: PathLike, *, overwrite: bool, sources: Any = ()) -> Path:
    """Apply `validate_output_path` to a table, whose suffix must name a format. Call it before the work."""
    if Path(path).suffix.lower() not in (".parquet", *DELIMITERS):
        raise InputError(f"A table's path must end in .parquet, .csv or .tsv, got {path}.")
    return validate_output_path(path, overwrite=overwrite, sources=sources)


def add_node_columns(
    table: pa.Table, rows: np.ndarray, node_ids: np.ndarray, schema: Schema | None
) -> pa.Table:
    """Prepend to `table` the ids of `rows`, and before them their types if `schema` has several."""
    table = table.add_column(0, "id", pa.array(node_ids[rows]))
    if schema and schema.has_node_types:
        return table.add_column(0, "type", pa.array(schema.types).take(schema.get_type_indices(rows)))
    return table


def write_table(path: Path, chunks: Iterable[pa.Table], *, overwrite: bool = False) -> None:
    """Write one or more `chunks` with the same columns to a validated `path`, atomically. Floats are exact.

    Parquet keeps text as it is. In CSV and TSV, text that a spreadsheet would evaluate gains a leading apostrophe.
    """
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        if delimiter := DELIMITERS.get(path.suffix.lower()):
            _write_text(chunks, temporary_path, delimiter)
        else:
            _write_parquet(chunks, temporary_path)


def _write_parquet(chunks: Iterable[pa.Table], path: Path) -> None:
    chunks = iter(chunks)
    first = next(chunks)
    schema, chunks = first.schema, chain(iter([first]), chunks)
    del first
    # Floats neither repeat nor compress.
    non_float_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    options = {
        "use_dictionary": False,
        "compression": dict.fromkeys(non_float_columns, "zstd") or None,
        "write_statistics": non_float_columns,
    }
    with pyarrow.parquet.ParquetWriter(path, schema, **options) as writer:
        for chunk in chunks:
            writer.write_table(chunk)


def _write_text(chunks: Iterable[pa.Table], path: Path, delimiter: str) -> None:
    escaped_count = 0

    def escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
        nonlocal escaped_count
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type not in (pa.string(), pa.large_string()):
            return column
        is_formula = pc.and_not(*(pc.match_substring_regex(column, p) for p in (FORMULA, NEGATIVE_NUMBER)))
        escaped_count += pc.sum(is_formula, min_count=0).as_py()
        return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)

    def format_batch(batch: pa.RecordBatch) -> pa.Buffer:
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(
            batch, text, pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        )
        return text.getvalue()

    with path.open("wb") as file, ThreadPoolExecutor(pa.cpu_count()) as pool:
        for chunk in chunks:
            if not file.tell():
                # Arrow would quote every name.
                names = escape_formulas(pa.array(chunk.column_names)).to_pylist()
                names = [
                    name if name.isidentifier() else '"' + name.replace('"', '""') + '"' for name in names
                ]
                file.write(f"{delimiter.join(names)}\n".encode())
            safe = pa.table(list(map(escape_formulas, chunk.columns)), chunk.column_names)
            file.writelines(pool.map(format_batch, safe.to_batches(max(TEXT_VALUES // safe.num_columns, 1))))
    if escaped_count:
        log.warning(
            "%s id(s) or names gained a leading apostrophe, so that a spreadsheet does not evaluate them as formulas. "
            "Parquet keeps all text exact.",
            f"{escaped_count:,}",
        )
