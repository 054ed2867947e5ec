"""The managed files of a run or store directory, and their atomic replacement.

A directory is complete if and only if it has its manifest, the JSON file that names its format.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError

HIDDEN_PREFIX = ".dgl-infomax-"
# Later manifests list their files under "digests".
_VERSION_1_RUN_FILES = ("embeddings.npy", "node_ids.npy", "model.pt", "labels.npz", "held_out.npz")
_INCOMING_NAME = f"{HIDDEN_PREFIX}incoming"
_TOMBSTONE_SUFFIX = ".stale"  # NAME.stale in the incoming directory marks NAME for deletion


def read_manifest(path: Path, format_name: str) -> dict[str, Any]:
    """Return the JSON manifest at `path`, or {} if it is missing or its format is not `format_name`."""
    try:
        if not path.exists() and (path.parent / _INCOMING_NAME / path.name).exists():
            _commit_incoming_files(path.parent, path.name)  # a job was killed while it replaced the directory
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) and manifest.get("format") == format_name else {}


def validate_format_version(path: Path, version: Any, max_version: int) -> None:
    """Raise an `InputError` unless the format `version` of `path` is from 1 to `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path} was written by a newer release: its format version is {version!r}; "
            f"expected 1 to {max_version}. Upgrade dgl_infomax."
        )


def list_managed_files(directory: Path) -> list[str]:
    """Return the file names of the run or store in `directory`. All other files belong to the user."""
    if manifest := read_manifest(directory / "store.json", "dgl_infomax store"):
        return ["store.json", *(f"{name}.npy" for name in manifest.get("arrays", ()))]
    if manifest := read_manifest(directory / "report.json", "dgl_infomax run"):
        return ["report.json", *manifest.get("digests", _VERSION_1_RUN_FILES)]
    return []


def is_empty_or_missing(path: Path) -> bool:
    """Return whether `path` is missing, or a directory with only the scratch files of a killed job."""
    return not path.exists() or (
        path.is_dir() and all(p.name.startswith(HIDDEN_PREFIX) for p in path.iterdir())
    )


def copy_permissions(old: Path, new: Path) -> None:
    """Copy the group and mode of `old`, if it exists, to `new`."""
    with suppress(OSError, AttributeError):  # Windows has no groups
        os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def replace_directory(staging_directory: Path, directory: Path, names: list[str]) -> None:
    """Replace the managed files of `directory` by the files `names` of `staging_directory`, the manifest last.

    The user's files are kept. After a kill at any point, `directory` opens as the old or the new version.
    """
    if not directory.exists():
        staging_directory.rename(directory)
        return
    old_names = list_managed_files(directory)
    for name in names:
        if name not in old_names and os.path.lexists(directory / name):
            raise InputError(
                f"{directory / name} is not from dgl-infomax, so it is never replaced. Move it away."
            )
    incoming = directory / _INCOMING_NAME
    shutil.rmtree(incoming, ignore_errors=True)
    incoming.mkdir()
    for path in directory.iterdir():
        if path.name in old_names and path.name not in names:
            (incoming / f"{path.name}{_TOMBSTONE_SUFFIX}").touch()
    for name in names:
        copy_permissions(directory / name, staging_directory / name)
        shutil.move(staging_directory / name, incoming / name)
    if old_names:
        (directory / names[-1]).unlink()
    # From here on, any process that opens the directory completes the replacement.
    _commit_incoming_files(directory, names[-1])


def _commit_incoming_files(directory: Path, manifest_name: str) -> None:
    """Move the staged files into `directory`. This is idempotent, and safe in several processes at once."""
    for path in sorted((directory / _INCOMING_NAME).glob("*"), key=lambda path: path.name == manifest_name):
        with suppress(FileNotFoundError):
            if path.suffix == _TOMBSTONE_SUFFIX:
                (directory / path.stem).unlink()
            else:
                path.replace(directory / path.name)
    shutil.rmtree(directory / _INCOMING_NAME, ignore_errors=True)
