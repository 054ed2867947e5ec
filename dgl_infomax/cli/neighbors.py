"""List a node's nearest neighbors by embedding, or write those of many nodes to a table."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from dgl_infomax.cli.common import add_file_arguments, print_result
from dgl_infomax.cli.evaluate import add_device_argument, add_ranking_argument
from dgl_infomax.errors import InputError, Option


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    # With nargs="?", argparse would take the id for absent as soon as a flag follows RUN.
    node_id = parser.add_argument(
        "id", metavar="[ID]", help="a node id, as written (put -- before one like -x)"
    )
    node_id.required = False
    parser.add_argument("--all", action="store_true", help="query every node")
    parser.add_argument("--nodes", type=Path, metavar="FILE", help="query the node ids in this file")
    add_file_arguments(parser, ["nodes_header"])
    parser.add_argument(
        "-k", "--top", type=int, default=10, metavar="K", help="results per node [default: 10]"
    )
    parser.add_argument("--type", metavar="TYPE", help="the node type of the queries")
    parser.add_argument("--among", metavar="TYPE", help="the node type of the results [default: the same]")
    parser.add_argument(
        "--unseen", action="store_true", help="suggest new links: exclude each query's neighbors"
    )
    add_ranking_argument(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write a .parquet, .csv or .tsv table")
    parser.add_argument("--overwrite", action="store_true", help="replace that table if it exists")
    parser.add_argument(
        "--search",
        choices=["auto", "exact", "approximate"],
        default="auto",
        help="for a table [default: auto, which is exact unless a CPU would be slow]",
    )
    add_device_argument(parser)


def run(args: Namespace) -> None:
    if (count := (args.id is not None) + args.all + (args.nodes is not None)) != 1:
        raise InputError(f"Expected one of ID, {Option('all')} and {Option('nodes')}, got {count}.")
    if args.id is None and not args.out:
        raise InputError(
            f"The neighbors of many nodes are written to a table. Specify {Option('out', 'FILE')}."
        )
    options = {name: getattr(args, name) for name in ("type", "among", "unseen", "rank_by", "device")}
    (_write_table if args.out else _print_neighbors)(args, options)


def _write_table(args: Namespace, options: dict[str, Any]) -> None:
    from dgl_infomax.search.neighbors import export_neighbors

    nodes = args.nodes if args.id is None else [args.id]
    options |= {name: getattr(args, name) for name in ("nodes_header", "search", "overwrite", "progress")}
    summary = export_neighbors(args.run, args.out, args.top, nodes=nodes, **options)
    modes = {
        "approximate": "approximate, with a measured recall of {recall:.3f}",
        "predictor": "ranked by the link predictor",
    }
    mode = modes.get(summary["search"], "exact")
    print_result(
        args,
        summary,
        ("Wrote the {top:,} nearest to {nodes:,} nodes to {path} (" + mode + ")").format(**summary),
    )


def _print_neighbors(args: Namespace, options: dict[str, Any]) -> None:
    from dgl_infomax.search.nearest import neighbors

    results = neighbors(args.run, args.id, args.top, **options)
    # An id comes from the user's file, and must not send control codes to the terminal.
    lines = [f"{score:7.4f}  {name if str(name).isprintable() else repr(name)}" for name, score in results]
    data = {"id": args.id, "neighbors": [result._asdict() for result in results]}
    is_cosine = not args.among and (not args.unseen or args.rank_by == "similarity")
    print_result(args, data, "\n".join([f"{'cosine' if is_cosine else 'score':>7}  id", *lines]))
