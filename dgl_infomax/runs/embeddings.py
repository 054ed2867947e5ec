"""Embeddings with their ids, from a run or from memory."""

import os
from typing import Any, NamedTuple

import numpy as np

from dgl_infomax.data.node_ids import find_rows
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.runs.collapse import warn_if_collapsed
from dgl_infomax.runs.run import Run


class Embeddings(NamedTuple):
    h: np.ndarray  # (N, D) float32 or float16 in C order, possibly memory-mapped
    ids: np.ndarray  # (N,)
    schema: Schema
    run: Run | None = None
    ids_are_indices: bool = False  # True for a bare matrix

    @property
    def name(self) -> str:
        """The name of the embeddings in error messages."""
        if self.run is None:
            return "the embeddings"
        return f"{self.run.path}{', which embeds only some nodes' if self.run.report.get('subset') else ''}"

    @property
    def sources(self) -> list[str]:
        """The files that no output may replace."""
        return self.run.sources if self.run else []

    def build_node_index(self) -> Any:
        """Return the pandas index of these rows."""
        from dgl_infomax.data.frames import build_node_index

        return build_node_index(self.ids, self.schema)

    def find_rows(self, nodes: Any, node_type: str | None = None) -> np.ndarray:
        """Return the row of each id in `nodes`, which are of `node_type` if one is given."""
        self.schema.get_row_range(node_type)  # validates it
        return find_rows(nodes, self.ids, self.schema, node_type, source=self.name)


def as_embeddings(source: Any) -> Embeddings:
    """Convert `source`: a run or its directory, a DataFrame as `Dataset.frame` returns it, or a matrix."""
    if isinstance(source, Run | str | os.PathLike):
        run = source if isinstance(source, Run) else Run(source)
        embeddings = Embeddings(_as_array(run.embeddings), run.node_ids, run.graph_schema, run)
    elif hasattr(source, "columns"):
        embeddings = _read_frame(source)
    else:
        h = _as_array(source.detach().cpu().float() if hasattr(source, "detach") else source)
        embeddings = Embeddings(h, np.arange(len(h)), Schema.create_homogeneous(len(h)), ids_are_indices=True)
    if len(embeddings.ids) != len(embeddings.h):
        raise InputError(
            f"{embeddings.name} has {len(embeddings.h):,} rows for {len(embeddings.ids):,} ids. Embed again."
        )
    warn_if_collapsed(embeddings.h)
    return embeddings


def _read_frame(frame: Any) -> Embeddings:
    from dgl_infomax.data.frames import set_id_index, to_id_index

    frame = set_id_index(frame)
    schema = Schema.create_homogeneous(len(frame))
    if not frame.index.is_unique:
        raise InputError("The embeddings have several rows for one id; expected one. Drop the duplicates.")
    if frame.index.names == ["type", "id"]:
        codes, types = frame.index.get_level_values("type").factorize()
        if (np.diff(codes) < 0).any():
            frame = frame.iloc[codes.argsort(kind="stable")]
        starts = (0, *np.bincount(codes).cumsum().tolist())
        frame, schema = (
            frame.droplevel("type"),
            Schema(tuple(map(str, types)), starts, (0,) * len(starts), ()),
        )
    return Embeddings(_as_array(frame), to_id_index(frame.index).to_numpy(), schema)


def _as_array(values: Any) -> np.ndarray:
    hint = "Pass a run, or a DataFrame or a matrix of numbers with one row per node."
    try:
        h = np.asarray(values, np.float16 if getattr(values, "dtype", "") == np.float16 else np.float32, "C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The embeddings are not all numbers ({error}). {hint}") from error
    if h.ndim != 2 or not h.size:
        raise InputError(f"The embeddings must have shape (N, D), got {h.shape}. {hint}")
    return h
