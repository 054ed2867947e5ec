"""Reddit and PPI (Hamilton, Ying and Leskovec, 2017), in the files that DGL publishes."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.external_sort import EdgeChunk, build_csc_graph
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import create_split
from dgl_infomax.datasets.archive import NpzMember
from dgl_infomax.utils.read_errors import ReadContext, wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor

REDDIT_FILES = ("reddit_graph.npz", "reddit_data.npz")
PPI_FILES = tuple(
    f"{part}_{name}"
    for part in ("train", "valid", "test")
    for name in ("graph.json", "feats.npy", "labels.npy", "graph_id.npy")
)


def read_reddit(context: ReadContext) -> Dataset:
    graph_file, node_file = context.files
    with wrap_read_errors(node_file):
        features = NpzMember(node_file, "feature").features(context)
        labels, parts = (
            NpzMember(node_file, key).read().reshape(len(features)) for key in ("label", "node_types")
        )
    with wrap_read_errors(graph_file):
        edges = context.track_progress(_iter_sparse_edges(graph_file), "edges")
        csc = build_csc_graph(edges, len(features), context.directory, directed=context.directed)
    return Dataset(
        context.name,
        csc,
        as_tensor(features),
        np.arange(len(features)),
        torch.from_numpy(labels.astype(np.int64)),
        create_split("official", *(np.flatnonzero(parts == part) for part in (1, 2, 3))),
    )


def _iter_sparse_edges(path: Path) -> Iterator[EdgeChunk]:
    """Yield the entries of the `scipy.sparse.save_npz` file `path`. COO, the published format, is streamed."""
    if NpzMember(path, "format").read().astype(str) == "coo":
        for rows, columns in zip(
            NpzMember(path, "row").values(), NpzMember(path, "col").values(), strict=True
        ):
            yield rows, columns, None
    else:
        matrix = scipy.sparse.load_npz(path).tocoo()
        yield matrix.row, matrix.col, None


def read_ppi(context: ReadContext) -> Dataset:
    """Return the disjoint union of the training, validation and test graphs, in that order."""
    parts = [_read_ppi_part(context.files[i : i + 4]) for i in (0, 4, 8)]
    starts = np.cumsum([0, *(len(features) for _, features, _, _ in parts)])
    with wrap_read_errors(context.files[0].parent):
        edges = np.concatenate([part[0] + start for part, start in zip(parts, starts, strict=False)])
        features, labels, graph_ids = (np.concatenate([part[i] for part in parts]) for i in (1, 2, 3))
    return Dataset(
        context.name,
        CSCGraph.from_edges(edges[:, 0], edges[:, 1], len(features)),
        torch.from_numpy(features.astype(np.float32)),
        np.arange(len(features)),
        torch.from_numpy(labels.astype(np.float32)),
        create_split("official", *np.split(np.arange(len(features)), starts[1:3])),
        "micro-f1",
        graph_ids=np.unique(graph_ids, return_inverse=True)[1],
    )


def _read_ppi_part(files: list[Path]) -> tuple[np.ndarray, ...]:
    """Return the edges (E, 2), features, labels and graph ids in the four `files` of one split."""
    arrays = []
    for path in files[1:]:
        with wrap_read_errors(path):
            arrays.append(np.lib.format.open_memmap(path, "r"))
            if not arrays[-1].ndim or len(arrays[-1]) != len(arrays[0]):
                raise ValueError(
                    f"its shape is {arrays[-1].shape}, and that of {files[1].name} is {arrays[0].shape}"
                )
    with wrap_read_errors(files[0]):
        match json.loads(files[0].read_bytes()):
            case {"links": list(links)} if all(isinstance(link, dict) for link in links):
                edges = np.array([(link["source"], link["target"]) for link in links])
            case _:
                raise KeyError("list of links")
        edges = edges.reshape(-1, 2) if links else np.empty((0, 2), np.int64)
        graph_ids = arrays[-1][edges]
    return edges[graph_ids[:, 0] == graph_ids[:, 1]], *arrays
