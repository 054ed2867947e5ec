"""Linear models of the embeddings, and their three solvers."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import LinAlgWarning
from torch import Tensor

from dgl_infomax.errors import InputError
from dgl_infomax.evaluation.logistic import LogisticRegression
from dgl_infomax.evaluation.protocols import AdamLinear, Logistic, Ridge
from dgl_infomax.evaluation.rows import gather_rows, get_chunk_size
from dgl_infomax.training.adam import Adam
from dgl_infomax.utils.device import get_total_memory
from dgl_infomax.utils.tensors import as_scipy

MAX_CLASSES = 5_000
BYTES_PER_WEIGHT = 256  # the solver's history, or the starts of a paper's probe, hold about 60 copies of each

ProgressBar = Callable[[Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True, eq=False)
class LinearModels:
    """S linear models with K outputs each: a logit for each class seen in training, or one predicted value."""

    weight: Tensor  # (D, S, K)
    bias: Tensor  # (S, K)
    classes: Tensor  # (K,) the label that each output stands for
    normalize: bool = False  # whether rows are L2-normalized first

    def __call__(self, x: Tensor) -> Tensor:
        """Return the (n, S, K) outputs for the (n, D) rows `x`."""
        flat = torch.addmm(self.bias.flatten(), x.to(self.weight), self.weight.flatten(1))
        return flat.view(len(x), *self.bias.shape)

    def iter_outputs(self, h: Tensor, rows: Tensor, bar: ProgressBar = iter) -> Iterable[Tensor]:
        """Yield the outputs for `h[rows]`, one chunk at a time."""
        device = self.weight.device
        for chunk in bar(rows.split(get_chunk_size(h, self.bias.numel(), device))):
            yield self(gather_rows(h, chunk, normalize=self.normalize, device=device))

    def select(self, index: int) -> "LinearModels":
        return replace(self, weight=self.weight[:, [index]], bias=self.bias[[index]])

    def average(self) -> "LinearModels":
        return replace(self, weight=self.weight.mean(1, keepdim=True), bias=self.bias.mean(0, keepdim=True))


def fit_logistic(
    h: Tensor, rows: Tensor, labels: Tensor, protocol: Logistic, device: torch.device, bar: ProgressBar
) -> LinearModels:
    """Fit one logistic regression from `h[rows]` to their `labels` for each C in `protocol`."""
    targets, classes = _encode_targets(labels, h.shape[1], device)
    normalize, size = protocol.scaling == "l2", get_chunk_size(h, len(classes), device)
    chunks = [gather_rows(h, chunk, normalize=normalize, device=device) for chunk in rows.split(size)]
    std = torch.ones(h.shape[1], device=device)
    if protocol.scaling == "standardize":  # the bias absorbs the columns' means
        x = torch.cat([chunk.to_dense() for chunk in chunks])
        std = x.std(0, correction=0)
        std[std == 0] = 1
        chunks = list(x.div_(std).split(get_chunk_size(x, len(classes), device)))
    weights, biases = zip(*map(LogisticRegression(chunks, targets).fit, bar(protocol.cs)), strict=True)
    return LinearModels(torch.stack(weights, 1) / std[:, None, None], torch.stack(biases), classes, normalize)


@torch.inference_mode(False)  # this also enables gradients, whatever the caller has set
def fit_adam(
    h: Tensor,
    rows: Tensor,
    labels: Tensor,
    protocol: AdamLinear,
    device: torch.device,
    bar: ProgressBar,
    seed: int,
) -> LinearModels:
    """Fit one linear layer per start of `protocol`. Adam is elementwise, so they train as one batch."""
    targets, classes = _encode_targets(labels, h.shape[1], device)
    size = get_chunk_size(h, protocol.starts * len(classes), device)
    chunks = [gather_rows(h, chunk, device=device) for chunk in rows.split(size)]
    glorot = math.sqrt(6 / (h.shape[1] + len(classes)))
    weight = torch.empty(h.shape[1], protocol.starts, len(classes))
    weight = weight.uniform_(-glorot, glorot, generator=torch.Generator().manual_seed(seed)).to(device)
    bias = torch.zeros(protocol.starts, len(classes), device=device)
    layers = LinearModels(weight.requires_grad_(), bias.requires_grad_(), classes)
    optimizer = Adam([weight, bias], protocol.lr, protocol.decay)
    loss = F.binary_cross_entropy_with_logits if targets.ndim == 2 else F.cross_entropy
    for _ in bar(range(protocol.steps)):
        weight.grad = bias.grad = None
        for x, y in zip(chunks, targets.split(size), strict=True):
            total = loss(layers(x).flatten(0, 1), y.repeat_interleave(protocol.starts, 0), reduction="sum")
            (total / targets.numel()).backward()
        optimizer.step()
    return LinearModels(weight.detach(), bias.detach(), classes)


def fit_ridge(h: Tensor, rows: Tensor, values: Tensor, protocol: Ridge) -> LinearModels:
    """Fit one ridge regression from `h[rows]` to their `values` for each C in `protocol`, in float64 on the CPU."""
    from sklearn import linear_model

    x: Any
    if h.is_sparse_csr:
        x = as_scipy(gather_rows(h, rows)).astype(np.float64)
        variances = x.power(2).mean(0) - x.mean(0) ** 2
    else:
        x, size = torch.empty(len(rows), h.shape[1], dtype=torch.float64), get_chunk_size(h)
        for target, part in zip(x.split(size), rows.split(size), strict=True):
            target.copy_(gather_rows(h, part))
        x, variances = x.numpy(), x[:: len(x) // 10_000 + 1].var(0, correction=0).numpy()
    # The median, so that one column in huge units does not set the penalty for all.
    scale = h.shape[1] * np.median(variances[variances > 0]) if (variances > 0).any() else 1.0
    ridge = linear_model.Ridge(scale / np.array(protocol.cs), copy_X=False, max_iter=200)
    with warnings.catch_warnings(action="ignore", category=LinAlgWarning):  # validation rejects such a fit
        # With one copy of the target per penalty, all penalties share the Gram matrix.
        ridge.fit(x, values.double().numpy()[:, None].repeat(len(protocol.cs), 1))
    weight = torch.from_numpy(ridge.coef_).reshape(len(protocol.cs), -1).T[:, :, None].contiguous()
    return LinearModels(weight, torch.tensor(ridge.intercept_).view(-1, 1), torch.arange(1))


def _encode_targets(labels: Tensor, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the targets for `labels` on `device`, and the (K,) classes that a classifier's outputs stand for.

    The targets are (n,) output indices, or (n, K) indicators if nodes have several labels.
    """
    if labels.ndim == 2:
        classes, targets = torch.arange(labels.shape[1]), labels
    else:
        classes, targets = labels.unique(return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"A probe needs 2 to {MAX_CLASSES:,} classes among the training nodes, got {len(classes):,}. "
            "Check the label column and the split."
        )
    if BYTES_PER_WEIGHT * len(classes) * width > get_total_memory(device):
        raise InputError(
            f"A probe from {width:,} columns to {len(classes):,} classes does not fit in memory. "
            "Merge the rarest classes, or score fewer columns."
        )
    return targets.to(device), classes
