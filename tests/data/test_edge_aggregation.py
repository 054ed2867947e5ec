import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.edge_aggregation import sum_at_nodes


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@given(st.integers(0, 1000), st.integers(1, 50))
def test_sum_at_nodes_equals_pandas_groupby(form, seed, size):
    random = np.random.default_rng(seed)
    nodes, values, weights = (
        random.integers(20, size=size),
        random.normal(size=(size, 3)),
        random.random(size),
    )
    for factors, expected in ((None, values), (weights, values * weights[:, None])):
        sums = scipy.sparse.csr_array(sum_at_nodes(nodes, form(values), 22, factors)).toarray()
        assert np.allclose(sums, pd.DataFrame(expected).groupby(nodes).sum().reindex(range(22), fill_value=0))


@pytest.mark.parametrize("node", [-1, 3])
def test_sum_at_nodes_rejects_endpoint_out_of_range(node):
    with pytest.raises(ValueError, match="indices"):
        sum_at_nodes(np.array([0, node]), np.ones((2, 1)), 3)
