"""Spectral positional encodings, which the API calls structural features.

Each node's id seeds a vector of random signs, from which subspace iteration finds the graph's leading eigenvectors.
On a homogeneous graph they are those of the random walk matrix. On a heterogeneous or bipartite graph they are those of
the regularized symmetric matrix, and also give link columns, whose inner products predict edges. On a user-item
matrix that is a truncated SVD.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.dataset import mark_derived
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.hashing import EdgeSketch, sample_by_hash
from dgl_infomax.data.preparation import as_graph_data, get_loaded_options
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.dense import apply_affine
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.ops.spectral import compute_decay_scales, orient_columns
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.functional import map_chunks
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.training.isolation import reset_autograd_modes
from dgl_infomax.transforms.subspace_iteration import (
    Operator,
    Subspace,
    generate_random_signs,
    iterate_subspace,
    project_rows,
)
from dgl_infomax.utils.device import CPU, resolve_device
from dgl_infomax.utils.memory import retain_freed_memory

WIDTH = 256
_ROUNDS, _MAX_ROUNDS, _MAX_HOPS = 3, 5, 4
_SAMPLED_NODES = 2**14  # on which the column statistics are estimated
_NOISE_FRACTION = 0.75  # of the largest eigenvalue that random edges would give; smaller ones are suppressed
_LARGE_WORK, _EDGES_PER_NODE = 2**26, 16  # in a hop, a node costs as much as this many edges
# With link columns:
_LINK_HOPS, _SPARSE_DEGREE, _MAX_SCALE = 6, 4, 3.0
_SMOOTHING, _MAX_SMOOTHING = 320, 48
_POPULARITY_EXPONENT = 0.25  # a node's link columns scale with this power of its degree


def is_large(graph: CSCGraph) -> bool:
    """Return whether passes over `graph` are so costly that it gets fewer and narrower ones."""
    return graph.num_edges * (1 + graph.directed) + _EDGES_PER_NODE * graph.num_nodes > _LARGE_WORK


@reset_autograd_modes()
def structural_features(graph: Any, *, seed: int = 0, device: str = "auto") -> Tensor:
    """Compute the spectral positional encoding that the methods use for a graph without features.

    Args:
        graph: A `Dataset`, or any graph that `fit` takes.
        seed: Seeds the initial vectors.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Returns:
        (N, 256) float32 rows of norm 1, on the CPU. A large graph gets 128 columns.
    """
    inputs = as_graph_data(graph, [], **get_loaded_options(graph))
    encoder = SpectralEncoder.plan_for_graph(inputs.csc, seed)
    return mark_derived(encoder.run(inputs, Propagator(inputs.adjacency, resolve_device(device)))[1].to(CPU))


@dataclass(frozen=True, eq=False)
class SpectralEncoder:
    """The parameters of a positional encoding, with the state that aligns it across snapshots of a graph.

    Its rows are [position ‖ link columns].
    """

    width: int
    rounds: int
    hops: int  # per round
    seed: int
    directed: bool
    axes: Tensor | None = None  # the training graph's eigenvectors, by descending eigenvalue
    sketch: EdgeSketch | None = None
    links: int = 0  # how many of the columns are link columns
    smoothing: int = 0  # the hops over which positions are averaged, if there are link columns
    scale: float = 0  # about the root mean square norm of a node's link columns
    interval: tuple[float, float] | None = None  # the eigenvalues that the first round suppresses
    revision: int = 2  # which has self loops in its random walk matrix; files before revision 3 lack this key

    @classmethod
    def plan_for_graph(
        cls, graph: CSCGraph, seed: int, links: int = 0, has_features: bool = False
    ) -> "SpectralEncoder":
        """Return an encoder for `graph` with at most `links` link columns."""
        degree = max(graph.num_edges * (1 + graph.directed) / graph.num_nodes, 1)
        large = is_large(graph)
        if links:
            # The sparser a graph, the less informative its link columns, and the more hops its positions need.
            links = min(links, WIDTH // 2 if large or degree < _SPARSE_DEGREE else WIDTH)
            smoothing = min(max(round(_SMOOTHING / degree**2), 2), _MAX_SMOOTHING // (6 if large else 1))
            rounds, scale = _ROUNDS - large * (1 + has_features), min(degree / 10, _MAX_SCALE)
            encoder = cls(WIDTH // 4 + links, rounds, _LINK_HOPS, seed, graph.directed, revision=3)
            return replace(encoder, links=links, smoothing=smoothing, scale=scale)
        # Random edges give eigenvalues within ±noise. The nearer that is to 1, the more hops separate the rest.
        noise = 2 / math.sqrt(degree)
        hops = min(max(round(8 * noise), 2), _MAX_HOPS)
        rounds = min(max(round(6 * noise), _ROUNDS), _MAX_ROUNDS) - large
        if graph.num_nodes <= WIDTH:  # the columns span all nodes, so more rounds only add rounding errors
            rounds = 1
        interval = -min(2 * noise, 1), min(_NOISE_FRACTION * noise, 0.5)
        return cls(WIDTH // (1 + large), rounds, hops, seed, graph.directed, interval=interval, revision=3)

    def with_sketch(self, inputs: GraphData) -> "SpectralEncoder":
        """Return the encoder with a sketch of `inputs`, by which it recognizes that graph."""
        return replace(self, sketch=EdgeSketch.from_graph(inputs.csc, inputs.node_keys))

    def matches_graph(self, inputs: GraphData) -> bool:
        """Return whether `inputs` is a snapshot of the training graph."""
        return self.sketch is not None and self.sketch.matches(inputs.csc, inputs.node_keys)

    def as_dict(self) -> dict[str, Any]:
        assert self.sketch is not None
        edges = torch.from_numpy(self.sketch.edges.view(np.int64))
        return vars(self) | {"sketch": [str(self.sketch.highest_key), edges]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "SpectralEncoder":
        highest_key, edges = stored["sketch"]
        stored = stored | {"sketch": EdgeSketch(int(highest_key), edges.numpy().view(np.uint64))}
        return cls(**stored)

    @torch.no_grad()
    @retain_freed_memory()
    def run(
        self, inputs: GraphData, propagator: Propagator, start: Tensor | None = None
    ) -> tuple["SpectralEncoder", Tensor]:
        """Return the encoder with its axes fitted, unless they already were, and the (N, width) encoding.

        `start` holds the (N, K) principal components of the node features, if there are any.
        A later snapshot's eigenvectors may swap or flip, but the whitened basis from the random signs is stable. So
        the columns are the training graph's axes in that basis.
        """
        undirected = propagator.with_adjacency(inputs.undirected).with_float16_storage()
        sample = torch.from_numpy(sample_by_hash(inputs.node_keys, _SAMPLED_NODES))
        if self.links:
            axes, result = self._encode_with_links(inputs, propagator, undirected, sample)
        else:
            walk = Operator(undirected, "right", has_self_loops=self.revision == 2)
            axes, x = self._compute_positions(inputs, walk, sample, start)
            # The shift keeps the position of a node that is isolated, or whose neighbors cancel out.
            means = walk.multiply(x, shift=0 if walk.has_self_loops else -0.01)
            result = map_chunks(lambda y: F.normalize(y, out=y), means)
            if self.directed:
                directed = propagator.with_adjacency(inputs.adjacency).with_float16_storage()
                result = _encode_directions(result, directed, inputs.undirected, x)
        if self.links or start is not None:  # only the default method reads it, in the dtype of its tables
            propagator = propagator.with_float16_storage()
        return replace(self, axes=axes), propagator.materialize(result, is_long_lived=True)

    def _orient(self, rotation: Tensor) -> Tensor:
        """Fix the signs of the eigenvectors, which rounding may flip, so that a checkpoint resumes on any machine."""
        return rotation if self.revision == 2 else orient_columns(rotation)

    def _compute_positions(
        self, inputs: GraphData, walk: Operator, sample: Tensor, start: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the axes, and the (N, width) positions before they are averaged over neighbors."""
        undirected, has_self_loops, rounds = walk.propagator, walk.has_self_loops, self.rounds
        initial = generate_random_signs(inputs.node_keys, self.width, self.seed, undirected)
        if start is not None:
            initial = _mix_in_components(
                initial, undirected.view(start), undirected.view(start, sample).dense()
            )
            rounds = min(rounds, _ROUNDS) if 2 * start.shape[1] >= self.width else rounds
        interval = self.interval or (-1, float(inputs.undirected.scales[0].square().mean().clamp(max=0.5)))
        subspace = iterate_subspace(walk, initial, rounds, self.hops, interval, sample)
        axes = self.axes
        if axes is None:  # their norms decay, so that a probe needs few labels
            axes = self._orient(subspace.rotation) * compute_decay_scales(self.width, 0.5)
            axes = axes * subspace.eigenvalues.clamp(min=0.01) if has_self_loops else axes
        # A hub's row is short, since its neighbors cancel out. Normalizing it would add noise to all of them.
        positions = project_rows(undirected, subspace, subspace.whitening @ axes, l2_normalize=has_self_loops)
        return axes, undirected.materialize(positions, subspace.table)

    def _encode_with_links(
        self, inputs: GraphData, propagator: Propagator, undirected: Propagator, sample: Tensor
    ) -> tuple[Tensor, ChunkStream]:
        """Return the axes and the encoding. The eigenvectors ignore the edge types' degree normalization."""
        reliable = propagator.with_adjacency((inputs.unnormalized or inputs).undirected)
        operator, position_width = Operator.build_regularized(reliable), self.width - self.links
        noise = _NOISE_FRACTION * operator.estimate_noise_eigenvalue()
        count = max(self.links, position_width)
        initial = generate_random_signs(inputs.node_keys, count, self.seed, propagator)
        subspace = iterate_subspace(operator, initial, self.rounds, self.hops, (-1, noise))
        axes = self._orient(subspace.rotation) if self.axes is None else self.axes

        position_axes = axes[:, :position_width] * compute_decay_scales(position_width, 0.5)
        to_positions = subspace.whitening @ position_axes
        y = undirected.materialize(project_rows(undirected, subspace, to_positions, l2_normalize=True))
        y = undirected.materialize(undirected.apply_layers([aggregate_normalized_mean] * self.smoothing, y))
        mean = undirected.view(y, sample).dense().mean(0)
        positions = undirected.map_rows(
            lambda rows: _normalize_or_zero(rows.dense() - mean), undirected.view(y)
        )

        to_links = (_compute_link_matrix(subspace, self.links, noise) @ axes[:, : self.links]).to(
            propagator.device
        )
        degrees = operator.propagator.adjacency.scales[0][:, None] ** -2
        norms = self.scale * (degrees / degrees.mean()) ** _POPULARITY_EXPONENT

        def concatenate(position: Tensor, x: Tensor, norm: Tensor) -> Tensor:
            return torch.cat([position, apply_affine(x, to_links).mul_(norm)], dim=1)

        return axes, map_chunks(
            concatenate, positions, propagator.view(subspace.table), propagator.view(norms)
        )


