"""The argument of the callback that `fit` calls after each training step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from dgl_infomax.errors import InputError, Option


@dataclass(frozen=True)
class Progress:
    """The state of training after a step. During the callback, `model` can embed and save like a trained model."""

    step: int  # the number of completed steps
    steps: int  # the total number of steps; it drops to `step` when `patience` ends the training
    loss: float  # of this step
    model: Any
    _embed: Callable[..., Tensor] = field(repr=False)

    def embed(self, nodes: Any = None, *, rows: Any = None) -> Tensor:
        """Embed the training graph with the current weights. Unlike `model.embed`, it repeats no preprocessing.

        Args:
            nodes: (n,) node ids, as for `model.embed`. The default is all nodes.
            rows: (n,) row indices, in place of `nodes`.

        Returns:
            (n, dim) float32 embeddings on the CPU.
        """
        return self._embed(nodes=nodes, rows=rows)


type Callback = Callable[[Progress], object]  # returns True to stop training


def validate_callback(callback: Any) -> None:
    if not (callback is None or callable(callback)):
        raise InputError(f"{Option('callback')} must be a function that takes a Progress, got {callback!r}.")


def is_stop_request(result: object) -> bool:
    """Return whether a callback's `result` is True. A logger's incidental result, such as a count, is not."""
    return (result.tolist() if isinstance(result, Tensor | np.bool_) else result) is True
