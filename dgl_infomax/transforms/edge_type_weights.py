"""Label-free weights for the edge types of a heterogeneous graph."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.nn.hetero_projection import select_type_features
from dgl_infomax.nn.projection import select_weighting
from dgl_infomax.ops.rows import as_feature_matrix
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.transforms.edge_type_degrees import match_relations
from dgl_infomax.transforms.positional_encoding import is_large
from dgl_infomax.transforms.subspace_iteration import Operator, generate_random_signs, iterate_subspace
from dgl_infomax.utils import distributed
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.device import CPU

log = logging.getLogger(__name__)

_HELD_OUT_FRACTION, _MAX_HELD_OUT_EDGES = 0.1, 2**18
_EIGENVECTOR_COUNT, _ROUNDS, _HOPS = 8, 3, 4
_SATURATING_CORRELATION, _MIN_RELIABILITY = 0.1, 0.02
_EDGES_PER_CHUNK, _MAX_LOGGED_TYPES = 2**20, 12
_STORED_KEYS = ("weightings", "sizes", "trust", "balance")  # of the fields after `schema`, in a model file


@dataclass(frozen=True)
class EdgeTypeWeights:
    """The schema of a model's training graph, and two factors for the edge weights of each of its edge types."""

    schema: Schema
    weightings: list[str]  # the feature weighting of each node type that has features
    edge_counts: list[int]  # the stored edges of each edge type, if there are several
    reliability: list[float]  # 1, unless the rest of the graph hardly predicts the type's edges
    degree_normalization: list[float]  # a node's n edges of one type count as √n, so that no type dominates

    @classmethod
    def fit(cls, inputs: GraphData, propagator: Propagator, seed: int, weighting: str) -> Self:
        """Estimate the weights on `inputs`. `weighting` is the model's setting, resolved here per node type."""
        graph, schema = inputs.csc, inputs.graph_schema
        type_count, table = len(schema.relations), as_feature_matrix(inputs.features)
        weightings = [
            select_weighting(select_type_features(table, schema, name)) if weighting == "auto" else weighting
            for name in schema.types_with_features
        ]
        edge_counts, reliability = torch.zeros(type_count, dtype=torch.int64), torch.ones(type_count)
        for chunk in iter_slices(graph.num_edges if type_count > 1 else 0, _EDGES_PER_CHUNK):
            edge_counts += graph.get_relation_indices(chunk).bincount(minlength=type_count)
        node_counts = torch.from_numpy(np.diff(schema.starts)[schema.endpoint_types].max(1)).clamp(min=1)
        normalization = (edge_counts / (2 - graph.directed) / node_counts).clamp(min=1).rsqrt()
        if edge_counts.any():
            if not is_large(graph):  # on a large graph, this would take as long as the link encoding
                undirected = propagator.with_adjacency(inputs.undirected)
                reliability = _compute_reliability(*_estimate_correlations(inputs, undirected, seed))
            pairs = zip(schema.relations[:_MAX_LOGGED_TYPES], reliability * normalization, strict=False)
            log.info("the relations get the weights %s", ", ".join(f"{r.name} {w:.2g}" for r, w in pairs))
        return cls(schema, weightings, edge_counts.tolist(), reliability.tolist(), normalization.tolist())

    def apply(self, inputs: GraphData, propagator: Propagator) -> GraphData:
        """Return `inputs` with their edge weights multiplied by both factors, which are 1 for a new edge type."""
        graph, schema = inputs.csc, inputs.graph_schema
        expected = self.schema.types_with_features
        if expected and self.schema.has_node_types and expected != schema.types_with_features:
            raise InputError(
                f"the model was trained with features for the node types {expected}, got them for "
                f"{schema.types_with_features}. Pass features for the same types."
            )
        if schema.is_homogeneous or inputs.unnormalized is not None:
            return inputs

        def scale_inputs(factors: Any) -> GraphData:
            factors = torch.tensor([*map(float, factors), 1])[match_relations(schema, self.schema.relations)]
            if len(factors.unique()) < 2:
                return inputs
            scaled = _scale_edges(
                inputs.adjacency, lambda chunk: factors[graph.get_relation_indices(chunk)], propagator
            )
            return replace(inputs, csc=scaled, damp_weights=False)

        weighted = scale_inputs(np.multiply(self.reliability, self.degree_normalization))
        if weighted is inputs:
            return inputs
        return replace(weighted, unnormalized=scale_inputs(self.reliability))

    def as_dict(self) -> dict[str, Any]:
        schema, *values = vars(self).values()
        return {"schema": schema.as_dict(), **dict(zip(_STORED_KEYS, values, strict=True))}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(Schema.from_dict(stored["schema"]), *(stored[key] for key in _STORED_KEYS))


