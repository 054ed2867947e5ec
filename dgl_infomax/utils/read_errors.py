"""The context of a dataset reader, and the conversion of parser errors to `InputError`."""

import errno
import pickle
import tokenize
import traceback
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dgl_infomax.errors import InputError
from dgl_infomax.utils.progress import create_progress_bar

_PARSE_ERRORS = (
    EOFError,
    LookupError,
    NotImplementedError,
    OSError,
    SyntaxError,
    ValueError,
    pickle.UnpicklingError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
# A TypeError or an AttributeError is a bug in this package, unless one of these parsers raises it.
_PARSER_MODULES = (
    "ast",
    "networkx.readwrite",
    "numpy.lib._format",
    "numpy.lib.format",
    "scipy.io",
    "scipy.sparse",
)
# Readers write as they read, so these errors do not indicate a damaged source.
_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


@dataclass(frozen=True)
class ReadContext:
    """Read `files` as the dataset `name`. Large arrays are written to the scratch `directory`."""

    name: str
    files: list[Path]
    directory: Path
    directed: bool
    progress: bool

    def track_progress[T](self, chunks: Iterable[T], label: str) -> Iterator[T]:
        """Yield `chunks`, with a progress bar that appears after two seconds."""
        description = f"{self.name}: {label}"
        yield from create_progress_bar(
            chunks, enabled=self.progress, desc=description, unit=" chunks", delay=2
        )


@contextmanager
def wrap_read_errors(
    path: Path | str, hint: str = "Restore it, or delete it to download it again."
) -> Iterator[None]:
    """Convert a parser's error on a truncated or malformed file to an `InputError` with `path` and `hint`."""
    try:
        yield
    except (*_PARSE_ERRORS, TypeError, AttributeError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_from_parser = frame.f_globals.get("__name__", "").startswith(_PARSER_MODULES)
        if not (isinstance(error, _PARSE_ERRORS) or is_from_parser):
            raise
        if isinstance(error, InputError) or getattr(error, "errno", None) in _RESOURCE_ERRNOS:
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"cannot read {path}: {cause or 'it ends early'}. {hint}") from error
