"""The argument parser. With `--config FILE.toml`, each flag is also a key of that file, and the flag overrides it."""

import tomllib
from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace, _AppendAction
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from dgl_infomax.cli.common import import_torch
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.options import list_source_files, resolve_paths
from dgl_infomax.utils.filesystem import resolve_user_path

_CONFIG_FLAG = Option("config").format_flag()
_PATH_KEYS = ("source", "features", "labels", "nodes", "text_model")  # besides the flags of type `Path`
_TYPES: dict[Any, tuple[str, tuple[type, ...]]] = {
    int: ("an integer", (int,)),
    float: ("a number", (int, float)),
    Path: ("a path in quotes", (str,)),
    None: ("a string, a number or a list of these", (str, int, float)),
}


class CommandParser(ArgumentParser):
    """Raises `InputError` for invalid arguments. In its result, `config_keys` lists the values from `config`."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if _CONFIG_FLAG not in self._option_string_actions:
            return super().parse_known_args(args, namespace)
        finder = ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument(_CONFIG_FLAG, nargs="?")
        path = finder.parse_known_args(args)[0].config
        values = self._read_config(resolve_user_path(path)) if path else {}
        defaults = {action: action.default for action in values}
        for action in values:
            action.required, action.default = False, SUPPRESS
        namespace, other_arguments = super().parse_known_args(args, namespace)
        for action in self._find_overridden_actions(namespace) & values.keys():
            del values[action]
            if defaults[action] is not SUPPRESS:
                vars(namespace).setdefault(action.dest, defaults[action])
        for group in self._mutually_exclusive_groups:
            if len(keys := [action.dest for action in group._group_actions if values.get(action)]) > 1:
                raise InputError(f"{path}: the keys {' and '.join(keys)} exclude each other. Remove one.")
        config = {action.dest: value for action, value in values.items() if action.dest not in namespace}
        return Namespace(**vars(namespace), **config, config_keys=list(config)), other_arguments

    def _find_overridden_actions(self, flags: Namespace) -> set[Action]:
        """Return the actions that the parsed `flags` exclude, or to which a flag such as --sweep gives values."""
        overridden = set()
        for group in self._mutually_exclusive_groups:
            if any(getattr(flags, action.dest, None) for action in group._group_actions):
                overridden |= {*group._group_actions}
        for action in filter(_takes_table, self._actions):
            names = {Option(name).format_flag() for name, *_ in getattr(flags, action.dest, ())}
            overridden |= {other for other in self._actions if names & {*other.option_strings}}
        if getattr(flags, "weighted", None) is False:  # `weight_column` implies `weighted=True`
            overridden |= {action for action in self._actions if action.dest == "weight_column"}
        return overridden

    def _read_config(self, path: Path) -> dict[Action, Any]:
        """Return the value of each flag that the file `path` sets, as the flag would store it."""
        try:
            content = tomllib.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Check {Option('config')}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
        except ValueError as error:
            raise InputError(
                f'{path} is not valid TOML: {error}. Expected lines such as method = "dgi".'
            ) from None
        actions = {
            name.removeprefix("--").replace("-", "_"): action
            for action in self._actions
            for name in _list_flags(action)
            if action.dest not in ("help", "config")
        }
        values = {}
        for key, value in content.items():
            if (action := actions.get(key.replace("-", "_"))) is None:
                hint = f"Expected the name of a flag in {self.prog} --help."
                if isinstance(value, dict):
                    hint = f"Remove the line [{key}]: the keys have no sections."
                if matches := get_close_matches(key, actions, n=1, cutoff=0.75):
                    hint = f"Did you mean {matches[0]}?"
                raise InputError(f"{path}: unknown key {key!r}. {hint}")
            if action in values:
                raise InputError(f"{path}: the key {key} repeats another spelling of it. Remove one.")
            try:
                values[action] = _convert_value(action, value, path.parent)
            except TypeError as expected:
                raise InputError(f"{path}: the key {key} must be {expected}, got {value!r}.") from None
        return values


def _list_flags(action: Action) -> list[str]:
    names = list(action.option_strings) or [action.dest]
    return names[::2] if isinstance(action, BooleanOptionalAction) else names  # without --no-NAME


def _takes_table(action: Action) -> bool:
    """Return whether `action` is a repeatable flag such as --sweep NAME VALUE VALUE."""
    return type(action) is _AppendAction and bool(action.nargs)


def _convert_value(action: Action, value: Any, directory: Path) -> Any:
    """Return `value` as `action` stores it, or raise a TypeError that describes the expected value."""
    # TOML has no null. A setting's validator reads "none" itself, and a column or a file may have that name.
    if value == "none" and (action.nargs == 0 or action.type in (int, float) or action.dest == "preset"):
        return None if action.default is SUPPRESS else action.default
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise TypeError("true or false")
        return value
    if _takes_table(action):
        if not isinstance(value, dict):
            raise TypeError("a table of lists, such as {dim = [128, 512]}")
        return [[name, *_convert_items(action, items, directory)] for name, items in value.items()]
    if isinstance(action, _AppendAction) or action.nargs in ("+", "*"):
        return _convert_items(action, value, directory)
    return _convert_item(action, value, directory)


def _convert_items(action: Action, value: Any, directory: Path) -> list[Any]:
    if isinstance(value, dict) and action.dest in _PATH_KEYS:  # files by node type
        value = [f"{node_type}={file}" for node_type, file in value.items()]
    is_one_item = not isinstance(value, list) or (action.metavar == "N,N" and {*map(type, value)} == {int})
    return [_convert_item(action, item, directory) for item in ([value] if is_one_item else value)]


def _convert_item(action: Action, value: Any, directory: Path) -> Any:
    if action.choices:
        value = ("yes" if value else "no") if isinstance(value, bool) else value
        if value not in list(action.choices):
            raise TypeError(f"one of {', '.join(map(str, action.choices))}")
        return value
    value_type = Path if action.dest in _PATH_KEYS else action.type
    description, types = _TYPES.get(value_type, _TYPES[None])
    items = value if isinstance(value, list) and value_type is None else [value]
    if value_type is None:  # the setting's own validator reads this text
        items = [str(item).lower() if isinstance(item, bool) else item for item in items]
    if any(type(item) not in types for item in items):
        raise TypeError(description)
    if value_type is Path:
        if not value or "\0" in value:
            raise TypeError("the path of a file or a directory")
        return (Path if action.type else str)(_resolve_path(action.dest, value, directory))
    if isinstance(value, list) and any("," in str(item) for item in items):  # such as the name of a column
        return list(map(str, items))
    return action.type(value) if callable(action.type) else ",".join(map(str, items))


def _resolve_path(key: str, value: str, directory: Path) -> str:
    """Resolve `value` against `directory`, unless it is a name: of a dataset, of node types or of a text model."""
    path = resolve_user_path(value) if value.startswith("~") else directory / value
    if key in ("nodes", "text_model"):
        # A directory may be named after a node type, so a directory of ids needs a slash, as in ./ids.
        is_path = path.is_file() if key == "nodes" and "/" not in value else path.exists()
        is_path = is_path or Path(value).is_file()
        return str(path) if is_path and value not in ("labelled", "labeled") else value
    if key == "source":
        import_torch()
        from dgl_infomax.io.resolver import find_dataset_name

        return (
            value if value == "-" or value.startswith("synthetic:") or find_dataset_name(value) else str(path)
        )
    if key in _PATH_KEYS and isinstance(resolve_paths(value), dict) and not list_source_files(path):
        node_type, _, file = value.partition("=")
        return f"{node_type}={_resolve_path(key, file, directory)}"
    return str(path)
