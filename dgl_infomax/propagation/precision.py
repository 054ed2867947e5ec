"""Choosing between float32 and bf16 for an encoder's inference."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.loader.neighbor_loader import build_sampled_batch
from dgl_infomax.nn.encoders import Encoder
from dgl_infomax.ops.rows import FeatureView, Table
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.sampler.torch_sampler import TorchSampler
from dgl_infomax.training.isolation import fork_rng, seed_generators
from dgl_infomax.utils import distributed
from dgl_infomax.utils.device import CPU, resolve_precision

_MIN_BF16_NODES = 2**17  # fewer take a second or two in float32
_TRIAL_SEEDS, _TRIAL_NODES_PER_SEED = 256, 128
# The target is 0.9999 for every row. The trial sees few rows, so it allows half that error.
_MIN_COSINE = 0.99995


def select_inference_dtype(
    precision: str, encoder: Encoder, propagator: Propagator, x: Table, nodes: Tensor | None
) -> torch.dtype:
    """Return bf16 if `precision` is bf16, it is faster here, and it preserves a sampled batch's embeddings."""
    is_native = precision == resolve_precision("auto", propagator.device) == "bf16"
    is_faster = is_native and len(x if nodes is None else nodes) >= _MIN_BF16_NODES
    # Rank 0 decides, in case the machines differ.
    use_bf16 = (
        is_faster
        and not distributed.get_rank()
        and _measure_min_cosine(encoder, propagator, x) >= _MIN_COSINE
    )
    return torch.bfloat16 if distributed.all_gather(use_bf16)[0] else torch.float32


def _measure_min_cosine(encoder: Encoder, propagator: Propagator, x: Table) -> float:
    """Return the lowest cosine between a node's float32 and bf16 embeddings in one sampled batch."""
    hops, adjacency = len(encoder.layers), propagator.adjacency
    sampler = TorchSampler(adjacency, [max(1, int(_TRIAL_NODES_PER_SEED ** (1 / hops)) - 1)] * hops, CPU)
    with fork_rng(CPU):
        seed_generators(0, CPU)
        sample = sampler.sample(sampler.prepare(torch.arange(0, len(x), max(1, len(x) // _TRIAL_SEEDS)), 0))
    batch = build_sampled_batch(
        sample, adjacency.scales, FeatureView(x, torch.float32, propagator.device), None
    )
    exact, rounded = (
        encoder(batch.blocks, replace(batch.x, dtype=dtype)).double()
        for dtype in (torch.float32, torch.bfloat16)
    )
    return float(F.cosine_similarity(exact, rounded, eps=0).where(exact.any(1), 1).min())