def _scale_edges(
    adjacency: Adjacency, get_factors: Callable[[slice], Tensor], propagator: Propagator
) -> CSCGraph:
    """Return the graph of `adjacency` with the weights of each chunk of edges multiplied by `get_factors(chunk)`."""
    graph = adjacency.graph

    def scale_chunk(chunk: slice) -> Tensor:
        factors, weights = get_factors(chunk), adjacency.get_edge_weights(chunk)
        return (factors if weights is None else factors * weights)[:, None]

    stream = ChunkStream.from_chunks(
        map(scale_chunk, iter_slices(graph.num_edges, _EDGES_PER_CHUNK)), graph.num_edges
    )
    return replace(graph, weights=stream.to_table(CPU, propagator.scratch)[:, 0])


def _compute_reliability(correlations: Tensor, standard_errors: Tensor) -> Tensor:
    """Return (R,) factors that are below 1 only where `correlations` are significantly below the highest."""
    threshold = min(_SATURATING_CORRELATION, float((correlations - 2 * standard_errors).max()) / 2)
    if threshold <= 0:
        return torch.ones_like(correlations)
    return ((correlations + standard_errors) / threshold).clamp(0, 1).square().clamp(min=_MIN_RELIABILITY)


def _estimate_correlations(inputs: GraphData, propagator: Propagator, seed: int) -> tuple[Tensor, Tensor]:
    """Return the (R,) correlations between the endpoints of each type's held-out edges, and their standard errors.

    The endpoints are represented by a few eigenvectors of the remaining graph, so random edges have correlation 0.
    """
    graph, keys = propagator.adjacency.graph, torch.from_numpy(inputs.node_keys.view(np.int64))
    fraction, held_out_chunks = min(_HELD_OUT_FRACTION, _MAX_HELD_OUT_EDGES / graph.num_edges), []

    def split_edges(chunk: slice) -> Tensor:
        entries, sources = torch.arange(chunk.start, chunk.stop), graph.indices[chunk]
        targets = torch.searchsorted(graph.indptr, entries, right=True) - 1
        # The keys are hashes, and both directions of an edge have the same sum.
        is_held_out = (keys[sources] + keys[targets]) % 2**40 < fraction * 2**40
        held_out_chunks.append(torch.stack([entries, sources, targets])[:, is_held_out & (sources < targets)])
        return (~is_held_out).float()

    remaining = Adjacency(_scale_edges(propagator.adjacency, split_edges, propagator), damp_weights=False)
    operator = Operator.build_regularized(propagator.with_adjacency(remaining))
    initial = generate_random_signs(inputs.node_keys, _EIGENVECTOR_COUNT, seed, propagator)
    x, _, whitening, *_ = iterate_subspace(operator, initial, _ROUNDS, _HOPS, (-1, 0))
    held_out = torch.cat(held_out_chunks, dim=1)
    is_connected = (remaining.scales[0][held_out[1:]] < 1).all(0)  # neither endpoint is isolated
    held_out = held_out[:, is_connected]
    relations = graph.get_relation_indices(held_out[0])
    counts = relations.bincount(minlength=len(graph.graph_schema.relations)).clamp(min=1)

    def average_by_type(values: Tensor) -> Tensor:
        return torch.zeros(len(counts), values.shape[1]).index_add_(0, relations, values) / counts[:, None]

    endpoints = (F.normalize(x[rows.to(x.device)].cpu() @ whitening) for rows in held_out[1:])
    a, b = (endpoint - average_by_type(endpoint)[relations] for endpoint in endpoints)
    covariance, *variances = (average_by_type(product).sum(1) for product in (a * b, a * a, b * b))
    correlations = covariance / (variances[0] * variances[1]).sqrt().clamp(min=1e-6)
    return distributed.all_gather((correlations, counts.rsqrt()))[0]
