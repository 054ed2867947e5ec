"""The default method's encoder, loss and output layer. `method.py` computes their input rows."""

import logging
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import InfomaxSettings
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.loader.base import Batch
from dgl_infomax.models.infomax.block_scales import MIN_COMPONENT_STD, BlockScales, EdgeStatistics
from dgl_infomax.nn.hetero_projection import HeteroProjection
from dgl_infomax.nn.projection import Projection
from dgl_infomax.ops.dense import apply_affine
from dgl_infomax.ops.pointwise import concatenate_scaled, dropout, upcast_to_float32
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.spectral import compute_decay_scales, compute_principal_axes
from dgl_infomax.transforms.edge_type_degrees import EdgeTypeDegreeEncoder
from dgl_infomax.transforms.edge_type_weights import EdgeTypeWeights
from dgl_infomax.transforms.positional_encoding import SpectralEncoder
from dgl_infomax.utils.device import CPU

log = logging.getLogger(__name__)

TWO_HOP_COLUMNS, ONE_HOP_COLUMNS = 192, 64  # only the leading columns of Z are propagated
NORM_EPSILON = 0.3  # rows with a much smaller norm are scaled linearly, which matters most with few features
L2_EPSILON = 1e-12  # for an L2 normalization, in which zero rows stay zero
POSITIONAL_INPUT_SCALE = 0.7  # of S in the encoder's input, on a graph without features
LEARNED_SCALE = 0.8  # of H in the output
SKIP_FRACTION = 0.5  # of the output columns that the skip connection fills
MIN_SKIP_COMPONENTS = 112  # the skip connection reads the leading half of Z, or at least this many columns
LOW_RANK_COLUMNS = 32  # with fewer components, the norm of a row of Z counts as much as its direction


def info_nce(anchors: Tensor, positives: Tensor, temperature: float) -> Tensor:
    """Return the InfoNCE loss of (n, D) `anchors` and `positives`, by cosine similarity with in-batch negatives.

    log n minus the loss is a lower bound on their mutual information (van den Oord et al., 2018).
    """
    logits = upcast_to_float32(F.normalize(anchors) @ F.normalize(positives).T) / temperature
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def compute_squared_norms(x: Tensor) -> Tensor:
    """Return the (n, 1) squared norms of the rows of `x`."""
    return x.norm(dim=1, keepdim=True).square()


def pair_with_row_scales(
    x: Tensor, norm: Tensor | float, epsilon: Tensor | float = NORM_EPSILON
) -> tuple[Tensor, Tensor]:
    """Return `x`, and for each row `norm` / √(its squared norm + `epsilon`²), as `concatenate_scaled` takes them."""
    return x, norm * (compute_squared_norms(x) + epsilon**2).rsqrt()


class Widths(NamedTuple):
    """The width of each block of the network's input."""

    components: int  # Z: a node's log degree and the principal components of its features
    two_hop: int  # Â²Z
    one_hop: int  # ÂZ
    positional: int  # S: the positional encoding
    links: int = 0  # L: the link encoding, on a multipartite graph
    edge_type_degrees: int = 0  # R: the degree per edge type, if several edge types join two node types


