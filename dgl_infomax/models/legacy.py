"""The algorithms that only stored files need: of revision 1 (release 0.1.0) and revision 2 (0.2.0 and 0.3.0).

`training.serialization` upgrades the keys of stored files.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import InfomaxSettings
from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.loader.edge_pair_loader import sample_one_neighbor
from dgl_infomax.models.infomax.network import InfomaxNetwork, Widths, pair_with_row_scales
from dgl_infomax.nn.projection import Projection
from dgl_infomax.ops.pointwise import concatenate_scaled
from dgl_infomax.transforms.positional_encoding import SpectralEncoder, is_large
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.device import CPU

_ENCODING_WIDTH = 128
# Columns are diffused in blocks of about this many values, whose width is a multiple of this many columns.
_BLOCK_VALUES, _BLOCK_COLUMNS = 1 << 25, 32


def convert_to_revision_2_plan(encoder: SpectralEncoder, inputs: GraphData) -> SpectralEncoder:
    """Return the unfitted `encoder` for `inputs` as revision 2 planned it. A checkpoint does not store its encoder."""
    graph = inputs.csc
    if encoder.links:
        links = min(encoder.links, 80) if is_large(graph) and not inputs.is_featureless else encoder.links
        return replace(encoder, width=encoder.width - encoder.links + links, links=links, revision=2)
    is_reduced = graph.num_edges * (1 + graph.directed) > min(max(2**24, 32 * graph.num_nodes), 2**28)
    return SpectralEncoder(*(128, 2, 2) if is_reduced else (256, 5, 4), encoder.seed, graph.directed)


def add_revision_1_features(inputs: GraphData, is_matrix: bool) -> GraphData:
    """Give the featureless `inputs` (N, 128) L2-normalized features: random vectors, diffused over the graph.

    With `is_matrix`, the model was trained on them as on a plain feature matrix, which has no preprocessing.
    """
    graph = as_csc_graph(inputs.csc, weighted=inputs.csc.weights is not None)
    node_count = graph.num_nodes
    weights = None if graph.weights is None else graph.weights / graph.weights.mean()

    def add_neighbors(x: Tensor) -> Tensor:
        return F.embedding_bag(
            graph.indices, x, graph.indptr[:-1], mode="sum", per_sample_weights=weights
        ).add_(x)

    degrees = add_neighbors(torch.ones(node_count, 1))
    stationary_distribution = degrees.T / degrees.sum()
    hops = min(max(round(160 / max(graph.num_edges / node_count, 1)), 4), 48, math.isqrt(node_count))
    generator, features = torch.Generator().manual_seed(0), torch.empty(node_count, _ENCODING_WIDTH)
    block_width = _BLOCK_COLUMNS * max(_BLOCK_VALUES // (_BLOCK_COLUMNS * node_count), 1)
    for columns in iter_slices(_ENCODING_WIDTH, block_width):
        x = torch.randn(node_count, columns.stop - columns.start, generator=generator).div_(degrees.sqrt())
        x -= stationary_distribution @ x
        for _ in range(hops):
            x = add_neighbors(x).div_(degrees)
        features[:, columns] = x
    preprocessing = {} if is_matrix else inputs.preprocessing
    return replace(inputs, features=F.normalize(features, out=features), preprocessing=preprocessing)


class Revision1Network(InfomaxNetwork):
    """The default method's network without a positional encoding, and with fixed widths of the output blocks."""

    own_scale: Tensor

    def __init__(self, in_features: int, settings: InfomaxSettings) -> None:
        nn.Module.__init__(self)
        s = self.settings = settings
        assert s.components is not None
        self.projection = Projection(in_features, s.components, s.weighting, revision=1)
        width = self.projection.width + 1
        self.skip_components = 0 if s.own_scale == 0 else min(3 * s.dim // 16, width)
        self.widths = Widths(width, width, 0 if s.neighbor_scale == 0 else min(s.dim // 8, width), 0)
        learned_width = s.dim - self.skip_components - self.widths.one_hop
        self.weight = nn.Parameter(torch.randn(2 * width, learned_width) * 0.05)
        self.feature_scale = torch.ones(())
        self.register_buffer("degree_line", torch.zeros(2))
        self.register_buffer("own_scale", torch.zeros(()))

    def embed(self, h: Tensor, x: Tensor) -> Tensor:
        """Return [`h` ‖ Z ‖ ÂZ] for the input rows `x`, where `h` is H + 2ÂᵏH."""
        z = pair_with_row_scales(x[:, : self.skip_components], self.own_scale)
        one_hop = pair_with_row_scales(x[:, 2 * self.widths.components :], self.settings.neighbor_scale)
        return F.normalize(concatenate_scaled((F.normalize(h), 1), z, one_hop))

    def fit_inputs(self, inputs: GraphData) -> None:
        s, x = self.settings, inputs.build_feature_matrix(CPU)
        self.projection.fit(x, s.seed)
        generator = torch.Generator().manual_seed(s.seed)
        nodes = torch.randint(inputs.num_nodes, (4096,), generator=generator)
        neighbors = sample_one_neighbor(inputs.adjacency, nodes, generator)
        z = self.projection(x[nodes])
        similarity = float(F.cosine_similarity(z, self.projection(x[neighbors])).mean().clamp(0.09, 0.4))
        self.own_scale.fill_(0.3 / similarity**0.5 if s.own_scale is None else s.own_scale)
        self.fit_degree_line(inputs, float(z[:, 0].std()))

    def fit_output(self, x: Tensor) -> None:
        """The output has no fitted buffers."""
