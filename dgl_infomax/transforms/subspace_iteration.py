"""Chebyshev-filtered subspace iteration: the leading eigenvectors of a graph's normalized adjacency matrix.

Each round applies a low-pass polynomial filter to a table, and whitens it, so that its columns do not all converge
to the first eigenvector.
"""

import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.adjacency import Nodes
from dgl_infomax.data.hashing import hash_uint64
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.dense import apply_affine
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.functional import map_chunks
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.utils import distributed

_DEGREE_REGULARIZER = 10  # τ
# Whitening adds this fraction of the largest variance to each: for moments of a sample, and for exact ones.
_SAMPLED_RIDGE, _EXACT_RIDGE = 1e-4, 1e-12


@dataclass(frozen=True, eq=False)
class Operator:
    """The undirected adjacency matrix of `propagator`, under a `norm` of `Block.matrix`.

    With self loops, every leaf would have an eigenvalue near ½, and those would displace the communities.
    """

    propagator: Propagator
    norm: str
    has_self_loops: bool = False

    @classmethod
    def build_regularized(cls, propagator: Propagator) -> Self:
        """Return (D + τ)^-½ A (D + τ)^-½. τ keeps small components from leading (Qin and Rohe, 2013)."""
        adjacency = copy.copy(propagator.adjacency)
        adjacency.scales = ((adjacency.scales[0] ** -2 + (_DEGREE_REGULARIZER - 1)).rsqrt(),) * 2
        return cls(propagator.with_adjacency(adjacency), "both")

    def multiply(self, x: Tensor, shift: float = 0, nodes: Tensor | None = None) -> ChunkStream:
        """Return the rows `nodes`, or all rows, of (M - `shift` I) x, where M is this matrix."""

        def multiply_block(block: Block, rows: FeatureView) -> Tensor:
            product, self_rows = (
                rows.aggregate(block.matrix(self.norm)),
                rows.take(block.destinations).dense(),
            )
            if not self.has_self_loops:  # every block has them
                product.addcmul_(self_rows, block.in_scales.square()[:, None], value=-1)
            return product.sub_(self_rows, alpha=shift) if shift else product

        return self.propagator.apply_layers([multiply_block], x, nodes)

    def estimate_noise_eigenvalue(self) -> float:
        """Return about the largest eigenvalue on random edges: twice the typical row norm of the symmetric form."""
        adjacency = self.propagator.adjacency
        squares = torch.zeros(adjacency.num_nodes)
        for chunk in adjacency.split_nodes():
            edges, weights = adjacency.get_in_edges(chunk)
            entries = adjacency.scales[0][edges.indices] * (1 if weights is None else weights)
            squares[chunk].index_add_(0, edges.rows, entries.square_())
        squares *= adjacency.scales[0].square()
        return 2 * float(squares.square().sum() / squares.sum().clamp(min=1e-12)) ** 0.5


class Subspace(NamedTuple):
    """Its eigenvector estimates are (`table` - `mean`) @ `whitening` @ `rotation`."""

    table: Tensor  # (N, W)
    mean: Tensor  # (W,)
    whitening: Tensor  # (W, W); symmetric, so that a small change of the graph changes the basis little
    rotation: Tensor  # (W, W)
    eigenvalues: Tensor  # (W,) in descending order


