"""Delimited text as batches of trimmed strings. The first lines determine the layout, and Arrow parses the file."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from dgl_infomax.errors import InputError

log = logging.getLogger(__name__)

BLOCK_BYTES = 2**22  # also the maximum length of a row
ENCODING_SAMPLE_BYTES = 2**25
MAX_COLUMNS = 100_000
_ENCODINGS = ["utf-8", "windows-1252"]  # tried in this order, unless there is a byte-order mark
_COMMENT = r"[#%]+( |$)"
_NETWORKX_DATA = r" \{.*\}$"
# Delimiters do not count within quoted cells, NetworkX's attribute dicts, and decimals between spaces.
_MASKED_TEXT = rf'(?<![^\s,;|])"(?:[^"]|"")*"|{_NETWORKX_DATA}|(?<=\w )\d+,\d+$'
_OTHER_FORMAT = (
    r"""\s*(<[?!]|<html|<graphml|<gexf|\{\s*["']|\[\s*[\[{(]|%%Matrix|\*vertices|\*network|"""
    r"""(strict )?(di)?graph\b[^,;\t\n]*[\[{]\s*$|[(\[][^()\[\]]*[)\]],?$)"""
)


class EmptyTableError(InputError):
    """A table has no data rows."""


class RaggedRowError(InputError):
    """A row's column count differs from the table's."""


class CSVReader:
    """Reads delimited text. `preamble` holds the cells of the titles and comments that precede the table."""

    def __init__(self, name: str, open_bytes: Callable[[], pa.NativeFile], delimiters: Sequence[str]) -> None:
        self.name, self._open = name, open_bytes
        sample = open_bytes().read(ENCODING_SAMPLE_BYTES)
        if len(sample) == ENCODING_SAMPLE_BYTES:  # end at a character boundary, in UTF-16 too
            sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
        self._encoding = UnicodeDammit(sample, user_encodings=_ENCODINGS).original_encoding or "utf-8"
        text = sample[:BLOCK_BYTES].decode(self._encoding, "ignore").lstrip("\ufeff")
        lines = re.split(r"\r\n?|\n", text, maxsplit=1000)[:1000]
        body = "\n".join("" if re.match(_COMMENT, line.lstrip()) else line for line in lines)
        if "\0" in lines[0] or re.match(_OTHER_FORMAT, lines[0] + "\n" + body, re.I | re.M):
            raise InputError(
                f"{name} is not a table: it starts with {text[:20]!r}. Rename it with the extension of its format, "
                "or save it as CSV in UTF-8."
            )
        if not self._encoding.startswith("utf"):
            log.warning("%s is decoded as %s. If that is wrong, save it as UTF-8.", name, self._encoding)
        if not body.strip():
            raise EmptyTableError(f"{name} has no rows. Export it again.")
        masked_body = re.sub(_MASKED_TEXT, "_", body, flags=re.M)
        masked_lines = re.sub(r" *([,;|])[ \t]*", r"\1", masked_body).split("\n")
        self.delimiter, self._width = _detect_layout(masked_lines, delimiters)
        if self._width > MAX_COLUMNS:
            raise InputError(f"{name} has over {MAX_COLUMNS:,} columns. Save them as a sparse .npz.")
        self._is_quoted = self.delimiter != "\t" or _has_valid_tsv_quoting(text, self._width)
        self._skip_rows = [len(_split_line(line, self.delimiter)) for line in masked_lines].index(self._width)
        # Arrow's delimiter is one character, so lines with runs of spaces or `::` are split after parsing.
        has_quoted_cells = re.search(r'(^|\s)"', body)
        self._splits_lines = self.delimiter == "::" or (self.delimiter == " " and not has_quoted_cells)
        self._padding = " \t\xa0" + '"' * (f'{self.delimiter} "' in body)
        skipped = [line for line in lines[: self._skip_rows] if line.strip()]
        self.preamble = [
            [cell.strip(' \t"') for cell in _split_line(line, self.delimiter)] for line in skipped
        ]
        self._header: list[str] = []
        if skipped and not re.match(_COMMENT, skipped[-1]):
            # Only the header or only the rows may end in a delimiter, and R's header lacks its first cell.
            last_row = self.preamble[-1]
            has_trailing_delimiter = masked_lines[self._skip_rows].endswith(self.delimiter)
            if len(last_row) + has_trailing_delimiter - (not last_row[-1]) == self._width:
                self._header = [*self.preamble.pop(), ""][: self._width]
            elif len(last_row) == self._width - 1 > 1 and skipped[-1].count('"') == 2 * len(last_row):
                self._header = ["", *self.preamble.pop()]

    def iter_batches(self) -> Iterator[list[pa.Array]]:
        """Yield the columns of the rows that are neither blank nor comments."""
        if self._header:
            yield [pa.array([cell]) for cell in self._header]
        ragged_rows: list[tuple[str, int]] = []

        def handle_invalid_row(row: Any) -> str:
            if row.text.strip(f" \t{self.delimiter}")[:1] in "#%":
                return "skip"
            ragged_rows.append((row.text, row.actual_columns))
            return "error"

        names = list(map(str, range(1 if self._splits_lines else self._width)))
        read_options = pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names)
        read_options.skip_rows, read_options.encoding = self._skip_rows, self._encoding
        parse_options = pyarrow.csv.ParseOptions(
            delimiter="\x1f" if self._splits_lines else self.delimiter,
            quote_char='"' if self._is_quoted and not self._splits_lines else False,
            newlines_in_values=True,
            invalid_row_handler=handle_invalid_row,
        )
        convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            for batch in pyarrow.csv.open_csv(self._open(), read_options, parse_options, convert_options):
                self._validate_quotes(batch.columns)
                columns = [pc.utf8_trim(column, self._padding) for column in batch.columns]
                yield _drop_comments(self._split_lines(columns[0]) if self._splits_lines else columns)
        except pa.ArrowInvalid as error:
            if ragged_rows:
                raise self._create_ragged_row_error(*ragged_rows[0]) from error
            raise

    def _create_ragged_row_error(self, row: str, width: int) -> RaggedRowError:
        return RaggedRowError(
            f"{self.name}: expected {self._width} columns, got {width} in the row {row[:80]!r}. "
            "Correct that row, or copy the file again if it is truncated."
        )

    def _validate_quotes(self, columns: list[pa.Array]) -> None:
        """Raise if a stray quote has merged several rows into one cell."""
        if len(columns[-1]) and (last_cell := columns[-1][-1].as_py()).endswith(("\n", "\r")):
            raise InputError(f"{self.name}: the quote before {last_cell[:40]!r} is never closed. Remove it.")
        for column in columns if len(columns) > 1 else ():
            if np.frombuffer(column.buffers()[2], np.uint8).min(initial=255) > ord("\r"):
                continue
            for row in pc.indices_nonzero(pc.match_substring_regex(column, "[\r\n]")).to_pylist():
                first_cell, cell = columns[0][row].as_py(), column[row].as_py()
                if _spans_rows(cell, self.delimiter, self._width, first_cell):
                    raise InputError(
                        f"{self.name}: in the row that starts with {first_cell[:40]!r}, the quote before {cell[:40]!r} "
                        "encloses the following rows. Remove that stray quote."
                    )

    def _split_lines(self, lines: pa.Array) -> list[pa.Array]:
        if pc.any(pc.ends_with(lines, "}")).as_py():
            lines = pc.replace_substring_regex(lines, _NETWORKX_DATA, "")
        if (pc.min(lines).as_py() or "") < "&":
            lines = lines.filter(pc.invert(pc.match_substring_regex(lines, f"^{_COMMENT}")))
        rows = pc.split_pattern(lines, "::") if self.delimiter == "::" else pc.ascii_split_whitespace(lines)
        is_valid = pc.equal(pc.list_value_length(rows), self._width)
        for line in map(str, lines.filter(pc.invert(is_valid))):
            if line[:1] not in "#%":
                raise self._create_ragged_row_error(line, len(_split_line(line, self.delimiter)))
        cells = rows.filter(is_valid).flatten()
        return [cells.take(np.arange(column, len(cells), self._width)) for column in range(self._width)]


def _split_line(line: str, delimiter: str) -> list[str]:
    return line.split(delimiter.strip(" ") or None) if line.strip() else []


def _detect_layout(lines: list[str], delimiters: Sequence[str]) -> tuple[str, int]:
    """Return the first of `delimiters` that splits the most `lines` into the same column count, and that count."""
    lines = [line for line in lines if line.strip()]
    best_count, layout = (len(lines) - 1) / 2, ("\x1f", 1)
    text = "".join(lines)
    for delimiter in (delimiter for delimiter in delimiters if delimiter in text or delimiter == " "):
        widths = Counter(len(_split_line(line, delimiter)) for line in lines)
        count, width = max((count * (width > 1), width) for width, count in widths.items())
        # Bars are common within ids, as in `sp|P04637 sp|Q00987`.
        has_bars_in_ids = (layout[0], delimiter) == ("|", " ") and "|" in lines[-1].split()[0]
        if count > best_count or (count == best_count and has_bars_in_ids and width < layout[1]):
            best_count, layout = count, (delimiter, width)
    return layout


def _has_valid_tsv_quoting(text: str, width: int) -> bool:
    """Return whether `text` quotes its cells as in RFC 4180. In plain TSV, a quote is an ordinary character."""
    # R quotes every text cell, but escapes quotes with a backslash.
    if '"' not in text or re.match(r'"[^"\t]*"\t', text):
        return True
    for match in re.finditer(r'(?<![^\t\r\n])"((?:[^"]|"")*+)("?) *([^\t\r\n]?)', text):
        is_truncated = not match[2] and match.end() > BLOCK_BYTES // 4 and len(match[1]) < 2**16
        if not is_truncated and (not match[2] or match[3] or _spans_rows(match[1], "\t", width)):
            return False
    return True


def _spans_rows(cell: str, delimiter: str, width: int, first_cell: str = "") -> bool:
    """Return whether the quoted `cell` consists of rows of the table, whose row starts with `first_cell`."""
    lines = re.split(r"[\r\n]+", cell)
    if len(lines) == 1 or cell.count(delimiter) != (len(lines) - 1) * (width - 1):
        return False
    # Commas are common in multi-line text, so there it takes many lines, or lines that start like a row.
    row_start = re.compile(re.sub(r"\d+", r"\\d+", re.escape(first_cell + delimiter)) + r"(?! )")
    max_text_lines = 20 if f"{delimiter} " in cell else 3
    return delimiter == "\t" or len(lines) > max_text_lines or all(map(row_start.match, lines[1:]))


def _drop_comments(columns: list[pa.Array]) -> list[pa.Array]:
    """Drop blank rows and comments. A full-width row is a comment only among numbers, where `#12` is no id."""
    # Empty cells, # and % sort before digits and letters, so one pass rules them out.
    if (pc.min(columns[0]).as_py() or "") >= "&":
        return columns
    is_numeric = (pc.mean(pc.ascii_is_decimal(columns[0])).as_py() or 0) > 0.5
    is_filled = np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0)
    is_comment = pc.and_(pc.match_substring_regex(columns[0], r"^[#%]+[\d ]"), is_numeric)
    return [column.filter(pc.and_not(is_filled, is_comment)) for column in columns]