def _normalize_or_zero(x: Tensor) -> Tensor:
    """L2-normalize the rows of `x`, except that those which hold little but rounding errors become zero."""
    norms = x.norm(dim=1, keepdim=True)
    return x * torch.where(norms > 1e-4, 1 / norms, 0)


def _compute_link_matrix(subspace: Subspace, count: int, noise: float) -> Tensor:
    """Return the (W, W) map from the table of `subspace` to link columns in the whitened basis.

    An eigenvector's weight in the inner products is λ - t²/λ, and 0 beyond the first `count`. Without that shrinkage,
    the columns would reproduce the known edges and not predict the missing ones.
    """
    eigenvalues, rotation = subspace.eigenvalues, subspace.rotation
    floor = max(float(eigenvalues[count - 1]), min(noise, float(eigenvalues[0]) / 2), 1e-6)
    gains = torch.where(eigenvalues > floor, eigenvalues - floor**2 / eigenvalues, 0)
    gains = gains / gains.sum().clamp(min=1e-6) * len(subspace.table)
    return subspace.whitening @ rotation * gains.sqrt() @ rotation.T


def _mix_in_components(signs: ChunkStream, components: FeatureView, sample: Tensor) -> ChunkStream:
    """Replace most of the leading columns of `signs` by `components`, scaled by their deviations in `sample`.

    A large sparse graph has far more leading eigenvectors than there are columns. The iteration then finds those
    that correlate with the features, in fewer rounds. The remaining signs separate nodes with equal features.
    """
    std = sample.std(0, correction=0).clamp(min=1e-3)

    def mix(signs: Tensor, z: Tensor) -> Tensor:
        count = min(signs.shape[1], z.shape[1])
        signs[:, :count].mul_(0.2).add_(F.normalize(z[:, :count] / std[:count]), alpha=count**0.5 / 2)
        return signs

    return map_chunks(mix, signs, components)


