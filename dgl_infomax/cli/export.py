"""Write a run's ids and embeddings as a table, as JSON lines or as word2vec text."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dgl_infomax.cli.common import print_result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    text = "ends in .parquet, .csv, .tsv or .jsonl, or for word2vec text in .txt, .vec, .emb or .w2v"
    parser.add_argument("file", type=Path, metavar="FILE", help=text)
    text = "write one column of vectors, as vector databases take it [default NAME: embedding]"
    parser.add_argument("--vector-column", nargs="?", const="embedding", metavar="NAME", help=text)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run(args: Namespace) -> None:
    from dgl_infomax.runs.exporting import export
    from dgl_infomax.runs.run import Run

    source_run = Run(args.run)
    path = export(
        source_run,
        args.file,
        vector_column=args.vector_column,
        overwrite=args.overwrite,
        progress=args.progress,
    )
    nodes, dim = source_run.embeddings.shape
    print_result(
        args, {"path": str(path), "nodes": nodes, "dim": dim}, f"Wrote {nodes:,} nodes × {dim} to {path}"
    )
