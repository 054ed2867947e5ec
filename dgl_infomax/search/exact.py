"""Exact top-k search, one tile of the score matrix at a time, so that memory stays bounded."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.search.backends import Array, Backend
from dgl_infomax.search.topk import Candidates, TopK, split_range

TILE_SIZE = 2_000  # not a power of 2, whose columns would compete for the same cache lines
DEVICE_TILE_QUERIES, DEVICE_TILE_KEYS = 2_048, 1_000_000  # under 2^31 scores, for 32-bit indexing
MAX_BUFFERED_RESULTS = 1 << 24
# Bounds the error of a float16 product of unit vectors: 2^-11 for each operand, partial sums and the result.
FLOAT16_ERROR = 2**-9
# Above these fractions of a tile, a float32 product is faster than gathering and rescoring the candidates.
MAX_GATHERED_FRACTION, MAX_RESCORED_FRACTION = 1 / 8, 1 / 256

type ProgressCallback = Callable[[float], object]  # takes the fraction of the work that was just completed


class SearchResult(NamedTuple):
    queries: np.ndarray  # (n,) rows
    neighbors: np.ndarray  # (n, k) rows
    scores: np.ndarray  # (n, k), best first; -inf marks a missing result


class SearchFilter(NamedTuple):
    """Which rows may be results, and how they are scored. A query is never its own result."""

    among: range
    cosine: bool = True  # False selects the inner product
    seen: NeighborIndex | None = None  # a query's neighbors in this graph are excluded

    def find_excluded(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of an index into `queries` and a row that is excluded for it, sorted by that row."""
        pairs = [(np.arange(len(queries)), queries), *([self.seen.get_edges(queries)] if self.seen else [])]
        indices, rows = map(np.concatenate, zip(*pairs, strict=True))
        order = rows.argsort()
        return indices[order], rows[order]

    def clip_scores(self, scores: np.ndarray) -> np.ndarray:
        """Undo rounding errors that put a cosine in `scores` outside [-1, 1]."""
        return scores.clip(-1, 1) if self.cosine else scores


def mask_excluded(scores: Array, columns: range, excluded: tuple[np.ndarray, ...], backend: Backend) -> None:
    """Set to -inf the pairs from `find_excluded` in the tile `scores`, whose columns are the rows `columns`."""
    queries, rows = excluded
    start, stop = rows.searchsorted([columns.start, columns.stop])
    if start < stop:
        scores[
            backend.asarray(queries[start:stop]), backend.asarray(rows[start:stop] - columns.start)
        ] = -math.inf


