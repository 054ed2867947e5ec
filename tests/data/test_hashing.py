import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.hashing import (
    EdgeSketch,
    hash_node_ids,
    hash_typed_node_ids,
    hash_uint64,
    sample_by_hash,
)
from dgl_infomax.data.schema import Schema


def test_hash_uint64_is_splitmix64():
    assert (
        int(hash_uint64(np.array([0]))[0]) == 0xE220A8397B1DCDAF
    )  # the generator's first output from seed 0


@given(st.lists(st.integers(-(10**17), 10**17), min_size=1, unique=True))
def test_integer_and_text_ids_have_the_same_hash(ids):
    keys = hash_node_ids(np.array(ids), len(ids))
    assert np.array_equal(keys, hash_node_ids(np.array([str(i) for i in ids]), len(ids)))
    assert not np.isin(keys, hash_node_ids(np.array([f"0{i}" for i in ids]), len(ids))).any()


def test_sample_by_hash_is_stable_as_the_graph_grows():
    before, after = (sample_by_hash(hash_node_ids(None, count), 100) for count in (1000, 1030))
    assert len(np.intersect1d(before, after)) >= 90


@given(seed=st.integers(0, 1000), nodes=st.sampled_from([40, 300, 3000]), degree=st.integers(2, 8))
def test_edge_sketch_matches_a_snapshot_but_not_an_unrelated_graph(seed, nodes, degree):
    random = np.random.default_rng(seed)
    old, new = random.integers(nodes, size=(2, 2, nodes * degree // 2))
    keys, order = hash_node_ids(None, nodes), random.permutation(nodes)
    sketch = EdgeSketch.from_graph(CSCGraph.from_edges(*old, nodes), keys)
    later = np.hstack([old[:, nodes // 10 :], new[:, : nodes // 5]])
    assert sketch.matches(CSCGraph.from_edges(*order[later], nodes), keys[order.argsort()])
    assert not sketch.matches(CSCGraph.from_edges(*new, nodes), keys)


def test_typed_hash_depends_only_on_the_nodes_type_and_id():
    before = hash_typed_node_ids(np.array([1, 2, 1, 2]), Schema(("item", "user"), (0, 2, 4), (0, 0, 0), ()))
    after = hash_typed_node_ids(
        np.array(["acme", "2", "1"]), Schema(("brand", "user"), (0, 1, 3), (0, 0, 0), ())
    )
    assert len(set(before)) == 4
    assert after[1:].tolist() == before[:1:-1].tolist()
