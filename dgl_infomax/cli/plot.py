"""Plot t-SNE of the raw features, the untrained and the trained embeddings, and the loss."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dgl_infomax.cli.common import import_torch, print_result
from dgl_infomax.cli.evaluate import LABEL_OPTIONS, add_device_argument, add_label_arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".png, .pdf or .svg [default: RUN/plot.png]")
    parser.add_argument(
        "--coordinates", type=Path, metavar="FILE", help="also write id, x and y, as .parquet, .csv or .tsv"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace these files if they exist")
    parser.add_argument(
        "--max-nodes", type=int, default=3000, metavar="N", help="larger runs are sampled [default: 3000]"
    )
    add_label_arguments(parser)
    parser.add_argument(
        "--type",
        metavar="TYPE",
        help="plot only this node type [default: all, colored by type]",
    )
    add_device_argument(parser)
    parser.add_argument("--seed", type=int, default=0, help="for the sample [default: 0]")


def run(args: Namespace) -> None:
    import_torch("dgl_infomax.visualization.plots")
    from dgl_infomax.utils.filesystem import resolve_user_path
    from dgl_infomax.visualization.plots import plot

    names = ("coordinates", "overwrite", "max_nodes", "type", "labels", *LABEL_OPTIONS, "device", "seed")
    path = plot(args.run, args.out, progress=args.progress, **{name: getattr(args, name) for name in names})
    written = {"path": str(path)} | (
        {"coordinates": str(resolve_user_path(args.coordinates))} if args.coordinates else {}
    )
    print_result(args, written, f"Wrote {' and '.join(written.values())}")
