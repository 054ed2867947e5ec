"""The default method: its automatic settings, and its passes over all nodes.

`network.py` has the encoder, the loss and the output layer. docs/default-method.md explains each part.
"""

import math
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import InfomaxSettings
from dgl_infomax.data.dataset import FEATURELESS
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.loader.base import Loader
from dgl_infomax.loader.edge_pair_loader import EdgePairLoader
from dgl_infomax.models.base import Method
from dgl_infomax.models.estimator import forward_settings
from dgl_infomax.models.infomax.network import (
    TWO_HOP_COLUMNS,
    InfomaxNetwork,
    compute_log_degrees,
)
from dgl_infomax.models.legacy import Revision1Network
from dgl_infomax.models.preprocessor import plan_spectral_encoder
from dgl_infomax.nn.hetero_projection import HeteroProjection
from dgl_infomax.nn.projection import select_weighting
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.concatenated import ConcatenatedMatrix
from dgl_infomax.ops.rows import FeatureView, Table, as_feature_matrix
from dgl_infomax.ops.spectral import sample_rows
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.functional import map_chunks, propagate
from dgl_infomax.propagation.propagator import Propagator, get_storage_dtype
from dgl_infomax.transforms.edge_type_weights import EdgeTypeWeights
from dgl_infomax.transforms.positional_encoding import SpectralEncoder, aggregate_mean, is_large
from dgl_infomax.utils import distributed
from dgl_infomax.utils.device import CPU, get_total_memory

MIN_COMPONENTS, MAX_COMPONENTS = 191, 767
# Smoothing takes as many hops as read at most this many edges per node, and one on a dense graph unless it is large.
SMOOTHING_EDGES_PER_NODE, MAX_SMOOTHING = 40, 2
SMOOTHED_WEIGHT = 2.0  # of ÂᵏH relative to H
# The temperature falls with the mean degree, since more neighbors give less noisy inputs. On a multipartite graph,
# imputed features make the positive pairs easy to identify.
MIN_TEMPERATURE, MAX_TEMPERATURE, MULTIPARTITE_TEMPERATURE = 0.25, 0.5, 1.0


