"""Versioned torch files, written atomically and read without executing code, and upgrades of earlier formats."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from dgl_infomax.errors import InputError, is_out_of_memory
from dgl_infomax.utils.directories import validate_format_version
from dgl_infomax.utils.filesystem import write_atomically

FORMAT_VERSION = 3
# The settings that format 2 added, with the values that reproduce format 1.
_FORMAT_1_SETTINGS = {"damp_weights": False, "revision": 1}
# The default method's buffers that format 3 renamed.
_FORMAT_2_BUFFERS = {
    "learnt_scale": "learned_scale",
    "near_length": "one_hop_norm",
    "kept_length": "skip_norm",
    "kept_scales": "skip_scales",
    "kept_axes": "skip_axes",
    "roles.mean": "edge_type_degrees.mean",
    "roles.scale": "edge_type_degrees.scale",
}
_DIRECTORY_ATTRIBUTE = 0x10  # torch leaves the tensor of such a zip member uninitialized


def save(path: Path, file_type: str, content: dict[str, Any], *, overwrite: bool = True) -> None:
    """Write `content` to `path`. `file_type` is "model" or "checkpoint"."""
    header = {"format": f"dgl_infomax {file_type}", "format_version": FORMAT_VERSION}
    buffer = io.BytesIO()  # torch's file writer reports a full disk as an internal error
    with config.patch({"save.compute_crc32": True}):  # type: ignore[attr-defined]
        torch.save(header | content, buffer)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def load(path: Path, file_type: str) -> dict[str, Any]:
    """Return the content of the `file_type` at `path`, upgraded to the current format."""
    hint = f"Specify a {file_type} that dgl_infomax saved."
    try:
        # torch writes a checksum for each member, but never verifies it.
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            has_directory = any(entry.external_attr & _DIRECTORY_ATTRIBUTE for entry in archive.infolist())
            if has_directory or archive.testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. {hint}") from error
    except Exception as error:  # the parsers' errors for invalid bytes have no common base class
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path} is damaged, or is not a {file_type}. Restore it. {hint}") from error
    if not isinstance(content, dict) or content.get("format") != f"dgl_infomax {file_type}":
        raise InputError(f"{path} is not a {file_type}. {hint}")
    validate_format_version(path, content.get("format_version"), FORMAT_VERSION)
    for key in content.keys() & {"settings", "identity"}:
        content[key] = upgrade_settings(content[key])
    if content["format_version"] == 2 and content.get("identity", content).get("method") == "infomax":
        for state in (content, content.get("best", {"weights": {}})):
            state["weights"] = {_FORMAT_2_BUFFERS.get(name, name): x for name, x in state["weights"].items()}
    return content


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the `settings` of a model or job, with those added that format 1 lacks."""
    return _FORMAT_1_SETTINGS | settings