def generate_random_signs(keys: np.ndarray, width: int, seed: int, propagator: Propagator) -> ChunkStream:
    """Return (N, width) values of ±0.5, determined by the (N,) node hashes `keys` and by `seed`."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    signs_by_byte = torch.from_numpy(bits).to(propagator.device) - 0.5

    def generate_rows(nodes: Nodes) -> Tensor:
        seeded_keys = hash_uint64(keys[nodes], seed)
        words = np.stack([hash_uint64(seeded_keys, word) for word in range(-(-width // 64))], axis=1)
        random_bytes = torch.from_numpy(words.astype("<u8", copy=False).view(np.uint8))
        return F.embedding(random_bytes.to(propagator.device).int(), signs_by_byte).flatten(1)[:, :width]

    return propagator.map_nodes(generate_rows, propagator.split_rows(len(keys)))


def iterate_subspace(
    operator: Operator,
    initial: ChunkStream,
    rounds: int,
    hops: int,
    interval: tuple[float, float],
    sample: Tensor | None = None,
) -> Subspace:
    """Filter and whiten the (N, W) `initial` table `rounds` times, with polynomials of degree `hops`.

    `interval` holds the eigenvalues that the first round suppresses. Later rounds estimate its upper end.
    With `sample`, the row indices on which to estimate moments, the rows are L2-normalized and centered in each round.
    The result is then not an invariant subspace, but small and peripheral parts of the graph do not dominate it.
    """
    propagator, (lower, cutoff) = operator.propagator, interval
    x = propagator.materialize(initial)
    for remaining in reversed(range(rounds)):
        x = apply_chebyshev_filter(operator, x, (lower, cutoff), hops, l2_normalize=sample is not None)
        subspace = _solve_rayleigh_ritz(operator, x, sample)
        if remaining:
            eigenvalues = subspace.eigenvalues
            cutoff = float((eigenvalues[-1] if sample is None else eigenvalues.mean()).clamp(0, 0.95))
            x = propagator.materialize(project_rows(propagator, subspace, subspace.whitening), x)
            del subspace  # its table may be a scratch file, which the next round must not keep
    return subspace


def apply_chebyshev_filter(
    operator: Operator, x: Tensor, interval: tuple[float, float], hops: int, l2_normalize: bool
) -> Tensor:
    """Return T(`operator`) x, where T is the Chebyshev polynomial of degree `hops` for `interval`.

    It amplifies eigenvalues outside `interval` about as much as hops² multiplications do. It may overwrite `x`.
    """
    propagator, center, radius = operator.propagator, sum(interval) / 2, (interval[1] - interval[0]) / 2

    def recur(is_last: bool, product: Tensor, previous: Tensor | None = None) -> Tensor:
        y = product.mul_(1 / radius) if previous is None else product.mul_(2 / radius).sub_(previous)
        return F.normalize(y, out=y) if is_last and l2_normalize else y

    previous: list[Tensor] = []  # the recurrence's term before `x`, from the second hop on
    for hop in range(hops):
        product = operator.multiply(x, center)
        stream = map_chunks(partial(recur, hop == hops - 1), product, *map(propagator.view, previous))
        x, previous = propagator.materialize(stream, *previous), [x]
    return x


def project_rows(
    propagator: Propagator, subspace: Subspace, matrix: Tensor, l2_normalize: bool = False
) -> ChunkStream:
    """Return the centered table of `subspace` times the (W, K) `matrix`."""
    matrix, bias = matrix.to(propagator.device), (-subspace.mean @ matrix).to(propagator.device)

    def project(rows: FeatureView) -> Tensor:
        y = rows.linear(matrix, bias)
        return F.normalize(y, out=y) if l2_normalize else y

    return propagator.map_rows(project, propagator.view(subspace.table))


def _solve_rayleigh_ritz(operator: Operator, x: Tensor, sample: Tensor | None) -> Subspace:
    """Return the eigenpairs of `operator` within the span of the (N, W) `x`, or of its centered rows `sample`."""
    propagator, width = operator.propagator, x.shape[1]
    # Without row normalization an eigenvector may lie on few nodes, and the filter's range needs float64 moments.
    dtype, ridge = (torch.float64, _EXACT_RIDGE) if sample is None else (torch.float32, _SAMPLED_RIDGE)
    nodes = None if sample is None or len(sample) == len(x) else sample
    rows = propagator.view(x, nodes)
    mean = torch.zeros(width, device=propagator.device) if sample is None else rows.dense().mean(0)
    moments = torch.zeros(width, 2 * width, dtype=torch.float64, device=propagator.device)
    for pair in map_chunks(
        lambda product, chunk: torch.stack([chunk, product], 1).sub_(mean).flatten(1).to(dtype),
        operator.multiply(x, nodes=nodes),
        rows,
    ):
        moments += apply_affine(pair[:, :width].T, pair)
    gram, rayleigh = (moments.cpu() / (1 if sample is None else len(sample))).chunk(2, dim=1)
    variances, axes = torch.linalg.eigh(gram)
    floor = ridge * (variances[-1] + 1e-8)
    # A pseudoinverse: directions beyond the rank of `x` hold only rounding errors, which must not be amplified.
    factors = torch.where(variances > _EXACT_RIDGE * variances[-1], (variances + floor).rsqrt(), 0)
    factors[: max(width - len(rows) + (sample is not None), 0)] = 0
    whitening = ((axes * factors) @ axes.T).to(dtype)
    rayleigh = whitening @ rayleigh.to(dtype) @ whitening
    # Row normalization makes the matrix asymmetric.
    eigenvalues, rotation = torch.linalg.eigh(rayleigh if sample is None else (rayleigh + rayleigh.T) / 2)
    state = mean.cpu(), whitening.float(), rotation.flip(1).float(), eigenvalues.flip(0).float()
    # Rank 0 decides, in case the machines round differently.
    return Subspace(x, *distributed.all_gather(state)[0])
