"""The papers' settings. Each method has a TOML file with a table `[preset.dataset]` for each dataset."""

import tomllib
from importlib.resources import files
from typing import Any

from dgl_infomax.config import METHODS
from dgl_infomax.errors import InputError, Option


def _read_presets(method: str) -> dict[str, dict[str, dict[str, Any]]]:
    file = files(__name__) / f"{method}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def find_dataset_entry[T](table: dict[str, T], dataset: str) -> T | None:
    """Return the entry of `dataset` in `table`. A generated graph uses that of the dataset whose shape it has."""
    names = [dataset.lower()]
    if dataset.startswith("synthetic:"):
        shape = dataset.removeprefix("synthetic:").partition("@")[0]
        names = [shape, f"ogbn-{shape}"]
    return next((entry for name, entry in table.items() if name.lower() in names), None)


def get_preset_settings(method: str, preset: str, dataset: str) -> dict[str, Any]:
    """Return the constructor keywords of `method` that `preset` defines for `dataset`."""
    if (settings := find_dataset_entry(_read_presets(method).get(preset, {}), dataset)) is not None:
        return settings
    available = "; ".join(
        f"{Option('method', name, python=name)} {Option('preset', preset_name)} for {', '.join(datasets)}"
        for name in METHODS
        for preset_name, datasets in _read_presets(name).items()
    )
    raise InputError(f"{method} has no preset {preset!r} for {dataset}. Omit it, or use one of: {available}.")
