"""A run's `metrics.json`: its `scores`, and its `validation` scores during training.

The file changes after the run is written, so it has no digest. Its format key distinguishes it from a user's file.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError
from dgl_infomax.utils.directories import read_manifest
from dgl_infomax.utils.filesystem import write_atomically

log = logging.getLogger(__name__)

METRICS = "metrics.json"
_FORMAT = "dgl_infomax metrics"
_SCORE_KEYS = ("task", "metric", "split", "probe", "options")


def has_metrics(directory: Path) -> bool:
    return bool(read_manifest(directory / METRICS, _FORMAT))


def read_metrics(directory: Path) -> dict[str, Any]:
    """Return the metrics of the run in `directory`. Both lists are empty if it has none."""
    return {"format": _FORMAT, "scores": [], "validation": []} | read_manifest(directory / METRICS, _FORMAT)


def write_metrics(directory: Path, **changes: list[dict[str, Any]]) -> None:
    """Replace the lists `changes` in the metrics of the run in `directory`."""
    with write_atomically(directory / METRICS) as path:
        path.write_text(json.dumps(read_metrics(directory) | changes, indent=1), "utf-8")


def record_score(directory: Path, score: dict[str, Any]) -> None:
    """Add `score` to the metrics in `directory`, in place of an earlier result of the same evaluation."""
    try:
        if os.path.lexists(directory / METRICS) and not has_metrics(directory):
            raise InputError(f"{directory / METRICS} is not from dgl-infomax.")
        scores = [*read_metrics(directory)["scores"], score]
        latest = {json.dumps([entry.get(key) for key in _SCORE_KEYS]): entry for entry in scores}
        write_metrics(directory, scores=list(latest.values()))
    except InputError as error:  # a read-only run can still be evaluated
        log.warning("the score is not recorded: %s", error)
