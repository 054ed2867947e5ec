"""Formatting numbers and tables for the terminal and the docs."""

from collections.abc import Sequence


def format_markdown_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Return `rows` as an aligned Markdown table. Row 0 is the header; columns after `text_columns` align right."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    separator = ["-" * (width - 1) + ("-" if i < text_columns else ":") for i, width in enumerate(widths)]
    lines = (
        [cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        for row in (rows[0], separator, *rows[1:])
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer if it has more."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_duration(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(1000 * seconds)} ms"


def format_megabytes(byte_count: float) -> str:
    return f"{byte_count / 1e6:,.0f}"


def format_setting(value: object) -> str:
    """Return a setting's `value` as it is written on the command line."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
