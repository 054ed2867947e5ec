"""The losses of DGI (Veličković et al., ICLR 2019) and SUGRL (Mo et al., AAAI 2022), in the papers' notation."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.ops.dense import compute_row_dots
from dgl_infomax.ops.distances import compute_distances
from dgl_infomax.ops.pointwise import upcast_to_float32


class DGILoss(nn.Module):
    """The summary, the discriminator and the loss of Deep Graph Infomax, for embeddings with `dim` columns."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        # Glorot for a bilinear map, whose fan-in is dim². A matrix's larger scale costs CiteSeer 2 points.
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, dim, dim)).squeeze(0))

    def forward(self, real: Tensor, corrupted: Tensor | Callable[[], Tensor]) -> Tensor:
        """Return the loss of the (N, dim) `real` embeddings H and the (M, dim) `corrupted` embeddings H̃.

        If `corrupted` is a function that computes H̃, the backward pass frees H̃ before it allocates H's gradient.
        """
        # The summary: s = σ(mean of H).
        summary = torch.sigmoid(real.sum(0).to(self.weight.dtype) / len(real))
        # The discriminator: D(h, s) = σ(hᵀWs).
        direction = self.weight @ summary
        real_logits = compute_row_dots(real, direction)
        corrupted_logits = compute_row_dots(corrupted() if callable(corrupted) else corrupted, direction)
        # The loss: −(Σ log D(h, s) + Σ log(1 − D(h̃, s))) / (N + M), where 1 − σ(z) = σ(−z).
        return -F.logsigmoid(upcast_to_float32(torch.cat([real_logits, -corrupted_logits]))).mean()


class SUGRLLoss(nn.Module):
    """SUGRL's multiplet loss, ω₁L_S + ω₂L_N + ω_U L_U. A weight of 0 drops its term.

    As in the reference implementation, L_S and L_N are summed over the negatives and L_U is averaged over them.
    All three are means over the nodes. With `inplace`, the positives are overwritten.
    """

    def __init__(
        self,
        alpha: float = 0.8,
        beta: float = 0.4,
        structural_weight: float = 1.0,
        neighbor_weight: float = 1.0,
        upper_weight: float = 1.0,
        distance: str = "euclidean",
        *,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        if distance not in ("euclidean", "squared"):
            raise ValueError(f"distance must be 'euclidean' or 'squared', got {distance!r}.")
        self.alpha, self.beta, self.power = alpha, beta, 2 if distance == "squared" else 1
        self.structural_weight, self.neighbor_weight = structural_weight, neighbor_weight
        self.upper_weight, self.inplace = upper_weight, inplace

    def forward(self, anchors: Tensor, structural: Tensor, neighbor: Tensor, permutations: Tensor) -> Tensor:
        """Return the scalar loss.

        Args:
            anchors: (N, dim) anchor embeddings h.
            structural: (N, dim) structural positives h⁺.
            neighbor: (N, dim) neighbor positives h̃⁺.
            permutations: (k, N) permutations of the anchors, which give the negatives h⁻.
        """
        anchors, *positives = map(upcast_to_float32, (anchors, structural, neighbor))
        distances = compute_distances(anchors, permutations, *positives, overwrite=self.inplace) ** self.power
        to_structural, to_neighbor, to_negatives = distances.tensor_split([1, 2])
        # L_S = max(0, d(h, h⁺) − d(h, h⁻) + α)
        structural_loss = (to_structural - to_negatives + self.alpha).relu().sum(0)
        # L_N = max(0, d(h, h̃⁺) − d(h, h⁻) + α)
        neighbor_loss = (to_neighbor - to_negatives + self.alpha).relu().sum(0)
        # L_U = max(0, d(h, h⁻) − d(h, h⁺) − α − β), with no gradient through d(h, h⁺)
        upper_loss = (to_negatives - to_structural.detach() - self.alpha - self.beta).relu().mean(0)
        return (
            self.structural_weight * structural_loss
            + self.neighbor_weight * neighbor_loss
            + self.upper_weight * upper_loss
        ).mean()
