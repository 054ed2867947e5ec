"""The probe's prediction for every node, labeled or not."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_infomax.data.dataset import SPLIT_PARTS, Split
from dgl_infomax.evaluation.probes import Probe
from dgl_infomax.evaluation.tasks import fit_probes
from dgl_infomax.evaluation.validation import align_inputs
from dgl_infomax.runs.run import Run
from dgl_infomax.runs.tables import add_node_columns, write_table

TABLE_VALUES = 1 << 22  # outputs per chunk of the table
MAX_PROBABILITY_COLUMNS = 20


def predict(
    h: Any,
    data: Any,
    *,
    task: str | None = None,
    metric: str | None = None,
    probe: str = "default",
    split: Split | str | None = None,
    type: str | None = None,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> pandas.DataFrame:
    """Fit the probe that `evaluate` scores for the same arguments, and predict every node's label.

    Returns:
        A DataFrame indexed by id. With one class per node, its columns are `class`, `confidence` and, for up to 20
        classes, a `probability_NAME` for each. With several, they are `classes` and a `confidence_NAME` for each.
        With continuous labels there is `value`. The last column, `split`, names a labeled node's part.
        With several node types, only the labeled types have rows, and the index is of type and id.
    """
    h, data, split, ids = align_inputs(h, data, split)
    probes = fit_probes(h, data, ids, task, metric, probe, split, type, device, seed, progress)
    rows, tables = zip(*_iter_tables(probes), strict=True)
    index = pandas.RangeIndex(len(next(iter(probes.values())).h)) if ids is None else ids
    index = index if index.nlevels > 1 else index.rename("id")
    return pa.concat_tables(tables).to_pandas().set_axis(index[np.concatenate(rows)])


def write_predictions(probes: dict[str, Probe], run: Run, path: Path, overwrite: bool) -> None:
    """Write the ids of `run` and the columns that `predict` describes to `path`, in bounded memory."""
    tables = (add_node_columns(table, rows, run.node_ids, run.schema) for rows, table in _iter_tables(probes))
    write_table(path, tables, overwrite=overwrite)


def _iter_tables(probes: dict[str, Probe]) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield chunks of rows with their predictions, each from the probe of their type. All have the same columns."""
    class_names = _get_class_names(list(probes.values()))
    schema = pa.unify_schemas(
        [
            pa.table(_predict_columns(probe, names, probe.split.train[:1])).schema
            for probe, names in zip(probes.values(), class_names, strict=True)
        ]
    )
    for (node_type, probe), names in zip(probes.items(), class_names, strict=True):
        parts = np.full(len(probe.h), -1, np.int8)
        for index, part in enumerate(probe.split.parts):
            parts[part.numpy()] = index
        chunks = (
            probe.labels.get_type_mask(node_type)
            .nonzero()[:, 0]
            .split(min(TABLE_VALUES // len(names), 1 << 17))
        )
        for rows in probe.bar(chunks, desc="predicting", unit=" chunks"):
            columns = {field.name: pa.nulls(len(rows), field.type) for field in schema}
            columns |= _predict_columns(probe, names, rows)
            indices = parts[rows.numpy()]
            yield (
                rows.numpy(),
                pa.table(
                    columns | {"split": pa.array(SPLIT_PARTS).take(pa.array(indices, mask=indices < 0))}
                ),
            )


def _predict_columns(probe: Probe, names: pa.Array, rows: Tensor) -> dict[str, Any]:
    """Return the columns for `rows`, by name. `names` are those of the probe's outputs."""
    outputs = torch.cat(list(probe.models.average().iter_outputs(probe.h, rows)))[:, 0].cpu()
    if probe.labels.continuous:
        return {"value": outputs[:, 0].numpy()}
    scale, bias = probe.calibration
    logits = scale * outputs + bias.float()
    if probe.labels.multilabel:
        selected, probabilities, prefix = outputs > 0, logits.sigmoid(), "confidence"
        offsets = F.pad(selected.sum(1).cumsum(0), (1, 0)).int().numpy()
        lists = pa.ListArray.from_arrays(
            offsets, names.cast(pa.string()).take(selected.nonzero()[:, 1].numpy())
        )
        columns = {"classes": pc.binary_join(lists, ";")}
    else:
        predicted, probabilities, prefix = (
            (outputs + probe.decision_offsets).argmax(1),
            logits.softmax(1),
            "probability",
        )
        confidence = probabilities.gather(1, predicted[:, None])[:, 0]
        columns = {"class": names.take(predicted.numpy()), "confidence": confidence.numpy()}
        if len(names) > MAX_PROBABILITY_COLUMNS:
            return columns
    by_class = zip(names.to_pylist(), probabilities.T.contiguous().numpy(), strict=True)
    return columns | {f"{prefix}_{name}": column for name, column in by_class}


def _get_class_names(probes: list[Probe]) -> list[pa.Array]:
    """Return the names of each probe's outputs. They are integers or booleans if all spell one, as the user's did."""
    names = [
        probe.labels.class_names[index] if probe.labels.class_names else str(index)
        for probe in probes
        for index in probe.models.classes.tolist()
    ]
    if {name.lower() for name in names} == {"false", "true"} and not probes[0].labels.multilabel:
        array = pa.array([name.lower() == "true" for name in names])
    else:
        integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        array = pa.array(names).cast(pa.int64() if integers else pa.string())
    counts = [len(probe.models.classes) for probe in probes]
    return [array.slice(sum(counts[:index]), count) for index, count in enumerate(counts)]
