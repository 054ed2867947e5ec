"""Convert a source once into the memory-mapped store."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dgl_infomax.cli.common import add_source_arguments, get_source_options, import_torch, print_result


def add_arguments(parser: ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="STORE", help="the output directory")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier store")


def run(args: Namespace) -> None:
    import_torch()
    from dgl_infomax.data.store import read_store_metadata
    from dgl_infomax.io.load import prepare
    from dgl_infomax.utils.filesystem import resolve_user_path

    schema = prepare(args.source, args.out, overwrite=args.overwrite, **get_source_options(args)).schema
    metadata = read_store_metadata(resolve_user_path(args.out))
    keys = ("name", "nodes", "edges", "directed", "features", "split", "schema")
    summary = {key: metadata[key] for key in keys}
    summary["edges"] //= 1 if summary["directed"] else 2
    direction = "directed" if summary["directed"] else "undirected"
    text = "{name}: {nodes:,} nodes, {edges:,} {} edges, {features:,} features".format(direction, **summary)
    text += f"; {schema}" if schema else ""
    text += metadata["ends"] and f"; {metadata['ends']}"
    print_result(args, {"store": str(args.out), **summary}, f"{text}\nstored in {args.out}")
