"""The labels and the split that a run stores, so that it can be evaluated without its source."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.dataset import SPLIT_PARTS, Dataset, Split
from dgl_infomax.evaluation.labels import Labels, list_node_types
from dgl_infomax.runs.run import Run
from dgl_infomax.utils.filesystem import write_atomically
from dgl_infomax.utils.read_errors import wrap_read_errors

LABELS = "labels.npz"


def save_labels(run_directory: Path, data: Dataset, rows: torch.Tensor | None = None) -> None:
    """Store the labels and the split of `data`, if it has any. `rows` are the embedded nodes, if not all were."""
    if data.labels is None:
        return
    split = data.split if rows is None or data.split is None else restrict_split(data.split, rows)
    metadata = {
        "dataset": data.name,
        "metric": data.metric,
        "class_names": data.class_names,
        "split": split and split.name,
    }
    arrays: dict[str, Any] = {part: getattr(split, part) for part in SPLIT_PARTS} if split else {}
    arrays["values"] = data.labels if rows is None else data.labels[rows]
    with write_atomically(run_directory / LABELS) as temporary_path:
        np.savez(temporary_path, about=json.dumps(metadata), **arrays)


def restrict_split(split: Split, rows: torch.Tensor) -> Split:
    """Reindex `split` by position in `rows`. If that drops nodes, its name says so."""
    parts = [torch.isin(torch.as_tensor(rows), part).nonzero()[:, 0] for part in split.parts]
    complete = sum(map(len, parts)) == sum(map(len, split.parts))
    return Split(split.name if complete else f"{split.name}, embedded nodes only", *parts)


def load_labels(run: Run) -> Labels | None:
    path = run.path / LABELS
    if not path.exists():
        return None
    with wrap_read_errors(path, "Restore it, or embed again."), np.load(path) as file:
        metadata = json.loads(file["about"].item())
        split = metadata["split"] and Split(
            metadata["split"], *(torch.from_numpy(file[part]) for part in SPLIT_PARTS)
        )
        values, node_types = torch.from_numpy(file["values"]), list_node_types(run.schema)
        return Labels(
            values, split, metadata["metric"], metadata["class_names"], metadata["dataset"], node_types
        )
