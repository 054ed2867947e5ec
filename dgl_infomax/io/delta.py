"""The data files of a Delta Lake table. Its directory also retains the files of earlier versions."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dgl_infomax.errors import InputError

LOG_DIRECTORY = "_delta_log"


def list_delta_files(root: Path) -> set[Path]:
    """Replay the transaction log of the table at `root`, and return the files of its latest version."""
    try:
        files: dict[Path, Any] = {}  # the deletion vector of each file
        for commit in _read_commits(root / LOG_DIRECTORY):
            for action in commit:
                configuration = dict((action.get("metaData") or {}).get("configuration") or {})
                if action.get("sidecar") or configuration.get("delta.columnMapping.mode", "none") != "none":
                    raise ValueError("column mapping and sidecar checkpoints are not supported")
                if removed := action.get("remove"):
                    files.pop(root / unquote(removed["path"]), None)
            for added in filter(None, (action.get("add") for action in commit)):
                files[root / unquote(added["path"])] = added.get("deletionVector")
        if any(files.values()):
            raise ValueError("deletion vectors are not supported")
        if missing := next((path for path in files if not path.is_file()), None):
            raise ValueError(f"its file {missing} is missing")
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"cannot read the Delta table {root}: {error}. Export it as plain Parquet."
        ) from error
    return set(files)


def _read_commits(log_directory: Path) -> list[list[dict[str, Any]]]:
    """Return the actions of the latest checkpoint, if there is one, and those of each later commit."""
    from pyarrow.parquet import read_table

    commits, version = [], -1
    if checkpoints := sorted(log_directory.glob("*.checkpoint*.parquet")):
        version = int(checkpoints[-1].name[:20])
        parts = [path for path in checkpoints if int(path.name[:20]) == version]
        commits.append([action for path in parts for action in read_table(path).to_pylist()])
    versions = [int(path.stem) for path in log_directory.glob("*.json") if path.stem.isdecimal()]
    for later_version in range(version + 1, max(versions, default=version) + 1):
        lines = (log_directory / f"{later_version:020}.json").read_bytes().splitlines()
        commits.append([json.loads(line) for line in lines if line.strip()])
    return commits
