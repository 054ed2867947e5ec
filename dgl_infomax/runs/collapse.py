"""A check, without labels, that the embeddings distinguish nodes."""

import logging

import numpy as np

from dgl_infomax.errors import Message, Option

log = logging.getLogger(__name__)

SAMPLE_ROWS = 1_000
MIN_ROWS = 10  # fewer nodes may be alike by symmetry alone
MIN_VARIANCE = 1e-5  # one minus the mean cosine of two rows
MAX_AXIS_FRACTION = 0.999


def warn_if_collapsed(embeddings: np.ndarray) -> bool:
    """Warn and return True if a sample of the (N, D) `embeddings` lies at one point or on one line."""
    count, dim = embeddings.shape
    if count < MIN_ROWS:
        return False
    rows = np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLE_ROWS), replace=False))
    symptom = _describe_collapse(np.asarray(embeddings[rows], np.float64), dim)
    if symptom:
        hint = f"train with a lower {Option('lr')} or fewer {Option('layers')}"
        log.warning(
            Message(
                f"The embeddings have collapsed: {symptom}. Check that the features differ between nodes; "
                f"if they do, {hint}."
            )
        )
    return symptom is not None


def _describe_collapse(x: np.ndarray, dim: int) -> str | None:
    if not np.isfinite(x).all():
        return "they hold NaN or infinity"
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-300)
    x -= x.mean(0)
    variance = np.square(x).sum() / len(x)
    if variance < MIN_VARIANCE:
        return "all nodes have nearly the same direction"
    # Near rank 1, one step of power iteration finds the axis. Not BLAS, whose idle threads would slow down torch's.
    axis = np.einsum("i,ij->j", np.einsum("ij,j->i", x, x[np.square(x).sum(1).argmax()]), x)
    axis_variance = np.square(np.einsum("ij,j->i", x, axis)).mean() / np.square(axis).sum()
    if dim > 2 and axis_variance > MAX_AXIS_FRACTION * variance:
        return f"they vary along only one of their {dim} dimensions"
    return None
