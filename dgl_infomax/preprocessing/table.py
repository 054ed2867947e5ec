"""The input of the column encoders."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dgl_infomax.preprocessing.parsing import ParseOptions, parse_numbers


@dataclass(frozen=True)
class ColumnTable:
    """Arrow columns in memory, with an id for each row."""

    name: str
    ids: pa.Array  # (R,) strings, possibly repeated
    columns: dict[str, pa.Array]  # in the file's order, including `id_column`
    id_column: str | None = None
    has_header: bool = True
    delimiter: str = ","

    @property
    def value_columns(self) -> list[str]:
        """The names of all columns except `id_column`."""
        return [name for name in self.columns if name != self.id_column]

    def parse_numbers(self, name: str, options: ParseOptions) -> tuple[np.ndarray, np.ndarray]:
        """Apply `parse_numbers` to the column `name`."""
        return parse_numbers(
            self.columns[name], self.delimiter, f"The column {name!r} of {self.name}", options
        )
