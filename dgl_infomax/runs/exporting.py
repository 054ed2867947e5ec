"""Writing a run's ids and embeddings as a table, as JSON lines or in word2vec's text format."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.frames import get_dimension_names
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.runs.run import Run
from dgl_infomax.runs.tables import DELIMITERS, add_node_columns, write_table
from dgl_infomax.utils.filesystem import PathLike, require_space, validate_output_path, write_atomically
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

CHUNK_VALUES = 1 << 23
TRANSPOSED_ROWS = 256
_WORD2VEC_SUFFIXES = (".txt", ".vec", ".emb", ".w2v")
_SUFFIXES = (".parquet", *DELIMITERS, ".jsonl", *_WORD2VEC_SUFFIXES)
_WHITESPACE = r"^$|[\s\p{Z}\v\x1c-\x1f\x{85}]"  # all that `str.split` splits at, or an empty id


def export(
    run: Run | PathLike,
    path: PathLike,
    *,
    vector_column: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write the ids and the embeddings of a run, atomically and in chunks. Floats are exact.

    Args:
        run: A `Run` or its directory. With several node types, each row starts with its `type`.
        path: A table (`.parquet`, `.csv` or `.tsv`), JSON lines (`.jsonl`), or word2vec text (`.txt`, `.vec`, `.emb`
            or `.w2v`). In CSV and TSV, an id that a spreadsheet would evaluate as a formula gets a leading
            apostrophe. In word2vec text, whitespace in an id becomes `_`, and a type is the prefix `TYPE:`.
        vector_column: The name of one column that holds each vector, in place of a column per dimension.
            JSON lines always have one, by default `embedding`.
        overwrite: Whether an existing file may be replaced. A source of the run never is.
        progress: Whether to report progress on stderr.

    Returns:
        The absolute `path`.
    """
    run, suffix = run if isinstance(run, Run) else Run(run), Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"An export's path must end in one of {', '.join(_SUFFIXES)}, got {path}.")
    if vector_column is not None and suffix in _WORD2VEC_SUFFIXES:
        raise InputError(f"{path} is word2vec text, which has no columns. Omit {Option('vector_column')}.")
    if not isinstance(vector_column, str | None) or vector_column in ("", "id", "type"):
        raise InputError(
            f"{Option('vector_column')} must be a name other than id and type, got {vector_column!r}."
        )
    path = validate_output_path(path, overwrite=overwrite, sources=run.sources)
    require_space(path.parent, run.embeddings.nbytes, path.name)
    chunks = _iter_chunks(run, progress)
    if suffix == ".jsonl" or suffix in _WORD2VEC_SUFFIXES:
        lines = (
            _iter_json(chunks, vector_column or "embedding")
            if suffix == ".jsonl"
            else _iter_word2vec(run, chunks)
        )
        with write_atomically(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(f"{line}\n".encode() for line in lines)
    else:
        tables = (_build_table(*chunk, vector_column, suffix in DELIMITERS) for chunk in chunks)
        write_table(path, tables, overwrite=overwrite)
    return path


def _iter_chunks(run: Run, progress: bool) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the types and ids of each chunk of rows, and their (n, D) embeddings."""
    h = run.embeddings
    size = max(CHUNK_VALUES // h.shape[1], 1)
    for start in create_progress_bar(
        range(0, len(h), size), enabled=progress, desc="export", unit=" chunks", delay=2
    ):
        rows = np.arange(start, min(start + size, len(h)))
        nodes = add_node_columns(pa.table({"row": rows}), rows, run.node_ids, run.schema)
        yield nodes.drop_columns("row"), h[start : start + size]


def _build_table(nodes: pa.Table, h: np.ndarray, vector_column: str | None, is_text: bool) -> pa.Table:
    if vector_column and is_text:  # as pgvector reads it
        return nodes.append_column(
            vector_column, pc.binary_join_element_wise("[", _format_rows(h, ","), "]", "")
        )
    if vector_column:
        values = np.asarray(h, np.float32).ravel()
        return nodes.append_column(vector_column, pa.FixedSizeListArray.from_arrays(values, h.shape[1]))
    # Transposing a few rows at a time stays in the cache, and so does a row length that is not a power of 2.
    columns = np.empty((h.shape[1], len(h) + 16), np.float32)[:, : len(h)]
    for row in range(0, len(h), TRANSPOSED_ROWS):
        columns[:, row : row + TRANSPOSED_ROWS] = h[row : row + TRANSPOSED_ROWS].T
    return pa.table([*nodes.columns, *columns], [*nodes.column_names, *get_dimension_names(h.shape[1])])


def _format_rows(h: np.ndarray, separator: str) -> pa.Array:
    """Return each row of `h` as text, with the fewest digits that preserve its float32 values."""
    values = pa.array(np.asarray(h, np.float32).ravel()).cast(pa.string())
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(0, h.size + 1, h.shape[1]), values), separator)


def _iter_json(chunks: Iterator[tuple[pa.Table, np.ndarray]], vector_column: str) -> Iterator[str]:
    for nodes, h in chunks:
        for node, vector in zip(nodes.to_pylist(), _format_rows(h, ", ").to_pylist(), strict=True):
            yield json.dumps(node | {vector_column: []}).removesuffix("]}") + vector + "]}"


def _iter_word2vec(run: Run, chunks: Iterator[tuple[pa.Table, np.ndarray]]) -> Iterator[str]:
    keys, schema = pa.array(run.node_ids).cast(pa.large_string()), run.graph_schema
    if schema.has_node_types:
        types, colon = (
            pa.array(schema.types, keys.type).take(schema.get_type_indices()),
            pa.scalar(":", keys.type),
        )
        keys = pc.binary_join_element_wise(types, keys, colon)
    if changed_count := pc.sum(pc.match_substring_regex(keys, _WHITESPACE)).as_py():
        keys = pc.replace_substring_regex(keys, _WHITESPACE, "_")
        log.warning(
            "whitespace became _ in %s id(s), since it separates word2vec's fields", f"{changed_count:,}"
        )
    if changed_count or schema.has_node_types:
        counts = keys.value_counts()
        if len(duplicates := counts.field("values").filter(pc.greater(counts.field("counts"), 1))):
            raise InputError(
                f"word2vec text would give several nodes the key {format_items(duplicates.to_pylist())}. "
                "Export to .jsonl or .parquet, which keep the ids exact."
            )
    yield "{} {}".format(*run.embeddings.shape)
    vectors = (vector for _, h in chunks for vector in _format_rows(h, " ").to_pylist())
    yield from map("{} {}".format, keys, vectors)
