"""Parse the cells of a column: numbers, dates and durations in their common formats, missing values, lists."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dgl_infomax.errors import InputError, Option
from dgl_infomax.preprocessing.names import split_names

MISSING_VALUES = ("", "na", "n/a", "nan", "null", "none", "?", "-", ".", "\\n", "<na>", "#n/a")
# These may be classes, but among numbers they are missing values.
_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!")
_PLACEHOLDERS = ("unknown", "missing", "nat", "n.a.", "--", "..", "–", "—")
MISSING_NUMBERS = (*MISSING_VALUES, *_SPREADSHEET_ERRORS, *_PLACEHOLDERS)
_BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NUMBER = r"^[-+]?(inf(inity)?|((\d+|[1-9]\d?\d?([G '’]\d\d\d?)*[G '’]\d\d\d)(P\d*)?|P\d+)(e[-+]?\d+)?)$"
_WITH_POINT, _WITH_COMMA = (_NUMBER.replace("G", g).replace("P", f"[{p}]") for g, p in (",.", ".,"))
_MONEY = r" ?([a-z]{0,2}\p{Sc}|%|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł) ?|[.,]-+$"
_UNIT = r" ?(?P<unit>[\pL°/][\pL/.]{0,9}[23]?)"
_AFFIXED_NUMBER = r"^(np\.\w+\(|\pL{1,3}\.? |[^\d\pL-]+?)(-?\d[\d.,]*)(\D*)$"
_MONTH, _YEAR = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?", r"(19|20)\d\d"
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d)?( ?[ap]m)?$"
_DATES = (
    r"\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-/]\d\d?[-/]\d\d|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d( |$)",
    rf"{_YEAR}[-./年 ]+(\d\d?[.月 ]+|{_MONTH}[-/ ])\d|\d\d?\.? \d\d?\.? {_YEAR}|{_YEAR}(\d{{4}}t\d|-?q[1-4]$)",
    r"\d{4}-(0\d|1[012])$|\d\d?/\d{4}$",  # months
    _TIME_OF_DAY,
    rf"(\d\d?\pL*[-./ ]*)?{_MONTH}[-/, ]+\d\d?.*\d|\d\d?\.? \pL+\.? \d{{4}}$|\d\d?{_MONTH}\d\d",
)
_DATE = rf"^(\pL+,? )?({'|'.join(_DATES)}).{{0,30}}$"
_DURATION = r"^((-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?|-?\d+ days?)$"
_SECONDS_PER_DAY, _DAYS_PER_MONTH = 86400, 365.25 / 12
# Arrow's `string` holds up to 2 GiB. The margin is for kernels that lengthen the cells.
_MAX_STRING_BYTES = 2**30
# Date formats that pandas rejects or misreads, and their replacements.
_DATE_REWRITES = {
    r"^(?=\d\d?:)": "1970-01-01 ",
    r"^(\d+)[.年 ]+(\d+)[.月 ]+(\d+)[.日]?": r"\1/\2/\3",
    r"^([A-Z]{3}-\d\d)$": r"1-\1",
    r"(\d{4}):(?=\d\d:)": r"\1 ",
}


class ParseOptions(Protocol):
    """The fields of `io.options.FileOptions` that affect how cells are parsed and encoded."""

    @property
    def missing(self) -> str | None: ...
    @property
    def decimal(self) -> str | None: ...
    @property
    def dates(self) -> str | None: ...
    @property
    def text_model(self) -> str | None: ...


def is_numeric_text(cell: str) -> bool:
    """Return whether `cell` consists of digits with any sign, separators and exponent."""
    return re.fullmatch(r"(?i)[-+]?\.?\d[\d.,]*(e[-+]?\d+)?", cell) is not None


def are_fractional_numbers(cells: Collection[str]) -> bool:
    """Return whether `cells` are numbers or missing values, and at least one number is not an integer."""
    numbers = [cell for cell in cells if cell.lower() not in MISSING_NUMBERS]
    decimals = [cell.replace(",", ".") for cell in numbers if cell.count(",") + cell.count(".") == 1]
    return all(map(is_numeric_text, numbers)) and any(float(cell) % 1 for cell in decimals)


def match_regex(text: pa.Array, pattern: str) -> np.ndarray:
    """Return the (R,) mask of the cells of `text` that contain the RE2 `pattern`."""
    return np.asarray(pc.match_substring_regex(text, pattern))


def is_formatted_number(text: pa.Array) -> np.ndarray:
    """Return the (R,) mask of the cells of `text` that are one number, with either decimal separator."""
    return match_regex(text, f"{_WITH_POINT}|{_WITH_COMMA}")


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_duration(column: pa.Array, values: np.ndarray) -> bool:
    """Return whether `column`, which `parse_numbers` parsed as `values`, holds durations or times of day."""
    if is_text(column):
        cell = column[np.isnan(values).argmin()].as_py() or ""  # the parsed cells all have one format
        return re.match(f"{_DURATION}|{_TIME_OF_DAY}", cell.strip().lower()) is not None
    return any(test(column.type) for test in (pa.types.is_duration, pa.types.is_time, pa.types.is_interval))


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array. Text is `string`, or `large_string` if it is too large for that."""
    if is_text(column) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string() if column.nbytes > _MAX_STRING_BYTES else pa.string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def cast_to_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as strings, with "" for a missing value and `;` between the items of a list."""
    column = combine_chunks(column)
    if is_list(column) and not pa.types.is_nested(column.type.value_type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ";")
    elif pa.types.is_duration(column.type):  # Arrow would write the count without its unit
        column = pa.array(column.to_pandas().astype("string").to_numpy(object, na_value=None), pa.string())
    elif pa.types.is_nested(column.type) or re.search("binary|interval", str(column.type)):
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return (column if is_text(column) else column.cast(pa.string())).fill_null("")


def fold_text(text: pa.Array) -> pa.Array:
    """Return `text` trimmed, in lower case and in NFKC. To compare names, use `normalize_name` instead."""
    return pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")))


def sample_cells(text: pa.Array, max_cells: int, max_bytes: int) -> pa.Array:
    """Return evenly spaced cells of the sorted `text`, within about `max_cells` and `max_bytes`."""
    if (step := 1 + max(len(text) // (max_cells + 1), text.nbytes // max_bytes)) == 1:
        return text
    return text.take(pc.sort_indices(fold_text(pc.utf8_slice_codeunits(text, 0, 256)))[::step])


def parse_numbers(
    column: pa.Array, delimiter: str, column_name: str, options: ParseOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Parse a column as numbers. Dates, times and durations are counted in days, whatever their Arrow unit.

    Args:
        column: (R,) cells of any type.
        delimiter: The table's delimiter, which indicates how to read `1,234`.
        column_name: The description of the column in error messages.
        options: The additional missing values, the decimal separator and the order of dates.

    Returns:
        (R,) float64 values, with NaN where there is no number, and the (R,) mask of the cells with other text.
    """
    no_invalid_cells = np.zeros(len(column), bool)
    extra_missing = [word.lower() for word in split_names(options.missing)]
    if pa.types.is_temporal(column.type):
        return _count_days(combine_chunks(column)), no_invalid_cells
    if not extra_missing and not (is_text(column) and (delimiter == ";" or options.decimal == "comma")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            _cast_to_floats(column[:100])  # fails sooner
            return _cast_to_floats(column), no_invalid_cells
    cells = cast_to_text(column).dictionary_encode()
    # NFKC would turn 10² into 102.
    text = fold_text(pc.replace_substring_regex(cells.dictionary, r"(\d)([⁺⁻]?\p{No})", r"\1^\2"))
    text = pc.replace_substring_regex(text, "[−–](.)", r"-\1")
    is_filled = ~np.asarray(pc.is_in(text, pa.array([*MISSING_NUMBERS, *extra_missing])))
    boolean_indices = pc.index_in(text, pa.array(_BOOLEANS))
    if len(text) - boolean_indices.null_count == is_filled.sum():
        numbers = _cast_to_floats(pa.array(_BOOLEANS.values()).take(boolean_indices))
    elif match_regex(text, _DURATION)[is_filled].all():
        seconds = pd.to_timedelta(text.to_pylist(), errors="coerce").total_seconds()
        numbers = seconds.to_numpy() / _SECONDS_PER_DAY
    elif 2 * (is_date := match_regex(text, _DATE)).sum() > is_filled.sum():
        numbers = np.full(len(text), np.nan)
        numbers[is_date] = _parse_dates(text.filter(is_date), column_name, options.dates)
    else:
        decimal = options.decimal if is_text(column) else "point"
        numbers = _parse_amounts(pc.if_else(is_filled, text, ""), delimiter, column_name, decimal)
    return numbers[cells.indices], (is_filled & np.isnan(numbers))[cells.indices]


def _count_days(column: pa.Array) -> np.ndarray:
    """Return a `column` of any temporal type in days."""
    if pa.types.is_interval(column.type):
        parts = np.array([cell or (np.nan,) * 3 for cell in column.to_pylist()], float)
        return parts @ [_DAYS_PER_MONTH, 1, 1e-9 / _SECONDS_PER_DAY]
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s"), safe=False)
    ticks = _cast_to_floats(column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()))
    return ticks / (np.timedelta64(1, "s") / np.timedelta64(1, column.type.unit)) / _SECONDS_PER_DAY


