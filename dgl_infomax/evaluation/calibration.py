"""Turning a classifier's logits into probabilities and decisions, fitted on validation nodes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_BIAS_ITERATIONS = 20


def fit_calibration(logits: Tensor, targets: Tensor, priors: Tensor | None) -> tuple[float, Tensor]:
    """Return the scale and the (K,) bias that minimize the log loss of `scale * logits + bias`.

    Args:
        logits: (n, K) outputs of the classifier.
        targets: (n,) column indices, or (n, K) indicators.
        priors: (K,) class frequencies, which the bias makes the mean probabilities match (Platt scaling). If None,
            the bias is zero, so that the most probable class does not change (temperature scaling).
    """
    from scipy.optimize import minimize_scalar

    # Without label smoothing, a few nodes that are all classified correctly would make every probability 0 or 1.
    smoothing, logits = 1 / (len(logits) + 1), logits.double()

    def fit_bias(scale: float) -> Tensor:
        if priors is None:
            return logits.new_zeros(logits.shape[1])
        bias = priors.log() - scale * logits.mean(0)
        for _ in range(_BIAS_ITERATIONS):
            bias += priors.log() - (scale * logits + bias).softmax(1).mean(0).clamp(min=1e-300).log()
        return bias

    def compute_loss(log_scale: float) -> float:
        scaled = math.exp(log_scale) * logits + fit_bias(math.exp(log_scale))
        if targets.ndim == 2:
            return float(
                F.binary_cross_entropy_with_logits(scaled, targets * (1 - smoothing) + smoothing / 2)
            )
        return float(F.cross_entropy(scaled, targets, label_smoothing=smoothing))

    bounds = math.log(0.02), math.log(1e3 if priors is None else 1e5)
    scale = math.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.01}).x)
    return scale, fit_bias(scale)


def fit_thresholds(logits: Tensor, priors: Tensor) -> Tensor:
    """Return the (K,) offsets with which each class beats the majority class in a fraction `priors` of the rows.

    For two classes, precision then equals recall on the (n, K) `logits`. Unlike the threshold of the best F1, this
    one is stable when the rows hold only a few members of the rare class.
    """
    margins = (logits - logits[:, priors.argmax(), None]).sort(0, descending=True).values
    counts = (priors * len(logits)).round().long()
    last_above_and_first_below = torch.stack([counts - 1, counts]).clamp(0, len(logits) - 1)
    return -margins.gather(0, last_above_and_first_below).mean(0)
