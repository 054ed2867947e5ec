"""Cora, CiteSeer and PubMed, in the files of Yang, Cohen and Salakhutdinov (2016)."""

import collections
import pickle
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import create_split
from dgl_infomax.utils.read_errors import ReadContext, wrap_read_errors

PARTS = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
_VALIDATION_NODES = 500


class _PickledCSRMatrix:
    """A placeholder for a pickled CSR matrix, whose fields are checked before SciPy's C code sees them."""

    def to_dense(self) -> np.ndarray:
        fields = vars(self)
        matrix = scipy.sparse.csr_array(
            (fields["data"], fields["indices"], fields["indptr"]), fields["_shape"]
        )
        matrix.check_format()
        return matrix.toarray()


def _create_numeric_dtype(code: Any, *flags: Any) -> np.dtype:
    if (dtype := np.dtype(code, copy=True)).kind not in "biuf":
        raise pickle.UnpicklingError(f"it has an array of {dtype}; expected numbers")
    return dtype


class RestrictedUnpickler(pickle.Unpickler):
    """Builds numeric arrays, CSR matrices and dicts of lists, and nothing else."""

    def load(self) -> Any:
        try:
            return super().load()
        except (TypeError, AttributeError) as error:  # from the calls that the pickle makes
            raise ValueError(error) from error

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "dtype"): _create_numeric_dtype,
            (
                "numpy",
                "ndarray",
            ): object(),  # only an argument of `_reconstruct`; a call could create object arrays
            ("numpy", "_reconstruct"): lambda *_: np.empty(0),
            ("scipy", "csr_matrix"): _PickledCSRMatrix,
            ("collections", "defaultdict"): collections.defaultdict,
            ("builtins", "list"): list,
            ("__builtin__", "list"): list,
            # Python 3 writes bytes this way under protocol 2.
            ("_codecs", "encode"): str.encode,
        }
        # NumPy and SciPy have renamed their inner modules since the files were written.
        constructor = allowed.get((module.partition(".")[0], name))
        if constructor is None:
            raise pickle.UnpicklingError(
                f"it references {module}.{name}, which a dataset's file must not call"
            )
        return constructor


def _read_part(path: Path) -> Any:
    with wrap_read_errors(path), path.open("rb") as file:
        if path.suffix == ".index":
            return np.array(file.read().split(), np.int64)
        part = RestrictedUnpickler(file, encoding="latin1").load()
        part = part.to_dense() if isinstance(part, _PickledCSRMatrix) else part
        if path.suffix == ".graph":
            is_valid = (
                isinstance(part, dict)
                and all(isinstance(neighbors, list) for neighbors in part.values())
                and all(isinstance(node, int | np.integer) for node in chain(part, *part.values()))
            )
        else:
            is_valid = isinstance(part, np.ndarray) and part.ndim == 2 and part.dtype.kind in "biuf"
        if not is_valid:
            expected = "a dict of neighbor lists" if path.suffix == ".graph" else "a numeric matrix"
            raise ValueError(f"expected {expected}, got another {type(part).__name__}")
        return part


def read_planetoid(context: ReadContext) -> Dataset:
    """Read `context.files`, in the order of PARTS. Ids that the test index skips have no features or label."""
    y, allx, ally, tx, ty, adjacency_lists, test = map(_read_part, context.files)
    with wrap_read_errors(context.files[0].parent):
        num_nodes = len(adjacency_lists)
        features = np.zeros((num_nodes, allx.shape[1]), np.float32)
        labels = np.full(num_nodes, -1)
        features[: len(allx)], labels[: len(allx)] = allx, ally.argmax(1)
        features[test], labels[test] = tx, ty.argmax(1)
        sources = np.repeat(list(adjacency_lists), [len(neighbors) for neighbors in adjacency_lists.values()])
        targets = np.fromiter(chain.from_iterable(adjacency_lists.values()), np.int64)
        csc = CSCGraph.from_edges(sources, targets, num_nodes, directed=context.directed)
    valid = np.arange(len(y), min(len(y) + _VALIDATION_NODES, len(allx)))
    return Dataset(
        context.name,
        csc,
        torch.from_numpy(features),
        np.arange(num_nodes),
        torch.from_numpy(labels),
        create_split("public", np.arange(len(y)), valid, np.sort(test)),
    )
