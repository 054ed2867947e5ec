"""Node ids. They are Arrow strings, exactly as written, until `as_node_ids` creates the final array."""

import logging
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.errors import InputError, format_items
from dgl_infomax.preprocessing.parsing import fold_text, match_regex
from dgl_infomax.utils.chunks import iter_slices

log = logging.getLogger(__name__)

MAX_ID_LENGTH = 1000
_SCIENTIFIC = r"^-?\d(\.\d+)?[eE]\+\d+$"
_INTEGER_VALUED = rf"^-?(0|[1-9]\d*)(\.0+)?$|{_SCIENTIFIC}"
_INVALID_ID = r'[\r\n\x00]|^="'
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}


def as_ids(column: pa.Array | np.ndarray, source: object) -> pa.Array:
    """Convert integers, integer-valued floats or text from `source` to strings, with "" for a missing id."""
    try:
        ids = pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column
        if pa.types.is_floating(ids.type):
            if (pc.max(pc.abs(ids)).as_py() or 0) > 2 ** _SIGNIFICAND_BITS[ids.type.bit_width]:
                raise pa.ArrowInvalid("floats this large have lost digits")
            ids = pc.if_else(pc.is_nan(ids), None, ids).cast(pa.int64())  # the safe cast rejects fractions
        ids = ids.cast(pa.string())
        return ids.fill_null("") if ids.null_count else ids
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{source} holds values that are no ids ({error}); expected integers or text."
        ) from error


def normalize_float_ids(ids: pa.Array) -> pa.Array:
    """Rewrite floats such as `12.0` as integers if all `ids` are integer-valued."""
    if as_integers(ids) is not None or not all(
        match_regex(p, _INTEGER_VALUED).all() for p in (ids[:100], ids)
    ):
        return ids
    numbers = ids.cast(pa.float64()).to_numpy()
    is_exact = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
    return pa.array(numbers.astype(np.int64)).cast(pa.string()) if is_exact else ids


def validate_ids(ids: pa.Array, source: object) -> pa.Array:
    """Return `ids` with integer-valued floats rewritten. Raise for ids that indicate a misread or corrupt `source`."""
    if as_integers(ids) is not None:
        return ids
    for text in ids.filter(match_regex(ids, f"{_INVALID_ID}|{_SCIENTIFIC}")).to_pylist():
        if re.search(_INVALID_ID, text):
            raise InputError(
                f"{source}: the id {format_items([text])} contains a line break, NUL or formula. "
                "Look for a stray quote."
            )
        digits, exponent = text.lower().strip("-").split("e+")
        if int(exponent) > max(len(digits) - 2, 9):
            raise InputError(
                f"{source}: a spreadsheet has rounded the id {text!r}. Export the ids again, as text."
            )
    if len(long_ids := ids.filter(pc.greater(pc.utf8_length(ids), MAX_ID_LENGTH))):
        raise InputError(
            f"{source}: the id {format_items(long_ids[:1])} has over {MAX_ID_LENGTH} characters. Shorten it."
        )
    non_ascii = ids.filter(pc.invert(pc.string_is_ascii(ids))).unique()
    normalized = pc.utf8_normalize(non_ascii, "NFD")
    if len(duplicates := non_ascii.filter(match_ids(normalized, normalized) != np.arange(len(normalized)))):
        log.warning(
            "%s: %s is written in two Unicode forms, which count as two ids", source, format_items(duplicates)
        )
    return normalize_float_ids(ids)


def as_integers(ids: pa.Array) -> np.ndarray | None:
    """Return `ids` as int64 if all of them round-trip to the same text, and None otherwise."""
    try:
        ids[:100].cast(pa.int64())  # fails early
        numbers = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers.to_numpy() if numbers.cast(ids.type).equals(ids) else None


def argsort_ids(ids: pa.Array) -> np.ndarray:
    """Return the permutation that sorts the distinct `ids`, which makes the rows independent of the file's order."""
    numbers = as_integers(ids)
    return pc.sort_indices(ids).to_numpy() if numbers is None else numbers.argsort()


def as_node_ids(ids: pa.Array, source: object) -> np.ndarray:
    """Convert `ids` to (N,) int64 if that is lossless, and otherwise to fixed-width NumPy strings."""
    if (numbers := as_integers(ids)) is not None:
        return numbers
    lengths = pc.utf8_length(ids).to_numpy()
    width = int(lengths.max())
    if width > max(100, 10 * lengths.mean(), 2**24 / len(ids)):
        raise InputError(
            f"{source}: the id {format_items([ids[lengths.argmax()]])} has {width} characters, and every id is stored "
            f"at that length, which would take {4e-9 * width * len(ids):.1f} GB. Shorten the longest ids."
        )
    node_ids = np.empty(len(ids), f"<U{width}")
    for span in iter_slices(len(ids), 2**18):
        node_ids[span] = ids[span].to_numpy(zero_copy_only=False)
    return node_ids


def find_unknown_ids(ids: pa.Array, known_ids: pa.Array) -> pa.Array:
    """Return the `ids` that are not in `known_ids`."""
    return ids.filter(pc.invert(pc.is_in(ids, known_ids)))


def create_row_ids(row_count: int, nodes: pa.Array, source: object) -> pa.Array:
    """Return the ids of `row_count` rows without an id column: from 0, or from 1 if `nodes` start at 1."""
    ids = pa.array(np.arange(row_count + 1)).cast(pa.string())
    has_zero, has_last = (pc.index(nodes, str(bound)).as_py() >= 0 for bound in (0, row_count))
    ids = ids[1:] if has_last and not has_zero else ids[:-1]
    if len(unknown_ids := find_unknown_ids(nodes, ids)):
        raise InputError(
            f"{source} has no ids, and no row for the nodes {format_items(unknown_ids)}: with its {row_count:,} rows, "
            f"the ids must be 0 to {row_count - 1:,} or 1 to {row_count:,}. Renumber the nodes, or add an id column."
        )
    if not has_zero and not has_last:
        log.warning("%s: no node has the id 0 or %d. The first row is assigned the id 0.", source, row_count)
    return ids


def validate_id_spelling(unknown_ids: pa.Array, missing_ids: pa.Array, source: object) -> None:
    """Raise if `unknown_ids` of `source` differ from the graph's `missing_ids` only in spelling."""
    indices = match_ids(
        *(pc.replace_substring_regex(fold_text(ids), r"^0+(.)", r"\1") for ids in (unknown_ids, missing_ids))
    )
    for row in np.flatnonzero(indices >= 0)[:1]:
        raise InputError(
            f"{source} has the id {unknown_ids[row].as_py()!a} where the graph has "
            f"{missing_ids[indices[row]].as_py()!a}. They differ only by leading zeros, letter case or Unicode form. "
            "Write the ids identically in both files."
        )
