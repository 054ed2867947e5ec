"""A run's link predictor, and its scores for given pairs."""

import hashlib
import json
import logging
from collections.abc import Iterator
from typing import Any

import pandas
import pyarrow as pa

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.frames import is_frame
from dgl_infomax.errors import InputError, Message
from dgl_infomax.io.pairs import read_pairs
from dgl_infomax.link_prediction.predictor import LinkPredictor, PredictorInputs
from dgl_infomax.models.infomax.method import Infomax
from dgl_infomax.models.run_source import RunSource, load_training_edges
from dgl_infomax.runs.run import PREDICTOR_PREFIX, Run
from dgl_infomax.runs.tables import validate_table_path, write_table
from dgl_infomax.transforms.link_split import build_graph
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.filesystem import PathLike
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

CHUNK_PAIRS = 1 << 20


def load_predictor(run: Run | PathLike, *, device: str = "auto", progress: bool = True) -> LinkPredictor:
    """Return the link predictor of a run. The first call fits it, and saves it in the run if that is writable.

    Args:
        run: A `Run` of all nodes, or its directory. If its source cannot be reloaded, the predictor is fitted to
            its stored edges, with embeddings of its own.
        device: auto, cpu, cuda or cuda:N.
        progress: Whether to report progress on stderr.

    Returns:
        The fitted `LinkPredictor`.
    """
    run = run if isinstance(run, Run) else Run(run)
    run.require_all_nodes()
    # The digest in the name keeps a predictor from being applied to a run that has replaced its own.
    stem = PREDICTOR_PREFIX + hashlib.sha256(json.dumps(run.report).encode()).hexdigest()[:16]
    if (path := run.path / f"{stem}.pt").exists():
        inputs = PredictorInputs(load_training_edges(run), run.embeddings, run.node_ids, run.schema)
        return LinkPredictor.load(path, device=device, inputs=inputs)
    try:
        source = RunSource.from_run(run, device, progress)
    except InputError as error:
        if run.edges is None:
            raise
        log.warning(Message(f"The link predictor reads only the edges that the run stores. {error.text}"))
        if (path := run.path / f"{stem}-edges.pt").exists():
            return LinkPredictor.load(path, device=device)
        source = None
    log.info("fitting the link predictor of %s", run.path)
    if source:
        predictor = LinkPredictor(source.model).fit(source.data, embeddings=run.embeddings)
    else:
        graph = build_graph(load_training_edges(run), run.schema)
        predictor = LinkPredictor(Infomax(device=device, progress=progress)).fit(
            Dataset("edges", graph, node_ids=run.node_ids)
        )
    try:
        predictor.save(path, decoder_only=bool(source))
    except InputError as error:
        log.warning(Message(f"The link predictor was not saved, so it will be fitted again: {error.text}"))
    return predictor


def score_links(
    run: Run | PathLike,
    pairs: Any,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    device: str = "auto",
    progress: bool = True,
    **file_options: Any,
) -> pandas.DataFrame | dict[str, Any]:
    """Score pairs of node ids with the link predictor of `run`. `device` and `progress` are as in `load_predictor`.

    Args:
        pairs: A file or a DataFrame, with a source and a target id in each row.
        out: A `.parquet`, `.csv` or `.tsv` file, which is written in chunks.
        overwrite: Whether an existing `out` may be replaced. `pairs` and the run's sources never are.
        **file_options: `source_column`, `target_column`, `header` and `types`, as for `load`.

    Returns:
        The columns `source`, `target` and `score` (a logit), in the order of `pairs`. With `out`, its `path` and
        the number of `pairs`.
    """
    run = run if isinstance(run, Run) else Run(run)
    sources = [run.sources, None if is_frame(pairs) else pairs]
    path = None if out is None else validate_table_path(out, overwrite=overwrite, sources=sources)
    rows = read_pairs(pairs, run.node_ids, run.graph_schema, **file_options)
    predictor, ids = load_predictor(run, device=device, progress=progress), pa.array(run.node_ids)

    def iter_tables() -> Iterator[pa.Table]:
        spans = list(iter_slices(rows.shape[1], CHUNK_PAIRS))
        for span in create_progress_bar(spans, enabled=progress, desc="scoring", delay=2):
            first, second = rows[:, span]
            scores = predictor.score_rows(first, second)
            yield pa.table({"source": ids.take(first), "target": ids.take(second), "score": scores})

    if path is None:
        return pa.concat_tables(iter_tables()).to_pandas()
    write_table(path, iter_tables(), overwrite=overwrite)
    return {"path": str(path), "pairs": rows.shape[1]}
