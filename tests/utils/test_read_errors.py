import numpy as np
import pytest

import dgl_infomax as di
from dgl_infomax.utils.read_errors import wrap_read_errors


@pytest.mark.parametrize(
    ("raise_bug", "error_type"), [(lambda: len(3), TypeError), (lambda: None.x, AttributeError)]
)
def test_wrap_read_errors_propagates_package_bugs(raise_bug, error_type):
    with pytest.raises(error_type), wrap_read_errors("edges.csv"):
        raise_bug()


@pytest.mark.parametrize("header", [b"{[]: 1}", b"{1: 1, 'a': 1}", b"{'descr': ("])
def test_wrap_read_errors_converts_parser_errors(tmp_path, header):
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header)
    with pytest.raises(di.InputError, match=r"x\.npy"), wrap_read_errors("x.npy"):
        np.load(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["adj_shape", "adj_indptr", "labels"])
@pytest.mark.parametrize("array", [np.array(3), np.zeros(2, "i4,i4")])
def test_load_names_npz_with_member_of_wrong_type(tmp_path, name, array):
    valid_arrays = {
        "adj_data": [1],
        "adj_indices": [1],
        "adj_indptr": [0, 1, 1],
        "adj_shape": [2, 2],
        "labels": [0, 1],
    }
    np.savez(tmp_path / "g.npz", **valid_arrays | {name: array})
    with pytest.raises(di.InputError, match=r"g\.npz"):
        di.load(tmp_path / "g.npz")
