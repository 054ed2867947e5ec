"""Node embeddings without labels: Deep Graph Infomax, SUGRL and GGD on DGL."""

import logging
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from types import ModuleType

from dgl_infomax import __version__
from dgl_infomax.cli import (
    bench,
    cluster,
    embed,
    evaluate,
    export,
    neighbors,
    plot,
    prepare,
    score_links,
    tune,
)
from dgl_infomax.cli.parser import CommandParser
from dgl_infomax.errors import InputError, Message, Option, is_out_of_memory

COMMANDS = (embed, evaluate, plot, export, neighbors, score_links, cluster, prepare, bench, tune)


def build_parser() -> ArgumentParser:
    parser = CommandParser(prog="dgl-infomax", description=__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        add_command_arguments(command, module)
    return parser


def add_command_arguments(parser: ArgumentParser, module: ModuleType) -> None:
    """Add the flags of the command `module` to `parser`, and those that every command has."""
    module.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--progress", action=BooleanOptionalAction, default=True, help="report progress on stderr"
    )
    parser.set_defaults(command=module.run)


def _format_flags(value: object) -> object:
    return value.format_for_command() if isinstance(value, Message) else value


class _CommandFormatter(logging.Formatter):
    """Writes the options in a record's message and arguments as flags."""

    def format(self, record: logging.LogRecord) -> str:
        record = copy(record)  # other handlers keep the Python wording
        record.msg = _format_flags(record.msg)
        if isinstance(record.args, tuple):
            record.args = tuple(map(_format_flags, record.args))
        return super().format(record)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("dgl_infomax"), logging.StreamHandler()
    handler.setFormatter(_CommandFormatter())
    level = logger.level
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command `argv`, and return its exit status: 2 for invalid input, 130 after Ctrl-C."""
    # Arrow's allocator would reserve 1 GB at its first use, which counts against `ulimit -d` and `-v`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64M")
    args = Namespace()
    try:
        args = build_parser().parse_args(argv)
        from dgl_infomax.utils.mmap import assume_read_only

        with _log_to_stderr(), assume_read_only():
            args.command(args)
    except InputError as error:
        keys = dict.fromkeys(o.name for o in error.options if o.name in getattr(args, "config_keys", ()))
        origin = f" {args.config} sets {', '.join(keys)}." if keys else ""
        print(f"error: {error.format_for_command()}{origin}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError, OSError) as error:
        if not is_out_of_memory(error):
            raise
        hint = Message(f"Try a smaller {Option('batch_size')}, {Option('fanouts')} or {Option('dim')}.")
        print(f"error: out of memory. {hint.format_for_command()}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
