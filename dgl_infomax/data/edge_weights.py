"""Validation, float32 storage and damping of edge weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.errors import InputError, Option

_STORED_RANGE = 1e-18, 1e18  # of the largest weight, so that sums and ratios stay within float32
_SAMPLE_EDGES = 2**18
# Weights need no damping if their effective edge count reaches this fraction of the edges, or this many per node.
_MIN_EFFECTIVE_FRACTION, _MIN_EFFECTIVE_DEGREE = 1 / 3, 8
_MAX_ROOT = 64


def validate_weights(weights: np.ndarray | None) -> None:
    if weights is not None and len(invalid_values := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise InputError(
            f"Edge weights must be finite and not negative, got {invalid_values[0]}. "
            f"Correct them, or omit {Option('weighted', True)}."
        )


def get_storage_scale(max_weight: float) -> float:
    """Return the divisor for stored weights, which is 1 unless `max_weight` is extreme for float32."""
    if max_weight == 0:
        raise InputError(
            f"Expected a positive weight, but all edge weights are zero. Omit {Option('weighted', True)}."
        )
    return 1.0 if _STORED_RANGE[0] < max_weight < _STORED_RANGE[1] else max_weight


def convert_to_float32(weights: np.ndarray, scale: float) -> np.ndarray:
    """Return positive float64 `weights` divided by `scale` as float32, without underflow to zero."""
    return (weights / scale).clip(min=np.finfo(np.float32).tiny).astype(np.float32)


@dataclass(frozen=True)
class Damping:
    """Caps the weights and takes a root of them, so that a few heavy edges do not dominate the aggregation."""

    cap: float
    root: int

    @classmethod
    def from_weights(cls, weights: Tensor, num_nodes: int) -> "Damping | None":
        """Return the weakest damping that gives the (E,) `weights` enough effective edges, or None if none is needed.

        The effective edge count of weights w is (Σw)² / Σw². The per-node threshold exempts a nearly complete graph,
        in which only the weights distinguish neighbors.
        """
        if not len(weights):
            return None
        sample = weights[:: len(weights) // _SAMPLE_EDGES + 1].double()
        cap = 4 * float(sample.quantile(0.999, interpolation="lower"))
        min_fraction = min(_MIN_EFFECTIVE_FRACTION, _MIN_EFFECTIVE_DEGREE * num_nodes / len(weights))
        for root in range(1, _MAX_ROOT + 1):
            damped = sample.clamp(max=cap) ** (1 / root)
            if damped.mean().square() / damped.square().mean() >= min_fraction:
                break
        return cls(cap, root) if root > 1 or weights.max() > cap else None

    def __call__(self, weights: Tensor) -> Tensor:
        return torch.clamp(weights, max=self.cap).pow_(1 / self.root)

    def __str__(self) -> str:
        return f"capped at {self.cap:.3g}" + f" and raised to the power 1/{self.root}" * (self.root > 1)
