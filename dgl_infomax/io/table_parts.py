"""Concatenate the part files of a directory or glob pattern into one table."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.json

from dgl_infomax.errors import InputError, format_items
from dgl_infomax.io.table_reader import TableReader


def concatenate_parts(source: Path, paths: list[Path], parts: list[TableReader]) -> TableReader:
    """Return the table `source`, whose nonempty files `paths` were opened as `parts`."""
    if parts[0].names is None:
        _validate_text_parts(source, paths, parts)
    else:
        parts = _unify_parts(parts)
    root = source if source.is_dir() else Path(os.path.commonpath([path.parent for path in paths]))
    parts = _add_partition_columns(parts, [path.relative_to(root).parts[:-1] for path in paths])
    return replace(parts[0], name=str(source), read=lambda: chain.from_iterable(p.read() for p in parts))


def _validate_text_parts(source: Path, paths: list[Path], parts: list[TableReader]) -> None:
    stems = [re.sub(r"[\da-f-]{8,}|\d+", "", path.name) for path in paths]
    for stem, part in zip(stems, parts, strict=True):
        # Parts share a header or a file name pattern. Otherwise the directory may hold unrelated tables.
        is_related = not source.is_dir() or stem == stems[0] or part.head[0] == parts[0].head[0]
        if not is_related or part.names or len(part.head[0]) != len(parts[0].head[0]):
            raise _create_mismatch_error(part, parts[0])


def _create_mismatch_error(part: TableReader, first_part: TableReader) -> InputError:
    actual, expected = (format_items(table.names or table.head[0], limit=10) for table in (part, first_part))
    return InputError(
        f"{part.name} does not start as {first_part.name} does: expected {expected}, got {actual}. "
        "Select the parts of one table with a pattern such as 'part*.csv'."
    )


def _unify_parts(parts: list[TableReader]) -> list[TableReader]:
    """Return `parts` with the same column order and promoted types, and without an index that they repeat."""
    range_names = {name for part in parts for name in part.ranges}
    dropped = set()
    for name in range_names:
        values = [part.ranges.get(name) for part in parts]
        bounds = sorted(sorted((indices[0], indices[-1])) for indices in values if indices)
        is_missing = any(name not in (part.names or ()) for part in parts)
        if is_missing or any(left[1] >= right[0] for left, right in pairwise(bounds)):
            dropped.add(name)
    names = [name for name in parts[0].names or () if name not in dropped]
    schemas = [dict(zip(part.names or (), part.types, strict=True)) for part in parts]
    for part, schema in zip(parts, schemas, strict=True):
        if schema.keys() - dropped != set(names):
            raise _create_mismatch_error(part, parts[0])
    types = [_promote_types(parts[0].name, name, {schema[name] for schema in schemas}) for name in names]

    def read(part: TableReader) -> Iterator[list[pa.Array]]:
        for batch in part.read():
            columns = dict(zip(part.names or (), batch, strict=True))
            yield [columns[name].cast(dtype) for name, dtype in zip(names, types, strict=True)]

    return [TableReader(part.name, partial(read, part), names, types=types) for part in parts]


def _promote_types(table_name: str, column_name: str, types: set[pa.DataType]) -> pa.DataType:
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": dtype}) for dtype in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if any(map(pa.types.is_nested, types)):
        raise InputError(
            f"{table_name} and the other parts have the types {format_items(sorted(map(str, types)))} in the column "
            f"{column_name!r}; expected one type. Write all parts with the same schema."
        )
    return pa.string()


def _add_partition_columns(parts: list[TableReader], directories: list[tuple[str, ...]]) -> list[TableReader]:
    """Append a text column for each Hive partition key in the parts' `directories`, such as `region=east`."""
    partitions = [dict(unquote(name).split("=", 1) for name in names if "=" in name) for names in directories]
    keys = dict.fromkeys(name for partition in partitions for name in partition)
    if not (names := [name for name in keys if name not in (parts[0].names or parts[0].head[0])]):
        return parts
    # The header of text parts is the first row that they all share.
    has_header = parts[0].names is None and all(part.head[0] == parts[0].head[0] for part in parts)
    if has_header and len(parts) == 1:
        return parts

    def read(part: TableReader, partition: dict[str, str]) -> Iterator[list[pa.Array]]:
        values = [None if (v := partition.get(name)) == "__HIVE_DEFAULT_PARTITION__" else v for name in names]
        if has_header:
            yield [pa.array([cell]) for cell in (*part.head[0], *names)]
        for batch in part.iter_batches(int(has_header)):
            cells = [pa.scalar(value if part.names else value or "", pa.string()) for value in values]
            yield [*batch, *(pa.repeat(cell, len(batch[0])) for cell in cells)]

    first = parts[0]
    if first.names:
        first = replace(first, names=[*first.names, *names], types=first.types + [pa.string()] * len(names))
    return [replace(first, read=partial(read, *pair)) for pair in zip(parts, partitions, strict=True)]
