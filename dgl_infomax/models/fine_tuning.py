"""The module that `Method.get_encoder` returns: a model's embedding function, with gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_infomax.data.attributes import is_dgl
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError
from dgl_infomax.nn.compilation import accept_compiled_weights
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureView, Table
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.training.isolation import reset_autograd_modes
from dgl_infomax.utils.digests import hash_arrays


class PretrainedEncoder(nn.Module):
    """Maps a graph and its raw features to embeddings. It takes over `model`, which must be a private copy."""

    def __init__(self, model: Any, inputs: GraphData | None) -> None:
        super().__init__()
        self.network, self._model = model.network, model
        self._adjacency = (
            None if inputs is None else inputs.adjacency
        )  # of the graph that blocks are sampled from
        self._cache: tuple[Any, ...] = ()
        accept_compiled_weights(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": ()}

    def forward(self, graph: Any, x: Any = None) -> Tensor:
        """Embed all nodes of a graph, or the seed nodes of a batch.

        Args:
            graph: Anything that `embed` accepts, or a list of DGL blocks with the outermost hop first.
            x: The unscaled features, as for `embed`. For blocks, those of the first block's source nodes.

        Returns:
            (n, dim) embeddings on the module's device.
        """
        model, parameter = self._model, next(self.parameters())
        device, graphs = parameter.device, graph if isinstance(graph, Sequence) else [graph]
        if graphs and is_dgl(graphs[0]) and graphs[0].is_block:
            blocks = self._convert_blocks(graphs, x, device)
        else:
            # As in DGL's models, a full graph may be repeated for each layer.
            is_repeated = torch.is_tensor(x) and len({*map(id, graphs)}) == 1
            values = x.detach() if torch.is_tensor(x) else x
            block, features = self._preprocess(graphs[0] if is_repeated else graph, values, device)
            if not getattr(x, "requires_grad", False):
                view = FeatureView(features, parameter.dtype, device)
                return model._encode([block] * model._count_hops(), view).clone()
            blocks = [block] * model._count_hops(raw_features=True)
        view = FeatureView.wrap(torch.as_tensor(x).to(device, parameter.dtype))
        # A layer may have saved its output for the backward pass, and the caller may change it in place.
        return model._encode(*model._transform_blocks(blocks, view)).clone()

    @torch.compiler.disable
    @reset_autograd_modes()
    @torch.no_grad()
    def _preprocess(self, graph: Any, x: Any, device: torch.device) -> tuple[Block, Table]:
        """Return the block of `graph` and the network's input, which are cached while the data stays the same."""
        model = self._model
        inputs = model.build_inputs(graph, x)
        key = inputs.digest, hash_arrays(inputs.node_ids), device
        if self._cache[:1] != (key,):
            inputs, features = model._apply_preprocessor(inputs, Propagator(inputs.adjacency, device))[:2]
            block = inputs.adjacency.build_graph_block(slice(0, inputs.num_nodes), device)
            self._cache = key, block, features.to(device)
        return self._cache[1:]

    @torch.compiler.disable
    def _convert_blocks(self, blocks: Sequence[Any], x: Any, device: torch.device) -> list[Block]:
        from dgl_infomax.nn.dgl_adapter import convert_sampled_block

        model = self._model
        hops, shape = model._count_hops(raw_features=True), (blocks[0].num_src_nodes(), model.in_features)
        if len(blocks) != hops:
            raise InputError(
                f"the encoder reads {hops} hop(s), got {len(blocks)} block(s). Sample one per hop."
            )
        if (actual := getattr(x, "shape", None)) != shape:
            raise InputError(f"expected the first block's source features, of shape {shape}; got {actual}.")
        if model.settings.weighted and self._adjacency is None:
            raise InputError(
                "a weighted model needs the graph that the blocks come from. Call get_encoder(data)."
            )
        return [convert_sampled_block(block, self._adjacency, device) for block in blocks]
