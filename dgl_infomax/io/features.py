"""Read node features in any format, and encode them as a tensor."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import scipy.sparse
import torch

from dgl_infomax.data.matrices import CHUNK_VALUES, find_non_finite_row
from dgl_infomax.errors import InputError, Message, Option, format_items
from dgl_infomax.io.arrays import ARRAY_SUFFIXES, read_array
from dgl_infomax.io.ids import find_unknown_ids, validate_id_spelling, validate_ids
from dgl_infomax.io.json_features import FeatureLists, encode_feature_ids, read_feature_lists, stack_vectors
from dgl_infomax.io.node_table import NodeTable, read_node_table
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.table_reader import CORRUPT_FILE_HINT
from dgl_infomax.io.tables import get_format_suffix, get_source_name, is_json_document, open_bytes, open_table
from dgl_infomax.preprocessing.column_encoder import Preprocessing, apply_columns, fit_columns
from dgl_infomax.preprocessing.parsing import cast_to_text, combine_chunks
from dgl_infomax.utils.chunks import iter_slices, write_rows
from dgl_infomax.utils.read_errors import wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor, from_scipy

log = logging.getLogger(__name__)

_DESCRIPTIONS = {
    "table": "a table of features",
    "feature ids": "JSON lists of feature ids",
    "matrix": "a matrix of features",
    "structural": "no features",
    "edge attributes": str(Option("edge_attributes")),
    "typed": "features for several node types",
}


@dataclass(frozen=True)
class RawMatrix:
    """Features that are used unchanged, with the rows in the order of the node ids."""

    name: str
    values: Any  # (R, F) tensor, NumPy array or SciPy array


def read_features(source: Any, node_ids: pa.Array, options: FileOptions) -> NodeTable | RawMatrix:
    """Read `source`, a path, DataFrame or array. `node_ids` are the ids that occur in the edges."""
    if isinstance(source, NodeTable):
        return source
    if get_format_suffix(source) in ARRAY_SUFFIXES:
        values, name = read_array(source), get_source_name(source)
        if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or 0 in values.shape:
            raise InputError(
                f"{name} holds {values.dtype} of shape {values.shape}; expected a row of numbers per node."
            )
        return RawMatrix(name, values if values.ndim == 2 else values.reshape(-1, 1))
    table: NodeTable
    if is_json_document(source):
        table = read_feature_lists(source)
    else:
        table = _read_word2vec(source) or read_node_table(open_table(source), node_ids, options, "features")
    if len(missing_ids := find_unknown_ids(node_ids, table.ids)):
        validate_id_spelling(find_unknown_ids(table.ids, node_ids), missing_ids, table.name)
        if 2 * (len(node_ids) - len(missing_ids)) < min(len(node_ids), len(table.ids)):
            raise InputError(
                f"{table.name} has no row for the nodes {format_items(missing_ids)}, so its ids, "
                f"{format_items(table.ids)}, may be the wrong column. Specify {Option('id_column')}."
            )
        log.warning(
            "%s: %d nodes have no row, and count as missing values: %s",
            *(table.name, len(missing_ids), format_items(missing_ids)),
        )
    return table


def _read_word2vec(source: Any) -> NodeTable | None:
    """Read `source` if it is word2vec text: a line `N D`, then N lines with an id and D numbers."""
    if not isinstance(source, Path) or not source.is_file():
        return None
    with wrap_read_errors(source, CORRUPT_FILE_HINT):
        start = re.match(rb"(?:\xef\xbb\xbf)?(\d+) (\d+) ?\r?\n([^\r\n]+)", open_bytes(source).read(2**20))
        if not start or not len(start[3].split()) - 1 == (width := int(start[2])) > 1:
            return None
        names = [f"column {index + 1}" for index in range(len(start[3].split(b" ")))]
        types = dict.fromkeys(names, pa.float64()) | {names[0]: pa.string()}
        table = pyarrow.csv.read_csv(
            open_bytes(source),
            pyarrow.csv.ReadOptions(skip_rows=1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types),
        )
        if len(table) != int(start[1]):
            raise ValueError(f"the first line declares {int(start[1]):,} vectors, got {len(table):,}")
    columns = {name: combine_chunks(table[name]) for name in names[: width + 1]}
    return NodeTable(str(source), validate_ids(columns[names[0]], source), columns, names[0], False, " ")


def merge_tables(tables: list[NodeTable]) -> NodeTable:
    """Join `tables` that have the same rows. Columns of the same name are merged unless their values conflict."""
    columns = dict(tables[0].columns)
    for table_number, table in enumerate(tables[1:], 2):
        for name in table.value_columns:
            column = table.columns[name]
            if name in columns:
                old, new = cast_to_text(columns[name]), cast_to_text(column)
                agrees = np.any([pc.equal(old, ""), pc.equal(new, ""), pc.equal(old, new)], axis=0)
                if name != tables[0].id_column and agrees.all():
                    column = pc.if_else(pc.equal(old, ""), new, old)
                else:
                    name = f"{name} (table {table_number})"
            columns[name] = column
    delimiter = tables[0].delimiter if len({table.delimiter for table in tables}) == 1 else ";"
    name = " and ".join(table.name for table in tables)
    return replace(tables[0], name=name, columns=columns, delimiter=delimiter)


def encode_features(
    features: NodeTable | RawMatrix,
    excluded: dict[str, str],
    fitted: Preprocessing | None,
    options: FileOptions,
    directory: Path,
) -> tuple[torch.Tensor | None, Preprocessing]:
    """Return the N rows of `features` as (N, F) float32, or None if no column is usable, and the preprocessing.

    `excluded` maps the columns to drop to the reason. `fitted` is the preprocessing of a trained model, or None
    to fit one. A dense matrix is written to `directory`.
    """
    if isinstance(features, FeatureLists) and (vectors := stack_vectors(features)) is not None:
        features = RawMatrix(features.name, vectors)
    if isinstance(features, RawMatrix):
        validate_feature_kind(fitted, "matrix")
        return _convert_matrix(features, directory), fitted or {}
    if isinstance(features, FeatureLists):
        validate_feature_kind(fitted, "feature ids")
        return encode_feature_ids(features, fitted)
    if fitted and fitted.get("kind") == "table":
        return apply_columns(features, fitted["columns"], excluded, options), fitted
    values, preprocessing = fit_columns(features, excluded, options)
    if values is not None:
        validate_feature_kind(fitted, "table")
    return values, preprocessing


def validate_feature_kind(fitted: Preprocessing | None, kind: str) -> None:
    """Raise `InputError` if `kind` differs from that of `fitted`, which is empty for a matrix."""
    if fitted and (trained := fitted.get("kind", "matrix")) != kind:
        raise InputError(
            f"The model was trained with {_DESCRIPTIONS.get(trained, trained)}, and this graph comes with "
            f"{_DESCRIPTIONS[kind]}. Pass the same kind of features, or train a model on this graph."
        )
    if fitted == {} and kind != "matrix":
        log.warning(
            Message(
                f"The model was trained with a bare matrix, and this graph comes with {_DESCRIPTIONS[kind]}. "
                "The embeddings are valid only if that matrix was encoded in the same way."
            )
        )


def _convert_matrix(matrix: RawMatrix, directory: Path) -> torch.Tensor:
    values = matrix.values
    if scipy.sparse.issparse(values):
        values = from_scipy(values)
    elif isinstance(values, np.ndarray):
        # Copy, because the user may modify or delete the file while it is memory-mapped.
        chunks = (values[span] for span in iter_slices(len(values), CHUNK_VALUES // values.shape[1]))
        with np.errstate(over="ignore"):
            values = as_tensor(write_rows(directory / "features.npy", chunks, values.shape[1]))
    if (row := find_non_finite_row(values)) is not None:
        raise InputError(
            f"{matrix.name} holds NaN or infinity, first in row {row}; expected finite values. "
            "Impute them, or pass the features as a table, which may have empty cells."
        )
    return values
