"""Time the default probe's logistic solver beside the libraries' calls for the same objective.

Each fits every value of C, starting from the last. The score is the best accuracy on the validation rows.
A case is a number of generated training rows, or a run directory with labels.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from sklearn import linear_model
from threadpoolctl import threadpool_limits
from time_evaluation import write_run
from torch import Tensor

import dgl_infomax as di
from dgl_infomax.evaluation.logistic import LogisticRegression
from dgl_infomax.evaluation.protocols import DEFAULT
from dgl_infomax.evaluation.rows import get_chunk_size
from dgl_infomax.evaluation.stored import load_labels

GENERATED_VALIDATION_ROWS = 20_000
Fits = Iterator[tuple[Tensor, Tensor]]  # the (D, K) weights and (K,) bias for each C


def fit_builtin(x: Tensor, y: Tensor) -> Fits:
    return map(LogisticRegression(list(x.clone().split(get_chunk_size(x))), y).fit, DEFAULT.cs)


def fit_scikit_learn(x: Tensor, y: Tensor) -> Fits:
    mean, model = x.mean(0), linear_model.LogisticRegression(max_iter=1000, warm_start=True)
    centered = (x - mean).numpy()  # as in the built-in solver; it saves many steps
    for c in DEFAULT.cs:
        with threadpool_limits(1, "blas"):  # NumPy's and SciPy's threads would contend for the cores
            model.set_params(C=c).fit(centered, y.numpy())
        weight = torch.tensor(model.coef_.T, dtype=torch.float32)
        yield weight, torch.tensor(model.intercept_, dtype=torch.float32) - mean @ weight


def fit_torch_lbfgs(x: Tensor, y: Tensor) -> Fits:
    mean, layer = x.mean(0), torch.nn.Linear(x.shape[1], int(y.max()) + 1)
    centered = x - mean
    for c in DEFAULT.cs:

        def loss(c: float = c) -> Tensor:
            layer.zero_grad()
            value = F.cross_entropy(layer(centered), y) + layer.weight.square().sum() / (2 * c * len(x))
            value.backward()
            return value

        options = {"max_iter": 1000, "history_size": 20, "tolerance_grad": 1e-4}  # scikit-learn's tolerance
        torch.optim.LBFGS(layer.parameters(), line_search_fn="strong_wolfe", **options).step(loss)  # type: ignore[arg-type]
        weight = layer.weight.detach().T.clone()
        yield weight, layer.bias.detach() - mean @ weight


def read_case(case: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the L2-normalized rows and the labels of all nodes, and the training and validation rows."""
    if case.isdecimal():
        with TemporaryDirectory() as scratch:
            run, labels = write_run(Path(scratch), int(case) + GENERATED_VALIDATION_ROWS, 512, 47)
            train, valid = torch.arange(len(labels)).tensor_split([int(case)])
            return F.normalize(torch.tensor(run.embeddings)), torch.tensor(labels), train, valid
    run = di.Run(case)
    stored = load_labels(run)
    assert stored and stored.split, f"{case} has no labels"
    return F.normalize(torch.tensor(run.embeddings)), stored.values, stored.split.train, stored.split.valid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["2000", "20000"])
    torch.optim.LBFGS([torch.zeros(1)])  # the first optimizer imports torch's compiler, which is not timed
    for case in parser.parse_args().cases:
        x, y, train, valid = read_case(case)
        classes, targets = y[train].unique(return_inverse=True)
        for solver in (fit_builtin, fit_scikit_learn, fit_torch_lbfgs):
            start = time.perf_counter()
            fits = list(solver(x[train], targets))
            seconds = time.perf_counter() - start
            hits = max(int((classes[(x[valid] @ w + b).argmax(1)] == y[valid]).sum()) for w, b in fits)
            print(f"{case}, {solver.__name__}: {seconds:.3f} s, {hits / len(valid):.1%}", flush=True)


if __name__ == "__main__":
    main()