def _parse_amounts(text: pa.Array, delimiter: str, column_name: str, decimal: str | None) -> np.ndarray:
    """Parse numbers with currency symbols, accounting signs, digit grouping, or a common prefix or suffix."""
    text = pc.replace_substring_regex(text, _MONEY, "")
    text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    text = pc.replace_substring_regex(text, r"^(-?\d*\.\d+)d([-+]\d+)$", r"\1e\2")  # Fortran's exponent
    filled = text.filter(pc.not_equal(text, ""))
    affixes = pc.replace_substring_regex(filled, _AFFIXED_NUMBER, r"\1\3").unique()
    # A prefix of letters is a currency only if there are cents. `Lot 3` and `iOS 17.2` are categories.
    if len(affixes) == 1 and (not match_regex(affixes, r"\pL")[0] or match_regex(text, r"\d[.,]\d\d").any()):
        text = pc.replace_substring_regex(text, _AFFIXED_NUMBER, r"\2")
    if len(find_units(text)) == 1:
        text = pc.replace_substring_regex(text, rf"(\d){_UNIT}$", r"\1")
    fits_point, fits_comma = match_regex(text, _WITH_POINT), match_regex(text, _WITH_COMMA)
    has_separator = match_regex(text, "[.,]") & fits_point
    if not decimal and has_separator.any() and (fits_point == fits_comma).all() and delimiter != ",":
        # Three digits follow every separator, so it may group thousands.
        example = text.filter(has_separator)[0].as_py()
        decimal = "comma" if "," in example else "point"
        if (fits_point & ~has_separator).any() and (decimal == "comma" or delimiter == ";"):
            raise InputError(
                f"{column_name} holds integers and {example!r}, whose separator may be a decimal or a "
                f"thousands separator. Specify {Option('decimal', 'point')} or {Option('decimal', 'comma')}."
            )
    use_comma = decimal == "comma" if decimal else fits_comma.sum() > fits_point.sum()
    text = pc.replace_substring_regex(text, "[. '’]" if use_comma else "[, '’]", "")
    text = pc.replace_substring(text, ",", ".")
    return _cast_to_floats(pc.if_else(fits_comma if use_comma else fits_point, text, None))


