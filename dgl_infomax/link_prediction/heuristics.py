"""Link scores that need no training, as baselines."""

from typing import Any

import numpy as np

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.link_prediction.sparse_rows import build_adjacency, group_pairs, intersect_rows, map_pairs


def score_adamic_adar(edges: NeighborIndex, sources: Any, targets: Any) -> np.ndarray:
    """Sum 1 / log(degree) over the common neighbors in `edges` of the broadcast rows `sources` and `targets`."""
    adjacency, degrees = build_adjacency(edges), np.diff(edges.offsets)
    weights = 1 / np.log(degrees.clip(min=2))

    def score_chunk(*rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(rows[0]))
        for indices, (first, second) in group_pairs(np.stack(rows), degrees):
            scores[indices] = intersect_rows(adjacency, first, adjacency[second])[0] @ weights
        return scores

    return map_pairs(score_chunk, sources, targets, len(degrees))


def score_degree_product(edges: NeighborIndex, sources: Any, targets: Any) -> np.ndarray:
    """Multiply the degrees in `edges` of the broadcast rows `sources` and `targets`."""
    degrees = np.diff(edges.offsets).astype(np.float32)
    return map_pairs(lambda first, second: degrees[first] * degrees[second], sources, targets, len(degrees))
