"""The nearest neighbors of many nodes as a table, which `dgl-infomax neighbors --out` writes."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import signature
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas
import pyarrow as pa

from dgl_infomax.data.node_ids import select_rows
from dgl_infomax.errors import InputError, Message, Option
from dgl_infomax.runs.embeddings import Embeddings, as_embeddings
from dgl_infomax.runs.tables import validate_table_path, write_table
from dgl_infomax.search import exact
from dgl_infomax.search.nearest import (
    build_search_filter,
    clamp_result_count,
    load_seen_edges,
    select_backend_for_work,
    select_predictor,
)
from dgl_infomax.utils.filesystem import PathLike, require_space, resolve_user_path
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

SEARCH_MODES = ("auto", "exact", "approximate")
MAX_EXACT_WORK = 2e14  # queries × keys × columns, on a CPU: about a quarter of an hour on two cores
MIN_INDEXED_NODES = 1_000  # and 100 times k; below that, an index has nothing to skip


def neighbor_table(
    run: Any,
    k: int = 10,
    *,
    nodes: Iterable[Any] | PathLike | None = None,
    rows: Any = None,
    nodes_header: str | None = None,
    type: str | None = None,
    among: str | None = None,
    unseen: Any = False,
    rank_by: Any = None,
    search: str = "auto",
    device: str = "auto",
    progress: bool = True,
) -> pandas.DataFrame:
    """Find the `k` nearest neighbors of many nodes. The keywords that are not listed are as in `neighbors`.

    Args:
        nodes: The ids of the query nodes, or a file that lists them. By default, every node is a query.
        rows: The row indices of the query nodes, instead of `nodes`.
        nodes_header: "yes" or "no": whether the file `nodes` has a header.
        search: "exact", "approximate", or "auto", which is exact on a GPU, and on a CPU unless that would be slow.
            It applies only to ranking by similarity.
        device: Where exact search runs. "auto" selects a GPU if there is one and the search is long enough to gain.
        progress: Whether to report progress on stderr.

    Returns:
        The columns `id`, `rank` (from 1), `neighbor` and `score`, after a column `type` if the graph has several node
        types and `type` is None. Its `attrs` hold the `search` that was used and its measured `recall`,
        which is None for "predictor".
    """
    summary, chunks = _start_search(as_embeddings(run), SimpleNamespace(**locals()))
    frame = pa.concat_tables(chunks).to_pandas()
    frame.attrs = summary
    return frame


def export_neighbors(
    run: Any, path: PathLike, k: int = 10, *, overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """Write `neighbor_table(run, k, **options)` to `path`, in bounded memory.

    Args:
        path: A `.parquet`, `.csv` or `.tsv` file.
        overwrite: Whether an existing file may be replaced. A source of the run never is.

    Returns:
        The table's `attrs`, and its `path`.
    """
    embeddings, nodes = as_embeddings(run), options.get("nodes")
    nodes_file = nodes if isinstance(nodes, str | os.PathLike) else None
    path = validate_table_path(path, overwrite=overwrite, sources=[embeddings.sources, nodes_file])
    arguments = signature(neighbor_table).bind(run, k, **options)
    arguments.apply_defaults()
    summary, chunks = _start_search(embeddings, SimpleNamespace(**arguments.arguments))
    require_space(path.parent, 6 * summary["top"] * summary["nodes"], path.name)
    write_table(path, chunks, overwrite=overwrite)
    return {"path": str(path), **summary}


def _start_search(embeddings: Embeddings, args: SimpleNamespace) -> tuple[dict[str, Any], Iterator[pa.Table]]:
    """Validate `args`, those of `neighbor_table`, and return a summary and lazy chunks, which complete the summary."""
    if args.search not in SEARCH_MODES:
        raise InputError(f"{Option('search')} must be one of {', '.join(SEARCH_MODES)}, got {args.search!r}.")
    schema, k, device, progress = embeddings.schema, args.k, args.device, args.progress
    all_types = schema.nonempty_types if args.type is None and schema.has_node_types else []
    if len(all_types) > 1 and args.nodes is not None:
        raise InputError(
            f"Each node type has its own ids. Specify {Option('type')} as one of: {', '.join(all_types)}."
        )
    queries = _select_queries(
        embeddings, args.nodes, args.rows, args.nodes_header, [*all_types] or [args.type]
    )
    seen = load_seen_edges(embeddings, args.unseen)
    filters = {name: build_search_filter(embeddings, name, args.among, seen) for name in queries}
    predictors = {
        name: select_predictor(embeddings, args.unseen, args.rank_by, (name, args.among), device, progress)
        for name in queries
    }
    summary: dict[str, Any] = {
        "nodes": sum(map(len, queries.values())),
        "top": max(clamp_result_count(k, search_filter) for search_filter in filters.values()),
        "search": "exact",
        "recall": 1.0,
    }

    def iter_chunks() -> Iterator[pa.Table]:
        for name, search_filter in filters.items():
            count = clamp_result_count(k, search_filter)
            run_search: Callable[[exact.ProgressCallback], Iterator[exact.SearchResult]]
            if predictor := predictors[name]:
                search_filter = search_filter._replace(cosine=False)
                run_search, recall = partial(_rerank, predictor, queries[name], count, search_filter), None
            else:
                run_search, recall = _select_search(
                    embeddings.h, queries[name], count, search_filter, args.search, progress, device
                )
            if recall is not None:
                summary.update(search="approximate", recall=min(recall, summary["recall"]))
            with _report_progress("searching", progress) as advance:
                for table in _iter_tables(embeddings, search_filter, run_search(advance)):
                    yield table.add_column(0, "type", pa.repeat(name, len(table))) if all_types else table
        if any(predictors.values()):
            summary.update(search="predictor", recall=None)

    return summary, iter_chunks()


def _rerank(
    predictor: Any,
    queries: np.ndarray,
    k: int,
    search_filter: exact.SearchFilter,
    progress: exact.ProgressCallback,
) -> Iterator[exact.SearchResult]:
    for result in predictor.search(queries, k, search_filter):
        yield result
        progress(len(result.queries) / len(queries))


def _select_search(
    h: np.ndarray,
    queries: np.ndarray,
    k: int,
    search_filter: exact.SearchFilter,
    mode: str,
    progress: bool,
    device: str,
) -> tuple[Callable[[exact.ProgressCallback], Iterator[exact.SearchResult]], float | None]:
    """Return a function that searches, and its measured recall if it is approximate."""
    work = len(queries) * len(search_filter.among) * h.shape[1]
    backend = select_backend_for_work(device, work)
    slow = work > MAX_EXACT_WORK and not backend.use_float16
    indexable = len(search_filter.among) >= max(MIN_INDEXED_NODES, 100 * k)
    use_index = indexable and (mode == "approximate" or (mode == "auto" and slow))
    if use_index and sys.platform != "linux" and "torch" in sys.modules:
        # Each of the two wheels bundles an OpenMP runtime there, and a process that initializes both aborts.
        log.warning("Faiss cannot share a process with torch on this platform, so the search is exact.")
    elif use_index:
        from dgl_infomax.search.approximate import ApproximateIndex

        with _report_progress("indexing", progress) as advance:
            index = ApproximateIndex(h, k, search_filter, advance)
        with _report_progress("tuning", progress) as advance:
            recall = index.tune(queries, advance)
        if recall is not None:
            hint = f"For exact results, specify {Option('search', 'exact')}."
            log.warning(Message(f"The search is approximate, with a recall of {recall:.3f}. {hint}"))
            return partial(index.search, queries), recall
        log.warning("No faster index reaches the target recall on these embeddings, so the search is exact.")
    return partial(exact.search, h, queries, k, search_filter, backend=backend), None


def _select_queries(
    embeddings: Embeddings, nodes: Any, rows: Any, header: str | None, node_types: list[str | None]
) -> dict[str | None, np.ndarray]:
    """Return the query rows of each of `node_types` that has any, without duplicates."""
    ranges = {name: embeddings.schema.get_row_range(name) for name in node_types}
    if nodes is None and rows is None:
        return {name: np.arange(span.start, span.stop) for name, span in ranges.items()}
    if rows is not None:
        rows = select_rows(embeddings.ids, embeddings.schema, nodes, rows)
    elif isinstance(nodes, str | os.PathLike):
        from dgl_infomax.io.selections import read_nodes

        (span,) = ranges.values()
        rows = span.start + read_nodes(
            resolve_user_path(nodes), embeddings.ids[span.start : span.stop], header
        )
    else:
        rows = embeddings.find_rows(nodes, node_types[0])
    if not len(rows):
        raise InputError(f"{Option('nodes')} is empty; expected at least one id.")
    rows = pandas.unique(rows)
    queries = {name: rows[(rows >= span.start) & (rows < span.stop)] for name, span in ranges.items()}
    if sum(map(len, queries.values())) < len(rows):
        span = ranges[node_types[0]]
        raise InputError(
            f"{Option('rows')} of type {node_types[0]!r} must be from {span.start} to {span[-1]}."
        )
    return {name: selected for name, selected in queries.items() if len(selected)}


def _iter_tables(
    embeddings: Embeddings, search_filter: exact.SearchFilter, results: Iterable[exact.SearchResult]
) -> Iterator[pa.Table]:
    ids, invalid_count = pa.array(embeddings.ids), 0
    for rows, neighbors, scores in results:
        valid = exact.compute_inverse_norms(embeddings.h[rows]) > 0
        invalid_count += int(np.count_nonzero(~valid))
        queries, ranks = np.nonzero((scores > -np.inf) & valid[:, None])
        yield pa.table(
            {
                "id": ids.take(rows[queries]),
                "rank": ranks + 1,
                "neighbor": ids.take(neighbors[queries, ranks]),
                "score": search_filter.clip_scores(scores[queries, ranks]),
            }
        )
    if invalid_count:
        log.warning(
            "%s node(s) have no neighbors: their embeddings are zero or not finite.", f"{invalid_count:,}"
        )


@contextmanager
def _report_progress(description: str, enabled: bool) -> Iterator[exact.ProgressCallback]:
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with create_progress_bar(
        enabled=enabled, desc=description, total=1 + 1e-6, bar_format=layout, delay=2
    ) as bar:
        yield bar.update
