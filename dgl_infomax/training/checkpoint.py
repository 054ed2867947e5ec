"""Checkpoints: when they are written, and which job may resume from one."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError, Option
from dgl_infomax.training import serialization
from dgl_infomax.utils import distributed


def validate_identity(path: Path, stored: dict[str, Any], current: dict[str, Any]) -> None:
    """Raise an `InputError` if the `current` data or settings differ from those `stored` at `path`."""
    changes = [
        f"the {key} changed"
        if key in ("data", "nodes", "model", "initial weights")
        else f"{key} was {stored.get(key)} and is now {value}"
        for key, value in current.items()
        if stored.get(key) != value
    ]
    if changes:
        raise InputError(
            f"cannot resume {path}: {'; '.join(changes)}. "
            f"Pass the original data and settings, or start from scratch with {Option('overwrite', True)} "
            f"in place of {Option('resume', True)}."
        )


def read_identity(path: Path) -> dict[str, Any]:
    """Return the data and settings of the checkpoint at `path`, or {} if there is none."""
    return _read_checkpoint(path).get("identity", {})


def _read_checkpoint(path: Path) -> dict[str, Any]:
    should_read = distributed.get_rank() == 0 and path.exists()
    return distributed.all_gather(serialization.load(path, "checkpoint") if should_read else {})[0]


@dataclass
class Checkpoint:
    """Only rank 0 reads and writes the file, so the ranks need no shared file system."""

    path: Path
    seconds: float
    identity: dict[str, Any]  # the data and settings

    def __post_init__(self) -> None:
        if not self.seconds >= 0:
            raise InputError(f"{Option('checkpoint_seconds')} must be a number >= 0, got {self.seconds}.")
        self._last_write_time = time.monotonic()

    def read(self) -> dict[str, Any]:
        if content := _read_checkpoint(self.path):
            validate_identity(self.path, content["identity"], self.identity)
        return content

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_write_time >= self.seconds

    def write(self, state: dict[str, Any]) -> None:
        if distributed.get_rank() == 0:
            serialization.save(self.path, "checkpoint", {"identity": self.identity, **state})
        self._last_write_time = time.monotonic()


@contextmanager
def defer_signals(enabled: bool) -> Iterator[list[int]]:
    """If `enabled`, collect SIGINT and SIGTERM, so that the step is finished and saved. A second SIGINT raises."""
    received: list[int] = []
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield received
        return

    def record_signal(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous_handlers = {
        number: signal.signal(number, record_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if signal.SIGINT in received else SystemExit(128 + signal.SIGTERM)
