"""A table as batches of Arrow columns, and its construction from a DataFrame or from Arrow data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dgl_infomax.io.csv import EmptyTableError
from dgl_infomax.preprocessing.parsing import cast_to_text
from dgl_infomax.utils.read_errors import wrap_read_errors

CORRUPT_FILE_HINT = (
    "If it is truncated or corrupt, copy it again. Otherwise correct its content or its extension."
)
HEAD_ROWS = 200
BATCH_ROWS = 2**18
MAX_COLUMN_BYTES = 2**30  # per batch, because `pa.string()` has 32-bit offsets


@dataclass(frozen=True)
class TableReader:
    """A table that can be read repeatedly. Text has the type `pa.string()`, and all batches have the same types."""

    name: str
    read: Callable[[], Iterable[list[pa.Array]]]  # yields all rows, as batches of columns
    names: list[str] | None = None  # if the format names the columns
    preamble: list[list[str]] = field(default_factory=list)  # the titles and comments before the first row
    delimiter: str = ","
    index: str | None = None  # the id column, if the format declares one
    types: list[pa.DataType] = field(default_factory=list)  # if the format has a schema
    ranges: dict[str, range] = field(default_factory=dict)  # the columns generated from a pandas RangeIndex

    @cached_property
    def head(self) -> list[list[str]]:
        """The first `HEAD_ROWS` rows as text, possibly starting with a header."""
        batches = ([cast_to_text(c[:HEAD_ROWS]).to_pylist() for c in batch] for batch in self.iter_batches())
        rows = list(islice(chain.from_iterable(zip(*batch, strict=True) for batch in batches), HEAD_ROWS))
        if not rows:
            raise EmptyTableError(f"{self.name} has no rows. Export it again.")
        return [[cell.lstrip("\ufeff") for cell in row] for row in rows]

    @property
    def comments(self) -> str:
        """The text of `preamble`."""
        return " ".join(cell for row in self.preamble for cell in row)

    def iter_batches(self, start: int = 0) -> Iterator[list[pa.Array]]:
        """Yield the rows from `head[start]` on, without the repeated headers of concatenated files."""
        header = self.head[start - 1] if start else []
        with wrap_read_errors(self.name, CORRUPT_FILE_HINT):
            for batch in self.read():
                batch, start = [column[start:] for column in batch], max(start - len(batch[0]), 0)
                if header and not header[-1].isdecimal() and pc.any(pc.equal(batch[-1], header[-1])).as_py():
                    is_name = [
                        pc.equal(pc.utf8_ltrim(column, "\ufeff"), name)
                        for column, name in zip(batch, header, strict=True)
                    ]
                    batch = [column.filter(~np.all(is_name, axis=0)) for column in batch]
                if len(batch[0]):
                    yield batch


def open_frame(frame: Any, keep_row_numbers: bool = True) -> TableReader:
    """Open a pandas DataFrame or Series, or a Polars or Arrow table.

    A pandas index becomes the first columns. An unnamed integer index does so only with `keep_row_numbers`.
    """
    if not isinstance(frame, pd.DataFrame | pd.Series):
        return open_arrow_table("the DataFrame", pa.table(frame))
    frame, index = pd.DataFrame(frame), frame.index
    # Unnamed integers may be ids or the row numbers of a filtered frame, so they must match the nodes.
    is_row_numbers = index.nlevels == 1 and index.name is None and index.dtype.kind in "iu"
    levels = {str(name or "index"): index.get_level_values(i) for i, name in enumerate(index.names)}
    index_columns = [item for item in levels.items() if item[0] not in frame.columns]
    columns = [*(index_columns if keep_row_numbers or not is_row_numbers else ()), *frame.items()]
    table = pa.table([convert_series(column) for _, column in columns], [str(name) for name, _ in columns])
    id_column = None if is_row_numbers or index.nlevels > 1 else next(iter(levels))
    return replace(open_frame(table), index=id_column)


def convert_series(column: Any) -> pa.Array:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        if "extension" not in str((array := pa.array(column, from_pandas=True)).type):
            return array
    # Mixed types, intervals and periods are converted to text, as in a CSV file.
    return pa.array(list(map(str, column)), mask=np.asarray(column.isna()))


def open_arrow_table(name: str, table: pa.Table) -> TableReader:
    return open_batches(name, table.schema, len(table), partial(table.to_batches, BATCH_ROWS))


def open_batches(
    name: str, schema: pa.Schema, row_count: int, read_batches: Callable[[], Iterable[pa.RecordBatch]]
) -> TableReader:
    # pandas stores a RangeIndex as metadata, which is stale once Arrow has filtered or partitioned the rows.
    ranges = {
        index_name: values
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict)
        and (index_name := str(index["name"] or "index")) not in schema.names
        and len(values := range(index["start"], index["stop"], index["step"])) == row_count
    }

    def read() -> Iterator[list[pa.Array]]:
        offset = 0
        for batch in read_batches():
            rows = np.arange(offset, offset := offset + len(batch))
            indexes = [pa.array(values.start + values.step * rows) for values in ranges.values()]
            yield from _split_batch([*map(_decode_column, batch.columns), *indexes])

    (empty_batch,) = _split_batch([_decode_column(pa.nulls(0, dtype)) for dtype in schema.types])
    types = [*(column.type for column in empty_batch), *(pa.int64() for _ in ranges)]
    return TableReader(name, read, [*schema.names, *ranges], types=types, ranges=ranges)


def _decode_column(column: pa.Array) -> pa.Array:
    """Return `column` without dictionary encoding, and with UUIDs and string views as text."""
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_dictionary(column.type):
        values = _decode_column(column.dictionary)
        return (values.cast(pa.large_string()) if values.type == pa.string() else values).take(column.indices)
    return column.cast(pa.large_string()) if str(column.type) == "string_view" else column


def _split_batch(columns: list[pa.Array]) -> Iterator[list[pa.Array]]:
    """Yield `columns` with `pa.string()` in place of `pa.large_string()`, in as many batches as that takes."""
    is_large = [column.type == pa.large_string() and column.nbytes > MAX_COLUMN_BYTES for column in columns]
    if any(is_large) and (middle := len(columns[0]) // 2):
        yield from _split_batch([column[:middle] for column in columns])
        yield from _split_batch([column[middle:] for column in columns])
    else:  # a slice retains its parent's offsets until it is copied
        yield [pa.concat_arrays([c]).cast(pa.string()) if c.type == pa.large_string() else c for c in columns]
