"""The base class of the methods that aggregate neighbors during training: feature scaling and batching."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.config import SampledSettings
from dgl_infomax.data.dataset import FEATURELESS
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.loader.base import Loader
from dgl_infomax.loader.full_batch import FullBatchLoader
from dgl_infomax.loader.neighbor_loader import NeighborLoader
from dgl_infomax.models.base import Method
from dgl_infomax.nn.scaling import ColumnScaling
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureMatrix, FeatureView, as_feature_matrix
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.sampler.torch_sampler import limit_fanouts
from dgl_infomax.transforms.impute import find_featureless_nodes, impute_features
from dgl_infomax.transforms.positional_encoding import WIDTH
from dgl_infomax.utils.device import fits_on_device, get_total_memory

_BYTES_PER_EDGE = 48  # the normalized adjacency, its transpose, and the sort between them
_MIN_LARGE_GRAPH_NODES = 50_000


def is_large_and_dense(inputs: GraphData) -> bool:
    """Return whether `inputs` are a large graph with dense features.

    One hop suits the papers' bags of words. Dense components are less informative, and gain from a second hop.
    """
    return inputs.num_nodes >= _MIN_LARGE_GRAPH_NODES and not inputs.is_featureless and inputs.density >= 0.5


class SampledMethod[S: SampledSettings](Method[S]):
    # The sampler of the setting `custom`: the caller's object, or `uniform` in a loaded model, which lacks it.
    _custom_sampler: Any = None

    def _configure(self, kwargs: dict[str, Any]) -> None:
        super()._configure(kwargs)
        if not isinstance(kwargs.get("sampler", ""), str):
            self._custom_sampler = kwargs["sampler"]

    @classmethod
    def from_dict(cls, content: dict[str, Any], **overrides: Any) -> Self:
        model = super().from_dict(content, **overrides)
        model._custom_sampler = model._custom_sampler or "uniform"
        return model

    @abstractmethod
    def _count_floats_per_node(self, settings: S, in_features: int) -> int:
        """Return the number of floats that a training step holds per computed node."""

    def _fits_in_memory(
        self, settings: S, node_count: int, edge_count: int, in_features: int, device: torch.device
    ) -> bool:
        """Return whether a training step over `node_count` nodes and `edge_count` edges fits on `device`."""
        node_bytes = 4 * node_count * self._count_floats_per_node(settings, in_features)
        byte_count = node_bytes + _BYTES_PER_EDGE * edge_count
        # On a CPU, the freed memory that the training loop retains can be as large again.
        return byte_count < get_total_memory(device) // (4 if device.type == "cpu" else 2)

    def resolve_settings(self, inputs: GraphData) -> dict[str, Any]:
        if self.requested_settings.sampler == "custom":
            self.requested_settings = self._adopt_sampler(self.requested_settings, inputs)
        return super().resolve_settings(inputs)

    def _adopt_sampler(self, settings: S, inputs: GraphData) -> S:
        """Return `settings` with the fan-outs that the caller's DGL sampler has on `inputs`."""
        from dgl_infomax.sampler.dgl_sampler import measure_fanouts

        if isinstance(self._custom_sampler, str):
            return replace(settings, sampler=self._custom_sampler)
        if self._custom_sampler is None:
            raise InputError(
                "this job's sampler is a DGL object, which is not saved. Pass it again in Python as `sampler`, "
                f"or specify {Option('sampler', 'auto')}."
            )
        if settings.batch_size == "full":
            raise InputError(
                f"a DGL sampler needs batches, got {Option('batch_size', 'full')}. Omit one of them."
            )
        fanouts = measure_fanouts(inputs.adjacency, self._custom_sampler)
        if len(fanouts) != (hops := getattr(settings, "layers", 1) or len(fanouts)):
            raise InputError(
                f"the sampler returns {len(fanouts)} block(s), and the encoder has {hops} layer(s)."
            )
        if self._explicit_kwargs.get("fanouts") not in (None, fanouts) and not self.initial_weights:
            raise InputError(f"the sampler determines the fan-outs, {fanouts}. Omit {Option('fanouts')}.")
        return replace(settings, fanouts=fanouts)

    def _get_identity(self) -> dict[str, Any]:
        is_custom = self.settings.sampler == "custom"
        return super()._get_identity() | (
            {"sampler class": type(self._custom_sampler).__name__} if is_custom else {}
        )

    def _resolve_settings(self, settings: S, inputs: GraphData, device: torch.device) -> S:
        settings = super()._resolve_settings(settings, inputs, device)
        if settings.normalize == "auto":
            oversized = ColumnScaling(inputs.width).fit(inputs.features)
            scalings = ["columns"] * oversized + ["l1"] * inputs.is_bag_of_words
            settings = replace(settings, normalize="-".join(scalings) or "none")
        if settings.batch_size is None:
            stored_width = round(inputs.width * min(1, 4 * inputs.density))
            if find_featureless_nodes(inputs) is not None:
                stored_width = 2 * stored_width + WIDTH
            is_full_batch = settings.fanouts is None and self._fits_in_memory(
                settings, inputs.num_nodes, inputs.csc.num_edges, stored_width, device
            )
            size = "full" if is_full_batch else self._select_batch_size(settings, inputs, device)
            settings = replace(settings, batch_size=size)
        if settings.batch_size != "full":
            settings = replace(settings, fanouts=settings.get_fanouts())
        return replace(settings, sampler=self._select_sampler(settings, inputs, device))

    def _select_sampler(self, settings: S, inputs: GraphData, device: torch.device) -> str:
        """Resolve `auto`, and reject a torch sampler whose batches exceed the memory of `device`."""
        if not isinstance(settings.batch_size, int) or settings.sampler not in ("auto", "torch"):
            return settings.sampler.replace("auto", "uniform")
        if settings.sampler == "auto" and device.type != "cuda":
            return "uniform"
        fanouts = limit_fanouts(settings.get_fanouts(), inputs.adjacency.max_degree)
        # The torch sampler does not deduplicate nodes. Only the first layer reads the outermost hop.
        sources = min(settings.batch_size, inputs.num_nodes) * math.prod(fanout + 1 for fanout in fanouts)
        destinations = sources // (fanouts[-1] + 1) if len(fanouts) > 1 else sources
        floats = destinations * self._count_floats_per_node(settings, inputs.width)
        floats += sources * (2 * inputs.width + 16)
        batch_fits = 4 * floats < get_total_memory(device) // 2
        if settings.sampler == "auto":
            graph_bytes = 8 * inputs.adjacency.graph.num_edges, 4 * inputs.features.numel()
            graph_fits = all(fits_on_device(size, device) for size in graph_bytes)
            return "torch" if batch_fits and graph_fits and -1 not in settings.get_fanouts() else "uniform"
        if not batch_fits:
            raise InputError(
                f"a batch of the torch sampler has {sources:,} nodes, which exceeds the memory of {device}. "
                f"Lower {Option('batch_size')} or {Option('fanouts')}, or specify {Option('sampler', 'uniform')}."
            )
        return "torch"

    def _select_batch_size(self, settings: S, inputs: GraphData, device: torch.device) -> int:
        """Return the method's default batch size, halved until a batch fits on `device`."""
        nodes_per_seed, degree = 1, inputs.csc.num_edges // inputs.num_nodes + 1
        for fanout in settings.get_fanouts():
            nodes_per_seed *= 1 + (degree if fanout < 0 else min(fanout, degree))
        size = settings.default_batch_size
        while size > 32:
            edges = size * nodes_per_seed
            if self._fits_in_memory(settings, min(edges, inputs.num_nodes), edges, inputs.width, device):
                break
            size //= 2
        return size

    def _uses_positional_encoding(self, inputs: GraphData) -> bool:
        return super()._uses_positional_encoding(inputs) and find_featureless_nodes(inputs) is not None

    @property
    def _input_width(self) -> int:
        """The network's input width: the features, and any positional encoding that is appended to them."""
        encoder = self.preprocessor.spectral_encoder
        return self.in_features + (encoder.width if encoder and self.preprocessing != FEATURELESS else 0)

    def _build_network(self) -> nn.Module:
        network = super()._build_network()
        if self.settings.normalize.startswith("columns"):  # as a submodule, it is saved with the weights
            network.column_scaling = ColumnScaling(self.in_features)
        return network

    def _fit_input_buffers(self, inputs: GraphData) -> dict[str, Tensor]:
        if not self.settings.normalize.startswith("columns"):
            return {}
        self.network.column_scaling.fit(inputs.features)
        return dict(self.network.column_scaling.named_buffers("column_scaling"))

    def _transform(self, inputs: GraphData, propagator: Propagator, components: None) -> FeatureMatrix:
        featureless_mask = find_featureless_nodes(inputs)
        encoding = None if inputs.is_featureless else inputs.positional_encoding
        if featureless_mask is None and encoding is None:
            return self._normalize_features(inputs.build_feature_matrix(propagator.device), propagator)
        x = self._normalize_features(as_feature_matrix(inputs.features), propagator)
        x = impute_features(x, featureless_mask, encoding, inputs, propagator)
        return x.to(propagator.device) if fits_on_device(x.nbytes, propagator.device) else x

    def _normalize_features(self, x: FeatureMatrix, propagator: Propagator) -> FeatureMatrix:
        if self.settings.normalize == "none" or isinstance(x, SparseMatrix):
            return self._normalize_rows(x)
        normalized = propagator.map_rows(lambda rows: self._normalize_rows(rows.dense()), propagator.view(x))
        return propagator.materialize(normalized)

    def _normalize_rows(self, x: Any) -> Any:
        mode = self.settings.normalize
        x = self.network.column_scaling(x) if mode.startswith("columns") else x
        if mode in ("none", "columns"):
            return x
        return (
            x.normalize_rows(int(mode[-1]))
            if isinstance(x, SparseMatrix)
            else F.normalize(x, p=int(mode[-1]))
        )

    def _count_hops(self, *, raw_features: bool = False) -> int:
        if (
            raw_features and self.preprocessor.spectral_encoder
        ):  # the positional encoding needs the full graph
            return super()._count_hops(raw_features=True)
        return self.settings.hops

    def _transform_blocks(self, blocks: list[Block], x: FeatureView) -> tuple[list[Block], FeatureView]:
        return blocks, FeatureView.wrap(self._normalize_rows(x.gather()))

    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        if inputs.features.is_sparse_csr:
            return []
        tables = [] if self.settings.normalize == "none" else [inputs.features.nbytes]
        if find_featureless_nodes(inputs) is not None:
            tables.append(4 * inputs.num_nodes * (inputs.width + WIDTH))
        return tables

    def _build_loader(self, inputs: GraphData, x: FeatureView) -> Loader:
        s = self.settings
        if s.batch_size == "full":
            return FullBatchLoader(inputs.adjacency, x, s.hops)
        assert s.fanouts is not None and isinstance(s.batch_size, int)
        sampler = self._custom_sampler if s.sampler == "custom" else s.sampler
        return NeighborLoader(inputs.adjacency, x, s.fanouts, sampler, s.batch_size, s.seed)
