"""Parse node labels from a table, JSON or an array."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import torch

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.arrays import ARRAY_SUFFIXES, read_array
from dgl_infomax.io.ids import create_row_ids, find_unknown_ids, validate_id_spelling
from dgl_infomax.io.node_table import NodeTable, read_node_table
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.tables import get_format_suffix, get_source_name, is_json_document, open_table, read_json
from dgl_infomax.preprocessing.names import (
    get_natural_sort_key,
    is_id_name,
    is_index_name,
    merge_names,
    normalize_column_name,
    normalize_name,
    normalize_spelling,
    split_names,
)
from dgl_infomax.preprocessing.parsing import (
    MISSING_VALUES,
    build_indicator_matrix,
    cast_to_text,
    detect_list_delimiter,
    split_items,
)

log = logging.getLogger(__name__)

type ParsedLabels = tuple[torch.Tensor, list[str] | None]  # `Dataset.labels` and `Dataset.class_names`

MAX_CLASSES = 10_000
# A multi-label matrix is dense. Beyond both limits it would be larger than the embeddings.
MAX_MULTILABEL_CLASSES, MAX_MULTILABEL_CELLS = 512, 2**26
_LABEL_WORDS = {"label", "labels", "class", "classes", "target", "category"}
_LABEL_COLUMN = Option("label_column")


def read_labels(source: Any, node_ids: pa.Array, options: FileOptions) -> tuple[ParsedLabels, list[str]]:
    """Read labels from a file, a DataFrame or an array.

    Args:
        source: A path, a DataFrame or an array.
        node_ids: (N,) ids of the graph's nodes, as strings.
        options: How to read `source`.

    Returns:
        The labels in the order of `node_ids`, and the names of the columns that they came from.
    """
    if get_format_suffix(source) in ARRAY_SUFFIXES:
        return parse_label_array(get_source_name(source), read_array(source), node_ids, options), []
    if is_json_document(source):
        return parse_label_table(_read_json_table(source), ["label"], node_ids, options), []
    table = read_node_table(open_table(source), node_ids, options, "labels")
    if table.id_column is None and len(table.ids) != len(node_ids):
        raise InputError(
            f"{table.name} has {len(table.ids):,} rows; expected one for each of the {len(node_ids):,} nodes. "
            "Add a column of ids."
        )
    names = find_label_columns(table, options)
    log.info("%s: labels in %s", table.name, format_items(names))
    return parse_label_table(table, names, node_ids, options), names if table.has_header else []


def _read_json_table(path: Path) -> NodeTable:
    content = read_json(path)
    if not isinstance(content, dict) or not content:
        raise InputError(
            f'{path} does not hold labels; expected an object such as {{"ann": "red", "bob": ["red", "blue"]}}.'
        )
    lists = [v if isinstance(v, list) else [] if v is None else [v] for v in content.values()]
    # GraphSAGE's class maps hold a 0/1 vector per node, with an entry for each class.
    if all(len(flags) == len(lists[0]) > 2 and all(flag in (0, 1) for flag in flags) for flags in lists):
        lists = [np.flatnonzero(flags).tolist() for flags in lists]
    cells = pa.array(";".join(map(str, labels)) for labels in lists)
    return NodeTable(str(path), pa.array(content.keys()), {"label": cells})


def parse_labels(labels: Any, name: str = "labels", continuous: bool | None = None) -> ParsedLabels:
    """Parse labels in memory whose row i belongs to node i.

    Args:
        labels: (N,) classes or numbers, or an (N, C) matrix of 0 and 1, as an array, tensor or pandas object.
            Integer classes keep their values, and negative ones mean no label unless the classes are -1 and 1.
        name: The name of `labels` in error messages.
        continuous: Whether integers are continuous values rather than classes. None infers it.

    Returns:
        The values as a `Dataset` holds them, and the class names if there are any.
    """
    array = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    dtype = pd.api.types.infer_dtype(array.ravel())
    is_numeric = dtype in ("integer", "floating", "mixed-integer-float", "decimal")
    if array.ndim == 1 and not is_numeric and not any(map(pd.api.types.is_list_like, array[:1000])):
        ids = pa.array(np.arange(len(array))).cast(pa.string())
        table = NodeTable(name, ids, {"label": pa.array(pd.array(array, "string"), pa.string())})
        return parse_label_table(table, ["label"], ids, FileOptions())
    with suppress(TypeError, ValueError):
        numbers: np.ndarray = np.where(pd.isna(array), np.nan, array)
        numbers = numbers.astype(np.float64 if array.ndim == 1 else np.float32)
        observed: np.ndarray = numbers[~np.isnan(numbers)]
        if array.ndim == 2 and np.isin(observed, (0, 1)).all():
            numbers[np.isnan(numbers).any(axis=1)] = np.nan
            has_names = isinstance(labels, pd.DataFrame) and labels.columns.is_unique
            return torch.from_numpy(numbers), list(map(str, labels.columns)) if has_names else None
        if array.ndim == 1 and np.isfinite(observed).all():
            distinct = np.unique(observed)
            is_varied = len(distinct) > _get_max_classes(len(observed))
            if (is_varied if continuous is None else continuous) or (distinct % 1).any():
                return torch.from_numpy(numbers), None
            if distinct.tolist() == [-1, 1]:
                return torch.from_numpy(np.where(np.isnan(numbers), -1, numbers > 0)), ["-1", "1"]
            return torch.from_numpy(np.nan_to_num(numbers, nan=-1).astype(np.int64)).clamp(min=-1), None
    raise InputError(
        f"The {name} must be a Dataset, one class or one finite number for each node, or an (N, C) matrix "
        f"of 0 and 1, got {array.dtype} of shape {array.shape}."
    )


def parse_label_array(name: str, array: Any, node_ids: pa.Array, options: FileOptions) -> ParsedLabels:
    """Parse an (R,) `array` of classes or numbers, or an (R, C) one of 0 and 1. `create_row_ids` assigns its ids."""
    array = array.toarray() if scipy.sparse.issparse(array) else np.asarray(array)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufU" or not array.size:
        raise InputError(
            f"{name} holds {array.dtype} of shape {array.shape}; expected a label for each node."
        )
    columns = {str(i): pa.array(column) for i, column in enumerate(array.reshape(len(array), -1).T)}
    # By convention, -1 means no label in an array whose classes start at 0.
    if not options.minus_one and array.dtype.kind in "if" and (array == 0).any() and not (array < -1).any():
        options = replace(options, minus_one="unlabelled")
    table = NodeTable(name, create_row_ids(len(array), node_ids, name), columns)
    return parse_label_table(table, list(columns), node_ids, options)


def find_label_columns(table: NodeTable, options: FileOptions) -> list[str]:
    """Return the name of the label column of `table`, or the names of its 0/1 columns, one per class."""
    if options.label_column:
        names = table.find_columns(options.label_column, "label_column")
        if table.id_column in names:
            raise InputError(
                f"{table.name}: {table.id_column!r} holds the ids. Set {_LABEL_COLUMN} to another column."
            )
        return names
    keys = {name: normalize_column_name(name) for name in table.value_columns if not is_index_name(name)}
    candidates = list(keys)
    exact = [name for name, key in keys.items() if key in _LABEL_WORDS]
    partial = [name for name, key in keys.items() if _LABEL_WORDS & set(key.split()) and not is_id_name(name)]
    for names in (candidates, exact, partial):
        if len(names) == 1:
            return names
    if candidates and _parse_indicators(table, candidates, options) is not None:
        return candidates
    if candidates and not table.has_header:
        return candidates[-1:]
    raise InputError(
        f"{table.name} has the columns {format_items(list(table.columns), 20)}. "
        f"Specify the labels with {_LABEL_COLUMN}."
    )


def _parse_indicators(table: NodeTable, names: list[str], options: FileOptions) -> np.ndarray | None:
    """Return the columns `names` as an (R, C) matrix of 0, 1 and NaN, or None if they hold other values."""
    parsed = [table.parse_numbers(name, options) for name in names]
    values, is_invalid = map(np.column_stack, zip(*parsed, strict=True))
    return values if not is_invalid.any() and (np.isin(values, (0, 1)) | np.isnan(values)).all() else None


def parse_label_table(
    table: NodeTable, names: list[str], node_ids: pa.Array, options: FileOptions
) -> ParsedLabels:
    """Parse the columns `names` of `table` as the labels of `node_ids`.

    A node has multiple labels if a cell lists them, if it has multiple rows, or if `names` are 0/1 columns.
    """
    if ((rows := match_ids(table.ids, node_ids)) < 0).all():
        raise InputError(
            f"{table.name} labels none of the graph's nodes: expected ids such as {format_items(node_ids)}, "
            f"got {format_items(table.ids)}. Check {Option('id_column')}."
        )
    table = replace(table, columns={name: table.columns[name] for name in names})
    if len(unknown_ids := table.ids.filter(rows < 0)):
        validate_id_spelling(unknown_ids, find_unknown_ids(node_ids, table.ids), table.name)
        log.warning(
            "%s: ignored the labels of ids that are not nodes: %s", table.name, format_items(unknown_ids)
        )
        table, rows = table.filter_rows(rows >= 0), rows[rows >= 0]
    if len(names) > 1:
        classes = sorted(names, key=get_natural_sort_key)
        if (flags := _parse_indicators(table, classes, options)) is None:
            raise InputError(
                f"{table.name}: {format_items(names)} must hold only 0 and 1. Or set {_LABEL_COLUMN} to one column."
            )
        indicators, is_labeled = scipy.sparse.csr_array(np.nan_to_num(flags)), ~np.isnan(flags).all(axis=1)
    elif _is_continuous(table, names[0], options):
        return torch.tensor(table.align_rows(node_ids).parse_numbers(names[0], options)[0]), None
    else:
        indicators, classes = _parse_classes(table, names[0], options)
        is_labeled = np.diff(indicators.indptr) > 0
    if not is_labeled.any():
        raise InputError(
            f"{table.name} has no label for any node in {format_items(names)}. Check {_LABEL_COLUMN}."
        )
    entries, rows = indicators[is_labeled].tocoo(), rows[is_labeled]
    shape = len(node_ids), len(classes)
    matrix = scipy.sparse.csr_array((entries.data > 0, (rows[entries.row], entries.col)), shape)
    counts = np.diff(matrix.indptr)
    if (counts[rows] == 1).all():
        return torch.from_numpy(matrix @ np.arange(1, len(classes) + 1) - 1), classes
    if len(classes) > max(MAX_MULTILABEL_CLASSES, MAX_MULTILABEL_CELLS / len(node_ids)):
        raise InputError(
            f"{table.name} assigns nodes several of {len(classes):,} labels, which for {len(node_ids):,} nodes "
            f"requires {4e-9 * len(classes) * len(node_ids):.1f} GB. Keep the {MAX_MULTILABEL_CLASSES} most "
            "frequent labels, or one per node."
        )
    multilabel_ids = format_items(node_ids.filter(counts > 1)) or "none"
    log.info("%s: these nodes have several labels: %s", table.name, multilabel_ids)
    dense = matrix.astype(np.float32).toarray()
    dense[np.isin(np.arange(len(node_ids)), rows, invert=True)] = np.nan
    return torch.from_numpy(dense), classes


def _get_max_classes(label_count: int) -> float:
    return min(MAX_CLASSES, max(20, 0.8 * label_count))


def _is_continuous(table: NodeTable, name: str, options: FileOptions) -> bool:
    """Return whether the column `name` holds numbers with too many distinct values to be classes."""
    cells = cast_to_text(table.columns[name])
    distinct = cells.unique()
    if len(distinct) <= min(20, len(cells) / 2) or detect_list_delimiter(distinct[:1000].to_pylist()):
        return False
    values, is_invalid = table.parse_numbers(name, options)
    values = values[~np.isnan(values)]
    is_varied = len(distinct) > _get_max_classes(len(values)) or (values % 1).any()
    return not is_invalid.any() and bool(np.isfinite(values).all() and is_varied)


def _parse_classes(
    table: NodeTable, name: str, options: FileOptions
) -> tuple[scipy.sparse.csr_array, list[str]]:
    """Return the (R, C) indicator matrix of the classes in the column `name`, and the C class names."""
    encoded = cast_to_text(table.columns[name]).dictionary_encode()
    # `2.0` and `numpy.savetxt`'s `2.000e+00` are the class `2`.
    cells = [
        f"{float(cell):.15g}" if re.fullmatch(r"-?(\d(\.\d+)?[eE][-+]\d\d|\d+\.0+)", cell) else cell
        for cell in map(normalize_spelling, encoded.dictionary.to_pylist())
    ]
    stems = set(cells) - {""}
    cells = [cell[:-1] if cell.endswith(".") and cell[:-1] in stems else cell for cell in cells]
    delimiter = {"yes": "[,;|]", "no": None, None: detect_list_delimiter(set(cells))}[options.label_lists]
    items = {item for cell in cells for item in split_items(cell, delimiter)}
    if missing := _find_missing_labels(items, f"{table.name}: {name!r}", options):
        log.info("%s: %s means no label", table.name, format_items(sorted(missing)))
    spellings = {normalize_name(item): item for item in merge_names(items - missing).values()}
    keys = sorted(spellings, key=get_natural_sort_key)
    classes = [spellings[key] for key in keys]
    if len(classes) > (max_classes := _get_max_classes(len(encoded))):
        examples = format_items([classes[0], *classes[-2:]])  # text among numbers sorts last
        raise InputError(
            f"{table.name}: {name!r} has {len(classes):,} distinct values, such as {examples}, "
            f"so they are not classes; expected at most {int(max_classes):,}. Set {_LABEL_COLUMN} to a column "
            "of classes, or of numbers only."
        )
    indicators = build_indicator_matrix(list(map(normalize_name, cells)), delimiter, keys)
    return indicators[encoded.indices.to_numpy()], classes


def _find_missing_labels(items: set[str], column_name: str, options: FileOptions) -> set[str]:
    """Return those of the distinct `items` of a label column that mean no label."""
    is_numeric = all(item.lstrip("-").isdecimal() or item.lower() in MISSING_VALUES for item in items)
    are_codes = all(re.fullmatch("[A-Z]{2}", item) for item in items)  # NA is also North America and Namibia
    placeholders = {word for word in MISSING_VALUES if not are_codes and (is_numeric or word != "none")}
    declared = set(map(normalize_name, split_names(options.missing)))
    classes = {item for item in items if item.lower() not in placeholders | declared}
    # A dash is a class among other signs, and as the only alternative to one class.
    has_signs = any(re.fullmatch(r"[-+±/]+", item) for item in classes)
    if "-" in items - declared and (has_signs or len(set(map(normalize_name, classes))) == 1):
        return items - classes - {"-"}
    if classes == {"-1", "0", "1"} and not options.minus_one:
        raise InputError(
            f"{column_name} holds -1, 0 and 1, where -1 may be a class or may mean no label. "
            f"Specify {Option('minus_one', 'class')} or {Option('minus_one', 'unlabelled')}."
        )
    is_signed = not is_numeric or classes == {"-1", "1"} or sum(item[0] == "-" for item in classes) > 1
    if not (options.minus_one == "class" if options.minus_one else is_signed):
        classes.discard("-1")
    return items - classes
