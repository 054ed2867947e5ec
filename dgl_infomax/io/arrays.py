"""Files that hold one matrix: `.npy`, SciPy's sparse `.npz` and Matrix Market."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.datasets.archive import NpzMember, list_array_names
from dgl_infomax.errors import InputError, format_items
from dgl_infomax.io.table_reader import CORRUPT_FILE_HINT
from dgl_infomax.io.tables import get_format_suffix, open_bytes
from dgl_infomax.utils.read_errors import wrap_read_errors

MATRIX_MARKET_SUFFIXES = (".mtx", ".mm")
ARRAY_SUFFIXES = (".npy", ".npz", *MATRIX_MARKET_SUFFIXES)
# Beyond this many rows or columns, a sparse matrix must have an entry for at least every tenth.
MAX_UNCHECKED_SIZE = 2**21


def read_array(path: Any) -> Any:
    """Return a NumPy array, possibly memory-mapped, or a SciPy sparse array. `path` may be an array or a tensor."""
    if isinstance(path, torch.Tensor):
        return (path.float() if path.dtype == torch.bfloat16 else path).to_dense().numpy(force=True)
    if not isinstance(path, Path):
        return path if scipy.sparse.issparse(path) else np.asarray(path)
    suffix = get_format_suffix(path)
    with wrap_read_errors(path, CORRUPT_FILE_HINT):
        if suffix == ".npy":
            with path.open("rb") as file:
                np.lib.format.read_magic(file)  # np.load would treat any other content as a pickle
            return np.load(path, mmap_mode="r")
        return _read_npz(path) if suffix == ".npz" else _read_matrix_market(path)


def _read_npz(path: Path) -> Any:
    names = list_array_names(path)
    if len(names) == 1:
        return NpzMember(path, *names).read()
    if not names >= {"format", "shape", "data"}:
        raise InputError(
            f"{path} holds the arrays {format_items(sorted(names))}, which are not one matrix. "
            "Save it with scipy.sparse.save_npz or numpy.save."
        )
    # Opening a member checks the size that it declares.
    members = {name: NpzMember(path, name) for name in names}
    validate_declared_shape(path, members["shape"].read_shape(), members["data"].size)
    matrix = scipy.sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def _read_matrix_market(path: Path) -> Any:
    from scipy.io import mminfo, mmread

    with open_bytes(path) as stream:
        text = stream.read()
    # SciPy reads a number only up to an unknown character, such as the D of Fortran's 1.0D+02.
    header, body = re.split(rb"(?m)^(?![%\r\n])|\Z", text, maxsplit=1)
    if invalid_bytes := body.translate(None, b"0123456789+-.dDeE \t\r\n"):
        raise ValueError(f"it has {invalid_bytes[:10]!r} among its numbers")
    text = header + body.translate(bytes.maketrans(b"dD", b"ee"))
    try:
        rows, columns, entries, *_ = mminfo(BytesIO(text))
        if max(entries, rows * columns * (b" array " in text[:50].lower())) > len(text):
            raise ValueError(
                f"it declares {rows:,} × {columns:,} with {entries:,} entries in {len(text):,} bytes"
            )
        validate_declared_shape(path, (rows, columns), entries)
        # SciPy's parser can run past a last line without a newline.
        return mmread(BytesIO(text if text.endswith(b"\n") else text + b"\n"), spmatrix=False)
    except OverflowError as error:
        raise ValueError(error) from error


def validate_declared_shape(path: Path, shape: Any, entry_count: int) -> None:
    """Raise if the `shape` that `path` declares would allocate far more memory than its entries need."""
    if max(shape) > max(MAX_UNCHECKED_SIZE, 10 * entry_count):
        raise InputError(
            f"{path} declares {' × '.join(f'{size:,}' for size in shape)} but has only {entry_count:,} entries. "
            "Correct the size. If the ids are that large, save the entries as a table."
        )
