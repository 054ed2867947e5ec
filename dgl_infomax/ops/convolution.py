"""A graph convolution AXW, in the cheaper order of its two products."""

from collections.abc import Hashable

from torch import Tensor

from dgl_infomax.ops.dense import add_bias_, affine_concatenated, apply_affine
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.ops.sparse import SparseMatrix

# A dense product does about this many operations in the time that a sparse one takes for one.
_SPARSE_COST = 6


def convolve(
    matrix: SparseMatrix,
    x: FeatureView,
    weight: Tensor | None,
    bias: Tensor | None,
    key: Hashable,
    root: tuple[FeatureView, Tensor] | None = None,
) -> Tensor:
    """Return `matrix @ x @ weight + bias`, from (n, m), (m, F), (F, D) and (D,). `key` identifies `weight`.

    `root` holds the destinations' own features and their weight, whose product is added.
    """
    if weight is None:
        output = add_bias_(x.aggregate(matrix), bias)
    elif _should_project_first(matrix, x, weight.shape[1]):
        output = add_bias_(x.derive(key, lambda rows: rows.linear(weight)).aggregate(matrix), bias)
    elif root and not root[0].shared and (x.device.type != "cpu" or 2 * x.width < weight.shape[1]):
        return affine_concatenated([x.aggregate(matrix), root[0].dense()], [weight, root[1]], bias)
    else:
        output = apply_affine(x.aggregate(matrix), weight, bias)
    return output if root is None else add_root_term_(output, *root, key)


def add_root_term_(output: Tensor, x: FeatureView, weight: Tensor, key: Hashable) -> Tensor:
    return output.add_(x.derive((key, "root"), lambda rows: rows.linear(weight)).dense())


def _should_project_first(matrix: SparseMatrix, x: FeatureView, out_width: int) -> bool:
    if not isinstance(x.table, Tensor):
        return True
    if x.shared and x.shared.in_chunks:  # inference projects each node once in either order
        return out_width < x.width
    products = 3 if x.table.requires_grad else 2  # forward, and one for each gradient
    dense, sparse = products * x.width * out_width, _SPARSE_COST * len(matrix.values)
    views = 2 if x.shared else 1  # the real and the corrupted view share XW
    project_first = dense * len(x) / views + 2 * sparse * out_width
    return project_first < dense * len(matrix) + (products - 1) * sparse * x.width