class InfomaxNetwork(nn.Module):
    """Reads rows of [Z ‖ Â²Z ‖ ÂZ ‖ S ‖ L ‖ R]. The output is a learned part H and a skip connection."""

    supports_cuda_graph = True
    degree_line: Tensor  # the slope and intercept that map a log degree to the first column of Z
    feature_scale: Tensor
    learned_scale: Tensor
    one_hop_norm: Tensor  # the root mean square norm of the rows of ÂZ
    skip_norm: Tensor  # the 95th percentile of the skip connection's row norms
    skip_scales: Tensor  # (3,) of Z, ÂZ and S
    skip_axes: Tensor  # the principal axes of the three scaled blocks

    def __init__(
        self,
        in_features: int,
        encoder: SpectralEncoder | None,
        edge_type_weights: EdgeTypeWeights | None,
        settings: InfomaxSettings,
    ) -> None:
        super().__init__()
        s = self.settings = settings
        assert s.components is not None
        self.projection: Projection | HeteroProjection = (
            HeteroProjection(edge_type_weights.schema, s.components, edge_type_weights.weightings)
            if in_features and edge_type_weights and edge_type_weights.schema.has_node_types
            else Projection(in_features, s.components, s.weighting)
        )
        positional, links = (encoder.width - encoder.links, encoder.links) if encoder else (0, 0)
        degree_width = 0
        if edge_type_weights and edge_type_weights.schema.relation_by_types is None:
            schema, edge_counts = edge_type_weights.schema, edge_type_weights.edge_counts
            self.edge_type_degrees = EdgeTypeDegreeEncoder(schema, edge_counts, s.dim // 16)
            degree_width = len(self.edge_type_degrees.relations)
        dim, z_width = s.dim - links - degree_width, self.projection.width + 1
        two_hop, one_hop = min(z_width, TWO_HOP_COLUMNS), min(z_width, ONE_HOP_COLUMNS)
        self.widths = Widths(z_width, two_hop, one_hop, positional, links, degree_width)
        self.skip_components = min(z_width, max(z_width // 2, MIN_SKIP_COMPONENTS))
        skip_width = min(
            self.skip_components * (s.own_scale != 0) + one_hop * (s.neighbor_scale != 0) + positional,
            max(int(dim * SKIP_FRACTION), 0 if links else min(z_width, 3 * dim // 4)),
        )
        self.weight = nn.Parameter(torch.randn(z_width + two_hop + positional, dim - skip_width) * 0.05)
        self.register_buffer("degree_line", torch.zeros(2))
        for name in ("feature_scale", "learned_scale", "one_hop_norm", "skip_norm"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("skip_scales", torch.ones(3))
        skip_input_width = self.skip_components + one_hop + positional
        self.register_buffer("skip_axes", torch.zeros(skip_input_width, skip_width))

    def encode(self, x: Tensor, dropout_rate: float = 0.0) -> Tensor:
        """Return H = ReLU([Z ‖ Â²Z ‖ S] W) for the input rows `x`. S is scaled by 1 − `feature_scale`."""
        z, two_hop, _, positional, *_ = x.split(self.widths, dim=1)
        scale = self.feature_scale
        # Â²Z is smallest where many noisy rows were averaged, which is where it is most informative.
        scaled = concatenate_scaled(
            pair_with_row_scales(z, scale),
            pair_with_row_scales(two_hop, scale, L2_EPSILON),
            (positional, POSITIONAL_INPUT_SCALE * (1 - scale)),
        )
        return apply_affine(dropout(scaled, dropout_rate), self.weight).relu_()

    def forward(self, batch: Batch) -> Tensor:
        assert self.settings.temperature is not None
        h = self.encode(batch.x.dense(), self.settings.dropout)
        nodes, neighbors = (h - h.mean(0)).chunk(2)
        return info_nce(nodes, neighbors, self.settings.temperature)

    def build_skip_input(self, x: Tensor) -> Tensor:
        """Return the scaled [Z ‖ ÂZ ‖ S] of the rows `x`. With few components, it preserves more of their norms."""
        z, _, one_hop, positional, *_ = x.split(self.widths, dim=1)
        epsilon = LOW_RANK_COLUMNS / self.skip_components
        gain, (z_scale, one_hop_scale, positional_scale) = math.hypot(1, epsilon), self.skip_scales
        # The lower the scale of S, the more of its norm goes to the leading eigenvectors.
        decay = compute_decay_scales(self.widths.positional, 1).to(x.device)
        decayed = positional * decay ** (1 - positional_scale).clamp(min=0)
        return concatenate_scaled(
            pair_with_row_scales(z[:, : self.skip_components], gain * z_scale, epsilon),
            pair_with_row_scales(one_hop, gain * one_hop_scale, epsilon * self.one_hop_norm),
            pair_with_row_scales(decayed, positional_scale, L2_EPSILON),
        )

    def embed(self, h: Tensor, x: Tensor) -> Tensor:
        """Return [`h` ‖ skip connection ‖ L ‖ R] for the input rows `x`, where `h` is H + 2ÂᵏH."""
        skip = apply_affine(self.build_skip_input(x), self.skip_axes)
        h_squares, skip_squares = compute_squared_norms(h), compute_squared_norms(skip)
        # H takes the remaining norm, so that the normalized rows stay linear in the skip connection.
        remainder = self.learned_scale**2 + self.skip_norm**2 - skip_squares
        h_scale = remainder.clamp(min=self.learned_scale**2 / 4).sqrt() * (h_squares + L2_EPSILON**2).rsqrt()
        scale = (h_squares * h_scale * h_scale + skip_squares + L2_EPSILON**2).rsqrt()  # to a norm of 1
        out = concatenate_scaled((h, h_scale * scale), (skip, scale))
        if copied_width := self.widths.links + self.widths.edge_type_degrees:
            out = torch.cat([out, x[:, -copied_width:]], dim=1)
        # The norm of the link encoding represents popularity, so it is preserved.
        return F.normalize(out) if self.widths.edge_type_degrees and not self.widths.links else out

    def fit_inputs(self, inputs: GraphData) -> None:
        """Fit the feature projection and the block scales to `inputs`, on the CPU."""
        s, x = self.settings, inputs.build_feature_matrix(CPU)
        stds = self.projection.fit(x, s.seed) if self.projection.width else torch.zeros(1)
        scales = self._estimate_block_scales(inputs, x, int((stds > MIN_COMPONENT_STD).sum()))
        if self.projection.width:
            log.info("the features get a weight of %.2f and the edges %.2f", scales.features, scales.edges)
        own = scales.features * scales.self_features if s.own_scale is None else s.own_scale
        one_hop = scales.edges * scales.features * s.neighbor_scale
        positional = scales.edges * scales.positional if s.structure_scale is None else s.structure_scale
        self.skip_scales.copy_(torch.tensor([own, one_hop, positional]))
        self.feature_scale.fill_(scales.features if self.widths.positional else 1)
        # On a multipartite graph, H gains the weight that the positional encoding loses.
        learned = 2 - scales.positional if self.widths.links else scales.edges
        self.learned_scale.fill_(LEARNED_SCALE * learned)
        self.fit_degree_line(inputs, float(stds[0]))
        if self.widths.edge_type_degrees:
            self.edge_type_degrees.fit(inputs.undirected)

    def _estimate_block_scales(self, inputs: GraphData, x: FeatureMatrix, rank: int) -> BlockScales:
        """Compare the (N, F) features `x`, which have `rank` non-constant components, with the edges of `inputs`."""
        projection, generator = self.projection, torch.Generator().manual_seed(self.settings.seed)
        has_features, adjacency = torch.full((inputs.num_nodes,), bool(projection.width)), inputs.undirected
        if isinstance(projection, HeteroProjection):
            owners = projection.get_owner_types(projection.schema)
            has_features = owners[:, 0] >= 0

        def project(nodes: Tensor) -> Tensor:
            if isinstance(projection, HeteroProjection):
                return projection.mask_other_types(projection(x[nodes]), owners[nodes])
            return projection(x[nodes] if projection.width else torch.empty(len(nodes), 0))

        if self.widths.links:
            return BlockScales.from_multipartite_graph(adjacency, project, has_features, rank, generator)
        return BlockScales.from_statistics(EdgeStatistics.from_graph(adjacency, project, generator), rank)

    def fit_degree_line(self, inputs: GraphData, first_std: float) -> None:
        """Scale the log degrees of `inputs` relative to `first_std`, that of the first principal component."""
        std, mean = torch.std_mean(compute_log_degrees(inputs), correction=0)
        # The lower bound avoids amplifying the small differences in a nearly regular graph.
        slope = self.settings.degree_scale * (first_std or 1) / std.clamp(min=0.5)
        self.degree_line.copy_(torch.stack([slope, -slope * mean]))

    def fit_output(self, x: Tensor) -> None:
        """Fit the skip connection to `x`, an (n, F) sample of input rows, on the CPU."""
        one_hop = x.split(self.widths, dim=1)[2]
        self.one_hop_norm.fill_(float(one_hop.square().sum(1).mean().sqrt()) or 1)
        skip_input = self.build_skip_input(x)
        self.skip_axes = compute_principal_axes(skip_input, self.skip_axes.shape[1], center=True)[0]
        self.skip_norm.fill_((skip_input @ self.skip_axes).norm(dim=1).quantile(0.95))


def compute_log_degrees(inputs: GraphData) -> Tensor:
    """Return the (N,) logarithms of the weighted in-degrees of `inputs`, including the self loop."""
    return inputs.adjacency.scales[0].log().mul_(-2)
