"""`Method`, the base class of all models: it runs preprocessing, training and inference through its hooks."""

import copy
import logging
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_infomax.config import RUNTIME_OPTIONS, Settings
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.preparation import get_loaded_options, select_training_subgraph
from dgl_infomax.errors import InputError
from dgl_infomax.io.ogb_objects import unpack_ogb_object
from dgl_infomax.loader.base import Loader
from dgl_infomax.models.callbacks import Callback, Progress, is_stop_request, validate_callback
from dgl_infomax.models.estimator import Estimator
from dgl_infomax.models.outputs import EmbeddingOutput
from dgl_infomax.models.preprocessor import (
    PreparedData,
    Preprocessor,
    add_placeholder_encoding,
    estimate_peak_tables,
    is_graph_list,
    plan_spectral_encoder,
)
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.rows import FeatureView, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.training.checkpoint import Checkpoint, read_identity
from dgl_infomax.training.isolation import reset_autograd_modes
from dgl_infomax.training.trainer import History, Hooks, Trainer
from dgl_infomax.transforms.edge_type_weights import EdgeTypeWeights
from dgl_infomax.transforms.positional_encoding import SpectralEncoder
from dgl_infomax.utils import distributed
from dgl_infomax.utils.device import DTYPES, resolve_precision
from dgl_infomax.utils.digests import hash_arrays
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path
from dgl_infomax.utils.profiler import Profiler

log = logging.getLogger(__name__)

REGISTRY: dict[str, type["Method[Any]"]] = {}  # every imported method, built-in or custom, by name


