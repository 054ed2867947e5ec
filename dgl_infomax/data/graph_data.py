"""`GraphData`: a graph with its feature matrix, which is the input of training and inference."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.bipartite import find_bipartition
from dgl_infomax.data.dataset import FEATURELESS, is_same_preprocessing
from dgl_infomax.data.external_sort import symmetrize
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.hashing import hash_node_ids, hash_typed_node_ids
from dgl_infomax.data.node_ids import select_rows
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import Message, Option
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.utils.device import fits_on_device, get_total_memory, resolve_precision
from dgl_infomax.utils.digests import hash_arrays
from dgl_infomax.utils.transfer import copy_to_device

log = logging.getLogger(__name__)

# Below this density, a CPU multiplies features faster as a sparse matrix. The key is its fastest precision.
MAX_SPARSE_DENSITY = {"fp32": 0.4, "bf16": 0.2}


@dataclass(frozen=True, eq=False)
class GraphData:
    csc: CSCGraph
    features: Tensor  # (N, F) float32 on the CPU, dense or CSR; F is 0 if the graph has none
    graph_slices: list[slice]  # the rows of each graph of a disjoint union
    preprocessing: dict[str, Any] = field(default_factory=dict)
    node_ids: np.ndarray | None = None  # (N,) int64 or text, if the source names its nodes
    feature_names: list[str] | None = None  # F names, if the features came as a DataFrame
    damp_weights: bool = True
    parts: tuple["GraphData", ...] = ()  # the graphs of a list, of which this is the disjoint union
    positional_encoding: Tensor | None = None  # (N, W) positional encoding, once a model has computed it
    unnormalized: "GraphData | None" = None  # with edge type weights, but no degree normalization
    read_options: dict[str, Any] = field(default_factory=dict)  # of the `Dataset`
    source_files: tuple[Path, ...] = ()  # of the `Dataset`

    def with_positional_encoding(self, x: Tensor) -> "GraphData":
        """Return a copy with the positional encoding `x`, which also becomes the features if there are none."""
        clone = replace(
            self, positional_encoding=x, features=x.cpu() if self.is_featureless else self.features
        )
        shared = {name: value for name, value in vars(self).items() if name in ("undirected", "node_keys")}
        vars(clone).update(shared, adjacency=self.adjacency)
        return clone

    @property
    def num_nodes(self) -> int:
        return self.csc.num_nodes

    @property
    def graph_schema(self) -> Schema:
        """The schema, also for a homogeneous graph."""
        return self.csc.schema or Schema.create_homogeneous(self.num_nodes, self.width)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def is_featureless(self) -> bool:
        """Whether the graph has no input features."""
        return self.preprocessing == FEATURELESS

    @cached_property
    def node_keys(self) -> np.ndarray:
        if self.graph_schema.has_node_types:
            return hash_typed_node_ids(self.node_ids, self.graph_schema)
        return hash_node_ids(self.node_ids, self.num_nodes)

    @cached_property
    def is_multipartite(self) -> bool:
        """Whether the graph has several node types, or is bipartite."""
        return self.graph_schema.has_node_types or find_bipartition(self.csc) is not None

    @cached_property
    def undirected(self) -> Adjacency:
        """The adjacency with every edge in both directions."""
        if not self.csc.directed:
            return self.adjacency
        return Adjacency(symmetrize(self.csc), self.damp_weights)

    @cached_property
    def adjacency(self) -> Adjacency:
        adjacency = Adjacency(self.csc, self.damp_weights)
        if adjacency.damping:
            message = f"the edge weights are very uneven, so they are {adjacency.damping}"
            log.info(Message(f"{message}. To use them unchanged, specify {Option('damp_weights', False)}."))
        return adjacency

    @cached_property
    def feature_sample(self) -> Tensor:
        """A sample of the features: some (n, F) dense rows, or some of a sparse matrix's stored values."""
        x = self.features
        return x.values()[: 2**20] if x.is_sparse_csr else x[:: max(1, x.numel() // 2**18)]

    @cached_property
    def density(self) -> float:
        x = self.features
        if x.is_sparse_csr:
            return len(x.values()) / x.numel()
        return float(self.feature_sample.ne(0).float().mean())

    @property
    def is_bag_of_words(self) -> bool:
        return self.density < 0.5 and self.width >= 64 and bool((self.feature_sample >= 0).all())

    @cached_property
    def digest(self) -> str:
        """A hash that changes with any edge, weight, feature, type or relation."""
        x, schema = self.features, self.csc.schema
        names = schema and np.frombuffer(repr(schema).encode(), np.uint8)
        parts = (x.crow_indices(), x.col_indices(), x.values()) if x.is_sparse_csr else (x,)
        return self.graph_digest + hash_arrays(self.csc.weights, *parts, names, self.csc.relations)

    @cached_property
    def graph_digest(self) -> str:
        return hash_arrays(self.csc.indptr, self.csc.indices)

    def is_encoded_like(self, preprocessing: dict[str, Any], feature_names: list[str] | None) -> bool:
        """Return whether the features are compatible with `preprocessing` and `feature_names`. An array always is."""
        if self.preprocessing and preprocessing:
            return is_same_preprocessing(self.preprocessing, preprocessing)
        # A DataFrame's columns are used as they are, and `load` scales them.
        return not (self.preprocessing and feature_names) and not (self.feature_names and preprocessing)

    def select_rows(self, nodes: Any = None, rows: Any = None) -> Tensor | None:
        """Return the (n,) int64 rows of the ids `nodes` or the validated indices `rows`. None selects all rows."""
        node_ids = np.arange(self.num_nodes) if self.node_ids is None else self.node_ids
        selection = select_rows(node_ids, self.graph_schema, nodes, rows)
        return None if selection is None else torch.from_numpy(selection)

    def build_feature_matrix(self, device: torch.device) -> FeatureMatrix:
        """Return the features in the layout that is faster on `device`, and on that device if they fit."""
        x, memory = self.features, get_total_memory(device)
        dense_bytes = 4 * x.numel()
        if device.type == "cuda" and dense_bytes < memory // 64:
            return x.to(device).to_dense() if x.is_sparse_csr else copy_to_device(x, device)
        # A heterogeneous graph's block-diagonal features are already sparse if that is smaller.
        is_sparse = (
            not self.graph_schema.has_node_types
            and self.density < MAX_SPARSE_DENSITY[resolve_precision("auto", device)]
            and 10 * self.density * dense_bytes < get_total_memory() // 4
        )
        matrix = SparseMatrix.from_tensor(x) if is_sparse or x.is_sparse_csr else x
        if not fits_on_device(matrix.nbytes, device):
            return matrix
        return copy_to_device(matrix, device) if isinstance(matrix, Tensor) else matrix.to(device)
