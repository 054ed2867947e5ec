"""Identify the columns of an edge list: endpoints, weights, relations, attributes and node types."""

import re
from collections.abc import Collection
from itertools import pairwise, permutations, takewhile
from typing import Any, NamedTuple

from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.tables import find_column
from dgl_infomax.preprocessing.names import is_index_name, normalize_column_name, split_names
from dgl_infomax.preprocessing.parsing import are_fractional_numbers, is_numeric_text

# A wider table without conventional names is more likely a feature table or a matrix.
MAX_UNNAMED_COLUMNS = 5
MIN_EVIDENCE_CELLS = 20  # the number of cells that must agree for a pattern to count as evidence
MAX_NODE_TYPES = 30  # in the first rows; a column with more values holds captions
SINGLE_COLUMN_OPTIONS = ("source_column", "target_column", "weight_column", "relation_column", "time_column")
_ROLE_PAIRS = re.findall(
    r"(\w+)-(\w+)",
    "source-target from-to src-dst src-dest src-tgt src-trg source-dest source-destination origin-destination "
    "origin-dest head-tail subject-object sender-receiver sender-recipient parent-child start-end",
)
_AFFIX_PAIRS = re.findall(
    r"(\w+)-(\w+)", "0-1 1-2 a-b i-j u-v x-y s-t left-right er-ee er-ed er-ing ing-ed ed-ing"
)
_WEIGHT_NAMES = ("weight", "weights", "edge weight", "w", "value")
_ATTRIBUTE_NAME = (
    r"|(edge )?id|weight|rating|score|amount|count|type|rel(ation)?|predicate|ts|"
    r"(.* )?(time|timestamp|date|datetime|valid|year)( .*)?"
)
_RELATION_NAME = r"(.* )?(action|verb|interaction|relation(ship)?)( type| name)?"
_TYPE_NAME = r"type|kind|label|class|table|category|entity|namespace"


class EdgeColumns(NamedTuple):
    endpoints: tuple[int, int]
    weight: int | None
    relation: int | None
    time: int | None
    attributes: list[int]
    node_types: tuple[int, ...]  # the type columns of the source and of the target, or none


def find_conventional_endpoints(names: list[str]) -> tuple[int, int] | None:
    """Return the indices of two `names` such as `source` and `target`, or `from_id` and `to_id`."""
    keys = [normalize_column_name(name).replace(" ", "") for name in names]
    # Names with `id` take precedence: Neo4j's :START_ID may be next to an address column called `from`.
    for suffix in ("id", "nid", "nodeid", "node", "vertex", "", "name"):
        for source, target in _ROLE_PAIRS if suffix else _ROLE_PAIRS[:-1]:  # `start` and `end` may be times
            if source + suffix in keys and target + suffix in keys:
                return keys.index(source + suffix), keys.index(target + suffix)
    return None


def are_paired(source: str, target: str, pairs: list[tuple[str, str]] = _ROLE_PAIRS + _AFFIX_PAIRS) -> bool:
    """Return whether two names differ only in their role, as do `from_account` and `to_account`, or `id1` and `id2`."""
    left, right = (re.sub(" |(?<=.)id$", "", normalize_column_name(name)) for name in (source, target))
    return left != right and any(
        re.sub(rf"^{a}|{a}$", b, left, count=1) == right
        or (left.endswith(a) and left[: -len(a)] + b == right)
        for a, b in pairs
    )


def are_conventional(source: str, target: str) -> bool:
    """Return whether the column names `source` and `target` denote only roles, and so a single node type."""
    return (
        normalize_column_name(source) == normalize_column_name(target)
        or (source.isdecimal() and target.isdecimal())
        or bool(find_conventional_endpoints([source, target]))
        or are_paired(source, target)
        or are_paired(target, source)
    )


