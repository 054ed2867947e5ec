"""Build a `CSCGraph` from more edges than fit in memory, by an external sort.

Each edge becomes one int64 key: the target, then the source, then a bit that flags a reverse edge. Sorted
runs of keys go to disk. Samples of the runs cut the key space into buckets of equal size, however skewed the
degrees are, and each bucket is merged in memory and appended to the result.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from dgl_infomax.data.edge_weights import convert_to_float32, get_storage_scale, validate_weights
from dgl_infomax.data.graph import MAX_NODES, CSCGraph
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import iter_slices, map_in_threads, map_scratch_array, open_npy_appender
from dgl_infomax.utils.filesystem import create_temporary_directory
from dgl_infomax.utils.mmap import create_array
from dgl_infomax.utils.tensors import as_tensor

type EdgeChunk = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # (E,) sources, targets and weights
type Keys = tuple[np.ndarray, np.ndarray | None]  # keys and weights

RUN_EDGES = 2**20
SAMPLE_STRIDE = 512


@dataclass(frozen=True)
class _Run:
    """A file of distinct sorted keys, followed by their weights, if any."""

    path: Path
    length: int
    max_weight: float | None  # None if the edges have no weights
    samples: np.ndarray  # every SAMPLE_STRIDE-th key

    def read_range(self, low: int, high: int) -> Keys:
        """Return the keys in [`low`, `high`). They are read, not mapped, so that they are freed once merged."""
        first, last = self.samples.searchsorted((low, high)).tolist()
        start = max(first - 1, 0) * SAMPLE_STRIDE
        count = min(last * SAMPLE_STRIDE, self.length) - start
        keys = np.fromfile(self.path, np.int64, count, offset=8 * start)
        span = slice(*keys.searchsorted((low, high)))
        if self.max_weight is None:
            return keys[span], None
        weights = np.fromfile(self.path, np.float64, count, offset=8 * (self.length + start))
        return keys[span], weights[span]


def build_csc_graph(
    chunks: Iterable[EdgeChunk], num_nodes: int, directory: Path, *, directed: bool, merge: np.ufunc = np.add
) -> CSCGraph:
    """Return `CSCGraph.from_edges` of the concatenated `chunks`, memory-mapped from files in `directory`.

    The chunks are read once and may be of any size. Their arrays must not be reused for later chunks.
    `merge` combines the weights of duplicate edges in one direction.
    """
    if num_nodes > MAX_NODES:
        raise InputError(f"The graph has {num_nodes:,} nodes, and the limit is {MAX_NODES:,}. Split it.")
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as spill_directory:

        def write_run(indexed_group: tuple[int, list[EdgeChunk]]) -> _Run:
            index, group = indexed_group
            parts = [part for edges in group for part in _pack_keys(edges, num_nodes, directed)]
            keys, weights = _coalesce(parts, merge)
            with (path := Path(spill_directory) / str(index)).open("wb") as file:
                file.writelines(array.data for array in (keys, weights) if array is not None)
            max_weight = max((float(w.max()) for _, _, w in group if w is not None), default=None)
            return _Run(path, len(keys), max_weight, keys[::SAMPLE_STRIDE].copy())

        runs = list(map_in_threads(write_run, enumerate(_regroup_chunks(chunks))))
        max_weights = [run.max_weight for run in runs if run.max_weight is not None]
        scale = get_storage_scale(max(max_weights)) if max_weights else None
        _write_merged(runs, num_nodes, directory, scale, merge)
    indptr, indices = (
        as_tensor(map_scratch_array(directory / name)) for name in ("indptr.npy", "indices.npy")
    )
    weights = as_tensor(map_scratch_array(directory / "weights.npy")) if max_weights else None
    return CSCGraph(indptr, indices, weights, directed)


def symmetrize(csc: CSCGraph) -> CSCGraph:
    """Return the directed `csc` as an undirected graph, memory-mapped from unlinked temporary files."""
    indptr, indices, schema = csc.indptr.numpy(), csc.indices.numpy(), csc.schema

    def iter_chunks(values: torch.Tensor | None) -> Iterator[EdgeChunk]:
        for span in iter_slices(len(indices), RUN_EDGES):
            targets = indptr.searchsorted(np.arange(span.start, span.stop), "right") - 1
            yield indices[span], targets, None if values is None else values[span].numpy()

    with create_temporary_directory() as directory:
        undirected = build_csc_graph(iter_chunks(csc.weights), csc.num_nodes, directory, directed=False)
        if schema is None or csc.relations is None:
            return replace(undirected, schema=schema)
        sizes = csc.relations.bincount(minlength=len(schema.relations)).numpy()
        return attach_relations(undirected, schema, iter_chunks(csc.relations), sizes, directory)


def _regroup_chunks(chunks: Iterable[EdgeChunk]) -> Iterator[list[EdgeChunk]]:
    """Split and merge `chunks` into groups of about RUN_EDGES edges."""
    group: list[EdgeChunk] = []
    size = 0
    for sources, targets, weights in chunks:
        for span in iter_slices(len(sources), RUN_EDGES):
            group.append((sources[span], targets[span], None if weights is None else weights[span]))
            size += span.stop - span.start
            if 2 * size > RUN_EDGES:
                yield group
                group, size = [], 0
    if group:
        yield group


def _pack_keys(edges: EdgeChunk, num_nodes: int, directed: bool) -> Iterator[Keys]:
    """Yield the keys of `edges` and, unless `directed`, of their reverse edges."""
    sources, targets, weights = edges
    for endpoints in (sources, targets):
        if endpoints.min() < 0 or endpoints.max() >= num_nodes:
            invalid_index = endpoints[(endpoints < 0) | (endpoints >= num_nodes)][0]
            raise InputError(
                f"An edge refers to node {invalid_index}; expected 0 to {num_nodes - 1:,}. Correct the edge list."
            )
    mask = sources != targets
    validate_weights(weights)
    if weights is not None:
        weights = weights.astype(np.float64, copy=False)
        mask &= weights > 0
    if not mask.all():
        sources, targets, weights = sources[mask], targets[mask], None if weights is None else weights[mask]
    directions = [(targets, sources)] if directed else [(targets, sources), (sources, targets)]
    for is_reverse, (high, low) in enumerate(directions):
        keys = high.astype(np.int64)
        keys <<= 31
        keys |= low.astype(np.int64, copy=False)
        keys <<= 1
        # The two directions' weights must stay separate until each is summed.
        if is_reverse and weights is not None:
            keys |= 1
        yield keys, weights


def _coalesce(parts: list[Keys], merge: np.ufunc) -> Keys:
    """Concatenate and sort `parts`, and `merge` the weights of duplicate keys."""
    keys = np.concatenate([keys for keys, _ in parts])
    if parts[0][1] is None:
        keys.sort()
        first = _mask_first_occurrences(keys)
        return keys if first.all() else keys[first], None
    order = keys.argsort()
    weights = np.concatenate([weights for _, weights in parts if weights is not None])[order]
    return _reduce_duplicates(merge, keys[order], weights)


def _mask_first_occurrences(keys: np.ndarray) -> np.ndarray:
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first


def _reduce_duplicates(
    operation: np.ufunc, keys: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(_mask_first_occurrences(keys))
    return keys[starts], operation.reduceat(weights, starts)


def _write_merged(
    runs: list[_Run], num_nodes: int, directory: Path, weight_scale: float | None, merge: np.ufunc
) -> None:
    """Merge `runs` into CSC files. `weight_scale` divides the stored weights, and is None if there are none."""

    def read_bucket(bounds: tuple[int, int]) -> tuple[int, np.ndarray, np.ndarray, np.ndarray | None]:
        keys, weights = _coalesce([run.read_range(*bounds) for run in runs], merge)
        keys >>= 1
        if weights is not None and weight_scale is not None:
            keys, weights = _reduce_duplicates(np.maximum, keys, weights)
            weights = convert_to_float32(weights, weight_scale)
        first = bounds[0] >> 32
        targets = keys >> 31
        targets -= first
        keys &= MAX_NODES
        return first, np.bincount(targets), keys, weights

    indptr = create_array(directory / "indptr.npy", (num_nodes + 1,), np.int64)
    with ExitStack() as files:
        append_sources = files.enter_context(open_npy_appender(directory / "indices.npy", np.int64))
        if weight_scale is not None:
            append_weights = files.enter_context(open_npy_appender(directory / "weights.npy", np.float32))
        buckets = pairwise(_compute_bucket_bounds(runs, num_nodes))
        for first, degrees, sources, weights in map_in_threads(read_bucket, buckets):
            indptr[first + 1 : first + 1 + len(degrees)] += degrees
            append_sources(sources)
            if weights is not None:
                append_weights(weights)
    np.cumsum(indptr, out=indptr)


def _compute_bucket_bounds(runs: list[_Run], num_nodes: int) -> list[int]:
    if not runs:
        return []
    samples = np.sort(np.concatenate([run.samples for run in runs]))
    # A bucket reads up to one extra stride from every run, so with very many runs the buckets grow.
    step = max(2 * RUN_EDGES // SAMPLE_STRIDE, 4 * len(runs))
    # Clearing the last bit keeps an edge and its reverse in one bucket.
    return [*np.unique(samples[::step] & ~1).tolist(), num_nodes << 32]


def attach_relations(
    csc: CSCGraph, schema: Schema, chunks: Iterable[EdgeChunk], sizes: np.ndarray, directory: Path
) -> CSCGraph:
    """Return `csc` with `schema` and each edge's relation, from `chunks` of sources, targets and relation indices.

    A pair in several relations gets the one with the fewest edges in `sizes`, so that a rare relation such as "bought"
    is not hidden by "viewed". A second sort finds it, in which an edge's weight is the rank of its relation.
    """
    if schema.relation_by_types is not None:
        return replace(csc, schema=schema)
    largest_first = np.argsort(-sizes, kind="stable").astype(np.uint8 if len(sizes) <= 256 else np.int16)
    ranks = largest_first.argsort() + 1.0
    with (
        TemporaryDirectory(dir=directory) as spill_directory,
        open_npy_appender(directory / "relations.npy", largest_first.dtype) as append,
    ):
        ranked = ((sources, targets, ranks[relations]) for sources, targets, relations in chunks)
        winning_ranks = build_csc_graph(
            ranked, csc.num_nodes, Path(spill_directory), directed=csc.directed, merge=np.maximum
        ).weights
        for part in () if winning_ranks is None else winning_ranks.split(RUN_EDGES):
            append(largest_first[part.long().numpy() - 1])
    return replace(csc, schema=schema, relations=as_tensor(map_scratch_array(directory / "relations.npy")))
