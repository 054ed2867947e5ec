"""Writing a run. It is staged in `RUN.partial`, and its files move to `RUN` only when it is complete."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError, Option
from dgl_infomax.runs.metrics import METRICS, has_metrics
from dgl_infomax.runs.run import (
    CONFIG,
    FORMAT,
    MODEL,
    PLOT,
    PLOT_CREATOR,
    PREDICTOR_PREFIX,
    REPORT,
    RUN_FILES,
    is_run,
)
from dgl_infomax.utils.digests import hash_file
from dgl_infomax.utils.directories import (
    HIDDEN_PREFIX,
    copy_permissions,
    is_empty_or_missing,
    list_managed_files,
    replace_directory,
)
from dgl_infomax.utils.filesystem import (
    ensure_writable_directory,
    lock_path,
    validate_outside_sources,
    wrap_write_errors,
)

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
_TRAINING_FILES = (CHECKPOINT, METRICS)  # these are kept for a job that resumes
_UNFINISHED = (
    f"{HIDDEN_PREFIX}unfinished"  # distinguishes a staging directory with a report from a run of that name
)
_STAGED_FILES = (*RUN_FILES, "feature_ranks.npz")  # a job of release 0.2.0 may have left the last one
_HINT = f"Choose another {Option('out')}."


class RunWriter:
    """Writes the run directory `out` through the staging directory `path`."""

    def __init__(self, out: Path) -> None:
        if not out.name:
            raise InputError(f"the root directory {out} cannot be a run. {_HINT}")
        self.out = out
        self.path = out.with_name(f"{out.name}.partial")
        self.checkpoint = self.path / CHECKPOINT

    @contextmanager
    def claim(
        self, sources: list[Path], directories: list[Path], *, overwrite: bool, resume: bool
    ) -> Iterator[None]:
        """Lock the run. It must not overlap the job's `sources`, nor contain its data or scratch `directories`."""
        for path in (*sources, *directories):
            if path.resolve().is_relative_to(self.out) or path.resolve().is_relative_to(self.path):
                raise InputError(
                    f"this job uses {path}, which is inside the directory that it writes. {_HINT}"
                )
        validate_outside_sources(self.out, sources)
        with lock_path(self.out, wait=False):
            self._validate_existing_files(overwrite or resume)
            with wrap_write_errors(self.out):
                self.path.mkdir(exist_ok=True)
                if self.out.exists():
                    copy_permissions(ensure_writable_directory(self.out), self.path)
            try:
                yield
            finally:
                with suppress(OSError):
                    # A model or a checkpoint took training time, so it is kept after a failure.
                    self._delete_files(*(name for name in _STAGED_FILES if name != MODEL))
                    if not self.checkpoint.exists():
                        self._delete_files(METRICS)
                    self.path.rmdir()

    def _validate_existing_files(self, may_exist: bool) -> None:
        out, overwrite = self.out, Option("overwrite", True)
        if is_run(out):
            if not may_exist:
                raise InputError(
                    f"{out} is already a run. Pass {overwrite} to replace it, or choose another path."
                )
        elif not (is_empty_or_missing(out) or _holds_only_tensorboard_logs(out)):
            raise InputError(f"{out} exists and is not a run, so it is never replaced. {_HINT}")
        foreign_files = {path.name for path in self.path.glob("[!.]*")} - {*_STAGED_FILES, *_TRAINING_FILES}
        if foreign_files or (is_run(self.path) and not (self.path / _UNFINISHED).exists()):
            raise InputError(f"{out} is staged in {self.path}, which contains other files. {_HINT}")
        if self.checkpoint.exists() and not may_exist:
            raise InputError(
                f"{self.path} contains the checkpoint of an unfinished run. "
                f"Pass {Option('resume', True)} to resume from it, or {overwrite} to start from scratch."
            )

    def start(self, *, resume: bool) -> None:
        """Delete an earlier job's staged files. Call it late, so that an invalid command keeps the checkpoint."""
        with wrap_write_errors(self.out):
            self._delete_files(
                *_STAGED_FILES, *(() if resume and self.checkpoint.exists() else _TRAINING_FILES)
            )

    def _delete_files(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        for abandoned in list(self.path.glob(f"{HIDDEN_PREFIX}*")):
            shutil.rmtree(abandoned, ignore_errors=True)

    def finish(self, report: dict[str, Any]) -> None:
        """Write `report`, and move the staged files to `out`."""
        content = {"format": FORMAT, **report}
        with wrap_write_errors(self.out):
            if has_metrics(self.out):
                (self.out / METRICS).unlink()  # it scores the earlier embeddings
            for name in {CONFIG, METRICS}.difference(list_managed_files(self.out)):
                if os.path.lexists(self.out / name):
                    log.warning("%s is not from dgl-infomax, so it is kept as it is", self.out / name)
                    self._delete_files(name)
            names = [name for name in RUN_FILES if (self.path / name).exists()]
            content["digests"] = {name: hash_file(self.path / name) for name in names}
            (self.path / _UNFINISHED).mkdir()
            (self.path / REPORT).write_text(json.dumps(content, indent=1), "utf-8")
            with suppress(OSError):
                if PLOT_CREATOR.encode() in (self.out / PLOT).read_bytes():
                    (self.out / PLOT).unlink()  # it shows the earlier embeddings
            for predictor in list(self.out.glob(f"{PREDICTOR_PREFIX}{'[0-9a-f]' * 16}*.pt")):
                predictor.unlink()
            staged = (
                self.path if self.out.exists() else self.out
            )  # a new run is the renamed staging directory
            replace_directory(self.path, self.out, [*names, *[METRICS] * has_metrics(self.path), REPORT])
            (staged / CHECKPOINT).unlink(missing_ok=True)
            (staged / _UNFINISHED).rmdir()


def _holds_only_tensorboard_logs(directory: Path) -> bool:
    """An interrupted job leaves such a `directory` if its logs are inside its run."""
    is_log = (
        path.name.startswith("events.out.tfevents.") for path in directory.rglob("*") if not path.is_dir()
    )
    return directory.is_dir() and all(is_log)