def find_columns(
    table_name: str, names: list[str], rows: list[list[str]], options: FileOptions
) -> EdgeColumns:
    """Resolve the column options, given the column `names` and the first data `rows`."""
    source, target, weight, relation, time = (
        find_column(table_name, names, value, option) if (value := getattr(options, option)) else None
        for option in SINGLE_COLUMN_OPTIONS
    )
    has_roles = find_conventional_endpoints(names) is not None
    # A column that is named after a node type holds that type's ids, at any position.
    if len(set(options.endpoint_types)) == 2 and source is target is None and not has_roles:
        stems, type_stems = (
            [re.sub("( ?id|s)+$", "", normalize_column_name(name)) for name in group]
            for group in (names, options.endpoint_types)
        )
        source, target = (stems.index(stem) if stem in stems else None for stem in type_stems)
    endpoints = _find_endpoints(table_name, names, rows, source, target, {weight, relation, time} - {None})
    remaining = [
        i for i in range(len(names)) if i not in (*endpoints, relation, time) and not is_index_name(names[i])
    ]
    if options.weighted and weight is None:
        weight = _find_weight_column(table_name, names, rows, remaining)
    attributes = remaining
    if options.edge_attributes != "all":
        selection = split_names(options.edge_attributes)
        attributes = [find_column(table_name, names, name, "edge_attributes") for name in selection]
    return EdgeColumns(
        endpoints, weight, relation, time, attributes, _find_type_columns(names, rows, remaining)
    )


def _find_endpoints(
    table_name: str,
    names: list[str],
    rows: list[list[str]],
    source: int | None,
    target: int | None,
    assigned: Collection[int | None],
) -> tuple[int, int]:
    """Return the source and target columns, detecting those that are None. `assigned` have other roles."""
    # An index, edge ids and attributes are endpoints only if there are no other columns.
    attributes = [
        i
        for i, name in enumerate(names)
        if i in assigned or is_index_name(name) or re.fullmatch(_ATTRIBUTE_NAME, normalize_column_name(name))
    ]
    candidates = sorted(set(range(len(names))).difference(attributes))
    first_two = sorted([*candidates, *attributes][:2])
    detected = find_conventional_endpoints(names)
    if detected is None and (source is None or target is None):
        titled = [i for i in candidates[:50] if not re.match(r"column |\d+$", names[i])]
        pairs = [(i, j) for i, j in permutations(titled, 2) if are_paired(names[i], names[j])]
        preferred = [pair for pair in pairs if set(pair) & set(first_two)] or [
            (i, j) for i, j in pairs if are_paired(names[i], names[j], _ROLE_PAIRS)
        ]
        if len({frozenset(pair) for pair in preferred}) == 1:
            detected = preferred[0]
        elif (
            pairs
            or sum(normalize_column_name(names[i]).endswith(" id") for i in candidates) > 2
            or sum(not is_index_name(name) for name in names) > MAX_UNNAMED_COLUMNS
            or (not assigned and not _are_plausible_endpoints(rows, *first_two))
            or (source is target is None and _has_better_target(names, rows, candidates, bool(titled)))
        ):
            raise InputError(
                f"{table_name} has the columns {format_items(names, limit=10)}, and it is not clear which are the "
                f"endpoints. Specify {Option('source_column')} and {Option('target_column')}, by name or position. For "
                f"triples of head, relation and tail, {Option('relation_column', 2)} is enough."
            )
    available = (column for column in [*(detected or ()), *first_two] if column not in (source, target))
    source = next(available) if source is None else source
    target = next(available) if target is None else target
    if source == target:
        raise InputError(
            f"{Option('source_column')} and {Option('target_column')} are both {names[source]!r}; expected two columns."
        )
    return source, target


def _are_plausible_endpoints(rows: list[list[str]], source: int, target: int) -> bool:
    """Return False if the columns hold a matrix, arrows, row numbers or measurements, or another has the same ids."""
    sources, targets = ({row[column] for row in rows} for column in (source, target))
    other_cells = {cell for row in rows for i, cell in enumerate(row) if i not in (source, target)} - {""}
    is_counter = [
        all(a[i].isdecimal() and len(a[i]) < 20 and str(int(a[i]) + 1) == b[i] for a, b in pairwise(rows))
        for i in (source, target)
    ]
    next_cells = {cell for row in rows for cell in row[target + 1 : target + 2]}
    has_many_values = len(next_cells) > MIN_EVIDENCE_CELLS
    if is_counter == [True, False] and has_many_values and not are_fractional_numbers(next_cells):
        return False
    if (len(rows) > 2 and other_cells and sources | targets <= {"0", "1"}) or targets & {"->", "--"}:
        return False
    # A few numbers are shared by chance, as between ids and ratings.
    shared = other_cells & (sources | targets)
    has_ids_elsewhere = len(shared) > MIN_EVIDENCE_CELLS or not all(map(is_numeric_text, shared))
    return bool(sources & targets) or not (
        has_ids_elsewhere or are_fractional_numbers(sources) or are_fractional_numbers(targets)
    )


