"""Third-party embedders of a graph's structure. `pip install ".[embedders]"` installs all but NetMF.

Each function takes a symmetric (N, N) adjacency matrix and returns (N, D) embeddings and the seconds that the
tool spent on them. Building the tool's graph object is not counted.
"""

import os
import time

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import eigsh
from sklearn.utils.extmath import randomized_svd

type TimedEmbeddings = tuple[np.ndarray, float]

MAX_NETMF_NODES = 25_000  # it factorizes a dense (N, N) matrix


def embed_with_cleora(adjacency: scipy.sparse.csr_array, seed: int) -> TimedEmbeddings:
    """pycleora with its defaults: 256 columns, and 40 rounds of averaging and whitening."""
    import pycleora

    lines = (f"{a} {b}" for a, b in _list_edges(adjacency))
    graph = pycleora.SparseMatrix.from_iterator(lines, "complex::reflexive::node")
    start = time.perf_counter()
    h = pycleora.embed(graph, seed=seed)
    return _reorder_rows(h, graph.entity_ids, adjacency), time.perf_counter() - start


def embed_with_deepwalk(adjacency: scipy.sparse.csr_array, seed: int) -> TimedEmbeddings:
    """fastnode2vec on gensim with p = q = 1: 128 columns, 10 walks of 40 steps a node, and a window of 5."""
    import fastnode2vec

    graph = fastnode2vec.Graph(_list_edges(adjacency), directed=False, weighted=False, verbose=False)
    workers = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    start = time.perf_counter()
    model = fastnode2vec.Node2Vec(graph, dim=128, walk_length=40, window=5, workers=workers, seed=seed)
    model.train(epochs=10, verbose=False)
    return _reorder_rows(model.wv.vectors, model.wv.index_to_key, adjacency), time.perf_counter() - start


def embed_with_prone(adjacency: scipy.sparse.csr_array, seed: int) -> TimedEmbeddings:
    """nodevectors' ProNE with 128 columns, as in its paper."""
    import nodevectors

    np.random.seed(seed)
    start = time.perf_counter()
    h = nodevectors.ProNE(128, verbose=False).fit_transform(scipy.sparse.csr_matrix(adjacency))
    return np.nan_to_num(h).astype(np.float32), time.perf_counter() - start


def embed_with_netmf(adjacency: scipy.sparse.csr_array, seed: int) -> TimedEmbeddings:
    """NetMF for large windows (Qiu et al. 2018, Algorithm 4), written here from the paper.

    The settings are the paper's for BlogCatalog: a window of 10, 256 eigenpairs, one negative sample, and 128 columns.
    """
    window, rank, columns = 10, 256, 128
    if (node_count := adjacency.shape[0]) > MAX_NETMF_NODES:
        raise ValueError(f"NetMF supports at most {MAX_NETMF_NODES:,} nodes, got {node_count:,}.")
    start = time.perf_counter()
    degrees = adjacency.sum(1)
    scaling = scipy.sparse.diags_array(np.where(degrees > 0, degrees, np.inf) ** -0.5)
    eigenvalues, eigenvectors = eigsh(scaling @ adjacency @ scaling, rank, which="LA", rng=seed)
    filtered = np.mean([eigenvalues**power for power in range(1, window + 1)], 0).clip(min=0)
    factor = (scaling @ eigenvectors * np.sqrt(degrees.sum() * filtered)).astype(np.float32)
    matrix = factor @ factor.T
    np.log(matrix.clip(min=1, out=matrix), out=matrix)
    left_vectors, singular_values, _ = randomized_svd(matrix, columns, n_oversamples=64, random_state=seed)
    return left_vectors * np.sqrt(singular_values), time.perf_counter() - start


TOOLS = {
    "Cleora": embed_with_cleora,
    "DeepWalk": embed_with_deepwalk,
    "NetMF": embed_with_netmf,
    "ProNE": embed_with_prone,
}


def _list_edges(adjacency: scipy.sparse.csr_array) -> list[tuple[int, int]]:
    upper = scipy.sparse.triu(adjacency, format="coo")
    return list(zip(upper.row.tolist(), upper.col.tolist(), strict=True))


def _reorder_rows(h: np.ndarray, nodes: list, adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """Return `h`, whose rows are `nodes`, in node order. Isolated nodes get zeros."""
    ordered = np.zeros((adjacency.shape[0], h.shape[1]), np.float32)
    ordered[np.array(nodes, np.int64)] = h
    return ordered
