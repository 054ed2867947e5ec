"""Adam on torch's fused kernel. `torch.optim.Adam` would first import the compiler, which takes seconds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.parameters = [p for p in parameters if p.requires_grad]
        self.lr, self.weight_decay = lr, weight_decay
        # For each parameter: the first and second moments, and the step count.
        self.state = [
            [torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device)]
            for p in self.parameters
        ]
        # A CUDA graph reads the learning rate from device memory.
        self._device_lr = next(
            (torch.tensor(lr, device=p.device) for p in self.parameters if p.is_cuda), None
        )

    def set_lr(self, lr: float) -> None:
        if self._device_lr is not None and lr != self.lr:
            self._device_lr.fill_(lr)
        self.lr = lr

    @torch.no_grad()
    def step(self) -> None:
        rows = [
            (p, p.grad, *state)
            for p, state in zip(self.parameters, self.state, strict=True)
            if p.grad is not None
        ]
        parameters, grads, means, squares, steps = map(list, zip(*rows, strict=True))
        adam(
            *(parameters, grads, means, squares, [], steps),
            fused=True,
            lr=self.lr if self._device_lr is None else self._device_lr,
            weight_decay=self.weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def load_state(self, saved_state: list[list[Tensor]]) -> None:
        for tensors, saved_tensors in zip(self.state, saved_state, strict=True):
            for tensor, saved_tensor in zip(tensors, saved_tensors, strict=True):
                tensor.copy_(saved_tensor)
