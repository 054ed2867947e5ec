"""Search a method's settings for the best validation score, and write the winner's config."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from dgl_infomax.cli import common
from dgl_infomax.cli.bench import add_score_arguments, get_score_options, group_values
from dgl_infomax.config import DEFAULT_METHOD, METHODS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="STUDY", help="for study.json and best.toml"
    )
    parser.add_argument(
        "--method", choices=list(METHODS), default=DEFAULT_METHOD, help=f"[default: {DEFAULT_METHOD}]"
    )
    group = parser.add_argument_group(
        "search", "A setting that has its own flag in the command is not searched."
    )
    group.add_argument("--trials", type=int, default=50, metavar="N", help="in all [default: 50]")
    group.add_argument(
        "--search",
        nargs="+",
        action="append",
        default=[],
        metavar=("SETTING", "VALUE"),
        help="add or replace a range, such as: --search dim 128 512 --search lr 1e-4:0.1:log --search dropout 0:0.5",
    )
    group.add_argument(
        "--prune", action=BooleanOptionalAction, default=True, help="stop unpromising trials early"
    )
    group.add_argument("--timeout", type=float, metavar="S", help="start no trial after this many seconds")
    restart = group.add_mutually_exclusive_group()
    restart.add_argument(
        "--resume", action="store_true", help="resume the study in STUDY, which is the default"
    )
    restart.add_argument("--overwrite", action="store_true", help="discard the study in STUDY")
    skip = ("model", "init_from", "no_evaluate", "dtype", "checkpoint_seconds")
    common.add_job_arguments(parser, "for large intermediate tables [default: the temporary directory]", skip)
    add_score_arguments(parser)
    common.add_source_arguments(parser)
    common.add_setting_arguments(parser)


def run(args: Namespace) -> None:
    common.import_torch()
    from dgl_infomax.experiments.tune import tune

    search = {
        name: v[0] if len(v) == 1 and ":" in v[0] else v for name, v in group_values(args.search).items()
    }
    study = tune(
        args.source,
        search=search,
        **{
            name: getattr(args, name)
            for name in ("method", "trials", "out", "preset", "prune", "timeout", "overwrite")
        },
        **common.get_job_options(args) | common.get_explicit_settings(args) | get_score_options(args),
    )
    common.print_result(args, study.as_dict(), str(study))
