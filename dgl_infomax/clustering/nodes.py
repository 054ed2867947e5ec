"""`cluster`: from embeddings and their graph to a table of clusters."""

import logging
from typing import Any

import numpy as np
import pandas
import pyarrow as pa

from dgl_infomax.clustering.communities import Subgraph, compute_modularity, find_communities
from dgl_infomax.clustering.kmeans import cluster_rows
from dgl_infomax.data.frames import align_frame, build_node_index
from dgl_infomax.errors import InputError, Message, Option
from dgl_infomax.runs.embeddings import Embeddings, as_embeddings
from dgl_infomax.runs.run import Run
from dgl_infomax.runs.tables import validate_table_path, write_table
from dgl_infomax.utils.filesystem import PathLike

log = logging.getLogger(__name__)

MAX_CLUSTERS = 10_000


def cluster(
    run: Any,
    clusters: int | None = None,
    *,
    graph: Any = True,
    type: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> pandas.DataFrame:
    """Cluster the nodes, and compute the modularity of the result.

    Args:
        run: A `Run` or its directory, a DataFrame indexed by id, or an (N, D) matrix.
        clusters: The number of clusters, which k-means then finds in the embeddings. By default, Leiden finds the
            communities of `graph`. Without a graph, the silhouette selects the number for k-means.
        graph: True for the graph of a run, False for none, or a `Dataset`, whose nodes are matched by id.
        type: The only node type to cluster. By default, all types share the clusters.
        out: A table to write as well, in a format of `export`.
        overwrite: Whether an existing `out` may be replaced.
        seed: For the samples, the initial centers and Leiden.
        progress: Whether to report progress on stderr.

    Returns:
        The column `cluster`, numbered from 0 by decreasing size. The index is of id, or of type and id.
        `attrs["algorithm"]` is "k-means" or "leiden". `attrs["modularity"]` is computed on the edges between the
        clustered nodes, and is None if there are none or if there is no graph.
    """
    embeddings = as_embeddings(run)
    span = embeddings.schema.get_row_range(type)
    rows, limit = np.arange(span.start, span.stop), min(len(span), MAX_CLUSTERS)
    if clusters is not None and (not isinstance(clusters, int | np.integer) or not 1 <= clusters <= limit):
        raise InputError(f"{Option('clusters')} must be an integer from 1 to {limit:,}, got {clusters!r}.")
    path = None if out is None else validate_table_path(out, overwrite=overwrite, sources=embeddings.sources)
    subgraph = _load_subgraph(embeddings, graph, rows, progress)
    assignments, algorithm = None, "leiden"
    if subgraph and clusters is None:
        assignments = find_communities(embeddings.h, rows, subgraph, seed, progress)
    if assignments is None:
        assignments, algorithm = cluster_rows(embeddings.h, rows, clusters, seed, progress), "k-means"
    assignments = np.argsort(np.argsort(-np.bincount(assignments), kind="stable"))[assignments]
    if clusters and (cluster_count := assignments.max() + 1) < clusters:
        log.warning(
            "found %d of %d clusters: too few embeddings differ in direction", cluster_count, clusters
        )
    index = embeddings.build_node_index()[span.start : span.stop]
    frame = pandas.DataFrame(
        {"cluster": assignments}, (index.get_level_values("id") if type else index).copy(deep=True)
    )
    if path:
        write_table(
            path, [pa.Table.from_pandas(frame.reset_index()).replace_schema_metadata()], overwrite=overwrite
        )
    modularity = subgraph and compute_modularity(subgraph, assignments, progress)
    frame.attrs = {"algorithm": algorithm, "modularity": modularity}
    return frame


def _load_subgraph(embeddings: Embeddings, graph: Any, rows: np.ndarray, progress: bool) -> Subgraph | None:
    """Return the edges between `rows` of `embeddings`, for the keyword `graph` of `cluster`."""
    if isinstance(graph, bool | np.bool_ | None):
        return _load_run_subgraph(embeddings.run, rows, progress) if graph and embeddings.run else None
    from dgl_infomax.data.dataset import Dataset

    if not isinstance(graph, Dataset):
        raise InputError(
            f"{Option('graph')} must be True, False or a Dataset, got a {type(graph).__name__}. "
            "Convert it with dgl_infomax.load."
        )
    if not (embeddings.ids_are_indices and len(embeddings.h) == len(graph.node_ids)):
        nodes = pandas.Series(range(len(graph.node_ids)), build_node_index(graph.node_ids, graph.schema))
        rows = align_frame(nodes, embeddings.build_node_index(), "nodes of the Dataset").to_numpy()[rows]
    return _induce_subgraph(graph.csc, rows)


def _load_run_subgraph(run: Run, rows: np.ndarray, progress: bool) -> Subgraph | None:
    """Return the edges that `run` embedded between its `rows`, or warn and return None if they are unavailable."""
    settings = run.report.get("settings", {})
    # The stored edges have no weights and no directions.
    if not (settings.get("weighted") or settings.get("directed")) and run.edges:
        return Subgraph(run.edges.offsets, run.edges.indices, None, rows)
    from dgl_infomax.models.run_source import RunSource

    try:
        source = RunSource.from_run(run, progress=progress)
    except InputError as error:
        log.warning(Message(f"Clustering by the embeddings alone, without modularity. {error.text}"))
        return None
    return _induce_subgraph(source.inputs.csc, rows if source.rows is None else source.rows.numpy()[rows])


def _induce_subgraph(csc: Any, nodes: np.ndarray) -> Subgraph:
    weights = None if csc.weights is None else csc.weights.numpy()
    return Subgraph(csc.indptr.numpy(), csc.indices.numpy(), weights, nodes)
