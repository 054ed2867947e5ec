"""Seeded random splits, for sources that define none."""

import numpy as np
import torch

from dgl_infomax.data.dataset import Split, has_label


def sample_split(labels: torch.Tensor, train: float = 0.1, valid: float = 0.1, seed: int = 0) -> Split:
    """Split the labeled nodes into the fractions `train` and `valid`, and the remainder for testing.

    `labels` has the format of `Dataset.labels`. Classes are stratified, and each gets a training node.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(has_label(labels).numpy()))
    classes = np.zeros(len(rows), np.int64) if labels.is_floating_point() else labels.numpy()[rows]
    rows = rows[classes.argsort(kind="stable")]
    sizes = np.unique(classes, return_counts=True)[1]
    ranks = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    train_counts = np.maximum(np.rint(train * sizes), 1)
    # A class of three or more nodes gets at least one validation node.
    valid_counts = np.maximum(np.rint(valid * sizes), (sizes > 2) & (valid > 0))
    parts = sum(ranks >= np.repeat(stops, sizes) for stops in (train_counts, train_counts + valid_counts))
    name = "/".join(f"{100 * fraction:.3g}" for fraction in (train, valid, 1 - train - valid) if fraction)
    return create_split(f"random {name}", *(np.sort(rows[parts == index]) for index in range(3)))


def create_split(name: str, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> Split:
    """Create a `Split` from the row indices `train`, `valid` and `test`."""
    return Split(name, *(torch.from_numpy(rows.astype(np.int64)) for rows in (train, valid, test)))
