"""Read edges from an array: pairs of ids, or an adjacency matrix."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.arrays import MATRIX_MARKET_SUFFIXES, read_array
from dgl_infomax.io.edge_list import EdgeSource, read_edge_list
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.table_reader import BATCH_ROWS, TableReader
from dgl_infomax.io.tables import get_format_suffix, read_prefix
from dgl_infomax.utils.chunks import iter_slices

log = logging.getLogger(__name__)


def read_edge_array(path: Path, options: FileOptions, scratch: Path, progress: bool) -> EdgeSource:
    if (array := read_array(path)).ndim == 2 and 2 in array.shape and isinstance(array, np.ndarray):
        return read_edge_list(_open_pairs(path, array), options, scratch, progress)
    return _read_matrix(path, array, options)


def _open_pairs(path: Path, pairs: np.ndarray) -> TableReader:
    """Open `pairs`, of shape (E, 2) or (2, E), as a table."""
    if pairs.shape == (2, 2) and pairs[0, 1] != pairs[1, 0]:
        raise InputError(f"{path} is 2×2, so its edges may be its rows or its columns. Save them as CSV.")
    endpoints, dtype = pairs.T if pairs.shape[1] == 2 else pairs, pairs.dtype.newbyteorder("=")

    def read() -> Iterator[list[pa.Array]]:
        for span in iter_slices(endpoints.shape[1], BATCH_ROWS):
            yield [as_ids(ids[span].astype(dtype), path) for ids in endpoints]

    return TableReader(str(path), read, ["column 1", "column 2"])


def _read_matrix(path: Path, matrix: Any, options: FileOptions) -> EdgeSource:
    """Entry (i, j) is an edge from i to j, unless it is 0 or NaN. Rows and columns may be different node types."""
    types = options.endpoint_types
    is_valid_shape = matrix.ndim == 2 and (types[0] != types[1] or matrix.shape[0] == matrix.shape[1])
    if not is_valid_shape or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}; expected a real square matrix, or pairs of ids of "
            f"shape (E, 2) or (2, E). If rows and columns are different node types, specify {Option('types')}."
        )
    first_id = int(get_format_suffix(path) in MATRIX_MARKET_SUFFIXES)
    weighted = Option("weighted", True)
    if first_id and options.use_weights and " pattern " in read_prefix(path)[:50].lower():
        raise InputError(f"{path} is a pattern matrix, so it has no weights. Omit {weighted}.")
    entries = scipy.sparse.coo_array(matrix)
    if np.isinf(entries.data).any():
        raise InputError(f"{path} has infinite entries; expected 0 or NaN for no edge. Replace them.")
    if (is_nan := np.isnan(entries.data)).any():
        log.warning("%s: its %d NaN entries are read as no edge", path, is_nan.sum())
        entries.data = np.where(is_nan, 0, entries.data)
    entries.eliminate_zeros()
    weights = entries.data.astype(np.float64) if options.use_weights else None
    if weights is not None and (weights < 0).any():
        raise InputError(f"{path} has the weight {weights.min():g}; expected weights >= 0. Correct it.")
    ids = [as_ids(np.arange(size) + first_id, path) for size in matrix.shape]
    return EdgeSource(
        dict(zip(types, ids, strict=True)),
        lambda rows: [(0, rows[types[0]][entries.row], rows[types[1]][entries.col], weights)],
        lists_all_nodes=True,
    )
