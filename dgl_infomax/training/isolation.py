"""Isolating torch's global state from the caller's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def fork_rng(device: torch.device) -> Iterator[None]:
    """Restore the generators of the CPU and of `device` on exit."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


@contextmanager
def reset_autograd_modes() -> Iterator[None]:
    """Disable the caller's autocast and inference mode, since the settings determine the precision."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
