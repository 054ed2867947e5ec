"""Selecting the Triton kernels where they can run."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor


def find_triton_kernels(x: Tensor) -> ModuleType | None:
    """Return the module `triton_kernels` if it can process `x`. Otherwise callers use torch's operators."""
    return _import_triton_kernels() if x.is_cuda and x.dtype != torch.float64 and x.numel() else None


def align_rows(x: Tensor) -> Tensor:
    """Return the (n, D) `x`, with its rows padded in memory to 8 elements if the Triton kernels will gather them."""
    padding = -x.shape[1] % 8
    return F.pad(x, (0, padding))[:, :-padding] if padding and find_triton_kernels(x) else x


@cache
def _import_triton_kernels() -> ModuleType | None:
    try:
        architecture = import_module("triton.runtime").driver.active.get_current_target().arch
        return import_module("dgl_infomax.ops.triton_kernels") if architecture >= 80 else None
    except Exception:  # a missing package, C compiler or Python header raises errors with no common type
        return None
