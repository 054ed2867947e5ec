"""Time the package's truncated SVD beside the libraries' calls, on named datasets' sparse features."""

import argparse
import time
from pathlib import Path

import torch
from sklearn.decomposition import PCA
from torch import Tensor

import dgl_infomax as di
from dgl_infomax.models.infomax.method import MIN_COMPONENTS as RANK
from dgl_infomax.ops.rows import as_feature_matrix
from dgl_infomax.ops.spectral import compute_principal_axes
from dgl_infomax.utils.tensors import as_scipy


def solve_with_package(x: Tensor) -> Tensor:
    return compute_principal_axes(as_feature_matrix(x), RANK, center=True)[0]


def solve_with_scikit_learn(x: Tensor) -> Tensor:
    return torch.tensor(PCA(RANK, svd_solver="arpack").fit(as_scipy(x)).components_.T.copy())


def solve_with_torch(x: Tensor) -> Tensor:
    return torch.pca_lowrank(x.to_sparse_coo(), RANK)[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--graphs", nargs="+", default=["cora", "coauthor-cs"])
    args = parser.parse_args()
    for name in args.graphs:
        dense = di.load(name, data_dir=args.data_dir, progress=False).features.to_dense()
        x, centered = dense.to_sparse_csr(), dense - dense.mean(0)
        for solver in (solve_with_package, solve_with_scikit_learn, solve_with_torch):
            start = time.perf_counter()
            axes = solver(x)
            seconds = time.perf_counter() - start
            fraction = (centered @ axes).double().square().sum() / centered.double().square().sum()
            print(f"{name}, {solver.__name__}: {seconds:.2f} s, {fraction:.1%} of the variance", flush=True)


if __name__ == "__main__":
    main()
