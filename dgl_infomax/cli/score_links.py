"""Score pairs of nodes with a run's link predictor, which is fitted on first use."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dgl_infomax.cli.common import add_file_arguments, import_torch, print_result
from dgl_infomax.cli.evaluate import PAIR_OPTIONS, add_device_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    parser.add_argument("pairs", type=Path, metavar="PAIRS", help="a table of source and target ids")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a .parquet, .csv or .tsv table"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that table if it exists")
    add_file_arguments(parser, PAIR_OPTIONS)
    add_device_argument(parser)


def run(args: Namespace) -> None:
    import_torch()
    from dgl_infomax.search.link_scores import score_links

    options = {name: getattr(args, name) for name in (*PAIR_OPTIONS, "overwrite", "device", "progress")}
    summary = score_links(args.run, args.pairs, args.out, **options)
    print_result(args, summary, f"Wrote the scores of {summary['pairs']:,} pairs to {summary['path']}")
