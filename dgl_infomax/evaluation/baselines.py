"""What embeddings must beat: the raw features, the edges alone, the untrained encoder, and smoothed SVD."""

import logging
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from dgl_infomax.config import DEFAULT_METHOD
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.rows import gather_rows, get_chunk_size, sample_indices
from dgl_infomax.evaluation.score import Score
from dgl_infomax.io.objects import read_graph_data
from dgl_infomax.models.registry import build_model
from dgl_infomax.models.run_source import RunSource
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.ops.spectral import compute_principal_axes
from dgl_infomax.propagation.functional import map_chunks, propagate
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.runs.run import Run
from dgl_infomax.training.isolation import reset_autograd_modes
from dgl_infomax.transforms.positional_encoding import SpectralEncoder
from dgl_infomax.utils.device import CPU, resolve_device
from dgl_infomax.utils.filesystem import create_temporary_directory
from dgl_infomax.utils.tensors import from_scipy

log = logging.getLogger(__name__)

SVD_CHUNKS = 32  # the SVD is fitted to this many chunks of random rows
MAX_SPARSE_DENSITY = 0.05  # below this fraction of nonzero features, the SVD and the probe are faster on CSR


@reset_autograd_modes()
def no_training(
    graph: Any,
    features: Any = None,
    *,
    components: int = 256,
    nodes: Any = None,
    rows: Any = None,
    device: str = "auto",
) -> torch.Tensor:
    """Compute [Z, Â²Z], where Z holds the leading SVD `components` of the centered, L2-normalized features.

    `graph`, `features`, `nodes` (ids) and `rows` (row indices) are as in `embed`.

    Returns:
        An (n, 2 * components) tensor, each half L2-normalized. A large one is memory-mapped.
    """
    if components < 1:
        raise InputError(f"{Option('components')} must be at least 1, got {components}.")
    inputs = read_graph_data(graph, features, directed=False, weighted=False)
    rows = inputs.select_rows(nodes, rows)
    propagator = Propagator(inputs.adjacency, resolve_device(device))
    if not inputs.width:
        inputs = inputs.with_positional_encoding(
            SpectralEncoder.plan_for_graph(inputs.csc, 0).run(inputs, propagator)[1]
        )
    x = _get_features(inputs)
    sample = gather_rows(x, sample_indices(len(x), SVD_CHUNKS * get_chunk_size(x)), normalize=True)
    axes = compute_principal_axes(sample, components, center=True)[0]
    offset, axes = (sample @ axes).mean(0).to(propagator.device), axes.to(propagator.device)

    def project(chunk: FeatureView) -> torch.Tensor:
        norms = chunk.with_values(torch.square).linear(axes.new_ones(len(axes), 1)).sqrt_()
        return chunk.linear(axes).div_(norms.clamp_(min=1e-30)).sub_(offset)

    def concatenate(smoothed: torch.Tensor, self_features: torch.Tensor) -> torch.Tensor:
        return torch.cat([F.normalize(self_features), F.normalize(smoothed)], 1)

    z = propagator.materialize(
        propagator.map_rows(project, propagator.view(inputs.build_feature_matrix(propagator.device)))
    )
    chunks = map_chunks(concatenate, propagate(propagator, z, 2, rows), propagator.view(z, rows))
    return chunks.to_table(CPU, propagator.scratch)


def _get_features(inputs: GraphData) -> torch.Tensor:
    x = inputs.features
    return from_scipy(x.numpy()) if not x.is_sparse_csr and inputs.density < MAX_SPARSE_DENSITY else x


def gather_raw_features(source: RunSource, rows: torch.Tensor | None) -> torch.Tensor:
    """Return the (n, F) features of the nodes `rows`, or of all nodes, as the model of `source` received them."""
    return _get_features(source.inputs) if rows is None else gather_rows(source.inputs.features, rows)


def embed_untrained(source: RunSource, rows: torch.Tensor | None) -> torch.Tensor:
    """Return the (n, D) embeddings of the nodes `rows`, or of all nodes, from the model's initial weights."""
    return _embed_to_temporary_file(source.model.untrained().embed, source.inputs, rows)


def _embed_edges_alone(source: RunSource) -> torch.Tensor:
    log.info("embedding the edges alone, as a baseline")
    settings = {name: getattr(source.model.settings, name) for name in ("seed", "device", "progress")}
    return _embed_to_temporary_file(
        build_model(DEFAULT_METHOD, **settings).fit_embed, source.inputs.csc, source.rows
    )


def _embed_to_temporary_file(
    embed: Callable[..., torch.Tensor], graph: Any, rows: torch.Tensor | None
) -> torch.Tensor:
    """The result is as large as the run's embeddings. Its memory map outlives the file's name."""
    with create_temporary_directory() as directory:
        return embed(graph, rows=rows, out=directory / "embeddings.npy")


def score_baselines(run: Run, score: Callable[..., Score], device: str, progress: bool) -> dict[str, Score]:
    """Apply `score` to each baseline for the rows of `run`, with one baseline in memory at a time."""
    source = RunSource.from_run(run, device, progress)
    scores = {"raw features": score(gather_raw_features(source, source.rows))} if source.inputs.width else {}
    scores["untrained encoder"] = score(embed_untrained(source, source.rows))
    # The papers' probes take a few fixed steps, which underfit normalized rows and so would favor the run.
    if source.inputs.width:
        scores["no training"] = score(
            no_training(source.inputs, rows=source.rows, device=device), probe="default"
        )
    return scores | {"edges alone": score(_embed_edges_alone(source), probe="default")}
