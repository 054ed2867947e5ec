"""The labels that embeddings are scored against."""

from dataclasses import dataclass, replace
from typing import Any

import pandas
import torch

from dgl_infomax.data.dataset import Dataset, Metric, Split, has_label
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option, format_items


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of N rows, without their graph. The first four fields are as in a `Dataset`."""

    values: torch.Tensor  # (N,) classes, (N, C) indicators, or (N,) continuous values
    split: Split | None = None
    metric: Metric = "accuracy"
    class_names: list[str] | None = None
    dataset: str = ""  # selects the papers' probe settings and OGB's evaluator
    node_types: pandas.Categorical | None = None  # (N,), if the graph has any

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    @property
    def continuous(self) -> bool:
        return self.values.ndim == 1 and self.values.is_floating_point()

    def get_labeled_mask(self) -> torch.Tensor:
        return has_label(self.values)

    def get_type_mask(self, node_type: str) -> torch.Tensor:
        """Return the (N,) mask of the rows of `node_type`. The empty string selects all rows."""
        if not node_type:
            return torch.ones(len(self.values), dtype=torch.bool)
        if self.node_types is None or node_type not in self.node_types.categories:
            types = "none" if self.node_types is None else format_items(self.node_types.categories, 100)
            raise InputError(
                f"Unknown node type {node_type!r}; these nodes have {types}. Check {Option('type')}."
            )
        return torch.from_numpy(self.node_types == node_type)

    def list_labeled_types(self) -> list[str]:
        return (
            []
            if self.node_types is None
            else list(self.node_types[self.get_labeled_mask().numpy()].unique().sort_values())
        )

    def select_type(self, node_type: str) -> "Labels":
        """Return a copy in which only the nodes of `node_type` are labeled. The empty string selects all."""
        if not node_type:
            return self
        values, names, mask = self.values, self.class_names, self.get_type_mask(node_type)
        columns = [index for index, name in enumerate(names or ()) if name.startswith(f"{node_type}: ")]
        if names and columns and self.multilabel:
            values, names = values[:, columns], [names[index] for index in columns]
        return replace(self, values=scatter_labels(values[mask], mask, len(values)), class_names=names)


def list_node_types(schema: Schema | None) -> pandas.Categorical | None:
    """Return the value of `Labels.node_types` for the rows of `schema`."""
    return schema and pandas.Categorical.from_codes(schema.get_type_indices(), schema.types)


def scatter_labels(values: torch.Tensor, rows: Any, row_count: int) -> torch.Tensor:
    """Return labels for `row_count` rows: `values` in `rows`, and no label elsewhere."""
    labels = values.new_full((row_count, *values.shape[1:]), torch.nan if values.is_floating_point() else -1)
    labels[rows] = values
    return labels


def as_labels(data: Any, task: str | None = None) -> Labels:
    """Return the labels of `data`: a `Dataset`, `Labels`, or an array that `parse_labels` reads.

    Integers may be either classes or continuous values, and a `task` decides which.
    """
    continuous = None if task is None else task == "regress"
    if isinstance(data, Dataset):
        if data.labels is None:
            raise InputError(f"{data.name} has no labels. Specify {Option('labels', 'FILE')}.")
        node_types = list_node_types(data.schema)
        data = Labels(data.labels, data.split, data.metric, data.class_names, data.name, node_types)
    elif not isinstance(data, Labels):
        from dgl_infomax.io.labels import parse_labels

        values, class_names = parse_labels(data, continuous=continuous)
        data = Labels(values, class_names=class_names)
    if continuous is not None and data.continuous != continuous:
        data = _convert_to_values(data) if continuous else _convert_to_classes(data)
    if data.continuous or (data.multilabel and data.metric == "accuracy"):
        return replace(data, metric="r2" if data.continuous else "micro-f1")
    return data


def _convert_to_values(labels: Labels) -> Labels:
    """Convert classes whose names are numbers, such as ratings, to those numbers."""
    values, labeled = labels.values.double(), labels.get_labeled_mask()
    if labels.class_names and not labels.multilabel:
        names = [name.rpartition(": ")[2] for name in labels.class_names]  # without the node type
        names = [{"false": "0", "true": "1"}.get(name.lower(), name) for name in names]
        values = torch.tensor(pandas.to_numeric(names, errors="coerce"), dtype=torch.float64)[labels.values]
    if labels.multilabel or not values[labeled].isfinite().all():
        raise InputError(
            f"Regression needs one number for each node, got classes. Use {Option('task', 'classify')}."
        )
    return replace(labels, values=values.where(labeled, torch.nan), class_names=None)


def _convert_to_classes(labels: Labels) -> Labels:
    """Convert values that are all integers, such as postal codes, to classes."""
    if labels.values.nan_to_num().frac().any():
        raise InputError(
            f"These labels are continuous, so they have no classes. Use {Option('task', 'regress')}."
        )
    codes, integers = pandas.factorize(labels.values.numpy(), sort=True)
    names = [str(int(integer)) for integer in integers]
    return replace(labels, values=torch.from_numpy(codes).long(), metric="accuracy", class_names=names)
