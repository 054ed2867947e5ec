"""Looking up a method by name, and loading a saved model."""

import os
from importlib import import_module
from typing import Any

from dgl_infomax.data.store import read_store_metadata
from dgl_infomax.errors import InputError
from dgl_infomax.models.base import REGISTRY, Method
from dgl_infomax.runs.run import MODEL
from dgl_infomax.training import serialization
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path

# The module and class of each built-in method. They are imported on demand, since only some of them need DGL.
_BUILT_IN = {
    "infomax": ("infomax.method", "Infomax"),
    "dgi": ("dgi", "DGI"),
    "sugrl": ("sugrl", "SUGRL"),
    "ggd": ("ggd", "GGD"),
}


def get_method_class(name: str) -> type[Method[Any]]:
    """Return the built-in or imported custom method called `name`."""
    if name in _BUILT_IN:
        module, class_name = _BUILT_IN[name]
        return getattr(import_module(f"{__package__}.{module}"), class_name)
    if name not in REGISTRY:
        raise InputError(
            f"unknown method {name!r}; expected one of {', '.join(_BUILT_IN | REGISTRY)}. "
            "For a custom method, use Python and import its class first."
        )
    return REGISTRY[name]


def build_model(
    method: str, preset: str | None = None, source: PathLike = "", **settings: Any
) -> Method[Any]:
    """Return an untrained model. `preset` is looked up by the name of `source`, or by the name in that store."""
    if preset is None:
        return get_method_class(method)(**settings)
    store = read_store_metadata(resolve_user_path(source))
    return get_method_class(method).preset(preset, store["name"] if store else os.fspath(source), **settings)


def load_model(
    path: PathLike, *, encoder: Any = None, device: str = "auto", progress: bool = True
) -> Method[Any]:
    """Load a trained model.

    Args:
        path: A file that `save` wrote, or a run directory.
        encoder: A module of the architecture that the model was trained with, if its encoder is custom.
        device: auto, cpu, cuda or cuda:N.
        progress: Whether to show progress bars.

    Returns:
        An instance of the method that was saved.
    """
    path = resolve_user_path(path)
    content = serialization.load(path / MODEL if path.is_dir() else path, "model")
    overrides = {"device": device, "progress": progress} | ({} if encoder is None else {"encoder": encoder})
    model = get_method_class(content["method"]).from_dict(content, **overrides)
    model.origin = path.resolve()
    return model
