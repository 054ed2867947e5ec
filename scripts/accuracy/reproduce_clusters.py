"""`cluster` on the default method's embeddings, beside plain k-means and Leiden, as Markdown tables."""

import argparse
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas
from graspologic_native import leiden_csr
from real_graphs import NAMES, load_graph
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize
from tables import Result, add_run_arguments, run_seeds

import dgl_infomax as di
from dgl_infomax.clustering.communities import Subgraph, compute_modularity
from dgl_infomax.data.splits import sample_split
from dgl_infomax.experiments.engine import Experiment
from dgl_infomax.experiments.tables import format_markdown_table

PLAIN, GIVEN, AUTOMATIC, NO_GRAPH, LEIDEN = (
    "Plain k-means",
    "--clusters K",
    "No K",
    "--no-graph",
    "Plain Leiden",
)
GRAPHS = ["cora", "citeseer", "amazon-photo", "coauthor-cs", "blogcatalog", "twitch-ENGB", "tolokers"]
DEFAULT, DGI = "default", "dgi"
# The title, the key, the scale, the digits and the columns of each table.
TABLES = [
    ("NMI in percent", "nmi", 100, 1, [PLAIN, GIVEN, AUTOMATIC, NO_GRAPH, LEIDEN]),
    ("Modularity", "modularity", 1, 3, [GIVEN, AUTOMATIC, NO_GRAPH, LEIDEN]),
    ("Number of clusters", "count", 1, 0, [GIVEN, AUTOMATIC, NO_GRAPH, LEIDEN]),
]


@lru_cache(1)
def load_experiment(graph: str, data_directory: Path) -> Experiment:
    return Experiment(load_graph(graph, data_directory))


def measure_case(args: argparse.Namespace, case: tuple[str, str], seed: int) -> Result:
    graph, method = case
    experiment = load_experiment(graph, args.data_dir)
    data, settings = experiment.data, {"seed": seed, "device": args.device, "progress": False}
    assert data.labels is not None
    h = experiment.fit_embed(di.DGI(epochs=300, **settings) if method == DGI else di.Infomax(**settings))
    labels = data.labels.numpy()
    rows = np.flatnonzero(labels >= 0)
    class_count = len(np.unique(labels[rows]))
    if args.nodes != "all":
        rows = getattr(data.split or sample_split(data.labels, 0.1, 0.1), args.nodes).numpy()
    indptr, indices = data.csc.indptr.numpy(), data.csc.indices.numpy()
    _, by_node = leiden_csr(
        indptr, indices.astype(np.int32), np.ones(len(indices)), len(h), iterations=4, seed=seed
    )
    cluster = partial(di.cluster, h, seed=seed, progress=False)
    results = {
        PLAIN: KMeans(class_count, n_init=10, random_state=seed).fit_predict(normalize(h.cpu().numpy())),
        GIVEN: cluster(class_count)["cluster"].to_numpy(),
        AUTOMATIC: cluster(graph=data)["cluster"].to_numpy(),
        NO_GRAPH: cluster()["cluster"].to_numpy(),
        LEIDEN: pandas.Series(by_node).sort_index().to_numpy(),
    }
    return {
        name: {
            "nmi": normalized_mutual_info_score(labels[rows], assignments[rows]),
            "modularity": compute_modularity(Subgraph(indptr, indices, None, np.arange(len(h))), assignments),
            "count": len(np.unique(assignments)),
        }
        for name, assignments in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, conflict_handler="resolve")
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=NAMES, default=GRAPHS)
    parser.add_argument(
        "--methods", nargs="+", choices=[DEFAULT, DGI], default=[DEFAULT], help="of the embeddings"
    )
    parser.add_argument("--seeds", type=int, default=3)
    add_run_arguments(parser)
    parser.add_argument(
        "--nodes", choices=["all", "test", "valid"], default="all", help="the nodes that NMI reads"
    )
    args = parser.parse_args()

    cases = [(graph, method) for graph in args.graphs for method in args.methods]
    results = run_seeds(partial(measure_case, args), cases, args.seeds, args.jobs, args.out)
    print(f"{args.seeds} seed(s) of the embeddings and of the clustering. NMI is on {args.nodes} nodes.")
    for title, key, scale, digits, columns in TABLES:
        lines = [
            [", ".join(case), *(runs.format(column, key, scale=scale, digits=digits) for column in columns)]
            for case, runs in results.items()
        ]
        print(f"\n{title}\n\n{format_markdown_table([['', *columns], *lines])}")


if __name__ == "__main__":
    main()
