"""The decoder's training examples: edges that were masked from its inputs, and sampled non-edges."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.hashing import hash_uint64
from dgl_infomax.link_prediction.attributes import OUTGOING
from dgl_infomax.link_prediction.candidates import retrieve_candidates
from dgl_infomax.link_prediction.pair_features import PairFeatures
from dgl_infomax.link_prediction.sparse_rows import CHUNK_ENTRIES, CHUNK_PAIRS
from dgl_infomax.search.exact import SearchFilter
from dgl_infomax.utils.chunks import iter_slices, map_in_threads

FOLD_COUNT = 10  # a masking removes one fold of the edges
MAX_POSITIVES, MIN_NEGATIVES, NEGATIVES_PER_POSITIVE = 30_000, 20_000, 4
TOP_K = 10  # hard negatives are the candidates of a search for this many results
MAX_SEARCH_PRODUCTS = 2**36  # multiplications; with more, hard negatives are retrieved by structure alone


class Examples(NamedTuple):
    features: Tensor  # (n, F)
    labels: Tensor  # (n,) float32, 1 for a masked edge
    log_rates: Tensor  # (n,) log of the expected number of times that the pair would be sampled as a negative


def mask_fold(csc: CSCGraph, fold: int, seed: int) -> CSCGraph:
    """Return `csc` without the edges that hash to `fold` under `seed`. Both directions have the same hash."""
    indptr, indices, mask = csc.indptr.numpy(), csc.indices.numpy(), np.empty(csc.num_edges, bool)
    for span in iter_slices(csc.num_edges, CHUNK_ENTRIES):
        endpoints = indices[span], indptr.searchsorted(np.arange(span.start, span.stop), "right") - 1
        keys = np.minimum(*endpoints) * csc.num_nodes + np.maximum(*endpoints)
        mask[span] = hash_uint64(keys, seed) % FOLD_COUNT != fold
    arrays = {name: getattr(csc, name) for name in ("indices", "weights", "relations")}
    arrays = {name: torch.from_numpy(x.numpy()[mask]) for name, x in arrays.items() if x is not None}
    return replace(
        csc, indptr=torch.from_numpy(indptr - np.flatnonzero(~mask).searchsorted(indptr)), **arrays
    )


def sample_examples(
    edges: NeighborIndex,
    masked: PairFeatures,
    rng: np.random.Generator,
    device: torch.device,
    directions: np.ndarray | None = None,
) -> Examples:
    """Return the `edges` that `masked` lacks, and hard and uniform negatives, for a sample of the nodes.

    With the `directions` of `edges`, a pair of one type is a negative unless it has an edge from its first node.
    """
    schema, node_count = masked.schema, len(masked.degrees)
    fraction = MAX_POSITIVES / max(len(edges.indices) - masked.adjacency.nnz, 1)
    sources = np.flatnonzero(rng.random(node_count) < fraction)
    chunks = []
    for index in range(len(schema.types)):
        related = schema.endpoint_types[:, ::-1][schema.endpoint_types == index].tolist() or [index]
        among = range(schema.starts[min(related)], schema.starts[max(related) + 1])
        queries = sources[schema.get_type_indices(sources) == index]
        use_embeddings = len(queries) * len(among) * masked.embeddings.shape[1] <= MAX_SEARCH_PRODUCTS
        results = retrieve_candidates(masked, queries, TOP_K, SearchFilter(among), device, use_embeddings)
        chunks += [matrix for _, matrix in results]
    candidates = vstack(chunks, format="csr").astype(bool)
    indices, neighbors = edges.get_edges(sources)
    is_edge = np.ones(len(indices), bool)
    if directions is not None:
        is_edge = edges._replace(indices=directions).get_edges(sources)[1] & OUTGOING > 0
        is_edge |= np.not_equal(*schema.get_type_indices([sources[indices], neighbors]))
    known = masked.adjacency[sources].astype(bool)
    adjacent = csr_array((is_edge, (indices, neighbors)), candidates.shape) + known
    positives = np.stack((adjacent > known).nonzero())
    count = max(NEGATIVES_PER_POSITIVE * positives.shape[1], MIN_NEGATIVES)
    hard_rate, uniform_rate = min(count / max(candidates.nnz, 1), 1), count / len(sources) / node_count
    hard = np.stack(candidates.nonzero())[:, rng.random(candidates.nnz) < hard_rate]
    negatives = np.hstack([hard, rng.integers([[len(sources)], [node_count]], size=(2, count))])
    negatives = negatives[:, ~adjacent[*negatives] & (sources[negatives[0]] != negatives[1])]
    order = np.hstack([positives[0], negatives[0]]).argsort(
        kind="stable"
    )  # pairs share the work on their source
    indices, targets = np.hstack([positives, negatives])[:, order]
    features = map_in_threads(
        lambda span: masked.compute(sources[indices[span]], targets[span]),
        iter_slices(len(targets), CHUNK_PAIRS),
    )
    labels = torch.from_numpy(order < positives.shape[1]).to(device)
    rates = torch.from_numpy(uniform_rate + hard_rate * candidates[indices, targets])
    return Examples(torch.cat(list(features)).to(device), labels.float(), rates.log().float().to(device))