def find_units(text: pa.Array) -> list[str]:
    """Return the distinct suffixes of cells such as `12 kg`, if at least 80% of `text` are such numbers."""
    parts = pc.extract_regex(text, rf"^[-+]?\d[\d.,]*(?:{_UNIT})?$").drop_null()
    return pc.unique(parts.field("unit")).to_pylist() if len(parts) >= 0.8 * (len(text) - 1) else []


def _parse_dates(text: pa.Array, column_name: str, order: str | None) -> np.ndarray:
    """Return `text` in days since 1970. `order` is "day-first", "month-first", or None to infer it."""
    cells = pd.Series(text.to_pylist()).str.upper()
    for pattern, replacement in _DATE_REWRITES.items():
        cells = cells.str.replace(pattern, replacement, regex=True)
    parts = cells.str.extract(r"(?:^|\s)(\d\d?)[-./](\d\d?)[-./](\d{1,4})").dropna().astype(int)
    day_first, month_first, year_last = (parts > [12, 12, 31]).any()
    year_first = not year_last and parts[2].nunique() > 2 * parts[0].nunique() and day_first  # as in 24-01-31
    is_ambiguous = year_first or not (day_first or month_first or parts[0].equals(parts[1]))
    if (day_first and month_first) or (is_ambiguous and not order):
        raise InputError(
            f"{column_name} holds dates such as {cells[parts.index[0]]!r}, and it is ambiguous which number "
            "is the day. Write them as 2024-01-31, or all in one order with "
            f"{Option('dates', 'day-first')} or {Option('dates', 'month-first')}."
        )
    day_first = bool(len(parts) and (day_first or (order == "day-first" and not month_first)))
    with warnings.catch_warnings(action="ignore"):
        inferred_format = pd.tseries.api.guess_datetime_format(cells[0], dayfirst=day_first) or "mixed"
        days = pd.Series(np.nan, cells.index)
        for date_format in (inferred_format, "mixed"):  # "mixed" is slow, because it parses cell by cell
            timestamps = pd.to_datetime(
                cells[days.isna()], format=date_format, dayfirst=day_first, utc=True, errors="coerce"
            )
            seconds = (timestamps - pd.Timestamp("1970-01-01", tz="UTC")).dt.total_seconds()
            days = days.fillna(seconds / _SECONDS_PER_DAY)
    if 2 * days.isna().sum() > len(days) > 20:
        raise InputError(
            f"{column_name} holds dates in an unsupported format, such as {cells[days.isna()].iloc[0]!r}. "
            "Write them as 2024-01-31."
        )
    return days.to_numpy()


