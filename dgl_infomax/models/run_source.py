"""Reloading the graph and the features that a run was made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.node_ids import find_rows
from dgl_infomax.errors import InputError
from dgl_infomax.io.load import load
from dgl_infomax.models.base import Method
from dgl_infomax.models.registry import load_model
from dgl_infomax.runs.run import Run
from dgl_infomax.transforms.link_split import remove_edges


@dataclass(frozen=True, eq=False)
class RunSource:
    """A run's model, and its graph and features without the edges that the run held out."""

    model: Method[Any]
    data: Dataset
    inputs: GraphData
    rows: torch.Tensor | None  # the node of each of the run's rows; None if row i is node i

    @classmethod
    def from_run(cls, run: Run, device: str = "cpu", progress: bool = False) -> "RunSource":
        """Reload the source of `run`, and raise `InputError` if it is gone or has changed."""
        model = load_model(run.path, device=device, progress=progress)
        data, rows = reload_dataset(run, model.preprocessing, model.read_options, progress)
        if run.held_out_edges is not None and data.held_out is None:
            data = remove_edges(data, torch.from_numpy(run.held_out_edges))
        inputs = model.build_inputs(data)
        # Format 1 derived features while loading, and rounded the sums of weights differently.
        edges_only = inputs.is_featureless or (model.settings.revision == 1 and model.settings.weighted)
        if not run.report["identity"]["data"].startswith(
            inputs.graph_digest if edges_only else inputs.digest
        ):
            raise _create_changed_error(run)
        return cls(model, data, inputs, rows)

    def build_neighbor_index(self) -> NeighborIndex:
        """Return the edges between the run's rows."""
        edges = NeighborIndex.from_graph(self.inputs.csc)
        return edges if self.rows is None else edges.restrict_to_rows(self.rows.numpy())


def load_training_edges(run: Run) -> NeighborIndex:
    """Return the edges that `run` embedded: the stored ones, or else those of its source."""
    return run.edges or RunSource.from_run(run).build_neighbor_index()


def reload_dataset(
    run: Run, preprocessing: dict[str, Any], read_options: dict[str, Any] | None, progress: bool = False
) -> tuple[Dataset, torch.Tensor | None]:
    """Load the source of `run` with its model's `preprocessing` and `read_options`. Also return `RunSource.rows`."""
    if not (source := run.report.get("source")):
        raise InputError(
            f"{run.path} was made from data in memory, so its source cannot be reloaded. "
            "Write a store with `dgl_infomax.prepare`, and embed that."
        )
    options = source["options"] | {"read_options": read_options, "progress": progress}
    if preprocessing.keys() & {"columns", "types"}:  # a later release may infer other encodings
        options["preprocessing"] = preprocessing
    try:
        data = load(source["source"], **options)
    except InputError as error:
        raise InputError(f"Cannot reload the source of {run.path}: {error.text}") from error
    if np.array_equal(data.node_ids, run.node_ids):
        return data, None
    node_types = np.array(run.schema.types)[run.schema.get_type_indices()] if run.schema else None
    rows = find_rows(run.node_ids, data.node_ids, data.schema, node_types, allow_unknown=True)
    if (rows < 0).any():
        raise _create_changed_error(run)
    return data, torch.from_numpy(rows)


def _create_changed_error(run: Run) -> InputError:
    return InputError(
        f"The source of {run.path} has changed since the run was made. Restore it, or embed again."
    )
