"""Progress reporting on stderr: a bar in a terminal or notebook, and plain lines in a log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10.0
_NOTEBOOK_PACKAGES = ("ipykernel", "marimo")  # their stderr is not a terminal, but renders carriage returns


class _ProgressLog(tqdm):
    """Writes each update as a whole line, without carriage returns or cursor codes."""

    monitor_interval = 0
    leave: bool

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # otherwise tqdm is erasing the bar
            print(self, file=self.fp, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """Lines in a log cannot be erased."""

    def set_postfix_str(self, s: str = "", refresh: bool = True) -> None:
        super().set_postfix_str(s, refresh=False)

    def close(self) -> None:
        if not self.disable and self.leave and self.last_print_t >= self.start_t + self.delay:
            self.display()
        self.leave = False
        super().close()


def create_progress_bar(iterable: Iterable[Any] | None = None, *, enabled: bool, **options: Any) -> tqdm:
    """Return a progress bar over `iterable`. `options` are tqdm's keywords.

    If stderr is redirected, it prints a line at most every `LOG_INTERVAL_SECONDS`, and a final one.
    """
    enabled = enabled and sys.stderr is not None
    if not enabled or sys.stderr.isatty() or type(sys.stderr).__module__.startswith(_NOTEBOOK_PACKAGES):
        return tqdm(iterable, disable=not enabled, **options)
    if "bar_format" in options:
        options["bar_format"] = options["bar_format"].replace("{bar}|", "")
    else:
        options["ncols"] = 0  # the statistics alone
    return _ProgressLog(iterable, **options | {"mininterval": LOG_INTERVAL_SECONDS, "miniters": 0})