class Infomax(Method[InfomaxSettings]):
    """The default method: identifies a node's neighbor in a batch, from features and a positional encoding."""

    name = "infomax"

    @forward_settings(InfomaxSettings)
    def __init__(
        self,
        *,
        dim: int = 512,
        epochs: int | None = None,
        max_steps: int | None = None,
        patience: int | None = None,
        lr: float = 0.003,
        weight_decay: float = 0.0,
        batch_size: int | str | None = None,
        directed: bool | None = None,
        weighted: bool | None = None,
        damp_weights: bool = True,
        inductive: bool = False,
        device: str | torch.device = "auto",
        precision: str = "auto",
        seed: int = 0,
        progress: bool = True,
        weighting: str = "auto",
        components: int | None = None,
        temperature: float | None = None,
        dropout: float = 0.2,
        smoothing: int | None = None,
        own_scale: float | None = None,
        neighbor_scale: float = 0.6,
        structure_scale: float | None = None,
        degree_scale: float = 0.4,
    ) -> None: ...

    def _uses_positional_encoding(self, inputs: GraphData) -> bool:
        s = self.requested_settings
        return s.revision > 1 and s.structure_scale != 0 and super()._uses_positional_encoding(inputs)

    def _plan_spectral_encoder(self, inputs: GraphData) -> SpectralEncoder | None:
        s = self.requested_settings
        if self._uses_positional_encoding(inputs) and s.dim > 1 and inputs.is_multipartite:
            return plan_spectral_encoder(inputs, s, links=s.dim // 2)
        return super()._plan_spectral_encoder(inputs)

    def _resolve_settings(
        self, settings: InfomaxSettings, inputs: GraphData, device: torch.device
    ) -> InfomaxSettings:
        s, node_count = super()._resolve_settings(settings, inputs, device), inputs.num_nodes
        is_multipartite = s.revision > 1 and inputs.is_multipartite
        if s.weighting == "auto" and not inputs.graph_schema.has_node_types:  # else it is selected per type
            table = None if inputs.is_featureless else as_feature_matrix(inputs.features)
            s = replace(s, weighting="none" if table is None else select_weighting(table))
        if s.components is None:
            s = replace(s, components=min(max(2 * math.isqrt(node_count), MIN_COMPONENTS), MAX_COMPONENTS))
        edge_count = max(inputs.csc.num_edges, 1)
        if s.smoothing is None:
            min_hops = int(s.revision > 2 and not is_large(inputs.csc))
            hops = max(SMOOTHING_EDGES_PER_NODE * node_count // edge_count, min_hops)
            stride = 2 if is_multipartite else 1  # the distance between nodes of the same type
            s = replace(s, smoothing=min(hops // stride, MAX_SMOOTHING) * stride)
        if s.temperature is None:
            lowest = MIN_TEMPERATURE if s.revision > 2 else MAX_TEMPERATURE
            temperature = min(max(round(4 * node_count / edge_count, 2), lowest), MAX_TEMPERATURE)
            s = replace(s, temperature=MULTIPARTITE_TEMPERATURE if is_multipartite else temperature)
        s = replace(s, batch_size=s.batch_size or s.default_batch_size)
        if 16 * (size := _get_batch_size(s, inputs)) ** 2 > get_total_memory(device) // 2:
            raise InputError(
                f"the similarity matrix of a batch of {size:,} nodes does not fit in memory. "
                f"Lower {Option('batch_size')}."
            )
        if 24 * inputs.width * min(s.components or 0, inputs.width) > get_total_memory() // 2:
            raise InputError(
                f"{s.components} components of {inputs.width:,} feature columns do not fit in memory. "
                f"Lower {Option('components')}, or drop the rarest columns."
            )
        return s

    def _fit_edge_type_weights(self, inputs: GraphData, propagator: Propagator) -> EdgeTypeWeights | None:
        s = self.settings
        if s.revision == 1 or inputs.graph_schema.is_homogeneous:
            return None
        return EdgeTypeWeights.fit(inputs, propagator, s.seed, s.weighting)

    def _build(self) -> nn.Module:
        if self.settings.revision == 1:
            return Revision1Network(self.in_features, self.settings)
        in_features, fitted = 0 if self.preprocessing == FEATURELESS else self.in_features, self.preprocessor
        return InfomaxNetwork(in_features, fitted.spectral_encoder, fitted.edge_type_weights, self.settings)

    def _fit_input_buffers(self, inputs: GraphData) -> dict[str, Tensor]:
        self.network.fit_inputs(inputs)
        self._broadcast_state()
        return dict(self.network.named_buffers())

    def _fit_output_buffers(self, x: Table) -> None:
        assert isinstance(x, ConcatenatedMatrix)
        self.network.to(CPU).fit_output(sample_rows(x, self.settings.seed, 2**13).to(CPU).to_dense())
        self._broadcast_state()

    def _broadcast_state(self) -> None:
        """Copy the network's state from rank 0, in case the machines round differently."""
        self.network.load_state_dict(distributed.all_gather(self.network.state_dict())[0])

    def _project(self, inputs: GraphData, propagator: Propagator) -> Tensor:
        """Return Z: each node's scaled log degree, and the principal components of its features."""
        projection, view = self.network.projection, propagator.view
        slope, intercept = self.network.degree_line.tolist()
        degrees = compute_log_degrees(inputs).mul_(slope).add_(intercept)[:, None]
        if not projection.width:
            return degrees.to(propagator.device)
        features = view(inputs.build_feature_matrix(propagator.device))
        components = propagator.map_rows(lambda x: projection(x.gather()), features)
        if isinstance(projection, HeteroProjection):
            owners = view(projection.get_owner_types(inputs.csc.schema or projection.schema))
            masked = propagator.materialize(map_chunks(projection.mask_other_types, components, owners))
            neighbor_means = propagator.apply_layers([aggregate_mean], masked)
            components = map_chunks(projection.impute_other_types, neighbor_means, view(masked), owners)
        z = map_chunks(lambda z, degree: torch.cat([degree, z], dim=1), components, view(degrees))
        return propagator.materialize(z)

    def _transform(self, inputs: GraphData, propagator: Propagator, components: Tensor) -> Table:
        """Return [Z ‖ Â²Z ‖ ÂZ ‖ S ‖ L ‖ R], where Z is `components`."""
        widths = self.network.widths
        encodings = [] if inputs.positional_encoding is None else [inputs.positional_encoding]
        if widths.edge_type_degrees:
            encodings.append(propagator.materialize(self.network.edge_type_degrees(inputs.undirected)))
        # No entry of ÂᵏZ exceeds the norm of Z, so this check rules out float16 overflow.
        propagator = self._with_float16_storage(propagator) if components.norm() < 2**15 else propagator

        def select_leading_columns(z: FeatureView) -> Tensor:
            """Pad to a multiple of 8 columns, for which propagation is fastest."""
            return F.pad(z.dense()[:, : widths.two_hop], (0, -widths.two_hop % 8))

        one_hop = propagator.materialize(propagate(propagator, components, 1, first=select_leading_columns))
        two_hop = propagator.materialize(propagate(propagator, one_hop, 1))
        hops = two_hop[:, : widths.two_hop], one_hop[:, : widths.one_hop]
        return propagator.concatenate([components, *hops, *encodings])

    def _keeps_cached_matrix(self) -> bool:
        return bool(self.settings.smoothing)

    def _with_float16_storage(self, propagator: Propagator) -> Propagator:
        return propagator.with_float16_storage() if self.settings.revision > 1 else propagator

    def _build_loader(self, inputs: GraphData, x: FeatureView) -> Loader:
        return EdgePairLoader(inputs.adjacency, x, _get_batch_size(self.settings, inputs), self.settings.seed)

    def _infer(self, propagator: Propagator, x: Table, rows: Tensor | None) -> ChunkStream:
        network, propagator = self.network, self._with_float16_storage(propagator)
        view, hops = propagator.view, self.settings.smoothing
        if not hops:
            return propagator.map_rows(partial(self._encode, []), view(x, rows))

        def encode(chunk: FeatureView) -> Tensor:
            return network.encode(chunk.dense())

        h = propagator.materialize(propagator.map_rows(encode, view(x, rows)))
        # A subset also needs H in its receptive field.
        table, first = (h, None) if rows is None else (x, encode)
        smoothed = map_chunks(_add_smoothed, propagate(propagator, table, hops, rows, first), view(h))
        return map_chunks(network.embed, smoothed, view(x, rows))

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        h = smoothed = self.network.encode(rows := x.dense())
        for _ in range(self.settings.smoothing or 0):
            smoothed = blocks[0].matrix("both") @ smoothed
        return self.network.embed(_add_smoothed(smoothed, h) if self.settings.smoothing else h, rows)

    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        s, hops, node_count = self.settings, self.settings.smoothing or 0, inputs.num_nodes
        z_width = 1 if inputs.is_featureless and s.revision > 1 else min(s.components or 0, inputs.width) + 1
        itemsize = get_storage_dtype(inputs.csc).itemsize if s.revision > 1 else 4
        propagated = [itemsize * node_count * (min(z_width, TWO_HOP_COLUMNS) + 7)] * 2  # with their padding
        sources = inputs.adjacency.find_receptive_fields(rows, hops)[0]
        row_counts = [node_count if sources is None else len(sources)] * min(hops, 2)
        row_counts += [len(rows)] if hops and rows is not None else []
        smoothing = [itemsize * count * s.dim * 3 // 4 for count in row_counts]
        return [4 * node_count * z_width, *propagated, *smoothing]


def _get_batch_size(settings: InfomaxSettings, inputs: GraphData) -> int:
    size = settings.batch_size
    return min(size, inputs.num_nodes) if isinstance(size, int) else inputs.num_nodes


def _add_smoothed(smoothed: Tensor, h: Tensor) -> Tensor:
    return h.add(smoothed, alpha=SMOOTHED_WEIGHT)
