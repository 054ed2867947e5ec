"""Encode the columns of a table as features, by rules that are fitted once and stored as JSON.

A rule is a dict with the `column` name, a `type` and the fitted parameters:
- "flag": 0 and 1, unchanged. If `gaps` is true, a second feature indicates missing values.
- "number": `(x - mean) / scale`, after a signed logarithm if `log`. Missing values become 0, with an indicator
  if `gaps`. Mostly zero columns have `mean` 0, so that they stay sparse. Durations have the `unit` "days".
- "category": a feature for each of `categories`. `mark` is the delimiter of cells that list several. Names are
  compared by `normalize_name`, or under NFKC if the rule has no `normalization`.
- "words": a count for each term of `vocabulary`.
- "text model": the `width` outputs of the sentence-transformers `model`, which `fingerprint` identifies.

An optional key is stored only if it affects the training data, so that a refit equals an already stored rule.
"""

import logging
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch

from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.preprocessing.names import (
    get_natural_sort_key,
    is_id_name,
    is_index_name,
    normalize_column_name,
    normalize_name,
)
from dgl_infomax.preprocessing.parsing import (
    ParseOptions,
    build_indicator_matrix,
    cast_to_text,
    detect_list_delimiter,
    find_units,
    fold_text,
    is_duration,
    is_text,
    sample_cells,
    split_items,
)
from dgl_infomax.preprocessing.table import ColumnTable
from dgl_infomax.preprocessing.text import encode_text, fit_text, is_free_text
from dgl_infomax.preprocessing.vectors import expand_vectors, reject_ragged_vectors
from dgl_infomax.utils.tensors import from_scipy

log = logging.getLogger(__name__)

type Rule = dict[str, Any]
type Preprocessing = dict[str, Any]

MAX_CATEGORIES = 256
# A column with this few distinct values is categorical even if some are numbers, or if the table is tiny.
LOW_CARDINALITY = 10
MAX_MISSING_INDICATORS = 32
MAX_SPARSE_DENSITY = 0.1
MAX_SKEWNESS = 3
_TEXT_SAMPLE_BYTES = 2**23
_DESCRIPTIONS = {
    "flag": "0/1 as they are",
    "number": "numbers, scaled",
    "category": "categories, one feature each",
    "words": "text, as counts of words",
    "text model": "text, through a text model",
}


def fit_columns(
    table: ColumnTable, excluded: dict[str, str], options: ParseOptions
) -> tuple[torch.Tensor | None, Preprocessing]:
    """Fit a rule to each usable column of `table`, and apply it.

    Args:
        table: The R rows to encode.
        excluded: The columns to drop, each with the reason to log.
        options: How to parse the cells.

    Returns:
        The (R, F) features, or None if no column is usable, and the preprocessing that holds the rules.
    """
    columns = {name: table.columns[name] for name in table.value_columns if name not in excluded}
    table = replace(table, columns=expand_vectors(columns))
    rules, blocks, indicator_hashes = [], [], set()
    outcomes = defaultdict(list)
    for name, reason in excluded.items():
        outcomes[f"left out ({reason})"].append(name)
    # The column order of the file must not affect the embeddings.
    names = table.columns.keys() - excluded.keys()
    for name in sorted(names, key=lambda name: (get_natural_sort_key(normalize_column_name(name)), name)):
        rule, values = _fit_column(table, name, options)
        if isinstance(rule, str):
            outcomes[f"left out ({rule})"].append(name)
            continue
        # In a wide table, nodes without a row would otherwise get hundreds of equal indicators.
        if values is not None and rule.get("gaps") and len(table.columns) > MAX_MISSING_INDICATORS:
            rule["gaps"] = (indicator_hash := hash(np.isnan(values).tobytes())) not in indicator_hashes
            indicator_hashes.add(indicator_hash)
        outcomes[f"features ({_DESCRIPTIONS[rule['type']]})"].append(name)
        rules.append({"column": name, **rule})
        blocks.append(_encode_column(rule, table.columns[name], values, options))
    notes = [f"{outcome}: {format_items(names, limit=12)}" for outcome, names in sorted(outcomes.items())]
    features = concatenate_blocks(blocks) if any(block.nnz for block in blocks) else None
    return features, {"kind": "table", "columns": rules, "notes": notes}


