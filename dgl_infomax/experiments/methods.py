"""Building the models of an experiment from a method's name, its class or an instance."""

import copy
import os
from typing import Any

from dgl_infomax.config import METHODS
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.store import read_store_metadata
from dgl_infomax.errors import InputError, Option
from dgl_infomax.experiments.tables import format_setting
from dgl_infomax.models.base import Method
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.utils.filesystem import resolve_user_path

type MethodLike = str | type[Method[Any]] | Method[Any]


def resolve_method_class(method: MethodLike) -> type[Method[Any]]:
    if isinstance(method, str):
        return get_method_class(method)
    method_class = method if isinstance(method, type) else type(method)
    if not issubclass(method_class, Method):
        raise InputError(
            f"Expected a method's name, class or instance, got a {method_class.__name__}. "
            f"Pass a module as {Option('encoder')}."
        )
    return method_class


def has_setting(method: MethodLike, name: str) -> bool:
    """Return whether `method` has the setting `name`. This imports no built-in method."""
    is_built_in = isinstance(method, str) and method in METHODS
    settings_class = METHODS[str(method)] if is_built_in else resolve_method_class(method)._settings_class
    return name in settings_class.__dataclass_fields__


def check_settings(method: MethodLike, values: dict[str, Any]) -> dict[str, Any]:
    """Validate and convert the settings `values`. An encoder module or a sampler object is left to the model."""
    plain = {k: v for k, v in values.items() if isinstance(v, str) or k not in ("encoder", "sampler")}
    return values | resolve_method_class(method)._settings_class.check(plain)


def format_choice(value: Any) -> str:
    """Return a setting's `value` as on the command line, or the name of its class if it is an object."""
    return (
        format_setting(value) if isinstance(value, int | float | str | tuple | None) else type(value).__name__
    )


def number_duplicates(names: list[str]) -> list[str]:
    """Return `names`, with a number after each that occurs more than once."""
    return [
        f"{name} #{names[:i].count(name) + 1}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def get_source_name(source: Any) -> str:
    """Return `source` if it is a name or a path, and otherwise the name of the `Dataset` or of the object's class."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source.name if isinstance(source, Dataset) else type(source).__name__


def clone_model(model: Method[Any], **changes: Any) -> Method[Any]:
    """Return a copy of `model` with `changes` and without progress bars. Training it leaves `model` unchanged."""
    clone = copy.copy(model).set_params(**changes | {"progress": False})
    clone.preset_name = model.preset_name
    return clone


def build_untrained_model(
    method: MethodLike, preset: str | None, source: Any, **settings: Any
) -> Method[Any]:
    """Return a new model of `method`. `settings` override an instance's keywords, or the `preset` for `source`."""
    if isinstance(method, Method):
        if preset:
            raise InputError(
                f"{method!r} has its settings already. Pass its class, or omit {Option('preset')}."
            )
        return clone_model(method.__sklearn_clone__(), **settings)
    if not preset:
        return resolve_method_class(method)(**settings)
    name = get_source_name(source)
    name = read_store_metadata(resolve_user_path(name)).get("name", name)
    return resolve_method_class(method).preset(preset, name, **settings)
