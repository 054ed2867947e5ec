import numpy as np
import pyarrow as pa
import pytest
import torch

from dgl_infomax.errors import InputError
from dgl_infomax.preprocessing.table import ColumnTable
from dgl_infomax.preprocessing.vectors import expand_vectors, reject_ragged_vectors

VECTORS = np.array([[0.5, -2, 3], [1.25, 0, 7]], np.float32)


@pytest.mark.parametrize(
    "format_vector",
    [
        repr,
        lambda vector: repr(torch.tensor(vector)),
        lambda vector: repr(torch.tensor(vector[None], requires_grad=True)),
        lambda vector: repr(list(vector)),
        lambda vector: repr([vector.tolist()]),
        lambda vector: "|".join(map(str, vector)),
    ],
    ids=["array", "tensor", "batch of one", "NumPy scalars", "nested list", "bars"],
)
def test_expand_vectors_parses_printed_vectors(format_vector):
    columns = expand_vectors({"v": pa.array(["", *map(format_vector, VECTORS)])})
    assert [column.to_pylist()[1:] for column in columns.values()] == VECTORS.T.tolist()


def test_abbreviated_vectors_raise():
    cells = pa.array(str(vector.repeat(500)) for vector in VECTORS)
    with pytest.raises(InputError, match=r"expected a vector.*\.\.\."):
        reject_ragged_vectors(ColumnTable("nodes.csv", pa.array(["a", "b"]), {"v": cells}), "v")