def aggregate_mean(block: Block, x: FeatureView) -> Tensor:
    """Return Px: each node's mean over itself and its in-neighbors."""
    return x.aggregate(block.matrix("right"))


def aggregate_normalized_mean(block: Block, x: FeatureView) -> Tensor:
    return F.normalize(y := aggregate_mean(block, x), out=y)


def _encode_directions(
    result: ChunkStream, propagator: Propagator, undirected: Adjacency, x: Tensor
) -> ChunkStream:
    """Replace the last quarter of the columns by the fraction of in-edges, and the in-neighbors' mean of `x`."""
    width = x.shape[1] // 4
    in_fraction = (undirected.scales[0] / propagator.adjacency.scales[0]).square()[:, None]
    leading = propagator.materialize(
        propagator.map_rows(lambda rows: F.normalize(rows.dense())[:, : width - 1], propagator.view(x))
    )
    in_mean = propagator.materialize(propagator.apply_layers([aggregate_mean], leading))

    def concatenate(encoding: Tensor, in_mean: Tensor, fraction: Tensor) -> Tensor:
        return F.normalize(torch.cat([encoding[:, :-width], fraction - 0.5, in_mean * fraction], dim=1))

    return map_chunks(concatenate, result, propagator.view(in_mean), propagator.view(in_fraction))
