"""The subgraph of a dataset that some of its nodes induce."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import create_split
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import (
    copy_if_small,
    iter_slices,
    map_in_threads,
    map_scratch_array,
    open_npy_appender,
    write_rows,
)
from dgl_infomax.utils.csr import select_rows
from dgl_infomax.utils.filesystem import create_temporary_directory
from dgl_infomax.utils.tensors import as_scipy, from_scipy

CHUNK_SIZE = 2**20


def induce_subgraph(data: Dataset, rows: torch.Tensor | np.ndarray) -> Dataset:
    """Return the subgraph of `data` that the distinct `rows` induce. Its row i is row `rows[i]` of `data`.

    Its large arrays are mapped from temporary files, so it needs no more memory than a mapped `data`.
    """
    rows, num_nodes = np.asarray(rows, np.int64), len(data.node_ids)
    new_rows = np.full(num_nodes, -1)
    is_in_range = (rows >= 0) & (rows < num_nodes)
    new_rows[rows[is_in_range]] = np.flatnonzero(is_in_range)
    if np.count_nonzero(new_rows >= 0) != len(rows):
        raise InputError(f"Expected distinct rows from 0 to {num_nodes - 1:,} for a subgraph.")
    with create_temporary_directory() as directory:
        csc = _induce_edges(data.csc, rows, new_rows, directory)
        features = _gather_features(data.features, rows, directory)
    if (split := data.split) is not None:
        parts = (new_rows[part.numpy()] for part in split.parts)
        split = create_split(split.name, *(part[part >= 0] for part in parts))
    return replace(
        data,
        topology=csc,
        features=features,
        node_ids=data.node_ids[rows],
        labels=None if data.labels is None else data.labels[torch.tensor(rows)],
        split=split,
        graph_ids=None if data.graph_ids is None else data.graph_ids[rows],
    )


def _induce_edges(csc: CSCGraph, rows: np.ndarray, new_rows: np.ndarray, directory: Path) -> CSCGraph:
    """Return the edges among `rows`. `new_rows` maps each node of `csc` to its index in `rows`, or to -1."""
    indptr, indices = csc.indptr.numpy(), csc.indices.numpy()
    is_sorted = (rows[:-1] < rows[1:]).all()

    def select_edges(bounds: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the new degrees of the rows within `bounds`, their new sources, and the old edge indices."""
        offsets, edges = select_rows(indptr, rows[slice(*bounds)])
        sources = new_rows[indices[edges]]
        selected = np.flatnonzero(sources >= 0)
        degrees = np.diff(selected.searchsorted(offsets))
        if not is_sorted:
            selected = selected[np.lexsort((sources[selected], np.arange(len(degrees)).repeat(degrees)))]
        return degrees, sources[selected], edges[selected]

    offsets = np.pad(np.diff(indptr)[rows].cumsum(), (1, 0))
    boundaries = np.unique([0, *offsets.searchsorted(np.arange(0, offsets[-1], CHUNK_SIZE)), len(rows)])
    names = [name for name in ("indices", "weights", "relations") if getattr(csc, name) is not None]
    arrays, degrees = {name: getattr(csc, name).numpy() for name in names}, [np.zeros(1, np.int64)]
    with ExitStack() as files:
        appenders = {
            name: files.enter_context(open_npy_appender(directory / f"{name}.npy", array.dtype))
            for name, array in arrays.items()
        }
        for chunk_degrees, sources, edges in map_in_threads(select_edges, pairwise(boundaries.tolist())):
            degrees.append(chunk_degrees)
            for name, append in appenders.items():
                append(sources if name == "indices" else arrays[name][edges])
    return CSCGraph(
        torch.from_numpy(np.concatenate(degrees).cumsum()),
        directed=csc.directed,
        schema=csc.schema and csc.schema.restrict_to_rows(rows),
        **{name: copy_if_small(map_scratch_array(directory / f"{name}.npy")) for name in names},
    )


def _gather_features(features: torch.Tensor, rows: np.ndarray, directory: Path) -> torch.Tensor:
    if features.is_sparse_csr:
        return from_scipy(as_scipy(features)[rows])
    width = features.shape[1]
    chunks = (features.numpy()[rows[span]] for span in iter_slices(len(rows), CHUNK_SIZE // width))
    return copy_if_small(write_rows(directory / "features.npy", chunks, width))
