"""Modularity, and communities by Leiden on edges that are weighted by the similarity of their embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from graspologic_native import leiden_csr
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

from dgl_infomax.clustering.kmeans import Projection
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.progress import create_progress_bar

SIMILARITY_SCALE = 3.0  # Leiden sees an edge's weight times exp(SIMILARITY_SCALE × cosine)
MAX_EDGES = 1 << 24  # Leiden runs on a sample of a graph that has more stored edges
MIN_EDGES_PER_NODE = 8  # of the sample, even if that exceeds MAX_EDGES
MIN_COMMUNITY_SIZE = 10
CHUNK_EDGES = 1 << 18


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The subgraph that `nodes` induce in a CSC graph, whose arrays may be memory maps. Its node i is `nodes[i]`."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None
    nodes: np.ndarray

    def iter_edges(self, progress: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield chunks of sources, targets and float64 weights. An undirected edge occurs in both directions."""
        local_indices = np.full(len(self.indptr) - 1, -1, np.int32)
        local_indices[self.nodes] = np.arange(len(self.nodes))
        spans = list(iter_slices(len(self.indices), CHUNK_EDGES))
        for span in create_progress_bar(
            spans, enabled=progress, desc="reading edges", unit=" chunks", delay=2
        ):
            first, last = self.indptr.searchsorted([span.start, span.stop - 1], "right") - 1
            degrees = np.diff(self.indptr[first : last + 2].clip(span.start, span.stop))
            sources, targets = (
                local_indices[self.indices[span]],
                local_indices[first : last + 1].repeat(degrees),
            )
            mask = (sources >= 0) & (targets >= 0)
            weights = np.ones(len(mask)) if self.weights is None else self.weights[span].astype(float)
            yield sources[mask], targets[mask], weights[mask]


def compute_modularity(graph: Subgraph, assignments: np.ndarray, progress: bool = False) -> float | None:
    """Return the modularity of `assignments`, or None without edges. If directed, it is Leicht and Newman's (2008)."""
    out_weights, in_weights = np.zeros((2, assignments.max() + 1))
    internal_weight = 0.0
    for sources, targets, weights in graph.iter_edges(progress):
        source_clusters, target_clusters = assignments[sources], assignments[targets]
        internal_weight += weights[source_clusters == target_clusters].sum()
        np.add.at(out_weights, source_clusters, weights)
        np.add.at(in_weights, target_clusters, weights)
    total = out_weights.sum()
    return float(internal_weight / total - (out_weights / total) @ (in_weights / total)) if total else None


def find_communities(
    h: Any, rows: np.ndarray, graph: Subgraph, seed: int, progress: bool
) -> np.ndarray | None:
    """Return the community of each node of `graph`, whose embeddings are `h[rows]`, or None if most are isolated."""
    seed %= 2**32
    x = Projection.fit(h, rows, seed).map_chunks(np.asarray, progress)
    adjacency = _sample_similarity_graph(graph, x, seed, progress)
    if 2 * np.count_nonzero(np.diff(adjacency.indptr)) <= len(rows):
        return None
    indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32, copy=False)
    _, by_node = leiden_csr(indptr, indices, adjacency.data, len(rows), iterations=2, seed=seed)
    return _merge_small_communities(np.fromiter(map(by_node.get, range(len(rows))), np.int64), x)


def _sample_similarity_graph(graph: Subgraph, x: np.ndarray, seed: int, progress: bool) -> Any:
    """Return the symmetric matrix of the edges of `graph`, weighted by the similarity of the unit rows `x`.

    Beyond `MAX_EDGES`, edge (u, v) is sampled in proportion to 1 / degree(u) + 1 / degree(v), which estimates its
    effective resistance, and its weight is divided by that probability.
    """
    degrees = np.zeros(len(x))
    for sources, targets, _ in graph.iter_edges(progress):
        np.add.at(degrees, np.concatenate([sources, targets]), 1.0)
    sample_size = max(MAX_EDGES, MIN_EDGES_PER_NODE * len(x))
    rates = sample_size / len(x) / degrees.clip(min=1) if degrees.sum() > 2 * sample_size else np.ones(len(x))
    random = np.random.default_rng(seed)
    chunks = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
    for sources, targets, weights in graph.iter_edges(progress):
        probabilities = np.minimum(rates[sources] + rates[targets], 1)
        mask = random.random(len(weights)) < probabilities
        sources, targets, weights = sources[mask], targets[mask], (weights / probabilities)[mask]
        chunks.append(
            (sources, targets, weights * np.exp(SIMILARITY_SCALE * np.vecdot(x[sources], x[targets])))
        )
    sources, targets, weights = map(np.concatenate, zip(*chunks, strict=True))
    chunks.clear()
    matrix = scipy.sparse.csr_array((weights, (targets, sources)), (len(x), len(x)))
    return matrix + matrix.T


def _merge_small_communities(communities: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Merge each small community into the other one whose mean of `x` is nearest.

    Leiden never joins two components, so each isolated node or pair would otherwise be a cluster. A community is
    small if it is one node, or has under `MIN_COMMUNITY_SIZE` nodes and under a tenth of the largest one's.
    """
    sizes = np.bincount(communities)
    max_size = float(sizes.max())
    is_large = sizes >= min(max(max_size / 10, 2.0), float(MIN_COMMUNITY_SIZE), max_size)
    if is_large.all():
        return communities
    membership = scipy.sparse.csr_array((np.ones(len(x), np.float32), communities, np.arange(len(x) + 1)))
    means, merged = normalize(membership.T @ x), is_large.cumsum() - 1
    merged[~is_large] = pairwise_distances_argmin(means[~is_large], means[is_large])
    return merged[communities]
