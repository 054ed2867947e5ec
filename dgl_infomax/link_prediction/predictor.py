"""`LinkPredictor`: fitting, scoring, recommending and saving."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas
import torch

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.frames import is_frame
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.node_ids import find_rows
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.link_prediction.attributes import Attributes, compute_directions, select_rare_words
from dgl_infomax.link_prediction.candidates import retrieve_candidates
from dgl_infomax.link_prediction.decoder import Decoder, train_decoder
from dgl_infomax.link_prediction.examples import FOLD_COUNT, Examples, mask_fold, sample_examples
from dgl_infomax.link_prediction.pair_features import PairFeatures
from dgl_infomax.link_prediction.sparse_rows import map_pairs
from dgl_infomax.models.base import Method
from dgl_infomax.models.infomax.method import Infomax
from dgl_infomax.models.outputs import is_model_file
from dgl_infomax.search.exact import SearchFilter, SearchResult
from dgl_infomax.training import serialization
from dgl_infomax.training.isolation import reset_autograd_modes
from dgl_infomax.utils.device import resolve_device
from dgl_infomax.utils.filesystem import (
    PathLike,
    create_scratch_directory,
    create_temporary_directory,
    resolve_user_path,
    validate_output_path,
)
from dgl_infomax.utils.tensors import as_tensor

log = logging.getLogger(__name__)

FILE_TYPE = "link predictor"
MAX_MASKINGS, MIN_MASKED_EDGES = 4, 8_000  # a small graph is masked several times, to provide more examples
MAX_RESIDENT_BYTES = 2**29  # larger embeddings are memory-mapped


class PredictorInputs(NamedTuple):
    """The graph whose pairs a predictor scores."""

    edges: NeighborIndex  # the training edges
    embeddings: np.ndarray  # (N, D)
    node_ids: np.ndarray  # (N,)
    schema: Schema | None


class LinkPredictor:
    """Scores node pairs from their embeddings and from the paths between them. It needs no labels.

    Example:
        >>> predictor = di.LinkPredictor(di.Infomax()).fit(data)
        >>> predictor.score_pairs([["alice", "bob"], ["alice", "carol"]])

    Args:
        model: The embedding method, by default `Infomax()`. Copies of it are trained, and it is not modified.
            Its `seed` and `device` also apply to the decoder.
    """

    def __init__(self, model: Method[Any] | None = None) -> None:
        if not isinstance(model, Method | None):
            raise InputError(
                f"Expected `model` to be a method such as Infomax(), got {type(model).__name__}."
            )
        self.model = model or Infomax()
        self._state: tuple[Decoder, PredictorInputs] | None = None
        self._attributes = Attributes()
        self._source_files: tuple[Path, ...] = ()

    @property
    def inputs(self) -> PredictorInputs:
        """The graph that the predictor was fitted to, with its embeddings."""
        return self._get_state()[1]

    @property
    def embeddings(self) -> np.ndarray:
        """The (N, D) embeddings of the graph."""
        return self.inputs.embeddings

    @reset_autograd_modes()
    def fit(
        self, graph: Any, features: Any = None, *, embeddings: Any = None, scratch_dir: PathLike | None = None
    ) -> Self:
        """Mask a tenth of the edges, embed the rest, and train the decoder to tell masked edges from non-edges.

        Args:
            graph: The training graph, as for the model's `fit`.
            features: As for the model's `fit`.
            embeddings: The model's (N, D) embeddings of `graph`. By default they are computed.
            scratch_dir: The directory for large intermediate tables.

        Returns:
            The predictor.
        """
        model, seed = self.model.__sklearn_clone__(), self.model.settings.seed
        data = model.build_inputs(graph, features, training=not model.settings.inductive)
        embeddings = embeddings.numpy(force=True) if torch.is_tensor(embeddings) else embeddings
        embeddings = None if embeddings is None else np.asarray(embeddings)
        if embeddings is not None and embeddings.shape != (shape := (data.num_nodes, model.settings.dim)):
            raise InputError(f"Expected `embeddings` of shape {shape}, one per node, got {embeddings.shape}.")
        model.resolve_settings(data)  # on the complete graph, so that masking changes no automatic setting
        edges, rng = NeighborIndex.from_graph(data.csc), np.random.default_rng(seed)
        masking_count = math.ceil(2 * FOLD_COUNT * MIN_MASKED_EDGES / max(len(edges.indices), 1))
        attributes = Attributes(compute_directions(data.csc), select_rare_words(data))
        parts: list[Examples] = []
        for fold in range(FOLD_COUNT):
            csc = mask_fold(data.csc, fold, seed)
            if 0 < csc.num_edges < data.csc.num_edges:
                log.info("fitting the link predictor: masking fold %d of the edges", fold)
                h = _embed(model, replace(data, csc=csc), scratch_dir)
                masked_attributes = attributes._replace(directions=compute_directions(csc))
                masked = PairFeatures(NeighborIndex.from_graph(csc), h, data.graph_schema, masked_attributes)
                parts.append(sample_examples(edges, masked, rng, model.device, attributes.directions))
                del h, masked
            del csc
            if len(parts) == min(masking_count, MAX_MASKINGS):
                break
        if not parts:
            raise InputError(
                f"Expected enough edges to mask some and keep the others, got {len(edges.indices) // 2}. "
                "Use a larger graph."
            )
        decoder = train_decoder(Examples(*map(torch.cat, zip(*parts, strict=True))), seed)
        embeddings = _embed(model, data, scratch_dir) if embeddings is None else embeddings
        node_ids = np.arange(data.num_nodes) if data.node_ids is None else data.node_ids
        self._state = decoder, PredictorInputs(edges, embeddings, node_ids, data.csc.schema)
        self._attributes, self._source_files = attributes, data.source_files
        vars(self).pop("_features", None)
        return self

    def score_pairs(self, pairs: Any, types: tuple[str, str] | None = None) -> np.ndarray:
        """Score pairs of node ids.

        Args:
            pairs: An (E, 2) array of ids, or a DataFrame. Its columns are `source` and `target`, or else the first
                two. Optional columns `source_type` and `target_type` hold the node types.
            types: The node types of the sources and of the targets. The default is the column names if they are
                types, or else the types of the graph's only relation. Otherwise no id may occur in two types.

        Returns:
            (E,) float32 logits, in the order of `pairs`. In a directed graph, a pair of nodes of one type is
            scored as an edge from the first to the second.
        """
        _, _, node_ids, schema = self.inputs
        if is_frame(pairs):
            frame = pairs.to_pandas() if hasattr(pairs, "to_pandas") else pandas.DataFrame(pairs)
            ids = frame.drop(columns=["source_type", "target_type"], errors="ignore")
            ids = ids[["source", "target"]] if {"source", "target"} <= set(ids) else ids.iloc[:, :2]
            shape, columns = ids.shape, [column.to_numpy() for _, column in ids.items()]
        else:
            frame, array = {}, np.asarray(pairs, None if hasattr(pairs, "shape") else object)
            shape, columns = array.shape, list(array.T) if array.ndim == 2 else []
        if shape[1:] != (2,):
            raise InputError(f"Expected `pairs` of shape (E, 2), with a source and a target id, got {shape}.")
        if types is not None and (isinstance(types, str) or len(types) != 2):
            raise InputError(f"Expected `types` to be a source type and a target type, got {types!r}.")
        if types is None and schema and is_frame(pairs) and set(ids) <= set(schema.types):
            types = tuple(ids)
        elif types is None and schema and len(schema.relations) == 1:
            types = schema.relations[0][1:]
        endpoints = zip(columns, ("source_type", "target_type"), types or (None, None), strict=True)
        rows = [find_rows(x, node_ids, schema, frame.get(key, default)) for x, key, default in endpoints]
        return self.score_rows(*rows)

    def score_rows(self, sources: Any, targets: Any, *, symmetric: bool = False) -> np.ndarray:
        """Score pairs of row indices, in chunks of bounded memory.

        Args:
            sources: Row indices of any shape, such as (P, 1).
            targets: Row indices that broadcast with `sources`, such as (P, 1000).
            symmetric: In a directed graph, score an edge in either direction, and not from source to target.

        Returns:
            float32 logits of the broadcast shape.
        """
        (decoder, _), features, device = self._get_state(), self._features, self.model.device

        def score_chunk(*rows: np.ndarray) -> np.ndarray:
            orders = [rows, rows[::-1]] if symmetric and features.is_directed else [rows]
            scores = [decoder(features.compute(first, second).to(device)) for first, second in orders]
            return reduce(torch.logaddexp, scores).numpy(force=True)

        return map_pairs(score_chunk, sources, targets, len(features.degrees))

    def search(
        self, queries: np.ndarray, k: int, search_filter: SearchFilter, *, symmetric: bool = False
    ) -> Iterator[SearchResult]:
        """Retrieve candidates by inner product and by short paths, and rerank them.

        Args:
            queries: (n,) row indices.
            k: The number of results per query.
            search_filter: The rows that may be results. A query's neighbors in the training graph never are.
            symmetric: As in `score_rows`.

        Returns:
            The results for consecutive chunks of `queries`, best first. A score of -inf marks a missing result.
        """
        for rows, candidates in retrieve_candidates(
            self._features, queries, k, search_filter, self.model.device
        ):
            lengths = np.diff(candidates.indptr)
            is_candidate = np.arange(max(lengths.max(), k)) < lengths[:, None]
            targets, scores = (
                np.zeros(is_candidate.shape, np.int64),
                np.full(is_candidate.shape, -np.inf, np.float32),
            )
            targets[is_candidate] = candidates.indices
            scores[is_candidate] = self.score_rows(
                rows.repeat(lengths), candidates.indices, symmetric=symmetric
            )
            order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
            yield SearchResult(
                rows, np.take_along_axis(targets, order, 1), np.take_along_axis(scores, order, 1)
            )

    def save(self, path: PathLike, *, decoder_only: bool = False) -> None:
        """Write the predictor to `path`. An earlier predictor there is replaced, and any other file is an error.

        Args:
            path: The file to write.
            decoder_only: Omit the graph and the embeddings, which `load` then needs as `inputs`.
        """
        decoder, (edges, embeddings, node_ids, schema) = self._get_state()
        is_replaceable = partial(is_model_file, file_type=FILE_TYPE)
        path = validate_output_path(
            path, overwrite=True, sources=self._source_files, is_replaceable=is_replaceable
        )
        content: dict[str, Any] = {
            "weights": decoder.state_dict(),
            "shape": [*embeddings.shape, len(edges.indices)],
            "attributes": self._attributes.to_tensors(),
        }
        if not decoder_only:
            content["arrays"] = [as_tensor(np.ascontiguousarray(x)) for x in (*edges, embeddings)]
            content["node_ids"] = as_tensor(node_ids) if node_ids.dtype.kind == "i" else node_ids.tolist()
            content["schema"] = schema and schema.as_dict()
        serialization.save(path, FILE_TYPE, content, overwrite=path.exists())

    @classmethod
    def load(cls, path: PathLike, *, device: str = "auto", inputs: PredictorInputs | None = None) -> Self:
        """Read a predictor without running any code from the file.

        Args:
            path: A file that `save` wrote.
            device: auto, cpu, cuda or cuda:N.
            inputs: The graph and the embeddings, if the file has only the decoder.

        Returns:
            The fitted predictor. Its `model` is the default one, untrained.
        """
        content = serialization.load(resolve_user_path(path), FILE_TYPE)
        if inputs is None:
            if "arrays" not in content:
                raise InputError(f"{path} has only a decoder. Pass its graph and embeddings as `inputs`.")
            offsets, indices, embeddings = (x.numpy() for x in content["arrays"])
            ids = content["node_ids"]
            node_ids = np.array(ids, object) if isinstance(ids, list) else ids.numpy()
            schema = content["schema"] and Schema.from_dict(content["schema"])
            inputs = PredictorInputs(NeighborIndex(offsets, indices), embeddings, node_ids, schema)
        if (shape := [*inputs.embeddings.shape, len(inputs.edges.indices)]) != content["shape"]:
            raise InputError(
                f"{path} expects node, dimension and edge counts of {content['shape']}, got {shape}. "
                "Fit a predictor to this graph."
            )
        predictor, decoder = cls(Infomax(device=device)), Decoder(len(content["weights"]["mean"]))
        decoder.load_state_dict(content["weights"])
        predictor._state = decoder.requires_grad_(False).to(resolve_device(device)), inputs
        predictor._attributes = Attributes.from_tensors(**content.get("attributes", {}))
        return predictor

    @cached_property
    def _features(self) -> PairFeatures:
        edges, embeddings, node_ids, schema = self.inputs
        return PairFeatures(
            edges, embeddings, schema or Schema.create_homogeneous(len(node_ids)), self._attributes
        )

    def _get_state(self) -> tuple[Decoder, PredictorInputs]:
        if self._state is None:
            raise InputError("The link predictor is not fitted. Call fit first.")
        return self._state


def _embed(model: Method[Any], data: GraphData, scratch_dir: PathLike | None) -> np.ndarray:
    """Return the (N, D) embeddings of `data` from a new copy of `model`, with its resolved settings."""
    clone = model.__sklearn_clone__()
    clone.requested_settings = model.settings
    embed = partial(clone.fit_embed, data, scratch_dir=scratch_dir)
    if 4 * data.num_nodes * model.settings.dim <= MAX_RESIDENT_BYTES:
        return embed().numpy()
    scratch = (
        create_scratch_directory(resolve_user_path(scratch_dir))
        if scratch_dir
        else create_temporary_directory()
    )
    with scratch as directory:  # the mapping outlives the file's name
        return embed(out=directory / "embeddings.npy", dtype="float16").numpy()