def _has_better_target(
    names: list[str], rows: list[list[str]], candidates: list[int], has_header: bool
) -> bool:
    """Return whether the third of `candidates` resembles a column of nodes more than the second, as in triples."""
    if len(candidates) < 3:
        return False
    first, second, third = ({row[column] for row in rows} for column in candidates[:3])
    has_more_values = len(third) > len(second) * (4 if has_header else 1)
    if re.fullmatch(_RELATION_NAME, normalize_column_name(names[candidates[1]])):
        return True
    first_max, second_max, third_max = (
        max(map(int, cells)) if all(re.fullmatch(r"\d{1,18}", cell) for cell in cells) else None
        for cells in (first, second, third)
    )
    if first_max is None or third_max is None:  # text, unlike weights and dates, does not start with a digit
        text_count = sum(not re.match(r"\W?\d", cell) for cell in third)
        is_triple = has_more_values or (not has_header and _resemble_triples(first, second, third))
        return is_triple and first.isdisjoint(second) and 2 * text_count > len(third)
    return has_more_values and (
        second_max is None or 2 * second_max < min(first_max, third_max) <= third_max < 2 * first_max
    )


def _resemble_triples(*columns: set[str]) -> bool:
    """Return whether the distinct cells of three `columns` are written as heads, relations and tails would be."""
    pairs = (zip(min(cells), max(cells), strict=False) for cells in columns)
    prefixes = [
        "".join(a for a, _ in takewhile(lambda p: p[0] == p[1], pair)).rstrip("0123456789") for pair in pairs
    ]
    styles: list[list[Any]] = [
        [all(re.search(p, cell) for cell in cells) for cells in columns] for p in (r"\d", "^[A-Z]")
    ]
    has_relation_prefix = bool(re.fullmatch(r"(?i)_.*|\W*(r|rel|relation|pred|predicate)[\W_]*", prefixes[1]))
    return has_relation_prefix or any(a and a == c != b for a, b, c in [prefixes, *styles])


def _find_weight_column(
    table_name: str, names: list[str], rows: list[list[str]], candidates: list[int]
) -> int:
    keys = {i: normalize_column_name(names[i]) for i in candidates}
    conventional = [i for name in _WEIGHT_NAMES for i in candidates if keys[i] == name]
    values = [i for i in candidates if keys[i] not in ("id", "edge id")]
    numeric = [i for i in values if any(is_numeric_text(row[i].strip("$€£ ")) for row in rows)]
    # Without a header, the third column is the weight by convention, and a fourth is the time.
    if conventional or len(numeric) == 1 or (numeric and names[numeric[0]] == "column 3"):
        return (conventional or numeric)[0]
    hint = f"Set {Option('weight_column')} to one of {format_items([names[i] for i in numeric])}, or omit"
    raise InputError(
        f"{table_name} has no column that is clearly the weight. "
        f"{hint if numeric else 'Omit'} {Option('weighted', True)}."
    )


def _find_type_columns(names: list[str], rows: list[list[str]], candidates: list[int]) -> tuple[int, ...]:
    """Return two of `candidates` with names such as `source_type` and `target_type`, or none."""
    named = [i for i in candidates[:50] if re.search(_TYPE_NAME, names[i], re.I)]
    columns = [i for i in named if len({row[i] for row in rows}) <= MAX_NODE_TYPES]
    return next(((i, j) for i, j in permutations(columns, 2) if are_paired(names[i], names[j])), ())
