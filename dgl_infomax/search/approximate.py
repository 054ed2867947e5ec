"""Approximate search with a Faiss index, which is tuned on the embeddings until it reaches the target recall."""

from collections.abc import Iterator

import faiss
import numpy as np

from dgl_infomax.search import exact
from dgl_infomax.search.backends import Backend
from dgl_infomax.search.exact import ProgressCallback, SearchFilter, SearchResult, compute_inverse_norms

TARGET_RECALL = 0.965  # above the documented 0.95 by more than the sampling error
SAMPLE_QUERIES = 700  # for tuning, and as many others for the reported recall
_EXPLAINED_VARIANCE = 0.95
_CHUNK_ROWS = 1 << 15
_CHUNK_CANDIDATES = 1 << 20


class ApproximateIndex:
    """An inverted file over the leading principal components of the (N, D) `h`, at 4 bits each.

    A query scans the `nprobe` nearest cells, and its `depth` best candidates are then scored exactly.
    """

    def __init__(
        self, h: np.ndarray, k: int, search_filter: SearchFilter, progress: ProgressCallback
    ) -> None:
        self.h, self.k, self.filter, self.depth = h, k, search_filter, k + 1
        self.keys = h[search_filter.among.start : search_filter.among.stop].astype(np.float32, copy=False)
        count, cell_count = len(self.keys), int(len(self.keys) ** 0.5)
        rows = np.random.default_rng(0).choice(count, min(count, 40 * cell_count + 8_192), replace=False)
        sample = self._scale(self.keys[np.sort(rows)])
        variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(sample.T, dtype=np.float32)))[::-1].cumsum()
        width = min(32 * (variances.searchsorted(_EXPLAINED_VARIANCE * variances[-1]) // 32 + 1), h.shape[1])
        metric = faiss.METRIC_L2 if search_filter.cosine else faiss.METRIC_INNER_PRODUCT
        self.index = faiss.index_factory(h.shape[1], f"PCAR{width},IVF{cell_count},PQ{width}x4fs", metric)
        self.cells = faiss.extract_index_ivf(self.index)
        self.index.train(sample)
        # The index subtracts the keys' mean from the queries too, which would reorder inner products.
        self.shift = 0 if search_filter.cosine else sample.mean(0)
        self.inverse_norms = np.empty(count, np.float32)
        for start in range(0, count, _CHUNK_ROWS):
            chunk = self.keys[start : start + _CHUNK_ROWS]
            self.inverse_norms[start : start + len(chunk)] = compute_inverse_norms(chunk)
            self.index.add(self._scale(chunk))
            progress(len(chunk) / count)

    def tune(self, queries: np.ndarray, progress: ProgressCallback) -> float | None:
        """Tune on a sample of `queries`. Return the recall on another, or None if exact search would be as fast."""
        sample = np.random.default_rng(1).choice(
            queries, min(len(queries), 2 * SAMPLE_QUERIES), replace=False
        )
        sample = sample[compute_inverse_norms(self.h[sample]) > 0]
        if len(sample) < SAMPLE_QUERIES:
            return None
        results = exact.search(self.h, sample, self.k, self.filter, progress)
        expected = np.concatenate([result.scores for result in results])
        thresholds = expected[:, -1:] - 1e-6 * np.abs(np.nan_to_num(expected[:, :1]))

        def measure_recall(half: int) -> float:
            """Any score that reaches the true k-th counts, since tied nodes are interchangeable."""
            scores = np.concatenate([result.scores for result in self._scan(sample[half::2])])
            return float(np.mean(scores >= thresholds[half::2]))

        self.depth = max_depth = 32 * (self.k + 1)
        while (recall := measure_recall(0)) < TARGET_RECALL + 0.005:
            # Scanning a row costs about as much as scoring it exactly.
            if self.cells.nprobe > self.cells.nlist / 3:
                return None
            self.cells.nprobe += max(self.cells.nprobe // (4 if recall > 0.8 else 1), 1)
        self.depth = 2 * (self.k + 1)
        while self.depth < max_depth and measure_recall(0) < TARGET_RECALL:
            self.depth += self.depth // 2
        return measure_recall(1)

    def search(self, queries: np.ndarray, progress: ProgressCallback) -> Iterator[SearchResult]:
        """Search for `queries` as `exact.search` does. The scores are exact, but a true neighbor may be missed."""
        for rows, neighbors, scores in self._scan(queries):
            # All of a query's candidates may be excluded, or its cells may hold too few.
            incomplete = np.flatnonzero(scores[:, -1] == -np.inf)
            for result in exact.search(self.h, rows[incomplete], self.k, self.filter):
                completed, incomplete = np.split(incomplete, [len(result.queries)])
                neighbors[completed], scores[completed] = result.neighbors, result.scores
            yield SearchResult(rows, neighbors, scores)
            progress(len(rows) / len(queries))

    def _scale(self, rows: np.ndarray) -> np.ndarray:
        return exact.Vectors(rows, self.filter.cosine, Backend()).scaled

    def _scan(self, queries: np.ndarray) -> Iterator[SearchResult]:
        size = max(_CHUNK_CANDIDATES // self.depth, 1)
        for start in range(0, len(queries), size):
            rows = queries[start : start + size]
            x = self._scale(self.h[rows])
            candidates = self.index.search(x + self.shift, self.depth)[1]
            scores = np.empty(candidates.shape, np.float32)
            pointers = map(faiss.swig_ptr, (scores, x, self.keys, candidates))
            faiss.fvec_inner_products_by_idx(*pointers, x.shape[1], len(rows), self.depth)  # type: ignore[attr-defined]
            scores[(candidates < 0) | np.isnan(self.inverse_norms[candidates])] = np.nan
            scores *= self.inverse_norms[candidates] if self.filter.cosine else 1
            candidates += self.filter.among.start
            indices, excluded_rows = self.filter.find_excluded(rows)
            pairs = np.arange(len(rows))[:, None] * len(self.h) + candidates
            excluded = np.sort(indices * len(self.h) + excluded_rows)
            scores[
                np.isnan(scores) | (excluded.take(excluded.searchsorted(pairs), mode="clip") == pairs)
            ] = -np.inf
            order = np.argsort(-scores)[:, : self.k]
            yield SearchResult(
                rows, np.take_along_axis(candidates, order, 1), np.take_along_axis(scores, order, 1)
            )
