import io
import zipfile

import numpy as np
import pytest
import scipy.sparse

import dgl_infomax as di
from dgl_infomax.datasets import archive, npz
from dgl_infomax.utils.read_errors import ReadContext

ADJACENCY = scipy.sparse.csr_array(np.array([[0, 2, 0], [0, 0, 3], [0, 0, 0]], np.float32))
ATTRIBUTES = scipy.sparse.csr_array(np.array([[1, 0], [0, 0], [4, 5]], np.float32))


def write_bundle(path, **changes):
    arrays = {
        f"{prefix}_{part}": getattr(matrix, part)
        for prefix, matrix in {"adj": ADJACENCY, "attr": ATTRIBUTES}.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(path, **arrays | {"labels": [7, -1, 3], "names": np.array([{}], object)} | changes)
    return path


def read_bundle(path, weighted=False):
    return npz.read_bundle(ReadContext("g", [path], path.parent, True, False), weighted)


def test_read_bundle_reads_csr_layout(tmp_path):
    data = read_bundle(write_bundle(tmp_path / "g.npz"), weighted=True)
    assert [endpoints.tolist() for endpoints in data.graph.edges()] == [[0, 1], [1, 2]]
    assert data.graph.edata["weight"].tolist() == [2, 3]
    assert data.features.is_sparse_csr
    assert np.array_equal(data.features.to_dense(), ATTRIBUTES.toarray())
    assert (data.labels.tolist(), data.class_names) == ([1, -1, 0], ["3", "7"])


@pytest.mark.parametrize("order", "CF")
def test_read_bundle_reads_edge_list_layout_in_chunks(tmp_path, monkeypatch, order):
    monkeypatch.setattr(archive, "CHUNK_VALUES", 3)
    edges, x, masks = (
        np.array([[0, 1], [1, 2], [0, 3], [2, 3]], order=order),
        np.arange(8.0).reshape(4, 2),
        np.eye(4, dtype=bool),
    )
    np.savez_compressed(
        tmp_path / "g.npz",
        edges=edges,
        node_features=np.array(x, order=order),
        node_labels=[0, 1, 1, 0],
        train_masks=masks[:2],
        val_masks=masks[1:3],
        test_masks=masks[2:],
    )
    data = read_bundle(tmp_path / "g.npz")
    assert np.stack(data.graph.edges(), 1).tolist() == edges.tolist()
    assert np.array_equal(data.features, x)
    assert (data.split.train.tolist(), data.split.test.tolist(), data.metric) == ([0], [2], "roc-auc")


def test_is_bundle_rejects_scipy_matrix(tmp_path):
    scipy.sparse.save_npz(tmp_path / "plain.npz", ADJACENCY)
    assert not npz.is_bundle(tmp_path / "plain.npz")
    assert npz.is_bundle(write_bundle(tmp_path / "g.npz"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"adj_shape": [10**12, 10**12]}, "adj_shape declares"),
        ({"attr_shape": [3, 10**12]}, "attr_shape declares"),
        ({"adj_indices": [1, 99]}, "indices"),
        ({"labels": [1, 2]}, "labels of shape"),
        ({"labels": np.array([1, 2, {}], object)}, "Python objects"),
    ],
)
def test_read_bundle_rejects_inconsistent_arrays(tmp_path, changes, message):
    with pytest.raises(di.InputError, match=f"g.npz.*{message}"):
        read_bundle(write_bundle(tmp_path / "g.npz", **changes))


def test_read_bundle_rejects_shape_larger_than_file(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 9)}
    )
    np.savez(tmp_path / "g.npz", edges=[[0, 1]])
    with zipfile.ZipFile(tmp_path / "g.npz", "a") as file:
        file.writestr("node_features.npy", header.getvalue())
    with pytest.raises(di.InputError, match="more than the file holds"):
        read_bundle(tmp_path / "g.npz")
