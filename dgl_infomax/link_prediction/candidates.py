"""Candidate retrieval: the nodes that the decoder reranks for a query."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array

from dgl_infomax.link_prediction.pair_features import PairFeatures
from dgl_infomax.link_prediction.sparse_rows import (
    CHUNK_ENTRIES,
    replace_values,
    select_largest,
    split_by_cost,
)
from dgl_infomax.search import exact
from dgl_infomax.search.backends import select_backend
from dgl_infomax.utils.chunks import map_in_threads

MIN_CANDIDATES = 40  # from each retrieval method


def retrieve_candidates(
    features: PairFeatures,
    queries: np.ndarray,
    k: int,
    search_filter: exact.SearchFilter,
    device: torch.device,
    use_embeddings: bool = True,
) -> Iterator[tuple[np.ndarray, csr_array]]:
    """Yield consecutive chunks of `queries`, each with an (n, N) matrix that is nonzero at its candidates.

    They are the best nodes by inner product if `use_embeddings`, by paths of length 2 and 3, and by degree.
    A query has at least `k` if `search_filter` allows as many, and none is adjacent to it.
    """
    adjacency, similarity, among = features.adjacency, features.similarity, search_filter.among
    count, node_count = min(max(2 * k, MIN_CANDIDATES), len(among)), adjacency.shape[0]
    is_allowed = np.zeros(node_count, bool)
    is_allowed[among.start : among.stop] = True
    by_degree = among.start + np.argsort(-features.degrees[is_allowed], kind="stable")
    path_counts = adjacency @ features.degrees + similarity @ features.degrees
    costs = 4 * count + (path_counts + features.degrees * np.diff(similarity.indptr).max()).clip(
        max=node_count
    )

    def build_matrix(rows: np.ndarray, indices: np.ndarray, columns: np.ndarray) -> csr_array:
        return csr_array((np.ones(len(indices), np.float32), (indices, columns)), (len(rows), node_count))

    def retrieve_by_structure(chunk: tuple[np.ndarray, csr_array]) -> tuple[np.ndarray, csr_array]:
        rows, nearest = chunk
        neighbors = adjacency[rows]
        excluded = (neighbors + build_matrix(rows, *search_filter.find_excluded(rows))).astype(bool)
        excluded_counts = np.diff(excluded.indptr)

        def select_allowed(scores: csr_array, limit: int) -> csr_array:
            scores.data *= is_allowed[scores.indices]
            scores.eliminate_zeros()
            scores = select_largest(scores, limit + excluded_counts)
            return select_largest(scores - scores.multiply(excluded), limit)

        lengths = (k + excluded_counts).clip(max=len(among))
        popular = by_degree[np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)]
        popular = build_matrix(rows, np.arange(len(rows)).repeat(lengths), popular)
        weighted = replace_values(neighbors, np.sqrt(features.inverse_degrees[neighbors.indices]))
        paths = features.multiply_by_adjacency(weighted), similarity[rows] @ adjacency, weighted @ similarity
        popular = select_allowed(replace_values(popular, features.degrees[popular.indices] + 1), k)
        return rows, sum((select_allowed(scores, count) for scores in (nearest, *paths)), popular)

    for block in np.array_split(queries, 1 + len(queries) * count // CHUNK_ENTRIES) if len(queries) else []:
        results = [exact.SearchResult(block, *np.zeros((2, len(block), 0), np.int64))]
        if use_embeddings:
            inner_product, backend = search_filter._replace(cosine=False), select_backend(device)
            results = list(
                exact.search(features.embeddings.numpy(), block, count, inner_product, backend=backend)
            )
        for rows, columns, scores in results:
            is_found = scores > -np.inf
            nearest = build_matrix(rows, is_found.nonzero()[0], columns[is_found])
            chunks = [(rows[span], nearest[span]) for span in split_by_cost(costs[rows])]
            yield from map_in_threads(retrieve_by_structure, chunks)
