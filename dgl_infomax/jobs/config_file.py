"""Writing the config that repeats a job: the file that `embed --config` reads."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from dgl_infomax import __version__
from dgl_infomax.config import METHODS
from dgl_infomax.errors import InputError
from dgl_infomax.jobs.selection import get_selection_file
from dgl_infomax.jobs.source import JobSource, resolve_files
from dgl_infomax.models.base import Method
from dgl_infomax.models.registry import build_model
from dgl_infomax.utils import distributed
from dgl_infomax.utils.filesystem import write_atomically

_OMITTED_KEYS = ("progress", "scratch_dir", "checkpoint_seconds")  # they affect no result


def write_config(
    path: Path,
    source: Any,
    model: Method[Any],
    options: dict[str, Any],
    *,
    train: bool = True,
    selects_types: bool = False,
) -> None:
    """Write the config of `embed_source(source, out, model, **options)` to `path`, with absolute paths.

    Without `train`, the job embeds with the trained `model`. If a value is a Python object, a comment
    names it, and the source is omitted. With `selects_types`, the option `nodes` is not a path.
    """
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None}
    for name in options.keys() & (
        {"text_model"} if selects_types else {"nodes", "text_model"}
    ):  # each is a path or a name
        options[name] = get_selection_file(options[name]) or options[name]
    job_source = JobSource.from_arguments(source, options, model)
    config = {"source": job_source.record.get("source", source)}
    config |= {name: job_source.options[name] for name in options if not hasattr(model.settings, name)}
    for name in config.keys() & {"features", "labels"}:
        config[name] = _list_files(resolve_files(config[name]))
    if train:
        config |= _describe_training(model, config["source"])
    else:  # the run has a copy of a model that was trained in memory
        config |= {"model": model.origin or ".", "device": model.settings.device}
    objects = [name for name, value in config.items() if not _is_serializable(name, value)]
    lines = [
        f"Written by dgl-infomax {__version__}. To repeat the job: dgl-infomax embed --config FILE --out RUN"
    ]
    if objects:
        lines.append(f"These were Python objects, and are not recorded: {', '.join(objects)}.")
    if {*objects} - {"callback"}:  # with its source, the config would silently run another job
        objects.append("source")
    if (rank_count := distributed.get_world_size()) > 1:
        lines.append(f"The job ran on {rank_count} ranks.")
    config = {name: value for name, value in config.items() if name not in (*objects, *_OMITTED_KEYS)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"# {line}\n" for line in lines) + format_config(config), "utf-8")


def format_config(config: dict[str, Any]) -> str:
    """Return `config` as TOML. It has no null, so None is written as for a flag."""
    values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in config.items()}
    return tomlkit.dumps({name: "none" if value is None else value for name, value in values.items()})


def _describe_training(model: Method[Any], source: Any) -> dict[str, Any]:
    config, settings = {"method": model.name}, model.settings.as_dict()
    if model.initial_weights:
        settings = {k: v for k, v in settings.items() if k not in model.settings.frozen_fields}
        return config | {"init_from": model.origin or model} | settings
    if model.preset_name and model.name in METHODS and isinstance(source, str):
        with suppress(InputError):  # in Python, a preset may be that of another dataset
            build_model(model.name, model.preset_name, source)
            config["preset"] = model.preset_name  # it selects the probe
    return config | settings


def _list_files(files: Any) -> Any:
    """Return the values of the repeated flag for `files`, a result of `resolve_files`."""
    if isinstance(files, dict):
        groups = {node_type: _list_files(group) for node_type, group in files.items()}
        return [
            f"{name}={file}" if isinstance(file, str) else file for name in groups for file in groups[name]
        ]
    return [file for item in files for file in _list_files(item)] if isinstance(files, list) else [files]


def _is_serializable(name: str, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return name not in ("source", "nodes", "rows") and all(_is_serializable(name, item) for item in value)
    if isinstance(value, str | os.PathLike):  # TOML cannot hold a file name that is not valid UTF-8
        return not any("\ud800" <= character <= "\udfff" for character in os.fspath(value))
    return isinstance(value, int | float | None) and name not in ("nodes", "rows")
