"""Features from JSON that maps each node id to a list of feature ids, or to a vector."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.errors import InputError
from dgl_infomax.io.ids import argsort_ids, as_integers
from dgl_infomax.io.node_table import NodeTable
from dgl_infomax.io.tables import read_json
from dgl_infomax.preprocessing.column_encoder import Preprocessing
from dgl_infomax.preprocessing.vectors import has_repeated_entries
from dgl_infomax.utils.tensors import from_scipy

log = logging.getLogger(__name__)

_HINT = 'Expected an object that maps each node to a list, as in {"ann": [3, 17], "bob": []}.'


class FeatureLists(NodeTable):
    """A table whose only column, "lists", holds a list of numbers or strings per node."""


def read_feature_lists(path: Path) -> FeatureLists:
    """Read and validate the JSON object at `path`."""
    content = read_json(path)
    if not isinstance(content, dict) or not content or not all(isinstance(v, list) for v in content.values()):
        raise InputError(f"{path} does not hold features. {_HINT}")
    try:
        lists = pa.array(content.values())
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"{path} must list only numbers or only text ({error}). {_HINT}") from error
    values = lists.values
    if not len(values) or pa.types.is_nested(values.type):
        raise InputError(f"{path} lists no features. {_HINT}")
    if values.null_count or (pa.types.is_floating(values.type) and not np.isfinite(values).all()):
        raise InputError(f"{path}: a list holds null, NaN or infinity; expected finite values. Remove it.")
    return FeatureLists(str(path), pa.array(content.keys()), {"lists": lists})


def stack_vectors(table: FeatureLists) -> np.ndarray | None:
    """Return the lists of `table` as (R, F) float32 with the mean for nulls, or None if they are sets of ids."""
    lists = table.columns["lists"]
    if (values := np.asarray(lists.flatten())).dtype.kind == "O":
        return None
    has_non_ids = values.dtype.kind == "b" or (values < 0).any() or (values % 1).any()
    if len(lengths := pc.list_value_length(lists.drop_null()).unique()) > 1:
        if has_non_ids:
            raise InputError(
                f"{table.name} holds vectors of different lengths, such as {lengths[0]} and {lengths[1]}. "
                "Pad or truncate them to one length."
            )
        return None
    matrix = values.reshape(len(lists) - lists.null_count, -1).astype(float)
    if not has_non_ids and not has_repeated_entries(matrix):
        return None
    vectors = np.tile(matrix.mean(axis=0).astype(np.float32), (len(lists), 1))
    vectors[np.asarray(lists.is_valid())] = matrix
    return vectors


def encode_feature_ids(
    table: FeatureLists, fitted: Preprocessing | None
) -> tuple[torch.Tensor, Preprocessing]:
    """Return the (R, F) sparse indicator matrix of `table`, and `fitted` or else a new preprocessing.

    The preprocessing maps feature ids to columns by its `vocabulary`, or id j to column j if that is None.
    """
    lists = table.columns["lists"]
    values = lists.flatten()
    values = values.cast(pa.int64(), safe=False) if pa.types.is_floating(values.type) else values
    encoded = values.dictionary_encode()
    feature_ids = encoded.dictionary.cast(pa.string())
    fitted = fitted or _fit_vocabulary(feature_ids)
    indices = match_ids(feature_ids, fitted["vocabulary"] or np.arange(fitted["width"]))
    if (indices < 0).all():
        raise InputError(
            f"{table.name} has none of the model's feature ids. Train a model on these features."
        )
    if (indices < 0).any():
        log.info("%s: dropped %d feature ids that are new to the model", table.name, (indices < 0).sum())
    rows, columns = pc.list_parent_indices(lists).to_numpy(), indices[encoded.indices]
    is_known = columns >= 0
    entries = is_known[is_known], (rows[is_known], columns[is_known])  # boolean, so a repeated id counts once
    return from_scipy(scipy.sparse.csr_array(entries, (len(lists), fitted["width"]))), fitted


def _fit_vocabulary(feature_ids: pa.Array) -> Preprocessing:
    numbers = as_integers(feature_ids)
    # Small integers are used as column indices, so that graphs over one feature space stay aligned.
    if numbers is not None and numbers.min() >= 0 and numbers.max() < max(10 * len(feature_ids), 2**14):
        width, vocabulary = int(numbers.max()) + 1, None
    else:
        width, vocabulary = len(feature_ids), feature_ids.take(argsort_ids(feature_ids)).to_pylist()
    notes = [f"features (0/1): one for each of {width:,} feature ids"]
    return {"kind": "feature ids", "width": width, "vocabulary": vocabulary, "notes": notes}
