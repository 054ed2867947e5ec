"""Multi-label classification as in DeepWalk's paper (Perozzi et al. 2014), and its graph `blogcatalog3`.

The protocol tells the classifier how many labels each node has, so its scores are higher than those of `evaluate`.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch

import dgl_infomax as di
from dgl_infomax.evaluation.linear import fit_logistic
from dgl_infomax.evaluation.protocols import Logistic

PROTOCOL = Logistic(cs=(1.0, 3.0, 10.0, 30.0, 100.0), scaling="l2")
VALID_FRACTION = 0.2  # of the labeled half


def load_blogcatalog3(data_directory: Path) -> tuple[di.Dataset, np.ndarray]:
    """Return the graph, and the (N, 39) indicator matrix of its nodes' groups."""
    data = di.load(data_directory / "blogcatalog3/edges.parquet", progress=False)
    groups = pandas.read_csv(data_directory / "blogcatalog3/labels.csv.gz", index_col="id")
    return data, groups.loc[data.node_ids].to_numpy() > 0


def score_deepwalk_protocol(h: Any, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Return the "valid" and "test" micro-F1 of one-vs-rest logistic regression on the L2-normalized rows of `h`.

    `seed` samples the half of the nodes whose `labels` are known. A part of that half selects C and gives the
    validation score. The classifier is then refitted to the whole half, and tested on the other.
    """
    h, targets = torch.as_tensor(h).float().cpu(), torch.from_numpy(labels).float()
    known, test = torch.from_numpy(np.random.default_rng(seed).permutation(len(h))).chunk(2)
    valid, train = known.tensor_split([int(VALID_FRACTION * len(known))])

    def compute_micro_f1(protocol: Logistic, fit_rows: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        models = fit_logistic(h, fit_rows, targets[fit_rows], protocol, h.device, iter)
        ranks = torch.cat(list(models.iter_outputs(h, rows))).argsort(2, descending=True).argsort(2)
        actual = targets[rows, None]
        # Each node gets as many labels as it has, so precision, recall and F1 are equal.
        return ((ranks < actual.sum(2, keepdim=True)) * actual).sum((0, 2)) / actual.sum()

    valid_score, best = compute_micro_f1(PROTOCOL, train, valid).max(0)
    test_score = compute_micro_f1(Logistic((PROTOCOL.cs[best],), PROTOCOL.scaling), known, test)
    return {"valid": valid_score.item(), "test": test_score.item()}
