"""The multilayer perceptron that scores a pair's features, and its training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.link_prediction.examples import Examples
from dgl_infomax.training.adam import Adam
from dgl_infomax.training.isolation import fork_rng, seed_generators
from dgl_infomax.utils.device import CPU

HIDDEN_WIDTH, BATCH_SIZE, LEARNING_RATE = 64, 512, 0.01
EPOCHS, MIN_STEPS, MAX_STEPS = 4, 200, 2_000
PRIOR_PRECISION = 25  # the weight decay is this over the example count, so small graphs get smooth decoders


class Decoder(nn.Module):
    """Maps (n, `width`) pair features to (n,) logits, ignoring further columns. `seed` initializes it."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, seed: int = 0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        with fork_rng(CPU):
            seed_generators(seed, CPU)
            self.linear = nn.Linear(width, 1)
            self.mlp = nn.Sequential(
                nn.Linear(width, HIDDEN_WIDTH),
                nn.SiLU(),
                nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
                nn.SiLU(),
                nn.Linear(HIDDEN_WIDTH, 1),
            )

    def forward(self, features: Tensor) -> Tensor:
        x = (features[:, : len(self.mean)] - self.mean) / self.std
        return (self.linear(x) + self.mlp(x)).squeeze(1)


@torch.enable_grad()
def train_decoder(examples: Examples, seed: int) -> Decoder:
    """Fit a decoder to `examples` by logistic regression, with batches in an order that `seed` determines.

    Subtracting the log sampling rates from the logits corrects for the oversampling of hard negatives
    (Fithian and Hastie, 2014), so one score ranks both random pairs and a node's best candidates.

    Some negatives are edges that the graph lacks, so the observed odds have an upper limit (Elkan and Noto, 2008).
    Only the loss applies that limit, so that the logits still rank the pairs that reach it.
    """
    features, labels, log_rates = examples
    decoder, generator = (
        Decoder(features.shape[1], seed).to(features.device),
        torch.Generator().manual_seed(seed),
    )
    decoder.mean, decoder.std = features.mean(0), features.std(0).clamp(min=0.02)
    offsets = labels.mean().logit(1e-6) + log_rates.mean() - log_rates
    limit = nn.Parameter(features.new_tensor(4.0))
    optimizers = [
        Adam(decoder.mlp.parameters(), LEARNING_RATE, PRIOR_PRECISION / len(labels)),
        Adam([limit, *decoder.linear.parameters()], LEARNING_RATE, 2 / len(labels)),
    ]
    steps = min(max(EPOCHS * len(labels) // BATCH_SIZE, MIN_STEPS), MAX_STEPS)
    for step in range(steps):
        batch = torch.randint(len(labels), (BATCH_SIZE,), generator=generator).to(features.device)
        logits = limit - F.softplus(limit - decoder(features.index_select(0, batch))) + offsets[batch]
        F.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
        for optimizer in optimizers:
            optimizer.set_lr(LEARNING_RATE * min((step + 1) / 20, 1 - step / steps))
            optimizer.step()
        decoder.zero_grad()
        limit.grad = None
    return decoder.requires_grad_(False)
