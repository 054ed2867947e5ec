"""The cache of stores that lets `load` convert a large source only once."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dgl_infomax import __version__
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.store import FORMAT_VERSION, open_store, read_store_metadata, write_store
from dgl_infomax.errors import InputError
from dgl_infomax.utils import distributed
from dgl_infomax.utils.filesystem import lock_path

log = logging.getLogger(__name__)


def load_cached(
    cache_dir: Path, name: str, files: list[Path], options: dict[str, Any], read: Callable[[Path], Dataset]
) -> Dataset:
    """Return the cached result of `read`, converting it first if there is no valid entry in `cache_dir`.

    `name`, the paths of `files` and `options` identify the entry. It records the files' sizes and times, so the
    entry of a modified file replaces the stale one.
    """
    paths = [str(path.resolve()) for path in files]
    digest = hashlib.sha256(json.dumps([name, paths, options], sort_keys=True).encode()).hexdigest()
    entry = cache_dir / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{digest[:16]}"
    with lock_path(entry, wait=True):
        # Recorded before reading, so that a modification during the conversion invalidates the entry. ctime also
        # reveals a modification whose mtime was restored.
        states = [[s.st_size, s.st_mtime_ns, s.st_ctime_ns] for s in map(Path.stat, files)]
        origin = {"versions": [FORMAT_VERSION, __version__], "files": dict(zip(paths, states, strict=True))}
        if read_store_metadata(entry).get("origin") == origin:
            with suppress(InputError):  # a corrupt entry is rebuilt
                data = open_store(entry)
                for note in data.preprocessing.get("notes", ()):
                    log.info("%s", note)
                return data
        log.info("preparing %s once, in %s", name, entry)
        shutil.rmtree(entry, ignore_errors=True)  # it is stale, and may fill most of the disk
        with distributed.limit_threads(shared=False):
            write_store(entry, read, origin)
        return open_store(entry)
