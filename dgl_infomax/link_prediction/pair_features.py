"""The decoder's input: features of a node pair.

None identifies a node, so a decoder that was trained on a masked graph applies to the complete graph too.
A is the undirected adjacency matrix. Row u of S holds the nodes whose neighbor sets are most similar to that of u.
The products of two rows of A and S sum over paths of length 2 (A·A), 3 (S·A) and 4 (S·S).
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, vstack
from torch import Tensor

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.schema import Schema
from dgl_infomax.link_prediction.attributes import BITS, Attributes
from dgl_infomax.link_prediction.sparse_rows import (
    build_adjacency,
    count_entries,
    group_pairs,
    intersect_rows,
    reduce_rows,
    replace_values,
    select_largest,
    split_by_cost,
)
from dgl_infomax.utils.chunks import iter_slices, map_in_threads
from dgl_infomax.utils.tensors import as_tensor

MIN_SIMILAR_NODES, MAX_SIMILAR_NODES, MAX_SIMILARITY_ENTRIES = 8, 128, 2**25
# Paths through the nodes of highest degree are omitted from S until their count is within both limits.
MAX_PATHS, MAX_PATHS_PER_ENTRY = 2**32, 2**11
MAX_REGRESSED_NODES, MIN_REGRESSED_DEGREE = 4096, 10
RIDGE_PENALTY, RIDGE_PENALTY_PER_DEGREE = 50, 2
EMBEDDING_BLOCKS = 8  # a method may concatenate embeddings of different meanings
MAX_DENSITY_PRODUCTS = 2**33  # multiplications; larger graphs compare each embedding with a sample
CACHED_VALUES = 2**17  # of the embeddings, in one product
# The parts of `PairFeatures.node_columns`. The sum of similarities is in both SUMMARY and POWER_SUMS.
NORM, CENTRALITY, DENSITY = slice(0, 1), slice(1, 2), slice(2, 4)
SUMMARY, POWER_SUMS, DIRECTED_DEGREES = slice(4, 8), slice(7, 11), slice(11, 13)


class PairFeatures:
    """Computes features from the graph `edges`, its (N, D) `embeddings`, its `schema` and its `attributes`."""

    def __init__(
        self, edges: NeighborIndex, embeddings: np.ndarray, schema: Schema, attributes: Attributes
    ) -> None:
        self.adjacency, self.schema = build_adjacency(edges), schema
        self.embeddings = as_tensor(np.ascontiguousarray(embeddings))
        directions, self.words = attributes
        self.is_directed = directions is not None
        self.directions = self.adjacency if directions is None else replace_values(self.adjacency, directions)
        self.degrees = np.diff(edges.offsets).astype(np.float32)
        self.inverse_degrees = 1 / self.degrees.clip(min=1)
        sorted_degrees = np.sort(self.degrees).astype(np.float64)
        max_paths = min(MAX_PATHS, MAX_PATHS_PER_ENTRY * self.adjacency.nnz)
        excessive_degrees = sorted_degrees[(sorted_degrees**2).cumsum() > max_paths]
        self.is_intermediate = self.degrees < excessive_degrees.min(initial=np.inf)
        self.similarity = similarity = self._compute_similarity()
        self.max_similarity = reduce_rows(similarity, similarity.data, np.maximum)
        # Rows are scaled to a maximum of 1, so that a high exponent selects the most similar nodes.
        similarity.data /= self.max_similarity.repeat(np.diff(similarity.indptr))
        self.row_lengths = self.degrees + np.diff(similarity.indptr).astype(np.float32)
        self._fit_regression()
        mean_neighbor_degrees = self.adjacency @ self.degrees * self.inverse_degrees
        columns = [self.degrees + 1, mean_neighbor_degrees + 1, self.max_similarity, *_sum_powers(similarity)]
        if directions is not None:
            columns += [reduce_rows(self.adjacency, directions & bit > 0) + 1 for bit in BITS]
        # One row per node, so that its values are read together.
        self.node_columns = np.stack([*self._measure_embeddings(), *columns], axis=1)

    def compute(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """Return the (n, F) features of the (n,) rows `sources` and `targets`.

        The two are interchangeable, except between nodes of one type in a directed graph.
        """
        rows = np.stack([sources, targets])
        types, degrees = self.schema.get_type_indices(rows), self.degrees[rows]
        is_same_type = types[0] == types[1]
        by_degree = is_same_type & (degrees[0] != degrees[1])
        is_swapped = np.greater(*np.where(by_degree, degrees, rows)) & ~(is_same_type & self.is_directed)
        rows, types = np.where(is_swapped, rows[::-1], rows), np.sort(types, axis=0)
        features = None
        for indices, pairs in group_pairs(rows, self.row_lengths):
            columns = self._compute_columns(pairs, types[:, indices], pairs[0] != rows[0, indices])
            features = np.empty((len(sources), len(columns)), np.float32) if features is None else features
            features[indices] = columns.T
        return torch.from_numpy(features)

    def multiply_by_adjacency(self, left: csr_array) -> csr_array:
        """Return `left @ A`, without the paths through nodes of excessive degree."""
        left = left.copy()
        left.data *= self.is_intermediate[left.indices]
        left.eliminate_zeros()
        return left @ self.adjacency

    def _compute_similarity(self) -> csr_array:
        """Return S: the largest cosines between rows of A, in which a neighbor counts 1 / sqrt(degree)."""
        node_count, weights = len(self.degrees), np.sqrt(self.inverse_degrees)
        count = min(max(MAX_SIMILARITY_ENTRIES // node_count, MIN_SIMILAR_NODES), MAX_SIMILAR_NODES)
        scales = (self.adjacency @ weights).clip(min=1e-12) ** -0.5

        def compute_rows(span: slice) -> csr_array:
            rows = self.adjacency[span]
            cosines = self.multiply_by_adjacency(replace_values(rows, weights[rows.indices]))
            cosines.data *= scales[cosines.indices]
            cosines = select_largest(cosines, count + 1)
            sources = np.arange(span.start, span.stop).repeat(np.diff(cosines.indptr))
            cosines.data *= scales[sources] * (sources != cosines.indices)
            cosines.eliminate_zeros()
            return cosines

        costs = (self.adjacency @ (self.degrees * self.is_intermediate)).clip(max=node_count)
        return vstack(list(map_in_threads(compute_rows, split_by_cost(costs))), format="csr")

    def _fit_regression(self) -> None:
        """Regress each high-degree node's column of A on those of the others, in closed form (Steck, 2019).

        Unlike a path count, this discounts redundant neighbors, which dominate in a dense graph.
        """
        nodes = np.sort(np.argsort(-self.degrees, kind="stable")[:MAX_REGRESSED_NODES])
        nodes = nodes[self.degrees[nodes] >= MIN_REGRESSED_DEGREE]
        self.regression_indices = np.full(len(self.degrees), -1)
        self.regression_indices[nodes] = np.arange(len(nodes))
        self.regressors = self.adjacency[:, nodes]
        gram = torch.from_numpy((self.adjacency[nodes] @ self.regressors).toarray())
        gram.diagonal().mul_(1 + RIDGE_PENALTY_PER_DEGREE).add_(RIDGE_PENALTY)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.coefficients = (precision / -precision.diag()[:, None]).fill_diagonal_(0).contiguous().numpy()

    def _predict_by_regression(self, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return a (2, n) array: whether `nodes` were regressed, and their predicted adjacency to `others`."""
        indices, result = self.regression_indices[nodes], np.zeros((2, len(nodes)), np.float32)
        result[0], pairs = indices >= 0, np.flatnonzero(indices >= 0)
        for span in split_by_cost(count_entries(self.regressors, others[pairs])):
            rows = self.regressors[others[pairs[span]]]
            offsets = (indices[pairs[span]] * len(self.coefficients)).repeat(np.diff(rows.indptr))
            terms = self.coefficients.take(offsets + rows.indices)
            result[1, pairs[span]] = reduce_rows(rows, terms)
        return result

    def _measure_embeddings(self) -> np.ndarray:
        """Return (4, N) values: the norm of each embedding, and its cosines with the mean and the nearest ones.

        A cosine is less evidence for an edge where the embeddings are dense.
        """
        h, result = self.embeddings, np.empty((4, len(self.embeddings)), np.float32)
        mean = F.normalize(h[:: 1 + len(h) // 2**14].float().mean(0), dim=0)
        count = max(MAX_DENSITY_PRODUCTS // h.numel(), 21)
        keys = F.normalize(h[torch.from_numpy(np.random.default_rng(0).permutation(len(h))[:count])].float())
        for span in iter_slices(len(h), 512):
            rows = h[span].float()
            norms = rows.norm(dim=1).clamp(min=1e-6)
            cosines = (rows @ keys.T).topk(min(21, len(keys))).values / norms[:, None]
            # The first may be the node itself.
            result[:, span] = norms, rows @ mean / norms, cosines[:, 1:4].mean(1), cosines[:, 1:].mean(1)
        return result

    def _compute_columns(self, pairs: np.ndarray, types: np.ndarray, is_flipped: np.ndarray) -> np.ndarray:
        """Return the (F, n) features of the (2, n) `pairs`, whose order is reversed where `is_flipped`."""
        first, second = pairs
        neighbors, similar_nodes = self.directions[second], self.similarity[second]
        common, second_bits = intersect_rows(self.directions, first, neighbors)
        similar, similarities = intersect_rows(self.similarity, first, similar_nodes)
        adjacent, weights = intersect_rows(self.directions, first, similar_nodes)
        # Each endpoint's similar nodes that are adjacent to the other endpoint, and the directions of those edges.
        matches = (
            intersect_rows(self.similarity, first, neighbors),
            (replace_values(adjacent, weights), adjacent.data),
        )
        nodes, weights = self.node_columns.take(pairs, axis=0).mT, self.inverse_degrees[common.indices]
        roots = np.sqrt(weights)
        shared = [reduce_rows(common, x) for x in (np.ones_like(weights), roots, weights)]
        shared.append(reduce_rows(similar, similar.data * similarities))

        def orient(columns: Any) -> np.ndarray:
            """Return the (2, C, n) `columns` of both endpoints in the requested order, as (2C, n)."""
            return np.where(is_flipped, columns[::-1], columns).reshape(-1, len(first))

        endpoints = [self._describe_endpoint(nodes[side], matches[side][0]) for side in (0, 1)]
        columns = [
            np.log(np.vstack([shared, orient(endpoints)]) + 1e-3),
            orient([self._predict_by_regression(*pair) for pair in (pairs, pairs[::-1])]),
            (types[:, None] == np.arange(len(self.schema.types))[:, None]).reshape(-1, len(first)),
        ]
        terms, norms = self._multiply_embeddings(pairs), nodes[:, NORM].prod(0)
        cosines = (products := terms.sum(0)) / norms
        columns += [terms / norms, cosines, np.log(1.01 - cosines), np.arcsinh(products)]
        columns += [np.log1p(orient(nodes[:, NORM])), orient(nodes[:, CENTRALITY])]
        # The decoders of version 0.3 read only the columns above.
        columns.append(np.log(1.01 - orient(nodes[:, DENSITY])))
        if self.words is not None:
            shared_words, weights = intersect_rows(self.words, first, self.words[second])
            cosines = reduce_rows(shared_words, shared_words.data * weights)
            columns += [cosines, np.log(cosines + 0.02)]
        if self.is_directed:
            path_bits = [[bits & bit > 0 for bit in BITS] for bits in (common.data, second_bits)]
            paths = [[reduce_rows(common, roots * x * y) for y in path_bits[1]] for x in path_bits[0]]
            endpoints = [
                [*nodes[side, DIRECTED_DEGREES], paths[1 - side][side]]
                + [reduce_rows(matrix, matrix.data * (bits & bit > 0)) for bit in BITS]
                for side, (matrix, bits) in enumerate(matches)
            ]
            columns.append(np.log(np.vstack([paths[0][0], paths[1][1], orient(endpoints)]) + 1e-3))
        return np.vstack(columns)

    def _describe_endpoint(self, node_columns: np.ndarray, matches: csr_array) -> list[np.ndarray]:
        """Describe n nodes by their `node_columns`, and by the `matches` among their similar nodes."""
        fractions = _sum_powers(matches) / node_columns[POWER_SUMS].clip(min=1)
        return [
            *node_columns[SUMMARY],
            reduce_rows(matches, matches.data, np.maximum),
            reduce_rows(matches, matches.data * np.sqrt(self.inverse_degrees[matches.indices])),
            *(fractions / (1.001 - fractions)),
        ]

    def _multiply_embeddings(self, pairs: np.ndarray) -> np.ndarray:
        """Return each column block's term of the inner products of the (2, n) `pairs`, as (blocks, n)."""
        h, terms = self.embeddings, np.empty((EMBEDDING_BLOCKS, pairs.shape[1]), np.float32)
        bounds = -(-np.arange(EMBEDDING_BLOCKS + 1) * h.shape[1] // EMBEDDING_BLOCKS)
        for span in iter_slices(pairs.shape[1], CACHED_VALUES // h.shape[1]):
            first, second = pairs[:, span]
            first = first[:1] if first[0] == first[-1] else first  # they are sorted
            first, second = (h.index_select(0, torch.from_numpy(x)).float().numpy() for x in (first, second))
            for block, (start, stop) in enumerate(pairwise(bounds)):
                terms[block, span] = np.vecdot(first[:, start:stop], second[:, start:stop])
        return terms


def _sum_powers(matrix: csr_array) -> np.ndarray:
    """Return the (4, n) row sums of `matrix` to the powers 1, 4, 16 and 64."""
    values, sums = matrix.data, []
    for _ in range(4):
        sums.append(reduce_rows(matrix, values))
        values = np.square(np.square(values))
    return np.stack(sums)
