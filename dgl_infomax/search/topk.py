"""The running top k of each query, over tiles of scores."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dgl_infomax.search.backends import Array, Backend


class Candidates(NamedTuple):
    """Three (P,) arrays, with an entry for each score that may enter the top k."""

    queries: Array  # row indices in the tile
    columns: Array
    scores: Array


def split_range(columns: range, size: int, group_size: int) -> list[range]:
    """Split `columns` into tiles of at most `size`. The remainder modulo `group_size` is a tile of its own."""
    aligned_stop = columns.stop - len(columns) % group_size
    bounds = {
        *range(columns.start, columns.stop, size - size % group_size or size),
        aligned_stop,
        columns.stop,
    }
    return [range(start, stop) for start, stop in pairwise(sorted(bounds))]


class TopK:
    """The (n, k) best `scores` of n queries so far, and their `indices`. Ties go to the column that was added first.

    Queries that are False in the (n,) mask `active` get no results.
    """

    def __init__(self, active: Array, k: int, backend: Backend) -> None:
        self.k, self.backend, xp = k, backend, backend.xp
        self.indices = xp.zeros((len(active), k), dtype=xp.int32, device=backend.device)
        self.scores = xp.full((len(active), k), -math.inf, dtype=xp.float32, device=backend.device)
        self.scores[~active] = math.inf  # which no candidate exceeds

    def select_groups(
        self, scores: Array, error: float = 0.0, units: Array | float = 1.0
    ) -> tuple[Array, Array, Array, Array]:
        """Find the groups of columns that may hold a result, in one pass over the (n, m) `scores`.

        The k-th largest group maximum is a lower bound of the k-th largest score, so no other group matters.
        `scores`, times their (n,) `units`, may differ from the exact ones by `error` units.

        Returns:
            The (n, group size, groups) view of `scores`, the (n,) thresholds, and each selected group's row and index.
        """
        xp = self.backend.xp
        grouped = scores.reshape(len(scores), math.gcd(scores.shape[1], self.backend.group_size), -1)
        maxima = xp.amax(grouped, 1)
        thresholds = self.scores[:, -1] / units - error
        selected = maxima > thresholds[:, None]
        if maxima.shape[1] > self.k and xp.count_nonzero(selected) > 2 * self.k * len(scores):
            bound = xp.asarray(self.backend.find_kth_largest(maxima, self.k), dtype=xp.float32) - 2 * error
            # One step down, so that the strict comparison keeps the scores that equal the bound.
            thresholds = xp.maximum(thresholds, xp.nextafter(bound, xp.full_like(bound, -math.inf)))
            selected = maxima > thresholds[:, None]
        return grouped, thresholds, *self.backend.find_nonzero(selected)

    def gather_candidates(
        self, grouped: Array, thresholds: Array, queries: Array, groups: Array
    ) -> Candidates:
        """Return the scores above the thresholds, given the result of `select_groups`."""
        scores = grouped[queries, :, groups]
        pairs, members = self.backend.find_nonzero(scores > thresholds[queries][:, None])
        return Candidates(queries[pairs], members * grouped.shape[2] + groups[pairs], scores[pairs, members])

    def find_candidates(self, scores: Array) -> Candidates:
        """Return the entries of the exact (n, m) `scores` that may enter the top k."""
        return self.gather_candidates(*self.select_groups(scores))

    def add(self, candidates: Candidates, offset: int) -> None:
        """Merge `candidates`, whose column 0 has the index `offset`."""
        if not len(candidates.queries):
            return
        xp, device = self.backend.xp, self.backend.device
        by_column = xp.argsort(candidates.columns)
        new_queries, columns, new_scores = (array[by_column] for array in candidates)
        slot_queries = xp.arange(len(self.scores) * self.k, device=device) // self.k
        queries = xp.concat([slot_queries, new_queries])
        indices = xp.concat([self.indices.reshape(-1), xp.asarray(columns + offset, dtype=xp.int32)])
        scores = xp.concat([self.scores.reshape(-1), new_scores])
        # One sort by query, then by descending score. A float's bits sort like it, once a negative one's are flipped.
        bits = (0 - scores).view(xp.int32)
        order = xp.argsort((queries << 32) + (bits ^ ((bits >> 31) & 0x7FFFFFFF)), stable=True)
        counts = xp.bincount(queries)
        best = order[(counts.cumsum(0) - counts)[:, None] + xp.arange(self.k, device=device)]
        self.indices, self.scores = indices[best], scores[best]

    def to_numpy(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, k) indices and scores, best first. A score of -inf marks a missing result."""
        indices, scores = map(self.backend.to_numpy, (self.indices, self.scores))
        return indices, np.where(scores == np.inf, -np.inf, scores)