def apply_columns(
    table: ColumnTable, rules: list[Rule], excluded: dict[str, str], options: ParseOptions
) -> torch.Tensor:
    """Return the (R, F) features of `table` by the `rules` of a trained model. See `fit_columns`."""
    columns = {name: table.columns[name] for name in table.value_columns}
    columns = expand_vectors(columns, {rule["column"]: rule for rule in rules})
    table = replace(table, columns=columns)
    by_key = {normalize_column_name(name): name for name in columns}
    expected = [rule["column"] for rule in rules]
    names = [name if name in columns else by_key.get(normalize_column_name(name), "") for name in expected]
    if missing := [column for column, name in zip(expected, names, strict=True) if not name]:
        raise InputError(
            f"{table.name} lacks the columns {format_items(missing)}, which the model was trained on. Add them."
        )
    for name in excluded.keys() & names:
        raise InputError(
            f"{table.name}: {name!r} cannot be left out ({excluded[name]}), because the model was "
            "trained with it as a feature. Train a model without it."
        )
    if unused := sorted(columns.keys() - names - excluded.keys(), key=get_natural_sort_key):
        log.info("%s: not used by the model: %s", table.name, format_items(unused, limit=12))
    blocks = []
    for name, rule in zip(names, rules, strict=True):
        is_numeric = rule["type"] in ("flag", "number")
        values = _parse_in_trained_unit(table, name, rule, options) if is_numeric else None
        blocks.append(_encode_column(rule, columns[name], values, options))
    return concatenate_blocks(blocks)


def count_features(rule: Rule) -> int:
    """Return the number of features that `rule` produces."""
    terms = rule.get("categories") or rule.get("vocabulary")
    return len(terms) if terms else rule.get("width", 1 + rule.get("gaps", 0))


def _fit_column(table: ColumnTable, name: str, options: ParseOptions) -> tuple[Rule | str, Any]:
    """Return the rule for the column `name` or the reason to drop it, and any parsed numbers or term counts."""
    column = table.columns[name]
    is_key = is_id_name(name) or is_index_name(name)
    if is_key and 2 * len(cast_to_text(column).unique()) > len(column) - column.null_count:
        return "another id", None
    if (values := _detect_numbers(table, name, options)) is not None:
        rule = _fit_numbers(values)
        if isinstance(rule, dict) and is_duration(column, values):
            rule["unit"] = "days"
        return rule, values
    category_rule = _fit_categories(text := cast_to_text(column))
    rule, counts = (category_rule, None) if category_rule else fit_text(text, options.text_model)
    if isinstance(rule, str):
        reject_ragged_vectors(table, name)
    return rule, counts


def _detect_numbers(table: ColumnTable, name: str, options: ParseOptions) -> np.ndarray | None:
    """Return the column `name` as numbers, or None if it is text."""
    if is_text(column := table.columns[name]):
        # Parsing takes many passes over the cells, so rule out prose first.
        first_cells = column[:1000].unique().drop_null()
        if (pc.binary_length(first_cells).to_numpy() > 80).sum() > max(LOW_CARDINALITY, len(first_cells) / 2):
            return None
    values, is_invalid = table.parse_numbers(name, options)
    if is_invalid.any():
        number_count = len(np.unique(values[~np.isnan(values)]))
        words = cast_to_text(column).filter(is_invalid).unique()
        has_typos = number_count > LOW_CARDINALITY and len(words) <= max(LOW_CARDINALITY, number_count / 4)
        has_units = len(words) > LOW_CARDINALITY and 0 < len(find_units(words)) <= 3  # as in 900k and 1.2M
        if not has_typos and not has_units:
            return None
    return _validate_numbers(table, name, values, is_invalid, "a finite number")


def _parse_in_trained_unit(table: ColumnTable, name: str, rule: Rule, options: ParseOptions) -> np.ndarray:
    column = table.columns[name]
    if "unit" not in rule and pa.types.is_duration(column.type):  # such a rule was fitted on Arrow's integers
        log.warning(
            "%s: the model stores no unit for %r, so the durations are counted in %r. "
            "If it was trained on another unit, train it again.",
            *(table.name, name, column.type.unit),
        )
        return column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    values, is_invalid = table.parse_numbers(name, options)
    if "unit" in rule and not is_duration(column, values):
        is_invalid = is_invalid | ~np.isnan(values)
    expected = "a duration" if "unit" in rule else "a finite number"
    return _validate_numbers(table, name, values, is_invalid, expected)


def _validate_numbers(
    table: ColumnTable, name: str, values: np.ndarray, is_invalid: np.ndarray, expected: str
) -> np.ndarray:
    for row in np.flatnonzero(is_invalid | (np.abs(values) > 1e100))[:1]:
        raise InputError(
            f"{table.name}: the column {name!r} holds numbers, but the row of {format_items([table.ids[row]])} "
            f"has {format_items([table.columns[name][row]])}; expected {expected}. Correct that cell, declare "
            f"it a missing value with {Option('missing')}, or drop the column with {Option('ignore_columns')}."
        )
    return values


