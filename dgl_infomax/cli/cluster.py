"""Write each node's cluster, and report the modularity. It needs no labels."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from dgl_infomax.cli.common import print_result

_SHOWN_SIZES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    parser.add_argument(
        "--clusters",
        type=int,
        metavar="K",
        help="the number of clusters for k-means [default: Leiden finds the graph's communities]",
    )
    parser.add_argument(
        "--graph",
        action=BooleanOptionalAction,
        default=True,
        help="read the run's graph, for Leiden and the modularity [default: yes]",
    )
    parser.add_argument("--type", metavar="TYPE", help="cluster only the nodes of this type")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a .parquet, .csv or .tsv table"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--seed", type=int, default=0, help="for the samples, k-means and Leiden [default: 0]"
    )


def run(args: Namespace) -> None:
    from dgl_infomax.clustering.nodes import cluster

    frame = cluster(
        args.run,
        args.clusters,
        graph=args.graph,
        type=args.type,
        out=args.out,
        overwrite=args.overwrite,
        seed=args.seed,
        progress=args.progress,
    )
    sizes = frame["cluster"].value_counts().tolist()
    listed = " ".join(f"{size:,}" for size in sizes[:_SHOWN_SIZES]) + " ..." * (len(sizes) > _SHOWN_SIZES)
    data = {"path": str(args.out), "nodes": len(frame), "clusters": len(sizes), "sizes": sizes} | frame.attrs
    modularity = "not available" if data["modularity"] is None else f"{data['modularity']:.3f}"
    summary = f"Wrote {len(frame):,} nodes in {len(sizes):,} clusters to {args.out}"
    print_result(
        args, data, f"{summary}\nsizes: {listed}\nalgorithm: {data['algorithm']}\nmodularity: {modularity}"
    )
