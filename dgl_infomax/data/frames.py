"""Match a DataFrame or Series to a graph's nodes by its index, and to a model's columns by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, format_items


def is_frame(values: Any) -> bool:
    """Return whether `values` is a pandas DataFrame or Series, or a Polars or Arrow table."""
    return isinstance(values, pandas.DataFrame | pandas.Series) or (
        hasattr(values, "to_pandas") and hasattr(values, "columns")
    )


def to_id_index(ids: Any) -> pandas.Index:
    """Return `ids` as int64 if they are all integer-valued numbers, and otherwise as text."""
    index = pandas.Index(ids, tupleize_cols=False).to_flat_index().infer_objects()
    if isinstance(index, pandas.CategoricalIndex):
        index = pandas.Index(np.asarray(index))
    if index.dtype.kind in "if" and not index.hasnans and (index % 1 == 0).all():
        return index.astype(np.int64)
    return index.map(str)


def align_frame(frame: Any, node_ids: Any, name: str, *, allow_missing: bool = False) -> Any:
    """Return the rows of `frame` whose index matches `node_ids`, in that order. Errors use `name`.

    Rows of other ids are dropped. A node without a row is an error, or gets NaN if `allow_missing`.
    """
    frame = frame if isinstance(frame, pandas.DataFrame | pandas.Series) else frame.to_pandas()
    has_types = [list(getattr(index, "names", ())) == ["type", "id"] for index in (frame.index, node_ids)]
    if all(has_types) and frame.index.equals(node_ids):
        return frame
    if any(has_types) and frame.index.nlevels != getattr(node_ids, "nlevels", 1):
        raise InputError(
            f"The {name} cannot be matched to the nodes, since only one of the two is indexed by type and id. "
            "Index both that way, or select one type's rows of both, as in h.loc['user']."
        )
    frame_ids, node_ids = to_id_index(frame.index), to_id_index(node_ids)
    hint = "Index them by node id with set_index. If their rows are in node order, pass .to_numpy()."
    if isinstance(frame, pandas.DataFrame) and (column := _find_id_column(frame, node_ids)) is not None:
        raise InputError(f"The {name} hold the node ids in the column {column!r}. {hint}")
    if not frame_ids.is_unique:
        duplicates = frame_ids[frame_ids.duplicated()].unique()
        raise InputError(f"The {name} have several rows for {format_items(duplicates)}. {hint}")
    if frame_ids.equals(node_ids):
        return frame
    rows = match_ids(node_ids, frame_ids)
    missing_ids = node_ids[rows < 0]
    # A default RangeIndex can overlap the ids by chance.
    is_positional = isinstance(frame.index, pandas.RangeIndex) and len(frame_ids) == len(node_ids)
    if len(missing_ids) and (not allow_missing or is_positional or len(missing_ids) == len(node_ids)):
        raise InputError(
            f"The {name} have no row for the nodes {format_items(missing_ids)}; "
            f"their index holds {format_items(frame_ids)}. {hint}"
        )
    return frame.reset_index(drop=True).reindex(rows)


def _find_id_column(frame: pandas.DataFrame, node_ids: pandas.Index) -> Any:
    """Return the name of a column that contains all `node_ids`, if the index of `frame` was never set."""
    if frame.index.name is not None or len(node_ids) < 3:
        return None
    for index in np.flatnonzero([dtype.kind in "iuO" for dtype in frame.dtypes]):
        column = frame.iloc[:, index]
        if column.iloc[:100].astype(str).is_unique and (match_ids(node_ids, to_id_index(column)) >= 0).all():
            return frame.columns[index]
    return None


def select_columns(frame: Any, expected_names: Sequence[str] | None) -> tuple[Any, list[str] | None]:
    """Return `frame` with a model's `expected_names` in their order, and the column names.

    Columns that are labeled 0 to F - 1 count as unnamed, and are sorted.
    """
    frame = pandas.DataFrame(frame)
    names = frame.columns.to_flat_index().map(str)
    if not names.is_unique:
        raise InputError(
            f"The features have several columns named {format_items(names[names.duplicated()])}. Rename them."
        )
    if set(names) == set(indices := [str(index) for index in range(len(names))]):
        return frame.iloc[:, names.get_indexer(indices)], None
    expected_names = list(names if expected_names is None else expected_names)
    if missing := [name for name in expected_names if name not in names]:
        raise InputError(
            f"The features lack the columns {format_items(missing)}, which the model reads. Add them."
        )
    return frame.iloc[:, names.get_indexer(expected_names)], expected_names


def get_dimension_names(count: int) -> list[str]:
    """Return the names of `count` embedding columns, which every output table uses."""
    return [f"dim_{column}" for column in range(count)]


def build_embedding_frame(h: Any, node_ids: np.ndarray, schema: Schema | None = None) -> pandas.DataFrame:
    """Return the (N, D) embeddings `h` as a DataFrame that shares their memory, indexed by `build_node_index`."""
    values = np.asarray(h.numpy(force=True) if hasattr(h, "detach") else h)
    if values.ndim != 2 or len(values) != len(node_ids):
        raise InputError(
            f"Expected one embedding for each of {len(node_ids):,} nodes, got shape {values.shape}."
        )
    return pandas.DataFrame(
        values, build_node_index(node_ids, schema), get_dimension_names(values.shape[1]), copy=False
    )


def build_node_index(node_ids: np.ndarray, schema: Schema | None) -> pandas.Index:
    """Return an index of `node_ids`, with a level of types if `schema` has several."""
    index = pandas.Index(node_ids, name="id")
    if not (schema and schema.has_node_types):
        return index
    types = pandas.Categorical.from_codes(schema.get_type_indices(), schema.types)
    return pandas.MultiIndex.from_arrays([types, index], names=["type", "id"])


def set_id_index(embeddings: Any) -> pandas.DataFrame:
    """Return the table `embeddings`, indexed by the columns `type` and `id` that `export` writes, if it has them."""
    frame = pandas.DataFrame(embeddings.to_pandas() if hasattr(embeddings, "to_pandas") else embeddings)
    return frame.set_index([name for name in ("type", "id") if name in frame]) if "id" in frame else frame
