"""The figure of a run: t-SNE of the raw features and the untrained and trained embeddings, and the loss."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from sklearn.manifold import TSNE

from dgl_infomax.config import Settings
from dgl_infomax.errors import InputError, Message, Option
from dgl_infomax.evaluation.baselines import embed_untrained, gather_raw_features
from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.evaluation.rows import as_embedding_matrix, gather_rows, sample_indices
from dgl_infomax.evaluation.run_evaluation import load_run_labels
from dgl_infomax.models.run_source import RunSource
from dgl_infomax.ops.spectral import compute_principal_axes
from dgl_infomax.runs.run import PLOT, PLOT_CREATOR, Run
from dgl_infomax.runs.tables import add_node_columns, validate_table_path, write_table
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path, validate_output_path, write_atomically
from dgl_infomax.utils.progress import create_progress_bar
from dgl_infomax.visualization.figure import plot_panels

log = logging.getLogger(__name__)

FORMATS = (".png", ".pdf", ".svg")
TRAINED = "Trained"
MAX_NODES = 50_000
COMPONENTS = 50  # t-SNE finds each row's neighbors among this many principal components
# A principal-component initialization needs no early exaggeration, and so only scikit-learn's minimum of iterations.
TSNE_OPTIONS = {"max_iter": 250, "early_exaggeration": 1, "angle": 1}
PERPLEXITY = 20


def plot(
    run: Run | PathLike,
    out: PathLike | None = None,
    *,
    coordinates: PathLike | None = None,
    overwrite: bool = False,
    max_nodes: int = 3_000,
    type: str | None = None,
    labels: PathLike | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    device: str = "auto",
    seed: int = 0,
    progress: bool = True,
    **read_options: str | None,
) -> Path:
    """Plot t-SNE of a run's raw features and untrained and trained embeddings, and its loss.

    The first two panels need the run's source, and are omitted if it is gone. `labels`, `label_column`,
    `id_column`, `device`, `seed`, `progress` and `read_options` are as in `evaluate_run`.

    Args:
        run: A `Run` or its directory.
        out: A `.png`, `.pdf` or `.svg` file. The default is the run's `plot.png`, which is always replaced.
        coordinates: A table to write, with the `id`, `x` and `y` of each point in the trained panel.
        overwrite: Whether other existing files may be replaced.
        max_nodes: A larger run is sampled, labeled nodes first.
        type: The only node type to plot. Without labels, each type otherwise gets a color.

    Returns:
        The absolute path of the figure.
    """
    run = run if isinstance(run, Run) else Run(run)
    default_path, sources = run.path / PLOT, [run.sources, labels]
    if coordinates is not None:
        coordinates = validate_table_path(coordinates, overwrite=overwrite, sources=sources)
    is_default = not default_path.is_symlink() and resolve_user_path(out or default_path) == default_path
    out = validate_output_path(
        out or default_path, overwrite=overwrite or is_default, sources=[sources, coordinates]
    )
    if out.suffix.lower() not in FORMATS:
        raise InputError(f"A figure's path must end in one of {', '.join(FORMATS)}, got {out}.")
    if not 1 <= max_nodes <= MAX_NODES:
        raise InputError(f"{Option('max_nodes')} must be from 1 to {MAX_NODES:,}, got {max_nodes:,}.")
    Settings(device=device, seed=seed)  # validates both
    span = run.graph_schema.get_row_range(type)
    classes = load_run_labels(run, labels, label_column, id_column, type, **read_options)
    rows = _sample_rows(span, classes, max_nodes, seed)
    if classes is None and type is None and run.schema and run.schema.has_node_types:
        classes = Labels(torch.from_numpy(run.schema.get_type_indices()), class_names=list(run.schema.types))
    with write_atomically(out, overwrite=overwrite or is_default) as temporary_path:
        temporary_path.touch()  # fail on an unwritable path before the slow part
        panels = _load_panels(run, rows, device, progress).items()
        bar = create_progress_bar(panels, enabled=progress, desc="t-SNE", unit=" panels", delay=2)
        positions = {title: _compute_tsne(x, seed % 2**32) for title, x in bar}
        figure = plot_panels(
            run,
            positions,
            classes if classes and classes.get_labeled_mask()[rows].any() else None,
            rows,
            type,
        )
        figure.savefig(temporary_path, dpi=150, metadata={"Creator": PLOT_CREATOR})
        if coordinates is not None:
            x, y = positions[TRAINED].T
            write_table(
                coordinates,
                [add_node_columns(pa.table({"x": x, "y": y}), rows.numpy(), run.node_ids, run.schema)],
                overwrite=overwrite,
            )
    return out


def _sample_rows(span: range, labels: Labels | None, limit: int, seed: int) -> torch.Tensor:
    """Sample at most `limit` rows of `span`, in order. Unlabeled rows are used only after all labeled ones."""
    rows = torch.arange(span.start, span.stop)
    if labels is None:
        return sample_indices(rows, limit, seed)
    is_labeled = labels.get_labeled_mask()[rows]
    labeled = sample_indices(rows[is_labeled], limit, seed)
    return torch.cat([labeled, sample_indices(rows[~is_labeled], limit - len(labeled), seed)]).sort().values


def _load_panels(run: Run, rows: torch.Tensor, device: str, progress: bool) -> dict[str, torch.Tensor]:
    """Return the matrix of each panel for `rows`, by title."""
    trained = {TRAINED: gather_rows(as_embedding_matrix(run.embeddings), rows)}
    try:
        source = RunSource.from_run(run, device, progress)
    except InputError as error:
        log.warning(Message(f"Plotting only the trained embeddings. {error.text}"))
        return trained
    nodes = rows if source.rows is None else source.rows[rows]
    raw = {"Raw features": gather_raw_features(source, nodes)} if source.inputs.width else {}
    return raw | {"Untrained encoder": embed_untrained(source, nodes)} | trained


def compute_principal_components(rows: torch.Tensor, seed: int) -> torch.Tensor:
    """Return at least 2 leading principal components of the (n, D) `rows`, L2-normalized as for the default probe."""
    x = gather_rows(rows, torch.arange(len(rows)), normalize=True)
    x = x @ compute_principal_axes(x, COMPONENTS, center=True, seed=seed)[0]
    return F.pad(x - x.mean(0), (0, max(2 - x.shape[1], 0)))


def _compute_tsne(rows: torch.Tensor, seed: int) -> np.ndarray:
    """Return the (n, 2) t-SNE positions of the (n, D) `rows`."""
    x = compute_principal_components(rows, seed)
    if len(x) < 5 or x[:, 0].std() < 1e-5:  # t-SNE would invent structure
        return x[:, :2].round(decimals=4).numpy()
    initial = (x[:, :2] * 1e-4 / x[:, 0].std()).numpy()
    tsne = TSNE(init=initial, perplexity=min(PERPLEXITY, (len(x) - 1) / 3), random_state=seed, **TSNE_OPTIONS)
    return tsne.fit_transform(x.numpy())
