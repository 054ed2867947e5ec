"""Row-wise operations on SciPy CSR matrices, in chunks of bounded memory."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import iter_slices, map_in_threads

CHUNK_ENTRIES, CHUNK_PAIRS = 2**21, 2**14


def build_adjacency(edges: NeighborIndex) -> csr_array:
    """Return the (N, N) float32 adjacency matrix of `edges`, with sorted rows."""
    dtype, node_count = np.int32 if len(edges.indices) < 2**31 else np.int64, len(edges.offsets) - 1
    arrays = np.ones(len(edges.indices), np.float32), edges.indices.astype(dtype), edges.offsets.astype(dtype)
    matrix = csr_array(arrays, (node_count, node_count))
    matrix.check_format()  # the arrays may come from a file
    matrix.sort_indices()
    return matrix


def replace_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix with the entries `values` that shares the sparsity pattern of `matrix`."""
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def count_entries(matrix: csr_array, rows: np.ndarray) -> np.ndarray:
    """Return the (n,) int64 lengths of the `rows` of `matrix`."""
    return (matrix.indptr[rows + 1] - matrix.indptr[rows]).astype(np.int64)


def split_by_cost(costs: np.ndarray) -> list[slice]:
    """Return consecutive slices of the (n,) `costs` that each sum to about `CHUNK_ENTRIES`."""
    boundaries = np.flatnonzero(np.diff(costs.cumsum(dtype=np.float64) // CHUNK_ENTRIES)) + 1
    return [slice(*bounds) for bounds in pairwise([0, *boundaries.tolist(), len(costs)])]


def reduce_rows(matrix: csr_array, values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
    """Reduce `values`, one for each entry of `matrix`, within each row by `operation`. An empty row gives 0."""
    result, rows = np.zeros(matrix.shape[0], np.float32), np.flatnonzero(np.diff(matrix.indptr))
    result[rows] = operation.reduceat(values, matrix.indptr[rows])
    return result


def intersect_rows(matrix: csr_array, rows: np.ndarray, other: csr_array) -> tuple[csr_array, np.ndarray]:
    """Return the entries of `matrix[rows]` that the (n, N) `other` has too, and the values of `other` there.

    Each run of equal `rows` is scattered into a dense table once, so that the time depends on `other` alone.
    """
    is_start, width = np.diff(rows, prepend=-1) != 0, matrix.shape[1]
    starts, height = np.flatnonzero(is_start), max(CHUNK_ENTRIES // width, 1)
    distinct, offsets = matrix[rows[starts]], np.arange(len(starts)) % height * width
    keys = offsets.repeat(np.diff(distinct.indptr)) + distinct.indices
    queries = offsets[is_start.cumsum() - 1].repeat(np.diff(other.indptr))
    queries += other.indices
    table, values = (
        np.zeros(min(height, len(starts)) * width, matrix.dtype),
        np.empty(other.nnz, matrix.dtype),
    )
    key_spans = pairwise([*distinct.indptr[:-1:height].tolist(), distinct.nnz])
    query_spans = pairwise([*other.indptr[starts[::height]].tolist(), other.nnz])
    for (start, stop), (query_start, query_stop) in zip(key_spans, query_spans, strict=True):
        table[keys[start:stop]] = distinct.data[start:stop]
        table.take(queries[query_start:query_stop], out=values[query_start:query_stop], mode="wrap")
        table[keys[start:stop]] = 0
    entries = np.flatnonzero(values != 0)
    indptr = entries.searchsorted(other.indptr).astype(other.indptr.dtype)
    return csr_array((values[entries], other.indices[entries], indptr), other.shape), other.data[entries]


def group_pairs(pairs: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Orient and sort the (2, n) `pairs` of rows with the (N,) `lengths`, so that `intersect_rows` reads few entries.

    Yields:
        Chunks of bounded memory: indices into `pairs`, and those pairs, with the row that more of them share first.
    """
    _, indices, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    costs = 2 * lengths[pairs] / counts[indices] + lengths[pairs[::-1]]
    pairs = np.where(costs[0] <= costs[1], pairs, pairs[::-1])
    order = pairs[0].argsort(kind="stable")
    for span in split_by_cost(costs.min(0)[order]):
        yield order[span], pairs[:, order[span]]


def select_largest(matrix: csr_array, counts: int | np.ndarray) -> csr_array:
    """Return `matrix` with only the `counts` largest entries of each row, sorted by column."""
    kept = np.minimum(lengths := np.diff(matrix.indptr), counts)
    indptr, rows = np.pad(kept.cumsum(), (1, 0)).astype(matrix.indptr.dtype), np.flatnonzero(kept < lengths)
    positions = np.arange(indptr[-1]) - indptr[:-1].repeat(kept)  # within each row
    bounds = (x[rows].tolist() for x in (matrix.indptr, matrix.indptr[1:], indptr, kept))
    for start, stop, offset, count in zip(*bounds, strict=True):
        positions[offset : offset + count] = matrix.data[start:stop].argpartition(-count)[-count:]
    positions += matrix.indptr[:-1].repeat(kept)
    result = csr_array((matrix.data[positions], matrix.indices[positions], indptr), matrix.shape)
    result.sort_indices()
    return result


def map_pairs(
    score: Callable[[np.ndarray, np.ndarray], np.ndarray], sources: Any, targets: Any, node_count: int
) -> np.ndarray:
    """Return the float32 `score` of the broadcast row indices `sources` and `targets`, computed in chunks."""
    sources, targets = np.broadcast_arrays(np.asarray(sources), np.asarray(targets))

    def score_chunk(span: slice) -> None:
        rows = np.stack([sources.flat[span], targets.flat[span]])
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= node_count:
            raise InputError(
                f"Expected integer row indices from 0 to {node_count - 1}, "
                f"got {rows.dtype} values from {rows.min()} to {rows.max()}."
            )
        scores.reshape(-1)[span] = score(*rows.astype(np.int64))

    scores = np.empty(sources.shape, np.float32)
    list(map_in_threads(score_chunk, iter_slices(scores.size, CHUNK_PAIRS)))
    return scores
