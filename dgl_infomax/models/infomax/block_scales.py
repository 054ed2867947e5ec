"""Label-free estimates of how informative a graph's features and edges are, from a sample of bounded size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.loader.edge_pair_loader import sample_one_neighbor

type Projector = Callable[[Tensor], Tensor]  # maps (n,) nodes to their (n, K) feature components

MIN_COMPONENT_STD = 1e-3  # a component that varies less is constant
_PAIR_COUNT = 8192
_WALKS_PER_NODE, _CANDIDATES_PER_STEP = 24, 8
_SATURATING_CORRELATION = 0.02


@dataclass(frozen=True)
class EdgeStatistics:
    """How well the features and the structure predict the edges. Each statistic is about 0 for random edges.

    Each sampled edge is compared with a negative pair of endpoints from different edges. A margin is the fraction
    of comparisons in which the edge scores higher, minus the fraction in which it scores lower.
    """

    cosine: float  # the mean cosine similarity of the endpoints' features
    feature_margin: float  # with that similarity as the score
    correlation: float  # the bias-corrected sum of the components' squared correlations along the edges
    walk_margin: float  # with the collisions of short random walks from both endpoints as the score
    walk_lower_bound: float  # the same without ties, minus two standard errors

    @classmethod
    def from_graph(cls, adjacency: Adjacency, project: Projector, generator: torch.Generator) -> Self:
        """Estimate the statistics of the undirected `adjacency`, whose nodes' components `project` returns."""
        connected = adjacency.graph.indptr.diff().nonzero().squeeze(1)
        if not len(connected):
            return cls(0, 0, 0, 0, 0)
        nodes = connected[torch.randint(len(connected), (_PAIR_COUNT,), generator=generator)]
        neighbors = sample_one_neighbor(adjacency, nodes, generator)
        distinct_count = min(_PAIR_COUNT, adjacency.graph.num_edges // 2)

        z, neighbor_z = project(nodes), project(neighbors)
        positive, negative = (F.cosine_similarity(z, other) for other in (neighbor_z, neighbor_z.roll(1, 0)))

        visits = _count_walk_visits(adjacency, nodes, neighbors, generator)
        neighbor_visits = _count_walk_visits(adjacency, neighbors, nodes, generator)
        negative_visits = neighbor_visits[np.roll(np.arange(_PAIR_COUNT), 1)]
        signs = np.sign((visits * neighbor_visits).sum(1) - (visits * negative_visits).sum(1))
        margin, untied_fraction = float(signs.mean()), max(float(np.abs(signs).mean()), 1 / _PAIR_COUNT)
        return cls(
            float(positive.mean()),
            float((positive - negative).sign().mean()),
            _sum_squared_correlations(z, neighbor_z, distinct_count),
            max(margin, 0),
            max(margin / untied_fraction - 2 / (untied_fraction * distinct_count) ** 0.5, 0),
        )


def _sum_squared_correlations(first: Tensor, second: Tensor, distinct_count: int) -> float:
    """Return the sum over the columns of two (n, K) tables, minus its bias for `distinct_count` distinct pairs."""
    # A constant column keeps the same rounding error in every row, which would count as a perfect correlation.
    min_norm = MIN_COMPONENT_STD * len(first) ** 0.5
    correlations = F.cosine_similarity(first - first.mean(0), second - second.mean(0), dim=0, eps=min_norm)
    bias = first.shape[1] * (1 / len(first) + 1 / distinct_count)
    return max(float(correlations.square().sum()) - bias, 0)


def _count_walk_visits(
    adjacency: Adjacency, starts: Tensor, excluded: Tensor, generator: torch.Generator
) -> scipy.sparse.csr_array:
    """Return the (n, N) visit counts of two-step random walks from `starts`, without their edges to `excluded`."""
    graph, current, visits = adjacency.graph, starts[:, None].expand(-1, _WALKS_PER_NODE), []
    for _ in range(2):
        offsets, degrees = graph.indptr[current], graph.indptr[current + 1] - graph.indptr[current]
        # Listing every edge of a hub is too expensive, so weighted sampling is among a few uniform candidates.
        candidate_count = 1 if graph.weights is None else _CANDIDATES_PER_STEP
        uniform = torch.rand(*current.shape, candidate_count, generator=generator, dtype=torch.float64)
        entries = (uniform * degrees[..., None]).long().add_(offsets[..., None])
        if (weights := adjacency.get_edge_weights(entries)) is not None:
            keys = weights / torch.empty_like(weights).exponential_(generator=generator)
            entries = entries.gather(2, keys.argmax(2, keepdim=True))
        successors = graph.indices[entries.squeeze(2)]
        current = torch.where(
            (current == starts[:, None]) & (successors == excluded[:, None]), current, successors
        )
        visits.append(current)
    columns = torch.cat(visits, dim=1).numpy()
    indptr = np.arange(0, columns.size + 1, columns.shape[1])
    counts = scipy.sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), indptr), (len(starts), graph.num_nodes)
    )
    counts.sum_duplicates()
    return counts


