"""A graph, its features and its labels in one `.npz` file, in either of two layouts.

Shchur et al. (2018): CSR matrices `adj_*` and `attr_*` (or a dense `attr_matrix`), and `labels`.
Platonov et al. (2023): `edges` (E, 2), `node_features`, `node_labels`, and masks for several splits.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import Dataset, Split
from dgl_infomax.data.external_sort import EdgeChunk, build_csc_graph
from dgl_infomax.data.splits import create_split
from dgl_infomax.datasets.archive import NpzMember, list_array_names
from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.read_errors import ReadContext, wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor, from_scipy

MAX_COLUMNS = 2**24
_MASKS = ("train_masks", "val_masks", "test_masks")
_HINT = "Save or download it again."


def is_bundle(path: Path) -> bool:
    """Return whether `path` has one of the two layouts, unlike a SciPy sparse matrix or any other file."""
    if not zipfile.is_zipfile(path):
        return False
    with wrap_read_errors(path, _HINT):
        return bool(list_array_names(path) & {"adj_indptr", "edges"})


def read_bundle(context: ReadContext, weighted: bool = False) -> Dataset:
    """Read the file of `context`, with edge weights if `weighted`. Missing features have zero columns."""
    path = context.files[0]
    with wrap_read_errors(path, _HINT):
        names = list_array_names(path)
        features = _read_features(context, names)
        if "adj_indptr" in names:
            adjacency = _read_csr_matrix(path, "adj").tocoo()
            if adjacency.shape[0] != adjacency.shape[1]:
                raise ValueError(f"adj_shape is {adjacency.shape}, which is not square")
            num_nodes = adjacency.shape[0]
            edges: Iterator[EdgeChunk] = iter(
                [(adjacency.row, adjacency.col, adjacency.data if weighted else None)]
            )
        elif weighted:
            raise InputError(f"{path} has no edge weights. Omit {Option('weighted', True)}.")
        else:
            num_nodes = NpzMember(path, "node_features").shape[0]
            edges = ((*endpoints, None) for endpoints in NpzMember(path, "edges").pairs(axis=1))
        if features is None:
            features = torch.empty(num_nodes, 0)
        if len(features) != num_nodes:
            raise ValueError(f"it has {num_nodes:,} nodes but {len(features):,} rows of features")
        csc = build_csc_graph(edges, num_nodes, context.directory, directed=context.directed)
        data = Dataset(context.name, csc, features, np.arange(num_nodes))
        for key in {"labels", "node_labels"} & names:
            labels, class_names = _encode_labels(NpzMember(path, key).read(), num_nodes)
            data = replace(data, labels=labels, class_names=class_names)
            # The second layout's authors score their two-class graphs by ROC-AUC.
            if key == "node_labels" and len(class_names or ()) == 2:
                data = replace(data, metric="roc-auc")
        return replace(data, split=_read_split(path, num_nodes)) if names.issuperset(_MASKS) else data


def read_dense_bundle(context: ReadContext) -> Dataset:
    data = read_bundle(context)
    return replace(data, features=data.features.to_dense())


def _read_csr_matrix(path: Path, prefix: str) -> scipy.sparse.csr_array:
    values, indices, indptr = (
        NpzMember(path, f"{prefix}_{part}").read().ravel() for part in ("data", "indices", "indptr")
    )
    rows, columns = NpzMember(path, f"{prefix}_shape").read_shape()
    if rows != len(indptr) - 1 or columns > max(rows, MAX_COLUMNS):
        raise ValueError(
            f"{prefix}_shape declares {rows:,} × {columns:,}, but it holds {len(indptr) - 1:,} rows, "
            f"and the limit is {MAX_COLUMNS:,} columns"
        )
    matrix = scipy.sparse.csr_array((values, indices, indptr), (rows, columns))
    matrix.check_format()
    return matrix


def _read_features(context: ReadContext, names: set[str]) -> torch.Tensor | None:
    if "attr_indptr" in names:
        return from_scipy(_read_csr_matrix(context.files[0], "attr"))
    for key in {"attr_matrix", "node_features"} & names:
        return as_tensor(NpzMember(context.files[0], key).features(context))
    return None


def _encode_labels(values: np.ndarray, num_nodes: int) -> tuple[torch.Tensor, list[str] | None]:
    """Return `values` as class indices from 0, and the class names. Negative numbers and NaN are unlabeled."""
    if values.shape[:1] != (num_nodes,) or values.ndim > 2:
        raise ValueError(f"it has {num_nodes:,} nodes but labels of shape {values.shape}")
    if values.size > num_nodes:
        return torch.from_numpy(values.astype(np.float32)), None
    values = values.ravel()
    is_labeled = values >= 0 if values.dtype.kind in "if" else np.ones(num_nodes, bool)
    labels = np.full(num_nodes, -1)
    classes, labels[is_labeled] = np.unique(values[is_labeled], return_inverse=True)
    return torch.from_numpy(labels), classes.astype(str).tolist()


def _read_split(path: Path, num_nodes: int) -> Split:
    masks = [np.atleast_2d(NpzMember(path, key).read()) for key in _MASKS]
    if any(mask.shape[1:] != (num_nodes,) for mask in masks):
        raise ValueError(f"each of its masks must have {num_nodes:,} entries, one for each node")
    return create_split(f"published, first of {len(masks[0])}", *(np.flatnonzero(mask[0]) for mask in masks))
