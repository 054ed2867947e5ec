"""Hashes that identify nodes and edges across snapshots of a graph, independently of row order."""

import re
from dataclasses import dataclass

import numpy as np
import xxhash

from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.schema import Schema

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SKETCHED_NODES = 1024
_MIN_OVERLAP = 0.2  # fraction of the sketched edges, beyond the overlap of a random graph


def hash_uint64(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """Return a uint64 hash of each of the 64-bit `values`. This is the SplitMix64 generator's output function."""
    x = values.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def hash_node_ids(node_ids: np.ndarray | None, count: int) -> np.ndarray:
    """Return (N,) uint64 hashes of `node_ids`, or of the row indices for None. 7 and "7" have the same hash."""
    if node_ids is None or node_ids.dtype.kind in "iu":
        return hash_uint64(np.arange(count) if node_ids is None else node_ids)
    values = (
        int(text) % 2**64
        if _INTEGER.fullmatch(text)
        else xxhash.xxh3_64_intdigest(text.encode(errors="replace"))
        for text in map(str, node_ids)
    )
    return hash_uint64(np.fromiter(values, np.uint64, count))


def hash_typed_node_ids(node_ids: np.ndarray | None, schema: Schema) -> np.ndarray:
    """Return (N,) uint64 hashes of each node's type and id, which are independent of the other types in `schema`."""
    parts = []
    for name in schema.types:
        rows = schema.rows_of(name)
        keys = hash_node_ids(None if node_ids is None else node_ids[rows], rows.stop - rows.start)
        parts.append(hash_uint64(keys, xxhash.xxh32_intdigest(name.encode(errors="replace"))))
    return np.concatenate(parts)


def sample_by_hash(keys: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted rows of the `count` smallest `keys`: a random sample that is stable as the graph grows."""
    return np.sort(np.argpartition(keys, min(count, len(keys)) - 1)[:count])


@dataclass(frozen=True)
class EdgeSketch:
    """A hash of one edge per sampled node, which distinguishes a graph's snapshots from unrelated graphs."""

    highest_key: int  # of the nodes that were sampled
    edges: np.ndarray  # (n,) uint64

    @classmethod
    def from_graph(cls, csc: CSCGraph, keys: np.ndarray) -> "EdgeSketch":
        connected = np.flatnonzero(csc.indptr.diff().numpy())
        rows = connected[sample_by_hash(keys[connected], _SKETCHED_NODES)] if len(connected) else connected
        edges = [_hash_in_edges(csc, keys, row).min() for row in rows.tolist()]
        return cls(int(keys[rows].max(initial=0)), np.array(edges, np.uint64))

    def matches(self, csc: CSCGraph, keys: np.ndarray) -> bool:
        """Return whether `csc`, whose node hashes are `keys`, contains enough of the sketched edges."""
        rows = np.flatnonzero(keys <= self.highest_key)
        if not len(self.edges) or not len(rows):
            return not len(self.edges) and not csc.num_edges
        edge_hashes = np.concatenate([_hash_in_edges(csc, keys, row) for row in rows.tolist()])
        random_overlap = len(edge_hashes) / len(rows) / csc.num_nodes
        overlap = float(np.isin(self.edges, edge_hashes).mean())
        return overlap >= random_overlap + _MIN_OVERLAP * (1 - random_overlap)


def _hash_in_edges(csc: CSCGraph, keys: np.ndarray, row: int) -> np.ndarray:
    start, stop = csc.indptr[row : row + 2].tolist()
    return hash_uint64(keys[csc.indices[start:stop].numpy()], salt=int(keys[row]))
