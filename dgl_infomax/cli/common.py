"""Flags and output that the commands share."""

import gc
import json
import os
import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection, Iterable
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from dgl_infomax.config import BOOLEAN, BOOLEAN_OR_AUTO, METHODS, format_flag
from dgl_infomax.errors import InputError, Option
from dgl_infomax.experiments.tables import format_setting
from dgl_infomax.io.options import EDGE_OPTIONS, FileOptions, resolve_paths

type Flags = dict[str, dict[str, Any]]  # the arguments of `add_argument`, by Python keyword

_SETTING_NAMES = list(dict.fromkeys(field.name for config in METHODS.values() for field in fields(config)))
_GRAPH_SETTINGS = ("directed", "weighted")  # settings of a model that are also keywords of `load`
_FILE_FLAGS: Flags = {field.name: dict(field.metadata) for field in fields(FileOptions)}
_SOURCE_FLAGS: Flags = {
    "data_dir": {"type": Path, "help": "the directory of named datasets (DGL_INFOMAX_DATA)"},
    "cache_dir": {"type": Path, "help": "the directory of converted sources (DGL_INFOMAX_CACHE)"},
    "split": {"choices": ["official", "random"], "help": "random is SUGRL's 10/90 split"},
}
_MODEL_FLAGS: Flags = {
    "preset": {"metavar": "NAME", "help": "paper: the paper's settings for this dataset and method"},
    "model": {"type": Path, "metavar": "RUN", "help": "embed with this run's model, without training"},
    "init_from": {"type": Path, "metavar": "RUN", "help": "fine-tune this run's model"},
}
_HOLD_OUT_FLAGS: Flags = {
    "hold_out": {"type": float, "metavar": "FRACTION", "help": "of the edges, to score link prediction"},
    "hold_out_valid": {"type": float, "metavar": "FRACTION", "help": "of the edges, for validation as well"},
    "split_seed": {"type": int, "metavar": "N", "help": "of the held-out edges, not the model [default: 0]"},
    "hold_out_relation": {"metavar": "NAME", "help": "or its two types [default: the largest bipartite one]"},
}
_OUTPUT_FLAGS: Flags = {
    "nodes": {"metavar": "FILE|TYPE|labelled", "help": "embed only these nodes"},
    "dtype": {"choices": ["float32", "float16"], "default": "float32", "help": "[default: float32]"},
    "checkpoint_seconds": {"type": float, "default": 60, "metavar": "S", "help": "[default: 60]"},
}


