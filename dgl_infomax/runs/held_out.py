"""Writing and reading the edges that a run held out."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Relation
from dgl_infomax.runs.run import HELD_OUT, NEGATIVE_TARGETS, Run
from dgl_infomax.utils.read_errors import wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor


def save_held_out(directory: Path, held: HeldOut) -> None:
    arrays: dict[str, Any] = held.get_arrays()
    for name in NEGATIVE_TARGETS:
        if (array := arrays.pop(Path(name).stem, None)) is not None:
            np.save(directory / name, array.numpy())
    arrays |= {"num_nodes": held.num_nodes, "across": held.is_bipartite, "relation": held.relation or ()}
    np.savez(directory / HELD_OUT, **arrays, name=held.name, metric=held.metric or "")


def load_held_out(run: Run) -> HeldOut | None:
    if not (path := run.path / HELD_OUT).exists():
        return None
    mapped_names = [name for name in NEGATIVE_TARGETS if name in run.report.get("digests", ())]
    arrays = {Path(name).stem: as_tensor(run.map_array(name)) for name in mapped_names}
    with wrap_read_errors(path, "Restore it, or embed again."), np.load(path) as file:
        # Older formats lack the keys that are read with a default.
        relation = list(map(str, file.get("relation", ())))
        held = HeldOut.from_arrays(
            arrays | {name: torch.from_numpy(file[name]) for name in file if name.endswith("edges")},
            num_nodes=int(file["num_nodes"]),
            is_bipartite=bool(file.get("across", False)),
            relation=Relation(*relation) if relation else None,
            name=str(file.get("name", "")),
            metric=str(file.get("metric", "")) or None,
        )
    return held.with_graph(run.edges, None, run.schema)
