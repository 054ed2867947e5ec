"""The neighbors of each node as NumPy arrays, so that a search can exclude them without importing torch."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgl_infomax.utils.csr import select_rows

EDGE_FILES = ("edge_offsets.npy", "edge_ends.npy")


class NeighborIndex(NamedTuple):
    """The neighbors of row v, in either direction, are `indices[offsets[v]:offsets[v + 1]]`."""

    offsets: np.ndarray  # (N + 1,)
    indices: np.ndarray  # (E,)

    @classmethod
    def from_graph(cls, graph: Any) -> "NeighborIndex":
        """Index the undirected edges of `graph`, which is anything that `as_csc_graph` accepts."""
        from dgl_infomax.data.convert import as_csc_graph

        csc = as_csc_graph(graph)
        return cls(csc.indptr.numpy(), csc.indices.numpy())

    def save(self, run_directory: Path) -> None:
        for name, array in zip(EDGE_FILES, (self.offsets, self.indices.astype(np.int32)), strict=True):
            np.save(run_directory / name, array)

    def get_edges(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges of `rows`, as indices into `rows` and the rows of the neighbors."""
        offsets, entries = select_rows(self.offsets, rows)
        return np.arange(len(rows)).repeat(np.diff(offsets)), self.indices[entries]

    def get_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> Any:
        """Return the boolean sparse adjacency submatrix of `rows` and `columns`."""
        import scipy.sparse

        shape = (len(self.offsets) - 1,) * 2
        matrix = scipy.sparse.csr_array((np.ones(len(self.indices), bool), self.indices, self.offsets), shape)
        return matrix[rows][:, columns]

    def restrict_to_rows(self, rows: np.ndarray) -> "NeighborIndex":
        """Return the index of the subgraph that `rows` induce, whose node i is `rows[i]`."""
        matrix = self.get_submatrix(rows, rows)
        return NeighborIndex(matrix.indptr, matrix.indices)