def import_torch(*other_modules: str) -> None:
    """Import torch and `other_modules` with garbage collection paused, which saves a fifth of the start-up."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            for name in ("torch", *other_modules):
                import_module(name)
        finally:
            gc.freeze()
            gc.enable()


def get_group(parser: ArgumentParser, title: str) -> Any:
    """Return the section `title` of the help text of `parser`, which is created on first use."""
    existing = (group for group in parser._action_groups if group.title == title)
    return next(existing, None) or parser.add_argument_group(title)


def _add_flags(parser: Any, flags: Flags, skip: Collection[str] = ()) -> None:
    for name, arguments in flags.items():
        if name not in skip:
            parser.add_argument(format_flag(name), **arguments)


def add_file_arguments(parser: Any, names: Iterable[str]) -> None:
    """Add a flag to `parser` for each of the fields `names` of `FileOptions`."""
    _add_flags(parser, {name: _FILE_FLAGS[name] for name in names})


def add_config_argument(parser: ArgumentParser) -> None:
    """Add `--config` to `parser`, which must be a `CommandParser`."""
    text = (
        "a TOML file whose keys are these flags' names, as in max_steps = 100. Flags override it, "
        "and its relative paths start from its directory"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help=text)


def add_source_arguments(parser: ArgumentParser, nargs: Any = None) -> None:
    """Add SOURCE, with `nargs`, and the keywords of `load` to `parser`."""
    text = "a dataset name, synthetic:NAME, a store, a file, a directory of parts, or - for stdin"
    parser.add_argument("source", nargs=nargs, metavar="SOURCE", help=text)
    settings = {name: _build_setting_flag(name) for name in _GRAPH_SETTINGS}
    _add_flags(get_group(parser, "loading the graph"), _SOURCE_FLAGS | settings)
    for name in (name for name in _FILE_FLAGS if name not in _GRAPH_SETTINGS):
        title = "reading edge files" if name in EDGE_OPTIONS else "reading feature and label files"
        add_file_arguments(get_group(parser, title), [name])


def add_job_arguments(parser: ArgumentParser, scratch: str, skip: Collection[str] = ()) -> None:
    """Add the flags of a job, except `skip`, to `parser`. `scratch` is the help text of `scratch_dir`."""
    add_config_argument(parser)
    if _MODEL_FLAGS.keys() - skip:
        _add_flags(get_group(parser, "model").add_mutually_exclusive_group(), _MODEL_FLAGS, skip)
    scratch_flag = {"scratch_dir": {"type": Path, "metavar": "DIRECTORY", "help": scratch}}
    _add_flags(get_group(parser, "output"), _OUTPUT_FLAGS | scratch_flag, skip)
    evaluation_flag = {"no_evaluate": {"action": "store_true", "help": "do not score the embeddings"}}
    _add_flags(get_group(parser, "evaluation"), evaluation_flag, skip)
    _add_flags(get_group(parser, "link prediction"), _HOLD_OUT_FLAGS, skip)


def add_setting_arguments(parser: ArgumentParser, skip: Collection[str] = ()) -> None:
    """Add a flag to `parser` for each setting except `skip`, grouped by the methods that have it."""
    methods = {
        name: [method for method, config in METHODS.items() if name in config.__dataclass_fields__]
        for name in _SETTING_NAMES
        if name not in (*_GRAPH_SETTINGS, "progress", *skip)
    }
    for name in sorted(methods, key=lambda name: -len(methods[name])):
        owners = "every method" if len(methods[name]) == len(METHODS) else ", ".join(methods[name])
        _add_flags(get_group(parser, f"settings of {owners}"), {name: _build_setting_flag(name)})


def _build_setting_flag(name: str) -> dict[str, Any]:
    by_method = {
        method: field
        for method, config in METHODS.items()
        for field in config.get_public_fields()
        if field.name == name
    }
    if not by_method:  # still accepted, but not in the help
        return {"default": SUPPRESS, "help": SUPPRESS}
    metadata = next(iter(by_method.values())).metadata
    texts = {method: field.metadata["help"] for method, field in by_method.items()}
    text = metadata["help"] if len(set(texts.values())) == 1 else ". ".join(map(": ".join, texts.items()))
    defaults = {method: format_setting(field.default) for method, field in by_method.items()}
    if len(set(defaults.values())) == 1:
        defaults = {"default": next(iter(defaults.values()))}
    suffix = "[" + ", ".join(f"{method}: {default}" for method, default in defaults.items()) + "]"
    if metadata["validator"] in (BOOLEAN, BOOLEAN_OR_AUTO):
        return {"default": SUPPRESS, "action": BooleanOptionalAction, "help": f"{text} {suffix}"}
    text = f"{text} ({metadata['validator'].description}) {suffix}"
    return {"default": SUPPRESS, "metavar": "X", "help": text}


def _get_explicit_values(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of `names` that `args` specifies, and `progress` if it is turned off."""
    values = {
        name: getattr(args, name)
        for name in names
        if name != "progress" and getattr(args, name, None) is not None
    }
    return values if args.progress else values | {"progress": False}


def get_source_options(args: Namespace) -> dict[str, Any]:
    """Return the keywords of `load` that `args` specifies."""
    options = _get_explicit_values(args, [*_SOURCE_FLAGS, *_FILE_FLAGS, *_GRAPH_SETTINGS])
    if labels := options.pop("labels", None):
        typed_files = [file for file in map(resolve_paths, labels) if isinstance(file, dict)]
        by_type = {node_type: str(path) for file in typed_files for node_type, path in file.items()}
        if len(labels) > 1 and len(by_type) < len(labels):
            raise InputError(
                f"{Option('labels')} is repeated; expected one file, or one for each type, as in user=labels.csv."
            )
        options["labels"] = by_type or labels[0]
    return options


def get_job_options(args: Namespace) -> dict[str, Any]:
    """Return the keywords of `embed_source` that `args` specifies."""
    return _get_explicit_values(args, [*_OUTPUT_FLAGS, *_HOLD_OUT_FLAGS, "scratch_dir"]) | get_source_options(
        args
    )


def get_explicit_settings(args: Namespace) -> dict[str, Any]:
    """Return the settings that `args` specifies, unparsed."""
    return _get_explicit_values(args, _SETTING_NAMES) | ({"weighted": True} if args.weight_column else {})


def print_result(args: Namespace, data: Any, text: str) -> None:
    """Print a result to stdout: `data` as JSON if `args.json`, and otherwise `text`."""
    try:
        print(json.dumps(data, indent=2) if args.json else text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has exited, and Python flushes once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