def _fit_numbers(values: np.ndarray) -> Rule | str:
    observed = values[~np.isnan(values)]
    has_missing = len(observed) < len(values)
    if not len(observed):
        return "empty"
    if ((observed == 0) | (observed == 1)).all() and (has_missing or not observed.all()):
        return {"type": "flag"} | ({"gaps": True} if has_missing and not observed.all() else {})
    if observed.min() == observed.max() or not observed.std():
        return "the same for all nodes"
    if np.count_nonzero(observed) < MAX_SPARSE_DENSITY * len(values) and observed.min() == 0:
        use_log, mean, scale = False, 0.0, observed.max()
    else:
        # Without the logarithm, a few huge counts would compress all other values into one.
        use_log = bool(abs(np.mean(((observed - observed.mean()) / observed.std()) ** 3)) > MAX_SKEWNESS)
        observed = _apply_signed_log(observed) if use_log else observed
        mean, scale = observed.mean(), observed.std()
    return {"type": "number", "log": use_log, "mean": float(mean), "scale": float(scale), "gaps": has_missing}


def _apply_signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _fit_categories(text: pa.Array) -> Rule | str | None:
    """Return a rule for the categories in `text`, or the reason to drop it, or None if it is free text."""
    spellings, spelling_counts = pc.value_counts(text).flatten()
    if spellings.nbytes > 2 * _TEXT_SAMPLE_BYTES:  # a sample identifies free text
        sample = sample_cells(spellings, len(spellings), _TEXT_SAMPLE_BYTES)
        if _count_items(sample, [1] * len(sample))[2]:
            return None
    counts, delimiter, is_prose = _count_items(spellings, spelling_counts.to_pylist())
    if is_prose:
        return None
    if not counts:
        return "only one value"
    if _is_mostly_distinct(counts):
        return "text that differs for most nodes"
    categories = sorted(sorted(counts, key=lambda item: (-counts[item], item))[:MAX_CATEGORIES])
    rule = {"type": "category", "mark": delimiter, "categories": categories}
    is_equivalent = _normalize_cells(spellings) == fold_text(spellings).to_pylist()
    return rule if is_equivalent else rule | {"normalization": "names"}


def _count_items(spellings: pa.Array, repeats: list[int]) -> tuple[Counter[str], str | None, bool]:
    """Return the count of each category, the list delimiter, and whether the cells are free text instead.

    `spellings` are the distinct cells, and `repeats` their frequencies. A constant column has no categories.
    """
    cells = _normalize_cells(spellings)
    delimiter = detect_list_delimiter(distinct := set(cells))
    counts: Counter[str] = Counter()
    for cell, repeat_count in zip(cells, repeats, strict=True):
        for item in split_items(cell, delimiter):
            counts[item] += repeat_count
    if len(distinct) < 2 or counts.total() < 2:
        return Counter(), None, False
    if not (is_distinct := _is_mostly_distinct(counts)) and len(counts) <= MAX_CATEGORIES:
        return counts, delimiter, False
    sample = spellings.sort()[:: 1 + len(distinct) // 1000].to_pylist()
    items = [item for cell in sample for item in split_items(cell, None if is_distinct else delimiter)]
    return counts, delimiter, is_free_text(items)


def _is_mostly_distinct(counts: Counter[str]) -> bool:
    return len(counts) == counts.total() or len(counts) > max(LOW_CARDINALITY, counts.total() / 2)


def _normalize_cells(cells: pa.Array) -> list[str]:
    return list(map(normalize_name, cells.to_pylist()))


def _encode_column(
    rule: Rule, column: pa.Array, values: Any, options: ParseOptions
) -> scipy.sparse.csc_array:
    if rule["type"] in ("words", "text model"):
        return encode_text(rule, cast_to_text(column), options.text_model) if values is None else values
    if values is None:
        encoded = cast_to_text(column).dictionary_encode()
        spellings = encoded.dictionary
        cells = _normalize_cells(spellings) if "normalization" in rule else fold_text(spellings).to_pylist()
        indicators = build_indicator_matrix(cells, rule["mark"], rule["categories"])
        return indicators[encoded.indices.to_numpy()].tocsc()
    is_missing = np.isnan(values)
    if rule["type"] == "number":
        values = ((_apply_signed_log(values) if rule["log"] else values) - rule["mean"]) / rule["scale"]
    parts = [np.where(is_missing, 0, values), is_missing][: count_features(rule)]
    return scipy.sparse.csc_array(np.stack(parts, axis=1, dtype=np.float32))


def concatenate_blocks(blocks: list[scipy.sparse.csc_array]) -> torch.Tensor:
    """Concatenate the column `blocks` into one dense or CSR tensor. The list may be cleared to free memory."""
    shape = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
    if sum(block.nnz for block in blocks) < MAX_SPARSE_DENSITY * shape[0] * shape[1]:
        return from_scipy(scipy.sparse.hstack(blocks, format="csc"))
    dense, start = np.empty(shape[::-1], np.float32), 0
    for block in blocks:
        dense[start : start + block.shape[1]] = block.T.toarray()
        start += block.shape[1]
    blocks.clear()  # before the transposed copy is allocated
    return torch.from_numpy(dense).T.contiguous()
