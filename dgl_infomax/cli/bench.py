"""Measure the time, memory and accuracy of `embed`, over lists of methods and settings."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from dgl_infomax.cli import common
from dgl_infomax.config import DEFAULT_METHOD, METHODS, format_flag

_SCORE_FLAGS: common.Flags = {
    "task": {"choices": ["classify", "regress", "cluster", "link", "recommend"]},
    "metric": {"metavar": "NAME"},
    "probe": {"choices": ["default", "dgi", "sugrl"]},
    "rank_by": {"choices": ["predictor", "similarity"]},
}


def add_score_arguments(parser: ArgumentParser) -> None:
    for name, arguments in _SCORE_FLAGS.items():
        common.get_group(parser, "evaluation").add_argument(
            format_flag(name), help="as for evaluate", **arguments
        )


def get_score_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _SCORE_FLAGS if getattr(args, name)}


def group_values(arguments: list[list[str]]) -> dict[str, list[str]]:
    """Return the values by setting, from the `arguments` of a repeated flag that takes SETTING VALUE..."""
    groups: dict[str, list[str]] = {}
    for setting, *values in arguments:
        groups.setdefault(setting.replace("-", "_"), []).extend(values)
    return groups


def add_arguments(parser: ArgumentParser) -> None:
    sweep = parser.add_argument_group("sweep", "Each takes a list. Every combination is a case.")
    add_list = partial(sweep.add_argument, nargs="+", action="extend", default=[])
    add_list("--methods", "--method", metavar="NAME", help=f"{', '.join(METHODS)} [{DEFAULT_METHOD}]")
    add_list("--batch-sizes", "--batch-size", metavar="N", help="such as 256 1024 full")
    add_list("--fanouts", dest="fanout_lists", metavar="N,N", help="such as 10,10 25,10, for sampled methods")
    add_list("--scales", type=float, metavar="X", help="of a generated graph, such as 0.1 1")
    add_list(
        "--sweep",
        action="append",
        metavar=("SETTING", "VALUE"),
        help="any setting and its values, such as: --sweep dim 128 512 --sweep precision fp32 bf16",
    )
    parser.add_argument("--out", type=Path, metavar="DIRECTORY", help="for bench.json and the figures")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier benchmark")
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="report the mean and standard deviation over N seeds"
    )
    text = "preprocess once for all seeds, which omits the variance of its random choices [default: true]"
    parser.add_argument("--share-preprocessing", action=BooleanOptionalAction, default=True, help=text)
    parser.add_argument("--repeats", type=int, metavar="N", help="[default: 1 per seed, or else up to 3]")
    parser.add_argument("--timeout", type=float, metavar="S", help="stop a case after this many seconds")
    parser.add_argument("--max-memory", type=float, metavar="GB", help="per case [default: available memory]")
    common.add_job_arguments(parser, scratch="for each case's files [default: the temporary directory]")
    add_score_arguments(parser)
    common.add_source_arguments(parser, nargs="+")
    common.add_setting_arguments(parser, skip=("batch_size", "fanouts"))


def run(args: Namespace) -> None:
    common.import_torch()
    from dgl_infomax.experiments.bench import bench

    names = ("scales", "preset", "model", "init_from", "repeats", "timeout", "max_memory", "out", "overwrite")
    result = bench(
        args.source,
        methods=[method for argument in args.methods for method in argument.split(",")],
        batch_sizes=[size for argument in args.batch_sizes for size in argument.split(",")],
        fanouts=args.fanout_lists,
        sweep=group_values(args.sweep),
        seeds=args.seeds,
        share_preprocessing=args.share_preprocessing,
        evaluate=not args.no_evaluate,
        **{name: getattr(args, name) for name in names},
        **common.get_job_options(args) | common.get_explicit_settings(args) | get_score_options(args),
    )
    common.print_result(args, result.as_dict(), str(result))
