"""The base class of the methods that train a GNN encoder, built-in or custom."""

import copy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_infomax.config import EncoderSettings
from dgl_infomax.data.adjacency import Nodes
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.loader.full_batch import build_graph_batch
from dgl_infomax.loader.neighbor_loader import NeighborLoader
from dgl_infomax.models.sampled_method import SampledMethod
from dgl_infomax.nn.dgl_adapter import convert_to_dgl, dgl_has_cuda
from dgl_infomax.nn.encoders import build_encoder
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.patterns import Pattern
from dgl_infomax.ops.rows import FeatureView, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.precision import select_inference_dtype
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.utils.backend import dgl


class CustomEncoder(nn.Module):
    """Adapts a custom `module`, which expects DGL blocks and a dense tensor."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.takes_blocks = module, True

    def forward(self, blocks: list[Block], x: FeatureView) -> Tensor:
        if not self.takes_blocks and len(x) != blocks[-1].pattern.num_rows:
            raise InputError(
                "the encoder has a layer that accepts only a full graph, such as DGL's SGConv. "
                f"Specify {Option('batch_size', 'full')} if the graph fits in memory, or use layers that accept blocks."
            )
        graphs = [convert_to_dgl(block, bipartite=self.takes_blocks) for block in blocks]
        return self.module(graphs, x.dense())

    @torch.no_grad()
    def infer_width(self, in_features: int, hops: int) -> int:
        """Return the output width, by embedding one node with `in_features` columns through `hops` blocks."""
        no_edges = Pattern(torch.zeros(2, dtype=torch.int64), torch.zeros(0, dtype=torch.int64), 1)
        block = Block.build(no_edges, None, slice(0, 1), torch.ones(1), torch.ones(1))
        try:
            return self.cpu().eval()([block] * hops, FeatureView.wrap(torch.zeros(1, in_features))).shape[1]
        except (AssertionError, dgl.DGLError):  # SGConv, ChebConv and similar layers reject a block
            if not self.takes_blocks:
                raise
            self.takes_blocks = False
            return self.infer_width(in_features, hops)
        except (IndexError, ValueError, RuntimeError) as error:
            raise InputError(
                f"the encoder fails on {hops} block(s) and {in_features} features: {error}. "
                f"Set {Option('layers')} to the number of blocks that its forward(blocks, x) reads."
            ) from error


class EncoderMethod[S: EncoderSettings](SampledMethod[S]):
    """A method whose network has a GNN as its attribute `encoder`, which computes the embeddings."""

    _module: nn.Module | None = None  # the custom encoder

    def _configure(self, kwargs: dict[str, Any]) -> None:
        encoder = kwargs.get("encoder")
        if str(encoder).lower() == "custom":
            raise InputError(
                "this model's encoder is a custom module. Pass it in Python: load_model(path, encoder=module)."
            )
        super()._configure(kwargs)
        if isinstance(encoder, nn.Module) and encoder is not self._module:
            self._module_weights = copy.deepcopy(encoder.state_dict())
        self._module = encoder if isinstance(encoder, nn.Module) else None

    def __copy__(self) -> Self:
        model = super().__copy__()
        if self._module is not None:
            model._module = model.get_params()["encoder"]
        return model

    def _after_training(self) -> None:
        if self._module is not None:  # later changes to the caller's module must not affect this model
            self.network = copy.deepcopy(self.network)

    def _uses_positional_encoding(self, inputs: GraphData) -> bool:
        """A custom encoder's input width is fixed, so no columns are appended."""
        return self._module is None and super()._uses_positional_encoding(inputs)

    def _build_encoder(self) -> nn.Module:
        """Return an encoder with `settings.dim` outputs. A custom one is reset to its original weights, in place."""
        s = self.settings
        if self._module is None:
            return build_encoder(s.encoder, self._input_width, s.dim, s.hops, s.aggregator, inplace=True)
        self._module.load_state_dict(self._module_weights)
        encoder = CustomEncoder(self._module)
        self.settings = replace(s, dim=encoder.infer_width(self._input_width, s.hops))
        return encoder

    def _count_floats_per_node(self, settings: S, in_features: int) -> int:
        floats = 3 * in_features + settings.dim * (6 * settings.hops + 2)
        if settings.aggregator == "pool":
            floats += 4 * (in_features + settings.dim * (settings.hops - 1))
        return floats

    def _resolve_settings(self, settings: S, inputs: GraphData, device: torch.device) -> S:
        if self._module is not None and settings.precision == "auto":
            settings = replace(settings, precision="fp32")
        if self._module is not None and settings.precision == "bf16":
            raise InputError(f"a custom encoder trains in fp32, got bf16. Omit {Option('precision')}.")
        return replace(super()._resolve_settings(settings, inputs, device), layers=settings.hops)

    @property
    def device(self) -> torch.device:
        """The device that the model computes on. DGL's layers need a CUDA build of DGL to run on a GPU."""
        device = super().device
        if device.type != "cuda" or self._module is None or dgl_has_cuda():
            return device
        for layer_class in map(type, self._module.modules()):
            if layer_class.__module__.startswith(f"{dgl.__name__}."):
                if self.requested_settings.device == "auto":
                    return torch.device("cpu")
                raise InputError(
                    f"the encoder contains DGL's {layer_class.__name__}, and this DGL has no CUDA support. "
                    f"Use the layers of dgl_infomax.nn, or specify {Option('device', 'cpu')}."
                )
        return device

    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        s = self.settings
        is_projected_first = inputs.features.is_sparse_csr or inputs.width > s.dim
        sources = inputs.adjacency.find_receptive_fields(rows, s.hops)[0]
        widths = [s.dim] * min(2, s.hops - 1 + is_projected_first)
        if s.encoder != "gcn" and s.aggregator != "gcn":  # the self or skip connection
            widths.append(s.dim)
        if s.aggregator == "pool":  # the messages
            widths.append(max(inputs.width, s.dim * (s.hops > 1)))
        row_count = inputs.num_nodes if sources is None else len(sources)
        return super()._estimate_scratch_bytes(inputs, rows) + [4 * row_count * width for width in widths]

    def _infer(self, propagator: Propagator, x: Table, rows: Tensor | None) -> ChunkStream:
        if self._module is not None:
            return self._infer_custom(propagator, FeatureView(x, torch.float32, propagator.device), rows)
        dtype = select_inference_dtype(self.settings.precision, self.network.encoder, propagator, x, rows)
        return propagator.apply_layers(list(self.network.encoder.layers), x, rows, dtype)

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        return self.network.encoder(blocks, x)

    def _drop_training_modules(self) -> None:
        modules = self.network.named_children()
        self.network = nn.ModuleDict(
            {k: module for k, module in modules if k in ("encoder", "column_scaling")}
        )
        self._module, self._explicit_kwargs, self._module_weights = None, {}, {}

    def _infer_custom(self, propagator: Propagator, x: FeatureView, rows: Tensor | None) -> ChunkStream:
        """A custom encoder cannot run layer by layer, so it reads the full graph or full multi-hop neighborhoods."""
        s, adjacency, encoder = self.settings, propagator.adjacency, self.network.encoder
        node_count = adjacency.num_nodes
        if self._fits_in_memory(s, node_count, adjacency.graph.num_edges, x.width, propagator.device):
            batch = build_graph_batch(adjacency, x, slice(0, node_count), s.hops)
            h = encoder(batch.blocks, batch.x)
            return ChunkStream.from_chunks(
                [h if rows is None else h[rows]], node_count if rows is None else len(rows)
            )
        loader = NeighborLoader(adjacency, x, [-1] * s.hops, "uniform", s.default_batch_size, s.seed)

        def embed_nodes(nodes: Nodes) -> Tensor:
            seeds, inverse = torch.unique(nodes, return_inverse=True)
            batch = loader.load_seeds(seeds)
            return encoder(batch.blocks, batch.x)[inverse]

        rows = torch.arange(node_count) if rows is None else rows
        stream = propagator.map_nodes(embed_nodes, list(rows.split(s.default_batch_size)))
        return replace(stream, concurrent_count=0)  # the caller's module may not be thread-safe
