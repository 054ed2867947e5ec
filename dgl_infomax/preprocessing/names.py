"""Comparison and ordering of names: classes, categories, relations and column headers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

_HALF_AND_FULL_WIDTH = re.compile("[\uff01-\uffee]+")
_TYPE_SUFFIX = r"(?i):(bool(ean)?|byte|short|int|long|float|double|char|string|date(time)?)(\(\w+\))?(\[\])?$"


def normalize_spelling(name: str) -> str:
    """Return `name` in NFC, with standard character widths and single spaces. Letter case is preserved."""
    name = _HALF_AND_FULL_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), name)
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalize_name(name: str) -> str:
    """Return the comparison key of `name`. Two classes, categories or relations are the same if their keys are.

    The key ignores letter case, whitespace, character width and Unicode composition. It avoids NFKC and
    `str.casefold`, which merge names of different meaning: `10²` with `102`, and `Maße` with `Masse`.
    """
    return normalize_spelling(name.lower())


def merge_names(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to one spelling per `normalize_name` key, independent of their order."""
    keys = {name: normalize_name(name) for name in sorted(set(names))}
    spellings = {key: normalize_spelling(name) for name, key in keys.items()}
    return {name: spellings[key] for name, key in keys.items()}


def get_by_name[T](values: Mapping[str, T], name: str) -> T | None:
    """Return the entry of `values` for `name`, or else for an equal name by `normalize_name`, or else None."""
    if name in values:
        return values[name]
    return next((value for key, value in values.items() if normalize_name(key) == normalize_name(name)), None)


def normalize_column_name(name: str) -> str:
    """Return the words of the header `name` in lower case, without Neptune's and Neo4j's type suffixes."""
    role = re.search(r"(?i):((?:start_|end_)?id)(\(.*\))?$", name)
    name = unicodedata.normalize("NFC", role[1] if role else re.sub(_TYPE_SUFFIX, "", name)).casefold()
    return " ".join("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in name).split())


def is_id_name(name: str) -> bool:
    """Return whether the header `name` is conventional for a column of ids."""
    pattern = r"(.+ )?(node|vertex|user)?(id|nid|uid|uuid)|nodes?|vertex"
    return re.fullmatch(pattern, normalize_column_name(name)) is not None


def is_index_name(name: str) -> bool:
    """Return whether `name` is the header that pandas or R writes above row numbers."""
    return re.fullmatch(r"|unnamed( \d+)?|index( level 0)?", normalize_column_name(name)) is not None


def split_names(option: Any) -> list[str]:
    """Return the items of `option`, which is None, a list or a comma-separated string."""
    parts = option if isinstance(option, list | tuple) else str("" if option is None else option).split(",")
    return [str(part).strip() for part in parts if part != ""]


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key for `name` that orders `f2` before `f10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))], name
