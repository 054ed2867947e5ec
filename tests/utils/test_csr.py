import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.utils.csr import select_rows

MATRIX = scipy.sparse.random_array((12, 9), density=0.2, format="csr", rng=0)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@settings(derandomize=True, max_examples=30)
@given(st.lists(st.integers(0, 11)) | st.builds(slice, st.integers(0, 5), st.integers(5, 12)))
def test_select_rows_equals_scipy_indexing(convert, rows):
    index = rows if isinstance(rows, slice) else convert(np.array(rows, np.int64))
    indptr, entries = select_rows(convert(MATRIX.indptr), index)
    assert indptr.tolist() == MATRIX[rows].indptr.tolist()
    assert convert(MATRIX.data)[entries].tolist() == MATRIX[rows].data.tolist()
