import pytest
import torch
from graphs import assert_near, features
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.ops import sparse
from dgl_infomax.ops.patterns import compute_offsets
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.utils import memory

sizes, seeds = st.integers(1, 40), st.integers(0, 1000)


@given(sizes, sizes, st.sampled_from([1, 7, 64, 192]), st.floats(0, 1), seeds, st.booleans())
def test_product_and_gradients_equal_dense_algebra(rows, columns, width, density, seed, permute):
    dense = features(rows, columns, density, seed).double().requires_grad_()
    x = features(columns, width, seed=seed + 1).double().requires_grad_()
    order = torch.randperm(columns, generator=torch.Generator().manual_seed(seed)) if permute else None
    matrix = SparseMatrix.from_tensor(dense)
    upstream = features(rows, width, seed=seed + 2).double()
    actual, expected = matrix.multiply(x, order), dense @ (x[order] if permute else x)
    assert_near(actual, expected, 1e-12)
    grad_x, grad_values = torch.autograd.grad(actual, (x, dense), upstream)
    expected_x, expected_values = torch.autograd.grad(expected, (x, dense), upstream)
    assert_near(grad_x, expected_x, 1e-12)
    assert_near(grad_values, expected_values * (dense != 0), 1e-12)


@given(sizes, sizes, st.floats(0, 1), seeds, st.data())
def test_rows_transpose_and_norms_equal_dense_ones(rows, columns, density, seed, data):
    dense = features(rows, columns, density, seed)
    matrix = SparseMatrix.from_tensor(dense)
    row_indices = torch.tensor(data.draw(st.lists(st.integers(0, rows - 1), min_size=1)))
    assert torch.equal(matrix[row_indices].to_dense(), dense[row_indices])
    assert torch.equal(matrix[rows // 2 : rows].to_dense(), dense[rows // 2 :])
    assert torch.equal(matrix.T.to_dense(), dense.T)
    for power in (1, 2):
        assert_near(matrix.normalize_rows(power).to_dense(), torch.nn.functional.normalize(dense, p=power))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize("shape", [(4200, 90), (90, 4200)])
@pytest.mark.parametrize("width", [64, 128, 300])
def test_tiled_product_equals_dense_algebra(shape, width, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(sparse, "_CACHE_BYTES", 0)
    dense, x = features(*shape, density=0.3), features(shape[1], width).to(dtype).requires_grad_()
    matrix, order, upstream = (
        SparseMatrix.from_tensor(dense),
        torch.randperm(shape[1]),
        features(shape[0], width),
    )
    assert (matrix.pattern.tiled or matrix.T.pattern.tiled) is not None
    actual, expected = matrix.multiply(x, order), dense @ x[order].float()
    assert_near(actual, expected, tolerance)
    assert_near(*(torch.autograd.grad(out, x, upstream.to(out))[0] for out in (actual, expected)), tolerance)


@pytest.mark.parametrize("permute", [False, True])
def test_a_large_result_is_filled_in_chunks_to_the_same_bits(permute, monkeypatch):
    matrix, x = SparseMatrix.from_tensor(features(90, 70, density=0.02)), features(70, 6)
    order = torch.randperm(70) if permute else None
    expected = matrix.multiply(x, order)
    monkeypatch.setattr(memory, "_LARGE_BYTES", 0)
    monkeypatch.setattr(sparse, "_CHUNK_BYTES", 7 * 6 * 4)
    assert torch.equal(matrix.multiply(x, order), expected)


@given(sizes, sizes, st.floats(0, 1), seeds, st.booleans())
def test_maximum_equals_the_dense_one_and_is_zero_for_an_empty_row(
    rows, columns, density, seed, requires_grad
):
    dense, x = (
        features(rows, columns, density, seed),
        features(columns, 5, seed=seed + 1).requires_grad_(requires_grad),
    )
    expected = x.where(dense[:, :, None] != 0, -torch.inf).amax(1).nan_to_num(neginf=0)
    assert torch.equal(SparseMatrix.from_tensor(dense).maximum(x), expected)


@given(sizes, sizes, seeds, st.booleans())
def test_sample_entries_is_proportional_to_weight(rows, columns, seed, weighted):
    dense = features(rows, columns, 0.5, seed).abs()
    dense[:, 0] = 1
    matrix = SparseMatrix.from_tensor(dense if weighted else dense.sign())
    below_one = 1 - 2**-24
    uniform = torch.linspace(0, below_one, 2000).expand(rows, -1)
    entries = matrix.pattern.sample_entries(
        uniform, compute_offsets(matrix.values.double()) if weighted else None
    )
    frequencies = entries.flatten().bincount(minlength=len(matrix.values)) / 2000
    assert torch.allclose(frequencies, matrix.normalize_rows(1).values, atol=0.002)


@pytest.mark.parametrize("has_triton", [True, False])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 0.01)]
)
@pytest.mark.parametrize(("width", "density"), [(1, 0.5), (100, 0.01), (602, 0.5)])
def test_each_kernel_equals_dense_algebra(width, density, dtype, tolerance, has_triton, device, monkeypatch):
    if not has_triton:
        monkeypatch.setattr(sparse, "find_triton_kernels", lambda x: None)
    dense, x = features(70, 150, density).to(device), features(150, width).to(device, dtype).requires_grad_()
    order, upstream = torch.randperm(150).to(device), features(70, width).to(device)
    actual, expected = SparseMatrix.from_tensor(dense).multiply(x, order), dense @ x[order].float()
    assert_near(actual, expected, tolerance)
    with torch.no_grad():
        assert_near(SparseMatrix.from_tensor(dense).multiply(x, order), expected, tolerance)
    assert_near(*(torch.autograd.grad(y, x, upstream.to(y))[0] for y in (actual, expected)), tolerance)
