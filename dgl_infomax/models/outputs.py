"""The results of `Method.embed` and `Method.save`. Neither may replace an input file."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.models.preprocessor import is_graph_list
from dgl_infomax.propagation.chunk_stream import HEADER_MARKER, ChunkStream, parse_output_dtype
from dgl_infomax.runs.collapse import warn_if_collapsed
from dgl_infomax.utils import distributed
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path, validate_output_path


class EmbeddingOutput:
    """The `rows` and `dtype` of the result of embedding `inputs`, which the caller passed as `graph`."""

    def __init__(self, graph: Any, inputs: GraphData, rows: Tensor | None, dtype: Any) -> None:
        self.inputs, self.rows, self.dtype = inputs, rows, parse_output_dtype(dtype)
        self._is_list = is_graph_list(graph) and rows is None
        self._path: Path | None = None

    @property
    def directory(self) -> Path | None:
        return self._path.parent if self._path else None

    def set_path(self, out: PathLike | None, features: Any, sources: object) -> None:
        """Direct the result to the file `out`, unless it is an input: `features` or one of the `sources`."""
        if out is None:
            return
        self._path = resolve_user_path(out)
        self._overwrite = self._path.exists()  # otherwise writing fails if another job creates the file first
        if distributed.get_rank() == 0:  # the other ranks write nothing
            mapped_file = features.filename if isinstance(features, np.memmap) else None
            sources = [sources, self.inputs.source_files, mapped_file]
            is_replaceable = partial(_is_embeddings_file, inputs=self.inputs)
            validate_output_path(self._path, overwrite=True, sources=sources, is_replaceable=is_replaceable)

    def write(self, embeddings: ChunkStream) -> Tensor | list[Tensor]:
        """Store the (n, dim) `embeddings` in the file or in memory. Return them, split by graph for a list."""
        stream = embeddings.cast_validated(self.dtype)
        h = stream.to_file(self._path, overwrite=self._overwrite) if self._path else stream.to_memory()
        warn_if_collapsed(h.numpy())
        return [h[part] for part in self.inputs.graph_slices] if self._is_list else h


def is_model_file(path: Path, file_type: str = "model") -> bool:
    """Return whether the file at `path` is a saved `file_type`, in any format version."""
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            return any(
                f"dgl_infomax {file_type}".encode() in archive.open(name).read(256) for name in pickles
            )
    except (OSError, zipfile.BadZipFile):
        return False


def _is_embeddings_file(path: Path, inputs: GraphData) -> bool:
    """Return whether `embed` wrote the file `path`, and it is not the features of `inputs`.

    The caller may have read the features from `path`, so they are compared by value.
    """
    try:
        array = np.lib.format.open_memmap(path, "r")
        with path.open("rb") as file:
            if HEADER_MARKER not in file.read(array.offset):
                return False
    except (OSError, ValueError):
        return False
    for part in inputs.parts or [inputs]:
        schema = part.graph_schema
        for node_type in set(schema.types_with_features) & set(schema.nonempty_types):
            first_row = part.features[schema.rows_of(node_type).start].to_dense()
            row = first_row[schema.get_column_slice(node_type)].numpy()
            if len(row) == array.shape[1] and (array[array[:, 0] == row[0]] == row).all(1).any():
                return False
    return True
