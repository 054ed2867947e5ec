"""What the training scripts share: each is `dgl-infomax embed` with its graph's default flags."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from dgl_infomax.cli import embed
from dgl_infomax.cli.main import add_command_arguments, main
from dgl_infomax.cli.parser import CommandParser
from dgl_infomax.config import DEFAULT_METHOD, METHODS
from dgl_infomax.experiments.tables import format_setting
from dgl_infomax.io.options import FileOptions
from dgl_infomax.presets import get_preset_settings

# These apply only to a user's files, or select another job.
HIDDEN_FLAGS = {*FileOptions.__dataclass_fields__, "method", "preset", "model", "init_from", "revision"}
HIDDEN_FLAGS |= {"hold_out", "hold_out_valid", "hold_out_relation", "split_seed"}


def train(source: str, flags: str) -> None:
    """Train, embed and score into `run-SOURCE`, resuming from a checkpoint if there is one.

    The script's own flags override `flags`. A first argument that is not a flag replaces the source, so
    `synthetic:products@0.1` tests a job without a download.
    """
    arguments = sys.argv[1:]
    if {"-h", "--help"} & {*arguments}:
        build_help_parser(source, flags).print_help()
        raise SystemExit
    if arguments and not arguments[0].startswith("-"):
        source = arguments.pop(0)
    resume = [] if "--overwrite" in arguments else ["--resume"]
    out = get_run_directory(source)
    raise SystemExit(main(["embed", source, "--out", out, *resume, *flags.split(), *arguments]))


def get_run_directory(source: str) -> str:
    return f"run-{source.rpartition('/')[2].replace(':', '-')}"


def build_help_parser(source: str, flags: str) -> ArgumentParser:
    """Return the parser of `embed` with only the flags that apply to this job, and with its defaults."""
    words = [*flags.split(), "--out", get_run_directory(source)]
    pairs = re.findall(r"--(\S+)(?: (?!--)(\S+))?", " ".join(words))
    defaults: dict[str, Any] = {name.replace("-", "_"): value or True for name, value in pairs}
    method = defaults.get("method", DEFAULT_METHOD)
    preset = get_preset_settings(method, defaults["preset"], source) if "preset" in defaults else {}
    config = METHODS[method]
    settings = vars(
        config(**preset | {k: v for k, v in defaults.items() if k in config.__dataclass_fields__})
    )
    command = " ".join(["dgl-infomax embed", source, *words, "--resume"])
    parser = CommandParser(
        prog=Path(sys.argv[0]).name,
        description=f"{sys.modules['__main__'].__doc__} It runs: {command}",
        epilog="The other flags of `dgl-infomax embed` are accepted too.",
    )
    add_command_arguments(parser, embed)
    parser.usage = "%(prog)s [SOURCE] [options]"
    hidden = HIDDEN_FLAGS | {name for other in METHODS.values() for name in other.__dataclass_fields__}
    hidden -= settings.keys() - HIDDEN_FLAGS
    hidden |= {"split", "nodes"} if source.startswith("ogbl") else set()
    for action in parser._actions:
        if action.dest in hidden:
            action.help = SUPPRESS
        elif action.dest in settings and action.dest != "progress":
            text = config.__dataclass_fields__[action.dest].metadata["help"]
            action.help = f"{text} [default: {format_setting(settings[action.dest])}]"
        elif action.dest == "source":
            action.help = f"another graph, such as a generated one to test the job [default: {source}]"
        elif action.dest in defaults:
            action.help = f"{action.help} [default: {defaults[action.dest]}]"
    groups = [group for group in parser._action_groups if str(group.title).startswith("settings of")]
    groups[0].title = f"settings of {method}"
    for group in groups[1:]:
        groups[0]._group_actions.extend(group._group_actions)
        group._group_actions.clear()
    return parser
