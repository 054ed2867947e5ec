"""k-means on embeddings that are first smoothed over their own nearest-neighbor graph.

Plain k-means prefers round clusters of equal size, so it splits a large, diffuse class and merges small ones.
Smoothing contracts each well-connected region toward one point. It does not read the source graph, so it does not
assume that adjacent nodes are similar.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.progress import create_progress_bar

SAMPLE_ROWS = 8_192  # or 20 per cluster, if that is more
MAX_SAMPLE_VALUES = 1 << 26  # limits the sample of very wide rows
MIN_COMPONENTS, MAX_COMPONENTS = 40, 256  # between these, one per cluster
NEIGHBOR_COUNT = 15
BANDWIDTH_NEIGHBOR = 5  # the distance to this neighbor scales a row's Gaussian kernel
WALK_LENGTH = 256
MIN_VARIANCE_RATIO = 0.85  # of the variance that smoothed clusters explain, to that of plain ones
SHRINKAGE = 1.0  # of the discriminant's covariance, as a multiple of its mean variance
CANDIDATE_COUNTS = (*range(2, 33), 40, 48, 64, 80, 100)
SILHOUETTE_ROWS = 2_048
MAX_PLUSPLUS_CLUSTERS = 1_000  # k-means++ takes time that grows with the square of their number
MAX_WORK = 1 << 26  # there are up to 10 starts, and fewer if values × clusters × starts would exceed this
CHUNK_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Projection:
    """The `rows` of the dense, memory-mapped or CSR matrix `h`, on the leading singular vectors of a sample."""

    h: Any
    rows: np.ndarray  # (n,)
    basis: np.ndarray  # (D, d)
    sample_indices: np.ndarray  # (s,) into `rows`
    sample: np.ndarray  # (s, d) L2-normalized

    @classmethod
    def fit(cls, h: Any, rows: np.ndarray, seed: int, cluster_count: int = 1) -> "Projection":
        size = max(min(SAMPLE_ROWS, MAX_SAMPLE_VALUES // h.shape[1]), 20 * cluster_count)
        indices = np.sort(np.random.default_rng(seed).choice(len(rows), min(size, len(rows)), replace=False))
        x = _gather_normalized(h, rows[indices])
        width = min(max(cluster_count, MIN_COMPONENTS), MAX_COMPONENTS, *x.shape)
        basis = randomized_svd(x, width, n_iter=3, random_state=seed)[2].T
        return cls(h, rows, basis, indices, normalize(x @ basis))

    def map_chunks(
        self, function: Callable[[np.ndarray], np.ndarray], progress: bool, output_width: int = 1
    ) -> np.ndarray:
        """Concatenate `function` of each chunk of projected rows, for which it allocates `output_width` columns."""
        spans = list(iter_slices(len(self.rows), CHUNK_VALUES // max(self.h.shape[1], output_width)))
        bar = create_progress_bar(spans, enabled=progress, desc="projecting", unit=" chunks", delay=2)
        chunks = (_gather_normalized(self.h, self.rows[span]) @ self.basis for span in bar)
        return np.concatenate([function(normalize(chunk)) for chunk in chunks])


def cluster_rows(
    h: Any, rows: np.ndarray, count: int | None, seed: int, progress: bool = False
) -> np.ndarray:
    """Return the cluster of each of `rows` of the (N, D) matrix `h`. If `count` is None, the silhouette selects it."""
    seed %= 2**32
    projection = Projection.fit(h, rows, seed, count or 1)
    x = projection.sample
    count = count or _select_count(x, seed)
    kmeans = _fit_kmeans(x, count, seed)
    if len(x) < 2 * NEIGHBOR_COUNT * count:  # smoothing would merge clusters the size of a neighborhood
        return projection.map_chunks(lambda chunk: kmeans.predict(chunk.astype(float)), progress, count)
    labels = _fit_kmeans(smooth_over_neighbors(x), count, seed).labels_
    # If the classes overlap, the walks mix them, and only small outlying groups remain distinct.
    if _compute_explained_variance(x, labels) < MIN_VARIANCE_RATIO * _compute_explained_variance(
        x, kmeans.labels_
    ):
        labels = kmeans.labels_
    weight, bias = _fit_discriminant(x, labels)
    assignments = projection.map_chunks(lambda chunk: (chunk @ weight + bias).argmax(1), progress, count)
    # A cluster that the discriminant never predicts keeps its sampled members.
    is_lost = np.bincount(assignments, minlength=count)[labels] == 0
    assignments[projection.sample_indices[is_lost]] = labels[is_lost]
    return assignments


def smooth_over_neighbors(x: np.ndarray) -> np.ndarray:
    """Return (P + P² + ... + P^WALK_LENGTH) x with L2-normalized rows. P is the random walk on the kNN graph."""
    search = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT + 1, algorithm="brute")
    distances, neighbors = search.fit(x).kneighbors(x)
    weights = np.exp(-(distances**2) / (distances[:, [BANDWIDTH_NEIGHBOR]] ** 2 + 1e-6)).astype(np.float32)
    offsets = np.arange(len(x) + 1) * neighbors.shape[1]
    adjacency = scipy.sparse.csr_array((weights.ravel(), neighbors.ravel(), offsets), (len(x), len(x)))
    transition = normalize(adjacency + adjacency.T, "l1")
    total = np.zeros_like(x)
    for _ in range(WALK_LENGTH):
        x = transition @ x
        total += x
    return normalize(total)


def _select_count(x: np.ndarray, seed: int) -> int:
    """Return the one of `CANDIDATE_COUNTS` whose clusters of `x` have the best silhouette, or 1 if none applies."""
    x = np.random.default_rng(seed).permutation(x)[:SILHOUETTE_ROWS]
    distances = pairwise_distances(x)
    limit = min(len(x) - 1, len(np.unique(x.round(4), axis=0)))

    def compute_silhouette(count: int) -> float:
        labels = _fit_kmeans(x, count, seed, max_starts=2).labels_
        return silhouette_score(distances, labels, metric="precomputed")

    return max((count for count in CANDIDATE_COUNTS if count <= limit), key=compute_silhouette, default=1)


def _fit_kmeans(x: np.ndarray, count: int, seed: int, max_starts: int = 10) -> KMeans:
    init, max_iter = ("k-means++", 100) if count <= MAX_PLUSPLUS_CLUSTERS else ("random", 10)
    start_count = min(max(MAX_WORK // (x.size * count), 1), max_starts)
    kmeans = KMeans(count, init=init, n_init=start_count, max_iter=max_iter, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # about duplicate rows
        # Smoothed rows of one region may differ by less than a float32 distance resolves.
        return kmeans.fit(x.astype(float))


def _compute_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (K, d) mean of the rows `x` in each cluster of `labels`."""
    return normalize(np.eye(labels.max() + 1)[labels].T, "l1") @ x


def _compute_explained_variance(x: np.ndarray, labels: np.ndarray) -> float:
    return _compute_means(x, labels)[labels].var(0).sum()


def _fit_discriminant(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (d, K) weight and the (K,) bias of linear discriminant analysis from the rows `x` to `labels`.

    scikit-learn's has no floor on the variance, so it fails if the rows of each cluster are identical.
    """
    means = _compute_means(x, labels)
    residuals = x - means[labels]
    covariance = residuals.T @ residuals / len(x)
    covariance += (SHRINKAGE * covariance.diagonal().mean() + 1e-8) * np.eye(len(covariance))
    weight = np.linalg.solve(covariance, means.T)
    with np.errstate(divide="ignore"):  # an empty cluster gets -inf
        return weight, np.log(np.bincount(labels)) - np.vecdot(means, weight.T) / 2


def _gather_normalized(h: Any, rows: np.ndarray) -> Any:
    x = h[rows].astype(np.float32, copy=False)
    if not np.isfinite(x.data if scipy.sparse.issparse(x) else x).all():
        raise InputError("The embeddings must be finite, got NaN or infinity. Embed again.")
    return normalize(x, copy=False)