@dataclass(frozen=True)
class BlockScales:
    """The scales, in (0, 1], of the default method's blocks. `rank` is the number of non-constant components."""

    features: float
    edges: float  # of every block that is computed from the edges
    positional: float  # of the positional encoding, relative to `edges`
    self_features: float  # of a node's own features, relative to the learned block

    @classmethod
    def from_statistics(cls, statistics: EdgeStatistics, rank: int) -> Self:
        s = statistics
        features = _compute_feature_scale(min(s.correlation / _SATURATING_CORRELATION, 1), rank)
        # Edges that neither the features nor the other edges predict are close to random.
        edges = _clamp((max(abs(s.feature_margin) - 0.03, s.walk_lower_bound)) / 0.15, 0.1)
        # The position accounts for what the features and the common neighbors leave unexplained.
        positional = _clamp(2.7 * (1 - s.feature_margin) * (1 - s.walk_margin), max(0.35, 1 - features))
        # The lower the feature homophily, the more weight a node's own features get.
        return cls(features, edges, positional, _clamp(0.3 / _clamp(s.cosine, 0.09) ** 0.5, 0.47))

    @classmethod
    def from_multipartite_graph(
        cls,
        adjacency: Adjacency,
        project: Projector,
        has_features: Tensor,
        rank: int,
        generator: torch.Generator,
    ) -> Self:
        """Estimate the scales from pairs of nodes two hops apart, among those in the (N,) mask `has_features`."""
        indptr, indices = adjacency.graph.indptr, adjacency.graph.indices
        degrees, homophily = indptr.diff(), 0.0
        if len(candidates := (has_features & (degrees > 0)).nonzero().squeeze(1)):
            nodes = others = candidates[torch.randint(len(candidates), (_PAIR_COUNT,), generator=generator)]
            for _ in range(2):
                uniform = torch.rand(_PAIR_COUNT, generator=generator, dtype=torch.float64)
                others = indices[indptr[others] + (uniform * degrees[others]).long()]
            if (valid := (nodes != others) & has_features[others]).any():
                pair = project(nodes[valid]), project(others[valid])
                correlation = _sum_squared_correlations(*pair, len(candidates))
                homophily = min(correlation / _SATURATING_CORRELATION, 1)
        # Features can explain only the edges that are incident to their nodes.
        coverage = min(2 * int(degrees[has_features].sum()) / max(len(indices), 1), 1)
        features = _compute_feature_scale(homophily, rank) * (0.3 + 0.7 * coverage)
        return cls(features, 1, 1 - 0.8 * features * homophily * coverage, 1 - 0.7 * homophily)


def _compute_feature_scale(homophily: float, rank: int) -> float:
    """At a low `rank`, each component would outweigh every positional column, so the scale is reduced."""
    return min(0.6 + 0.4 * homophily, (rank + 1) * (1 + 3 * homophily) / 32)


def _clamp(value: float, minimum: float) -> float:
    return min(max(value, minimum), 1)
