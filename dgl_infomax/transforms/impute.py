"""Feature imputation for DGI, SUGRL and GGD on a heterogeneous graph in which only some node types have features.

Zero rows would make all nodes of a type identical, so that a permutation within the type would corrupt nothing.
Such a node gets the mean features of its neighbors, and every node also gets its positional encoding.
"""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.transforms.positional_encoding import WIDTH
from dgl_infomax.utils.device import CPU
from dgl_infomax.utils.tensors import from_scipy

ENCODING_SCALE = 0.7  # the norm of a row's positional encoding, relative to that of a typical feature row


def find_featureless_nodes(inputs: GraphData) -> np.ndarray | None:
    """Return the (N,) mask of the nodes whose type has no features, or None if it would select all nodes or none."""
    schema, x = inputs.graph_schema, inputs.features
    if not schema.has_node_types or inputs.is_featureless:
        return None

    def is_zero(rows: slice) -> bool:
        """Inspect the values, because the caller may have passed other features than the schema describes."""
        if x.is_sparse_csr:
            return bool(x.crow_indices()[rows.start] == x.crow_indices()[rows.stop])
        return not any(chunk.numpy().any() for chunk in x[rows].split(2**12))

    mask = np.repeat([is_zero(schema.rows_of(name)) for name in schema.types], np.diff(schema.starts))
    return mask if mask.any() and not mask.all() else None


def impute_features(
    x: FeatureMatrix,
    featureless_mask: np.ndarray | None,
    encoding: torch.Tensor | None,
    inputs: GraphData,
    propagator: Propagator,
) -> FeatureMatrix:
    """Return the (N, F) features `x` with the rows in `featureless_mask` imputed and `encoding` (N, W) appended."""
    x, adjacency = x.to(CPU), inputs.undirected
    table: Any = x.numpy() if isinstance(x, torch.Tensor) else _to_scipy(x)
    mask = np.zeros(len(x), bool) if featureless_mask is None else featureless_mask
    sample = table[np.flatnonzero(~mask)[:: len(x) // 2**12 + 1]]
    scale = ENCODING_SCALE * float(np.sqrt((sample * sample).sum() / sample.shape[0]) or 1)
    stays_sparse = isinstance(x, SparseMatrix) and x.shape[1] > 2 * WIDTH

    def impute_chunk(nodes: Any) -> Any:
        edges, weights = adjacency.get_in_edges(nodes)
        values = torch.from_numpy(mask[nodes][edges.rows] & ~mask[edges.indices]).float()
        mean = _to_scipy(
            SparseMatrix(edges, values if weights is None else values * weights).normalize_rows(1)
        ).copy()
        mean.eliminate_zeros()
        imputed = table[nodes] + mean @ table
        appended = torch.empty(imputed.shape[0], 0) if encoding is None else scale * encoding[nodes].cpu()
        if stays_sparse:
            return scipy.sparse.hstack([imputed, scipy.sparse.csr_array(appended)], "csr")
        imputed = imputed.toarray() if isinstance(x, SparseMatrix) else imputed
        return torch.cat([torch.from_numpy(imputed), appended], 1).to(propagator.device)

    chunks = adjacency.split_nodes(None, 2**13)
    if stays_sparse:
        return SparseMatrix.from_tensor(from_scipy(scipy.sparse.vstack(list(map(impute_chunk, chunks)))))
    return propagator.materialize(propagator.map_nodes(impute_chunk, chunks))


def _to_scipy(x: SparseMatrix) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(
        (x.values.numpy(), x.pattern.indices.numpy(), x.pattern.indptr.numpy()), x.shape
    )
