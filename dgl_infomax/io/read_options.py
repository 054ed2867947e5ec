"""`Dataset.read_options`: the options that a graph's edges were read with, which a model reuses for a snapshot."""

from typing import Any

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.options import ENDPOINT_OPTIONS
from dgl_infomax.preprocessing.names import normalize_name

type ReadOptions = dict[str, Any]  # keywords of `load`; with several tables, a value is a dict by table

COLUMN_OPTIONS = (*ENDPOINT_OPTIONS, "relation_column", "weight_column", "edge_attributes")
# These resolve ambiguities that a snapshot may or may not have, so they are not compared.
REUSED_OPTIONS = ("missing_ends", "id_lists")


def merge_table_options(by_table: dict[str, ReadOptions]) -> ReadOptions:
    """Return the options of a graph from those of each of its tables."""
    if len(by_table) == 1:
        return next(iter(by_table.values()))
    merged: ReadOptions = {}
    for table, options in by_table.items():
        for name, value in options.items():
            merged.setdefault(name, {})[table] = value
    merged.pop("types", None)  # they are part of each table's name
    return merged


def check_read_options(expected: ReadOptions | None, actual: ReadOptions) -> None:
    """Raise `InputError` if a graph was read otherwise than a model's training graph.

    Args:
        expected: The model's options. An option or a table that only one side has is not compared.
        actual: The `read_options` of the graph.
    """
    for name in (*COLUMN_OPTIONS, "types"):
        if not expected or name not in expected or name not in actual:
            continue
        values = [
            {normalize_name(table): v for table, v in value.items()} if isinstance(value, dict) else value
            for value in (expected[name], actual[name])
        ]
        for table in next((value for value in values if isinstance(value, dict)), [""]):
            if any(isinstance(value, dict) and table not in value for value in values):
                continue
            old, new = (value[table] if isinstance(value, dict) else value for value in values)
            if _normalize_value(name, old) != _normalize_value(name, new):
                raise InputError(
                    f"the model was trained with {Option(name)} = {old!r}{table and f' for {table!r}'}, and this "
                    f"graph is read with {new!r}. Read it as in training, or train a new model."
                )


def _normalize_value(name: str, value: Any) -> Any:
    """The name of a graph's only node type has no effect, and neither has the letter case of a column."""
    if name == "types":
        return value if value and value[0] != value[1] else None
    return sorted(map(str.casefold, value)) if isinstance(value, list) else value and value.casefold()