def _cast_to_floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def detect_list_delimiter(distinct_cells: Collection[str]) -> str | None:
    """Return the pattern that separates the items if `distinct_cells` are lists, or else None."""
    cells = [cell for cell in distinct_cells if cell]
    if any(";" in cell or "|" in cell for cell in cells):
        return "[;|]"
    if cells and all(re.fullmatch(r"""[\[{](['"].*['"])?[\]}]""", cell) for cell in cells):
        return r"""(?<=['"]),? ?(?=['"])"""
    delimiter = " " if all(re.fullmatch(r"[\d \[\]]+", cell) for cell in cells) else ","
    lists = [split_items(cell, delimiter) for cell in cells]
    counts = Counter(chain.from_iterable(map(set, lists)))
    # Items combine freely, unlike the parts of "Arts, Crafts", "Lyon, France" or "[10, 20]".
    are_lists = any(len(row) > 1 and all(counts[item] > 1 for item in row) for row in lists)
    if are_lists and len(set(map(len, lists))) == 1:
        are_lists = len(lists) >= len(counts) and bool({row[0] for row in lists} & {row[-1] for row in lists})
    return delimiter if are_lists else None


def split_items(cell: str, delimiter: str | None) -> list[str]:
    """Return the nonempty items of `cell`, for a `delimiter` from `detect_list_delimiter`."""
    parts = [part.strip("[]{} '\"") for part in re.split(delimiter, cell)] if delimiter else [cell]
    return [part for part in parts if part]


def build_indicator_matrix(
    cells: list[str], delimiter: str | None, names: list[str]
) -> scipy.sparse.csr_array:
    """Return a (len(cells), len(names)) float32 matrix with a 1 for each item of a cell that is in `names`."""
    index_of = {name: index for index, name in enumerate(names)}
    rows = [{index_of[item] for item in split_items(cell, delimiter) if item in index_of} for cell in cells]
    indices = np.fromiter(chain.from_iterable(map(sorted, rows)), np.int64)
    entries = np.ones(len(indices), np.float32), indices, np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csr_array(entries, (len(rows), len(names)))