def compute_inverse_norms(x: Array, xp: Any = np) -> Array:
    """Return the (n,) inverse L2 norms of the (n, D) `x`: 0 for a zero row, and NaN for a non-finite one."""
    x = xp.asarray(x, dtype=xp.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        norms = xp.sqrt(xp.linalg.vecdot(x, x))
    return 1 / xp.where(norms == 0, math.inf, xp.where(xp.isinf(norms), math.nan, norms))


class Vectors:
    """The (n, D) `rows` on the backend's device, in the forms that the search multiplies. They are not modified."""

    def __init__(self, rows: Any, cosine: bool, backend: Backend) -> None:
        self.cosine, self.xp = cosine, backend.xp
        self.raw = self.xp.asarray(backend.asarray(rows), dtype=self.xp.float32)
        self.inverse_norms = compute_inverse_norms(self.raw, self.xp)
        (self.non_finite,) = self.xp.where(self.xp.isnan(self.inverse_norms))

    @cached_property
    def scaled(self) -> Array:
        """The rows whose inner products are the scores."""
        return self._multiply(self.inverse_norms[:, None] if self.cosine else 1.0)

    @cached_property
    def unit_float16(self) -> Array:
        return self.xp.asarray(self._multiply(self.inverse_norms[:, None]), dtype=self.xp.float16)

    @cached_property
    def bounded_float16(self) -> tuple[Array, float]:
        """`scaled` divided by its largest norm, and that norm."""
        if self.cosine:
            return self.unit_float16, 1.0
        norm = float(self.xp.where(self.inverse_norms > 0, 1 / self.inverse_norms, 0).max()) or 1.0
        return self.xp.asarray(self._multiply(1 / norm), dtype=self.xp.float16), norm

    def _multiply(self, factors: Array | float) -> Array:
        product = self.raw * factors
        product[self.non_finite] = 0
        return product


class _QueryBlock:
    """The `vectors` of the query `rows`, with their running results `top`."""

    def __init__(self, vectors: Vectors, rows: np.ndarray, top: TopK, search_filter: SearchFilter) -> None:
        self.vectors, self.top, self.backend = vectors, top, top.backend
        self.excluded = search_filter.find_excluded(rows)

    def compute_scores(self, keys: Vectors, columns: range) -> Array:
        """Return the float32 tile for `keys`, which are the rows `columns`."""
        with np.errstate(invalid="ignore", over="ignore"):
            scores = self.vectors.scaled @ keys.raw.T
            if keys.cosine:
                scores *= keys.inverse_norms
        return self._mask(scores, keys, columns)

    def scan_in_float16(self, keys: Vectors, columns: range) -> None:
        """Add `keys` to `top`. Every float16 score within its error bound of the top k is recomputed in float32."""
        queries, top, xp = self.vectors, self.top, self.backend.xp
        half_keys, key_norm = keys.bounded_float16
        units = (
            1.0 if keys.cosine else xp.where(queries.inverse_norms > 0, key_norm / queries.inverse_norms, 1)
        )
        scores = self._mask(queries.unit_float16 @ half_keys.T, keys, columns)
        selection, size = top.select_groups(scores, FLOAT16_ERROR, units), len(scores) * len(columns)
        if len(selection[-1]) * self.backend.group_size <= MAX_GATHERED_FRACTION * size:
            rows, indices, _ = top.gather_candidates(*selection)
            if len(rows) <= MAX_RESCORED_FRACTION * size:
                step = max(size // (8 * keys.raw.shape[1]), 1)
                pairs = zip(rows.split(step), indices.split(step), strict=True)
                exact = xp.concat([xp.linalg.vecdot(queries.scaled[i], keys.raw[j]) for i, j in pairs])
                exact *= keys.inverse_norms[indices] if keys.cosine else 1
                top.add(Candidates(rows, indices, exact), columns.start)
                return
        del scores, selection
        # Too many near ties. Narrow tiles bound the memory of exact ties, which later tiles no longer select.
        for part in split_range(columns, max(len(columns) // 16, TILE_SIZE), self.backend.group_size):
            rows = keys.raw[part.start - columns.start : part.stop - columns.start]
            scores = self.compute_scores(Vectors(rows, keys.cosine, self.backend), part)
            top.add(top.find_candidates(scores), part.start)

    def _mask(self, scores: Array, keys: Vectors, columns: range) -> Array:
        scores[:, keys.non_finite] = scores[self.vectors.non_finite] = -math.inf
        mask_excluded(scores, columns, self.excluded, self.backend)
        return scores


def search(
    h: np.ndarray,
    queries: np.ndarray,
    k: int,
    search_filter: SearchFilter,
    progress: ProgressCallback = float,
    backend: Backend | None = None,
) -> Iterator[SearchResult]:
    """Yield the `k` best rows of the (N, D) `h` for each of its rows `queries`, one block of queries at a time.

    Queries that are zero or not finite get no results. `backend` defaults to NumPy.
    """
    backend, among = backend or Backend(), search_filter.among
    # If the queries are the keys, a tile serves both its rows and its columns, which halves the products.
    symmetric = (
        not backend.use_float16
        and len(queries) == len(among) <= MAX_BUFFERED_RESULTS / k
        and np.array_equal(queries, np.arange(among.start, among.stop))
    )
    block_size = tile_size = TILE_SIZE
    if backend.use_float16:  # a tile of scores takes a sixteenth of the device's memory
        block_size = DEVICE_TILE_QUERIES
        tile_size = min(backend.memory_bytes // (32 * max(block_size, 2 * h.shape[1])), DEVICE_TILE_KEYS)
    tiles = split_range(among, tile_size, backend.group_size)
    block_size = max(min(block_size, MAX_BUFFERED_RESULTS // (8 * k)), 1)
    starts = [tile.start - among.start for tile in tiles] if symmetric else range(0, len(queries), block_size)
    tile_count = len(tiles) * ((len(tiles) + 1) / 2 if symmetric else len(starts))

    def load_keys(tile: range) -> Vectors:
        return Vectors(h[tile.start : tile.stop], search_filter.cosine, backend)

    # The keys stay on the device, in float32 and float16, if they take at most half of it.
    get_keys = cache(load_keys) if 12 * len(among) * h.shape[1] < backend.memory_bytes else load_keys
    pending = {tile.start: TopK(load_keys(tile).inverse_norms > 0, k, backend) for tile in tiles if symmetric}

    def scan(block: _QueryBlock, offset: int, tile: range) -> Candidates:
        scores = block.compute_scores(get_keys(tile), tile)
        if transposed := pending.get(tile.start):
            transposed.add(transposed.find_candidates(scores.T), offset)
        return block.top.find_candidates(scores)

    for index, rows in enumerate(np.split(queries, starts[1:]) if len(queries) else []):
        vectors = Vectors(h[rows], search_filter.cosine, backend)
        top = pending.pop(int(rows[0])) if symmetric else TopK(vectors.inverse_norms > 0, k, backend)
        block = _QueryBlock(vectors, rows, top, search_filter)
        if backend.use_float16:
            for tile in tiles:
                block.scan_in_float16(get_keys(tile), tile)
                progress(1 / tile_count)
        else:
            remaining = tiles[index:] if symmetric else tiles
            results = backend.map(partial(scan, block, int(rows[0])), remaining)
            for tile, candidates in zip(remaining, results, strict=True):
                top.add(candidates, tile.start)
                progress(1 / tile_count)
        yield SearchResult(rows, *top.to_numpy())
