"""The state that a model fits to its training graph without gradients, and the data that results from it."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dgl_infomax.config import Settings
from dgl_infomax.data.dataset import FEATURELESS
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.objects import read_graph_data
from dgl_infomax.io.read_options import check_read_options
from dgl_infomax.models.legacy import add_revision_1_features, convert_to_revision_2_plan
from dgl_infomax.ops.rows import Table
from dgl_infomax.propagation.propagator import Propagator, get_storage_dtype
from dgl_infomax.propagation.resident import can_be_resident
from dgl_infomax.transforms.edge_type_weights import EdgeTypeWeights
from dgl_infomax.transforms.positional_encoding import SpectralEncoder

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Validates and transforms a model's input graphs. It is immutable: fitting returns a new one."""

    spectral_encoder: SpectralEncoder | None = None  # None if the model reads no positional encoding
    edge_type_weights: EdgeTypeWeights | None = None
    in_features: int = 0
    preprocessing: dict[str, Any] = field(default_factory=dict)  # the column encoding of `load`
    feature_names: list[str] | None = None  # the column names, if the features were a DataFrame
    read_options: dict[str, Any] = field(default_factory=dict)
    graph_digest: str | None = None  # of the only graph that a featureless model of revision 1 embeds
    source_files: tuple[Path, ...] = ()  # of the training data; not saved

    def read_inputs(self, graph: Any, features: Any, settings: Settings) -> GraphData:
        """Convert a caller's `graph` and `features`, matching the feature columns to any that were fitted."""
        inputs = read_graph_data(
            graph,
            features,
            directed=settings.directed,
            weighted=settings.weighted,
            feature_names=self.feature_names,
            preprocessing=self.preprocessing or None,
        )
        if inputs.is_featureless and settings.revision == 1:
            is_matrix = features is not None and self.in_features > 0 and not self.preprocessing
            inputs = add_revision_1_features(inputs, is_matrix)
        return replace(inputs, damp_weights=settings.damp_weights)

    def fit(self, inputs: GraphData) -> Self:
        """Return a preprocessor that describes the training graph `inputs`.

        A fitted spectral encoder keeps its axes, and records the newer edges if `inputs` is a later snapshot.
        """
        encoder = self.spectral_encoder
        if encoder and (encoder.sketch is None or (not inputs.parts and encoder.matches_graph(inputs))):
            encoder = encoder.with_sketch(inputs)
        return replace(
            self,
            spectral_encoder=encoder,
            in_features=encoder.width if encoder and inputs.is_featureless else inputs.width,
            preprocessing=inputs.preprocessing or self.preprocessing,
            feature_names=inputs.feature_names or self.feature_names,
            read_options=self.read_options | inputs.read_options,
            graph_digest=inputs.graph_digest if inputs.is_featureless and not encoder else None,
            source_files=inputs.source_files,
        )

    def validate(self, inputs: GraphData, directed: bool) -> None:
        """Raise `InputError` unless `inputs` were read like the training graph. `directed` is the model's setting."""
        for part in inputs.parts or [inputs]:
            check_read_options(self.read_options, part.read_options)
            if directed and self.read_options.get("directed") and part.read_options.get("directed") is False:
                raise InputError(
                    f"the model was trained with {Option('directed', True)}, and this graph was loaded as undirected. "
                    "Load it with load(..., read_options=model.read_options)."
                )
        if self.graph_digest and self.graph_digest != inputs.graph_digest:
            raise InputError(
                "the model's positional encoding is valid only for its training graph, and this is another graph. "
                "Train a new model."
            )
        if (widths := self.preprocessing.get("widths")) and widths != inputs.preprocessing.get("widths"):
            expected = ", ".join(f"{width:,} for {name!r}" for name, width in widths.items())
            raise InputError(
                f"the model expects a heterogeneous graph with these feature counts: {expected}. "
                "Pass the same columns for the same node types, and none for other types."
            )
        if inputs.is_featureless and self.preprocessing != FEATURELESS:
            raise InputError(
                f"the model was trained on {self.in_features} features, and this graph has none. "
                f"Specify {Option('features')}."
            )
        if self.spectral_encoder and self.preprocessing == FEATURELESS:
            if not inputs.is_featureless:
                raise InputError(
                    f"the model was trained on a graph without features, got {inputs.width}. Omit them."
                )
        elif not inputs.is_encoded_like(self.preprocessing, self.feature_names):
            raise InputError(
                "the model was trained on a DataFrame's raw columns, and load has scaled these. Pass a DataFrame."
                if self.feature_names
                else "these features were not scaled and encoded like the model's training features. "
                "Load them with load(..., preprocessing=model.preprocessing)."
            )
        elif inputs.width != self.in_features:
            raise InputError(
                f"the model was trained on {self.in_features} feature columns, got {inputs.width} columns. "
                "Pass the same columns, in the same order."
            )

    def weight_edges(self, inputs: GraphData, propagator: Propagator) -> tuple[GraphData, Propagator]:
        """Return `inputs` and `propagator` with the edge type weights applied."""
        if self.edge_type_weights:
            inputs = self.edge_type_weights.apply(inputs, propagator)
        return inputs, propagator.with_adjacency(inputs.adjacency)

    def encode_positions(
        self, inputs: GraphData, propagator: Propagator, initial: Tensor | None = None
    ) -> tuple[Self, GraphData]:
        """Add the (N, W) positional encoding to `inputs`, if the model reads one that they lack.

        Args:
            inputs: A graph after `weight_edges`.
            propagator: Propagates over that graph.
            initial: (N, K) feature components from which the subspace iteration starts.

        Returns:
            The preprocessor with the encoder's axes, which only the first graph fits, and the encoded inputs.
        """
        encoder = self.spectral_encoder
        if encoder is None or inputs.positional_encoding is not None:
            return self, inputs
        if inputs.parts and initial is not None:
            parts = (replace(part, damp_weights=inputs.damp_weights) for part in inputs.parts)
            pairs = zip(parts, inputs.graph_slices, strict=True)
            x = torch.cat(
                [_encode(encoder, part, propagator, initial[rows])[1].cpu() for part, rows in pairs]
            )
        else:
            encoder, x = _encode(encoder, inputs, propagator, initial)
        return replace(self, spectral_encoder=encoder), inputs.with_positional_encoding(x)

    def as_dict(self) -> dict[str, Any]:
        """Return the preprocessor's entries of a model file."""
        return {
            "walk": self.spectral_encoder and self.spectral_encoder.as_dict(),
            "relations": self.edge_type_weights and self.edge_type_weights.as_dict(),
            "in_features": self.in_features,
            "preprocessing": self.preprocessing,
            "feature_names": self.feature_names,
            "read_options": self.read_options,
            "only_graph": self.graph_digest,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Invert `as_dict`. Files of earlier formats lack some keys."""
        encoder, edge_type_weights = content.get("walk"), content.get("relations")
        return cls(
            SpectralEncoder.from_dict(encoder) if encoder else None,
            EdgeTypeWeights.from_dict(edge_type_weights) if edge_type_weights else None,
            content["in_features"],
            content["preprocessing"],
            content.get("feature_names"),
            content.get("read_options", {}),
            content["only_graph"],
        )


def plan_spectral_encoder(inputs: GraphData, settings: Settings, links: int = 0) -> SpectralEncoder:
    """Return the unfitted encoder of `settings.revision` for `inputs`, with at most `links` link columns."""
    encoder = SpectralEncoder.plan_for_graph(inputs.csc, settings.seed, links, not inputs.is_featureless)
    return encoder if settings.revision > 2 else convert_to_revision_2_plan(encoder, inputs)


def _encode(
    encoder: SpectralEncoder, inputs: GraphData, propagator: Propagator, initial: Tensor | None
) -> tuple[SpectralEncoder, Tensor]:
    """Run `encoder` on a snapshot of its training graph. An unrelated graph with features gets zeros."""
    if encoder.matches_graph(inputs):
        return encoder.run(inputs, propagator, initial)
    if inputs.is_featureless:
        raise InputError(
            "the model embeds nodes by their position in its training graph, and this graph contains almost none of "
            "the training edges. Check the node ids. For another graph, train a new model."
        )
    log.warning(
        "this is not the model's graph or a snapshot of it, so the positional encoding is set to zero"
    )
    return encoder, torch.zeros(()).expand(inputs.num_nodes, encoder.width)


@dataclass(frozen=True, eq=False)
class PreparedData:
    """The output of `Method.prepare`: a preprocessed training graph, which several trainings can share."""

    preprocessor: Preprocessor
    source: GraphData  # before preprocessing
    inputs: GraphData  # with the edge type weights, and with the positional encoding if it has no features
    features: Table  # (N, F), as the network reads them
    buffers: dict[str, Tensor]  # the network's buffers that were fitted to compute `features`
    identity: dict[str, Any]  # the settings that determine all of the above
    propagator: Propagator  # over `inputs`
    is_list: bool = False  # whether `prepare` got a list of graphs, for which `embed` returns a list

    def get_source(self, training: bool) -> GraphData:
        """Return the graph before preprocessing. That of an inductive model is valid only for `training`."""
        if self.identity["inductive"] and not training and not self.is_list:
            raise InputError(
                "inductive training reads only a subgraph. Pass the dataset, as in progress.model.embed(data)."
            )
        return self.source

    def validate_identity(self, identity: dict[str, Any]) -> None:
        """Raise `InputError` unless the model with this `identity` would have prepared the same data."""
        for name, value in identity.items():
            if (prepared_value := self.identity.get(name)) != value:
                raise InputError(
                    f"the data was prepared with {name} = {prepared_value}, and this model has {value}. "
                    "Call this model's prepare."
                )


def is_graph_list(graph: Any) -> bool:
    """Return whether the caller passed `graph` as a list of graphs, to this call or to `prepare`."""
    return graph.is_list if isinstance(graph, PreparedData) else isinstance(graph, list | tuple)


def add_placeholder_encoding(inputs: GraphData, encoder: SpectralEncoder | None) -> GraphData:
    """Return `inputs` with a constant of the shape that `encoder` will output, which takes no memory."""
    if encoder is None:
        return inputs
    return inputs.with_positional_encoding(torch.ones(()).expand(inputs.num_nodes, encoder.width))


def estimate_peak_tables(
    inputs: GraphData, encoder: SpectralEncoder | None, inference: list[int], device: torch.device
) -> list[int]:
    """Return the bytes of each table at the peak of running `encoder` and then holding the `inference` tables."""
    value_count = inputs.num_nodes * encoder.width if encoder else 0
    encoding = [get_storage_dtype(inputs.csc).itemsize * value_count] * 4
    tables = max(encoding, [4 * value_count, *inference], key=sum)
    if device.type == "cpu" and can_be_resident(inputs.adjacency, device):
        # The indices, weights and two normalizations of each graph that is propagated over.
        has_variants = encoder and (inputs.csc.directed or not inputs.graph_schema.is_homogeneous)
        tables += [16 * (inputs.csc.num_edges + inputs.num_nodes)] * (3 if has_variants else 1)
    return tables
