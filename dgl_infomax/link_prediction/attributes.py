"""What the pair features read besides the undirected edges and the embeddings."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.link_prediction.sparse_rows import (
    CHUNK_ENTRIES,
    build_adjacency,
    reduce_rows,
    select_largest,
)
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.tensors import as_scipy, as_tensor

BITS = INCOMING, OUTGOING = 1, 2  # the bits of an edge's direction
MAX_WORDS, MAX_WORD_ENTRIES = 64, 2**24  # per node, and in total


class Attributes(NamedTuple):
    directions: np.ndarray | None = None  # (E,) uint8 bits of each undirected edge of a directed graph
    words: csr_array | None = None  # (N, F) unit rows of each node's rarest features, if those are sparse

    def to_tensors(self) -> dict[str, Any]:
        """Return the keywords of `from_tensors`."""
        tensors: dict[str, Any] = (
            {} if self.directions is None else {"directions": as_tensor(self.directions)}
        )
        if (words := self.words) is not None:
            tensors["words"] = [as_tensor(x) for x in (words.data, words.indices, words.indptr)], words.shape
        return tensors

    @classmethod
    def from_tensors(cls, directions: Any = None, words: Any = None) -> Self:
        if words is not None:
            words = csr_array(tuple(x.numpy() for x in words[0]), words[1])
            words.check_format()  # the tensors come from a file
        return cls(None if directions is None else directions.numpy(), words)


def compute_directions(csc: CSCGraph) -> np.ndarray | None:
    """Return `Attributes.directions` for `csc`."""
    if not csc.directed:
        return None
    incoming = build_adjacency(NeighborIndex(csc.indptr.numpy(), csc.indices.numpy())).astype(np.uint8)
    return (INCOMING * incoming + OUTGOING * incoming.T).data


def select_rare_words(data: GraphData) -> csr_array | None:
    """Return `Attributes.words` for `data`: its nonzero features, weighted by their inverse document frequency.

    A shared rare word is strong evidence for an edge, and embeddings of the principal components lose it.
    """
    if data.is_featureless or not data.width or data.density >= 0.5:
        return None
    x = as_scipy(data.features) if data.features.is_sparse_csr else data.features.numpy()
    spans = list(iter_slices(data.num_nodes, int(CHUNK_ENTRIES / max(data.density * data.width, 1))))
    frequencies = sum((x[span] != 0).sum(0) for span in spans)
    weights = np.log((data.num_nodes + 1) / (frequencies + 1), dtype=np.float32)
    count = max(min(MAX_WORDS, MAX_WORD_ENTRIES // data.num_nodes), 1)
    words = vstack(
        [select_largest((csr_array(x[span] != 0) * weights).tocsr(), count) for span in spans], format="csr"
    )
    words.data /= np.sqrt(reduce_rows(words, words.data**2)).clip(min=1e-6).repeat(np.diff(words.indptr))
    return words
