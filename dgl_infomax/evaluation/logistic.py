"""Logistic regression with scikit-learn's objective, solved by preconditioned L-BFGS on any device.

scripts/speed/time_solver.py times it beside scikit-learn's solver and torch's L-BFGS.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

MAX_STEPS = 300
TOLERANCE = 1e-4  # stop when a step can lower the mean loss only by this, relative to a loss above 1
HISTORY = 20
MAX_WHITENED_COLUMNS = (
    1024  # wider inputs are only scaled, since an eigendecomposition would cost more than it saves
)
COVARIANCE_ROWS = 20_000

Objective = Callable[[torch.Tensor], tuple[float, torch.Tensor]]


class LogisticRegression:
    """Minimize the summed log loss plus |W|² / 2C, with an unpenalized bias. Each `fit` warm-starts from the last.

    `chunks` are the (n_i, D) training rows, dense or CSR; dense ones are centered in place.
    `targets` is (n,) with each class from 0 to K - 1, or (n, K) of 0 and 1 if rows have several labels.
    Logits are laid out (K, n), in which a CPU multiplies about twice as fast when K is small.
    """

    def __init__(self, chunks: list[torch.Tensor], targets: torch.Tensor) -> None:
        self.count, self.multilabel = len(targets), targets.ndim == 2
        self.targets = [y.reshape(len(y), -1).T.contiguous() for y in targets.split(list(map(len, chunks)))]
        self.chunks = chunks
        self.sparse = chunks[0].is_sparse_csr
        self.transposed = [x.t().to_sparse_csr() if self.sparse else x.t() for x in chunks]
        sums = [t @ torch.ones(t.shape[1], device=t.device) for t in self.transposed]
        self.mean = torch.stack(sums).sum(0) / self.count
        if not self.sparse:
            for x in chunks:
                x -= self.mean
        self.axes, self.variances = self._compute_principal_axes()
        # (K, D + 1): the weights, then the bias for centered rows, which starts at the classes' frequencies.
        frequency = ((targets.sum(0) if self.multilabel else targets.bincount()) + 0.01) / (self.count + 0.02)
        self.parameters = self.mean.new_zeros(len(frequency), len(self.mean) + 1)
        self.parameters[:, -1] = frequency.logit() if self.multilabel else frequency.log()

    def fit(self, c: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the (D, K) weights and (K,) bias at inverse regularization strength `c`."""
        # Two softmax columns divide the weight that scikit-learn's single column carries alone.
        binary = len(self.parameters) == 2 and not self.multilabel
        decay = (2 if binary else 1) / (c * self.count)
        objective = partial(self._evaluate_objective, decay=decay)
        self.parameters = _minimize(objective, self.parameters, self._build_preconditioner(decay))
        weight = self.parameters[:, :-1]
        return weight.T, self.parameters[:, -1] - weight @ self.mean

    def _compute_logits(self, x: torch.Tensor, parameters: torch.Tensor) -> torch.Tensor:
        weight, bias = parameters[:, :-1], parameters[:, -1:]
        if self.sparse:
            return (x @ weight.T.contiguous()).T + (bias - weight @ self.mean[:, None])
        return (weight @ x.T).add_(bias)

    def _evaluate_objective(self, parameters: torch.Tensor, decay: float) -> tuple[float, torch.Tensor]:
        """Return the mean loss at `parameters` plus the penalty `decay`, and its (K, D + 1) gradient."""
        loss = parameters.new_zeros((), dtype=torch.float64)
        gradient = torch.zeros_like(parameters)
        for x, transposed, y in zip(self.chunks, self.transposed, self.targets, strict=True):
            logits = self._compute_logits(x, parameters)
            # The lower bounds avoid subnormal numbers, which slow down a CPU's products.
            if self.multilabel:
                loss += F.binary_cross_entropy_with_logits(logits, y, reduction="sum")
                error = logits.clamp_(min=-40).sigmoid_().sub_(y)
            else:
                log_probability = logits.log_softmax(0)
                loss -= log_probability.gather(0, y).sum()
                error = log_probability.clamp_(min=-40).exp_().scatter_add_(0, y, -logits.new_ones(y.shape))
            gradient[:, :-1] += (transposed @ error.T.contiguous()).T if self.sparse else error @ x
            gradient[:, -1] += error.sum(1)
        if self.sparse:
            gradient[:, :-1] -= gradient[:, -1].outer(self.mean)
        weight = parameters[:, :-1]
        gradient /= self.count
        gradient[:, :-1] += decay * weight
        return float(loss / self.count + decay / 2 * weight.square().sum()), gradient

    def _sample_chunks(self) -> list[torch.Tensor]:
        return self.chunks[:: max(self.count // COVARIANCE_ROWS, 1)]

    def _compute_principal_axes(self) -> tuple[torch.Tensor | None, torch.Tensor]:
        """Return the (D, D) principal axes, or None for the columns themselves, and the variance along each."""
        chunks = self._sample_chunks()
        count = sum(len(x) for x in chunks)
        total = torch.zeros_like(self.mean)
        if self.sparse:
            for x in chunks:
                total.index_add_(0, x.col_indices(), x.values().square())
            return None, (total / count - self.mean.square()).clamp(min=0)
        if len(self.mean) > MAX_WHITENED_COLUMNS:
            return None, sum((x.square().sum(0) for x in chunks), total) / count
        variances, axes = torch.linalg.eigh(sum((x.T @ x for x in chunks), total).double() / count)
        return axes.float(), variances.float().clamp(min=0)

    def _build_preconditioner(self, decay: float) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return a function that divides a gradient by the rows' covariance times the loss's mean curvature.

        That estimates the Hessian. Embeddings have a few strong axes and classes differ in size, so L-BFGS
        needs many more steps without it.
        """
        chunks, curvature = self._sample_chunks(), torch.zeros_like(self.parameters[:, -1:])
        for x in chunks:
            logits = self._compute_logits(x, self.parameters)
            p = logits.sigmoid() if self.multilabel else logits.softmax(0)
            curvature += (p * (1 - p)).sum(1, keepdim=True)
        curvature = curvature / sum(map(len, chunks)) + 1e-6
        scale = torch.cat([curvature * self.variances + decay, curvature], 1)

        def divide(gradient: torch.Tensor) -> torch.Tensor:
            if self.axes is None:
                return gradient / scale
            rotated = torch.cat([gradient[:, :-1] @ self.axes, gradient[:, -1:]], 1) / scale
            return torch.cat([rotated[:, :-1] @ self.axes.T, rotated[:, -1:]], 1)

        return divide


def _minimize(
    objective: Objective, x: torch.Tensor, precondition: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """Run L-BFGS with backtracking from `x`, for a convex `objective`. torch's and SciPy's lack `precondition`."""
    value, gradient = objective(x)
    history: deque[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = deque(maxlen=HISTORY)
    scale = 1.0
    for _ in range(MAX_STEPS):
        direction = -gradient
        alphas = []
        for step, change, curvature in reversed(history):
            alphas.append(_dot(step, direction) / curvature)
            direction.addcmul_(change, alphas[-1], value=-1)
        direction = scale * precondition(direction)
        for (step, change, curvature), alpha in zip(history, reversed(alphas), strict=True):
            direction.addcmul_(step, alpha - _dot(change, direction) / curvature)
        slope = float(_dot(gradient, direction))
        if -slope <= TOLERANCE * max(value, 1):
            return x + direction
        for step_size in (4.0**-k for k in range(10)):
            step = step_size * direction
            new_value, new_gradient = objective(x + step)
            if new_value <= value + 1e-4 * step_size * slope:
                break
        else:  # float32 can resolve no further descent
            return x
        change = new_gradient - gradient
        curvature = _dot(step, change)
        if curvature > 0:
            history.append((step, change, curvature))
            scale = float(curvature / _dot(change, precondition(change)))
        x, value, gradient = x + step, new_value, new_gradient
    return x


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.flatten() @ b.flatten()