class Method[S: Settings](Estimator[S]):
    """A model that learns node embeddings without labels.

    A subclass overrides the hooks below, which are listed in the order of their calls.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            REGISTRY[cls.name] = cls

    # Hooks

    def _plan_spectral_encoder(self, inputs: GraphData) -> SpectralEncoder | None:
        """Return the unfitted spectral encoder for `inputs`, or None if the network reads no positional encoding."""
        if inputs.width and not self._uses_positional_encoding(inputs):
            return None
        return plan_spectral_encoder(inputs, self.requested_settings)

    def _uses_positional_encoding(self, inputs: GraphData) -> bool:
        """Return whether the network reads a positional encoding even if `inputs` have features.

        It is specific to one graph, so inductive and multi-graph models use none.
        """
        return len(inputs.graph_slices) == 1 and not self.requested_settings.inductive

    def _resolve_settings(self, settings: S, inputs: GraphData, device: torch.device) -> S:
        """Return `settings` with every automatic choice made for `inputs` and `device`."""
        return replace(settings, precision=resolve_precision(settings.precision, device))

    def _fit_edge_type_weights(self, inputs: GraphData, propagator: Propagator) -> EdgeTypeWeights | None:
        """Return the weights of the edge types of `inputs`, or None to leave the edges unchanged."""
        return None

    @abstractmethod
    def _build(self) -> nn.Module:
        """Return a newly initialized network for `in_features` columns. Its `forward(batch)` returns the loss."""

    def _build_network(self) -> nn.Module:
        """Return the result of `_build`, to which a base class may add submodules."""
        return self._build()

    def _fit_input_buffers(self, inputs: GraphData) -> dict[str, Tensor]:
        """Fit the buffers of a new network that `_transform` reads, on the CPU, and return them by name."""
        return {}

    def _project(self, inputs: GraphData, propagator: Propagator) -> Tensor | None:
        """Return (N, K) components of the features, to start the spectral encoder from and pass to `_transform`."""
        return None

    @abstractmethod
    def _transform(self, inputs: GraphData, propagator: Propagator, components: Any) -> Table:
        """Return the (N, F) features that the network reads, in training and in inference."""

    def _keeps_cached_matrix(self) -> bool:
        """Return whether the normalized matrix that preprocessing built is kept for `_infer`, during training."""
        return False

    def _fit_output_buffers(self, x: Table) -> None:
        """Fit the remaining buffers of a new network to the (N, F) transformed features `x`, on the CPU."""

    @abstractmethod
    def _build_loader(self, inputs: GraphData, x: FeatureView) -> Loader:
        """Return the training loader over `inputs` and their (N, F) transformed features `x`."""

    def _learning_rate(self, step: int, steps: int) -> float:
        """Return the learning rate for `step`, which runs from 0 to `steps` - 1."""
        return self.settings.lr

    def _after_update(self, step: int, steps: int) -> None:
        """Modify the network after the optimizer's update in `step`, as a momentum encoder does."""

    def _after_training(self) -> None:
        """Run once after the last step."""

    @abstractmethod
    def _infer(self, propagator: Propagator, x: Table, rows: Tensor | None) -> ChunkStream:
        """Return the (n, dim) embeddings of `rows`, or of all nodes, from the (N, F) transformed features `x`."""

    @abstractmethod
    def _estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None) -> list[int]:
        """Return the size of each table that `_transform` and `_infer` hold at their peak."""

    def _count_hops(self, *, raw_features: bool = False) -> int:
        """Return the number of blocks that `_encode` reads, with those of `_transform_blocks` if `raw_features`."""
        if raw_features:
            raise InputError(
                f"{self.name} computes its input from the full graph, without gradients. "
                "Pass the graph and not blocks, and features that require no gradient."
            )
        return 1

    def _transform_blocks(self, blocks: list[Block], x: FeatureView) -> tuple[list[Block], FeatureView]:
        """Do as `_transform` for the raw features `x` of `blocks`, with gradients. Return the input of `_encode`."""
        raise NotImplementedError

    def _encode(self, blocks: list[Block], x: FeatureView) -> Tensor:
        """Return the result of `_infer` with gradients, from the transformed features `x` of `blocks`."""
        raise InputError(f"the method {self.name} has no encoder for fine-tuning. Use `embed`.")

    def _drop_training_modules(self) -> None:
        """Delete the parts of the network that only the loss reads."""

    # Preprocessing

    def build_inputs(
        self,
        graph: Any,
        features: Any = None,
        *,
        training: bool = False,
        resumed_identity: dict[str, Any] | None = None,
    ) -> GraphData:
        """Convert `graph` and `features` to the form that `fit` and `embed` read, and accept in their place.

        With `training`, the model adopts the directions and weights that `graph` was loaded with, and an inductive
        model gets the training subgraph. `resumed_identity` is that of the checkpoint or run that training resumes.
        """
        if resumed_identity and resumed_identity.get("method") == self.name:
            revision = resumed_identity["revision"]  # the defaults of revision 1 differed
            self._adopt_settings(resumed_identity if revision == 1 else {"revision": revision})
            self.requested_settings = self.requested_settings.with_resumed_choices(resumed_identity)
        graph = graph.get_source(training) if isinstance(graph, PreparedData) else unpack_ogb_object(graph)[0]
        if training:
            self._adopt_settings(get_loaded_options(graph.csc if isinstance(graph, GraphData) else graph))
        if isinstance(graph, GraphData):
            return graph
        is_inference = self.is_trained and not training
        settings = self.settings if is_inference else self.requested_settings
        fitted = self.preprocessor if is_inference or self.initial_weights else Preprocessor()
        with self.profiler.phase("prepare"):
            if training and settings.inductive and not is_graph_list(graph):
                graph, features = select_training_subgraph(graph, features)
            return fitted.read_inputs(graph, features, settings)

    def resolve_settings(self, inputs: GraphData) -> dict[str, Any]:
        """Set `settings` for training on `inputs`, and return everything but the data that determines the result."""
        self.is_trained = False  # the weights of an earlier training do not match the new settings
        if not inputs.width:
            inputs = add_placeholder_encoding(inputs, self._select_spectral_encoder(inputs))
        settings = self._resolve_settings(self.requested_settings, inputs, self.device)
        self._set_resolved_settings(distributed.all_gather(settings)[0])  # in case the ranks' hosts differ
        return self._get_identity()

    def estimate_scratch_bytes(self, inputs: GraphData, rows: Tensor | None = None) -> list[int]:
        """Return the size of each intermediate table at the peak of embedding `rows` of `inputs`, or all nodes."""
        encoder = self._select_spectral_encoder(inputs)
        inference = self._estimate_scratch_bytes(add_placeholder_encoding(inputs, encoder), rows)
        return estimate_peak_tables(inputs, encoder, inference, self.device)

    @reset_autograd_modes()
    def prepare(
        self, graph: Any, features: Any = None, *, scratch_dir: PathLike | None = None
    ) -> PreparedData:
        """Preprocess a training graph once, for several trainings. The model itself does not change.

        Args:
            graph: As for `fit`.
            features: As for `fit`.
            scratch_dir: The directory for large intermediate tables.

        Returns:
            An object that `fit`, `embed` and `fit_embed` accept in place of the graph. Other models of this method
            can train on it if they differ only in settings that preprocessing does not read, such as `lr`.
            They may also differ in `seed`, and then share this model's random choices in preprocessing.
        """
        model, graph = copy.copy(self), unpack_ogb_object(graph)[0]
        inputs = model.build_inputs(graph, features, training=True)
        model.resolve_settings(inputs)
        return replace(model._preprocess(inputs, scratch_dir), is_list=is_graph_list(graph))

    def can_reuse(self, data: PreparedData) -> bool:
        """Return whether this model can train on `data`, the result of another model's `prepare`."""
        model = copy.copy(self)
        model.resolve_settings(model.build_inputs(data, training=True))
        identity = model._get_preprocessing_identity(model._select_spectral_encoder(data.source))
        return identity.items() <= data.identity.items()

    def _select_spectral_encoder(self, inputs: GraphData) -> SpectralEncoder | None:
        """Return the spectral encoder that the model has fitted, or else the one that it will fit to `inputs`."""
        fitted = self.preprocessor.spectral_encoder
        return fitted if self.has_trained_weights else self._plan_spectral_encoder(inputs)

    def _get_identity(self) -> dict[str, Any]:
        return {
            "method": self.name,
            **{k: v for k, v in self.settings.as_dict().items() if k not in RUNTIME_OPTIONS},
            "ranks": distributed.get_world_size(),
            "initial weights": self.initial_weights and hash_arrays(*self.initial_weights.values()),
        }

    def _get_preprocessing_identity(self, encoder: SpectralEncoder | None) -> dict[str, Any]:
        identity = self._get_identity() | {"device": self.device, "positional encoding": encoder is not None}
        names = ("device", "positional encoding", "method", "initial weights", *self.settings.frozen_fields)
        return {name: identity[name] for name in (*names, *self.settings.preprocessing_fields)}

    def _build_propagator(self, inputs: GraphData, scratch_dir: PathLike | None) -> Propagator:
        scratch = resolve_user_path(scratch_dir) if scratch_dir else None
        return Propagator(inputs.adjacency, self.device, scratch, self.settings.progress)

    def _preprocess(self, source: GraphData, scratch_dir: PathLike | None) -> PreparedData:
        """Fit the preprocessor to the training graph `source`, initialize the network, and transform the features."""
        propagator = self._build_propagator(source, scratch_dir)
        with self.profiler.phase("prepare"), torch.no_grad():
            if self.initial_weights:
                self.preprocessor.validate(source, self.settings.directed)
                preprocessor = self.preprocessor
            else:
                encoder = self._plan_spectral_encoder(source)
                preprocessor = Preprocessor(encoder, self._fit_edge_type_weights(source, propagator))
            inputs, propagator = preprocessor.weight_edges(source, propagator)
            self.preprocessor = preprocessor.fit(inputs)
            if inputs.is_featureless:
                self.preprocessor, inputs = self.preprocessor.encode_positions(inputs, propagator)
            self._initialize_network(self.initial_weights)
            buffers = {} if self.initial_weights else self._fit_input_buffers(inputs)
            buffers = {name: buffer.clone() for name, buffer in buffers.items()}
            self.preprocessor, x = self._compute_features(inputs, propagator)
        if not self._keeps_cached_matrix():
            propagator = self._build_propagator(inputs, scratch_dir)
        identity = self._get_preprocessing_identity(self.preprocessor.spectral_encoder)
        return PreparedData(self.preprocessor, source, inputs, x, buffers, identity, propagator)

    def _compute_features(self, inputs: GraphData, propagator: Propagator) -> tuple[Preprocessor, Table]:
        """Return the preprocessor with its encoder fitted, and the network's (N, F) input for the weighted `inputs`."""
        self.network.to(propagator.device)
        components = self._project(inputs, propagator)
        initial = None if inputs.is_featureless else components
        preprocessor, inputs = self.preprocessor.encode_positions(inputs, propagator, initial)
        return preprocessor, self._transform(inputs, propagator, components)

    def _apply_preprocessor(
        self, inputs: GraphData, propagator: Propagator
    ) -> tuple[GraphData, Table, Propagator]:
        """Return `inputs` with weighted edges, the trained network's (N, F) input, and a propagator over them."""
        self.preprocessor.validate(inputs, self.settings.directed)
        inputs, propagator = self.preprocessor.weight_edges(inputs, propagator)
        return inputs, self._compute_features(inputs, propagator)[1], propagator

    # Training and inference

    @reset_autograd_modes()
    def fit(
        self,
        graph: Any,
        features: Any = None,
        *,
        callback: Callback | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_seconds: float = 60,
        scratch_dir: PathLike | None = None,
    ) -> Self:
        """Train the model.

        Args:
            graph: A `Dataset`, a graph of DGL, PyG or NetworkX, a sparse adjacency matrix, a (2, E) `edge_index`,
                a list of these, or the result of `prepare`.
            features: (N, F) node features, attribute names, a dict by node type, or a list with one entry per graph.
                The default is the graph's own features, or else a positional encoding.
            callback: Receives a `Progress` after each step, and returns True to stop.
            checkpoint: The file for the training state. If it exists, training resumes from it.
            checkpoint_seconds: The interval between checkpoints.
            scratch_dir: The directory for large intermediate tables.

        Returns:
            The model.
        """
        path = None if checkpoint is None else resolve_user_path(checkpoint)
        resumed = read_identity(path) if path else None
        inputs = self.build_inputs(graph, features, training=True, resumed_identity=resumed)
        self.resolve_settings(inputs)
        data = graph if isinstance(graph, PreparedData) else inputs
        self.fit_inputs(data, callback, scratch_dir, path, checkpoint_seconds)
        return self

    @reset_autograd_modes()
    def embed(
        self,
        graph: Any,
        features: Any = None,
        *,
        nodes: Any = None,
        rows: Any = None,
        out: PathLike | None = None,
        scratch_dir: PathLike | None = None,
        dtype: Any = "float32",
    ) -> Any:
        """Compute node embeddings with the trained model.

        Args:
            graph: As for `fit`. It may differ from the training graph, but must have been read in the same way.
            features: As for `fit`, with the columns of the training features.
            nodes: (n,) node ids, the name of a node type, or an (N,) boolean mask. The default is all nodes.
            rows: (n,) row indices or an (N,) boolean mask, in place of `nodes`.
            out: A `.npy` file to write the embeddings to. It may replace only earlier embeddings.
            scratch_dir: The directory for large intermediate tables. The default is that of `out`, if given.
            dtype: float32 or float16.

        Returns:
            (n, dim) embeddings on the CPU, in the order of the selection or of the graph's nodes. With `out`, the
            tensor maps that file. For a list of graphs without a selection, a list of tensors.
        """
        self._require_trained()
        graph = unpack_ogb_object(graph)[0]
        inputs = self.build_inputs(graph, features)
        output = EmbeddingOutput(graph, inputs, inputs.select_rows(nodes, rows), dtype)
        output.set_path(out, features, [self.preprocessor.source_files, self.origin])
        is_reusable = isinstance(graph, PreparedData) and graph.preprocessor is self.preprocessor
        return self._embed(graph if is_reusable else inputs, output, scratch_dir)

    @reset_autograd_modes()
    def fit_embed(
        self,
        graph: Any,
        features: Any = None,
        *,
        callback: Callback | None = None,
        nodes: Any = None,
        rows: Any = None,
        out: PathLike | None = None,
        scratch_dir: PathLike | None = None,
        dtype: Any = "float32",
    ) -> Any:
        """Run `fit` and then `embed`, preprocessing the graph only once. The arguments and result are theirs."""
        graph = unpack_ogb_object(graph)[0]
        inputs = self.build_inputs(graph, features, training=True)
        self.resolve_settings(inputs)
        is_subgraph = self.settings.inductive and not is_graph_list(graph)
        full_graph = self.build_inputs(graph, features) if is_subgraph else inputs
        output = EmbeddingOutput(graph, full_graph, full_graph.select_rows(nodes, rows), dtype)
        output.set_path(out, features, [self.preprocessor.source_files, self.origin])
        data = graph if isinstance(graph, PreparedData) else inputs
        prepared = self.fit_inputs(data, callback, scratch_dir or output.directory)
        return self._embed(full_graph if is_subgraph else prepared, output, scratch_dir)

    @reset_autograd_modes()
    def get_encoder(self, graph: Any = None) -> nn.Module:
        """Return a copy of the trained encoder for fine-tuning, with the feature scaling inside.

        Args:
            graph: The graph from which blocks will be sampled, if any. They are then normalized by its degrees.

        Returns:
            A module in evaluation mode on the model's device. Its `forward(graph, x)` computes `embed(graph, x)`
            with gradients. In place of the graph, it may take a list of DGL blocks.
        """
        from dgl_infomax.models.fine_tuning import PretrainedEncoder

        self._require_trained()
        model = copy.copy(self)
        model.network, model.profiler = copy.deepcopy(self.network), Profiler()
        model._drop_training_modules()
        inputs = None if graph is None else model.build_inputs(graph)
        return PretrainedEncoder(model, inputs).to(self.device).eval()

    @reset_autograd_modes()
    def fit_inputs(
        self,
        data: GraphData | PreparedData,
        callback: Callback | None = None,
        scratch_dir: PathLike | None = None,
        checkpoint: Path | None = None,
        checkpoint_seconds: float = 60,
    ) -> PreparedData:
        """Run the part of `fit` after `build_inputs` and `resolve_settings`. Return `data`, prepared for `embed`."""
        validate_callback(callback)
        source = data.source if isinstance(data, PreparedData) else data
        saver = None
        if checkpoint:
            saver = Checkpoint(checkpoint, checkpoint_seconds, self._get_identity() | {"data": source.digest})
        if isinstance(data, PreparedData):
            data.validate_identity(self._get_preprocessing_identity(self._select_spectral_encoder(source)))
            self.preprocessor = data.preprocessor
            self._initialize_network(self.initial_weights)
            self.network.load_state_dict(data.buffers, strict=False)
        else:
            data = self._preprocess(data, scratch_dir)
        self._train(data, callback, saver)
        return data

    def _train(self, data: PreparedData, callback: Callback | None, checkpoint: Checkpoint | None) -> None:
        settings, device, size = self.settings, self.device, self.settings.batch_size
        with self.profiler.phase("prepare"), torch.no_grad():
            if not self.initial_weights:
                self._fit_output_buffers(data.features)
            self.network.to(device)
            x = FeatureView(data.features, DTYPES[settings.precision], device)
            loader = self._build_loader(data.inputs, x)
        batches = "the full graph" if size == "full" else f"batches of {size:,} nodes"
        log.info("training %s on %s, on %s in %s", self.name, batches, device, settings.precision)
        should_stop = None if callback is None else partial(self._run_callback, callback, data)
        hooks = Hooks(self._learning_rate, self._after_update, should_stop)
        with self.profiler.phase("train"):
            trainer = Trainer(self.network, loader, settings, device, self.profiler, hooks, checkpoint)
            self.history = trainer.run()
        self._after_training()
        self.is_trained = True

    def _run_callback(self, callback: Callback, data: PreparedData, history: History, steps: int) -> bool:
        """Call `callback` with the model marked as trained, and return whether it requests a stop."""
        embed = partial(self.embed, replace(data, is_list=False), scratch_dir=data.propagator.scratch)
        profiler, self.profiler, self.history, self.is_trained = self.profiler, Profiler(), history, True
        try:
            return is_stop_request(callback(Progress(len(self.losses), steps, self.losses[-1], self, embed)))
        finally:
            self.profiler, self.is_trained = profiler, False
            self.network.train()

    def _embed(
        self, data: GraphData | PreparedData, output: EmbeddingOutput, scratch_dir: PathLike | None
    ) -> Any:
        """Embed `data` into `output`. If `data` is prepared, this model's preprocessor must have prepared it."""
        inputs = data.inputs if isinstance(data, PreparedData) else data
        propagator = self._build_propagator(inputs, scratch_dir or output.directory)
        self.network.to(propagator.device).eval()
        with self.profiler.phase("inference"), torch.no_grad():
            if isinstance(data, PreparedData):
                x, cached = data.features, data.propagator
                if (cached.device, cached.scratch) == (propagator.device, propagator.scratch):
                    propagator = cached
            else:
                _, x, propagator = self._apply_preprocessor(inputs, propagator)
            return output.write(self._infer(propagator, x, output.rows))
