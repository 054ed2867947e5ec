"""Passes that compute their chunks on several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from graphs import ENCODERS, assert_near, dense_adjacency, features, messy_graph, symmetric
from hypothesis import given, settings
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.errors import InputError
from dgl_infomax.propagation import chunk_stream, out_of_core, propagator, resident
from dgl_infomax.propagation.functional import propagate
from dgl_infomax.utils.device import CPU

THREAD_COUNT = 3


@pytest.fixture(autouse=True)
def small_chunks_on_threads(monkeypatch):
    monkeypatch.setitem(propagator._CHUNK_SIZES, "cpu", (4, 32))
    previous_count = torch.get_num_threads()
    torch.set_num_threads(THREAD_COUNT)
    yield
    torch.set_num_threads(previous_count)


def build_propagator(scratch=None):
    graph = as_graph_data(messy_graph(), directed=False, weighted=False)
    return propagator.Propagator(graph.adjacency, CPU, scratch)


def map_rows(function, x):
    row_propagator = build_propagator()
    return row_propagator.map_rows(lambda rows: function(rows.dense()), row_propagator.view(x))


def get_thread_counts():
    """Return torch's thread count in this thread and in a new one."""
    with ThreadPoolExecutor(1) as pool:
        return torch.get_num_threads(), pool.submit(torch.get_num_threads).result()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(row_count=st.integers(1, 200), width=st.integers(1, 5))
def test_chunks_arrive_in_order_with_their_rows(row_count, width):
    x = features(row_count, width)
    stream = map_rows(torch.neg, x).map(lambda chunk, rows: chunk * x[rows])
    assert torch.equal(torch.cat(list(stream)), -x * x)


def test_chunks_run_concurrently_without_gradients_on_one_torch_thread_each():
    x, barrier, states = features(4 + 4 * 4 * THREAD_COUNT, 2), threading.Barrier(THREAD_COUNT), set()

    def record_state(chunk):
        if threading.current_thread() is not threading.main_thread():
            barrier.wait(timeout=30)
            states.add((torch.get_num_threads(), torch.is_grad_enabled()))
        return chunk

    assert torch.equal(map_rows(record_state, x).to_memory(), x)
    assert states == {(1, False)}


def test_an_error_reaches_the_caller_and_leaves_no_file_or_changed_thread_count(tmp_path):
    def fail_at_row_100(chunk):
        if (chunk == 100).any():
            raise ZeroDivisionError
        return chunk

    with pytest.raises(ZeroDivisionError):
        map_rows(fail_at_row_100, torch.arange(200.0)[:, None]).to_file(tmp_path / "h.npy")
    assert not list(tmp_path.iterdir())
    assert get_thread_counts() == (THREAD_COUNT, THREAD_COUNT)


def test_an_unfinished_pass_does_not_change_the_thread_count():
    chunks = iter(map_rows(torch.neg, features(200, 2)))
    for _ in range(5):
        next(chunks)
    assert get_thread_counts() == (THREAD_COUNT, THREAD_COUNT)


def test_an_overflow_in_the_last_chunk_is_reported():
    def compute_slowly(chunk):
        threading.Event().wait(0.1 * bool(chunk.isinf().any()))
        return chunk

    x = torch.ones(200, 2).index_fill_(0, torch.tensor(199), torch.inf)
    with pytest.raises(InputError, match="overflow"):
        map_rows(compute_slowly, x).cast_validated(torch.float32).to_memory()


def test_tables_that_exceed_memory_give_the_exact_result(monkeypatch, tmp_path):
    monkeypatch.setattr(out_of_core, "get_max_column_block_bytes", lambda: 4 * 60 * 16)
    monkeypatch.setattr(out_of_core, "_MIN_TABLE_BYTES", 0)
    for module in (chunk_stream, resident):
        monkeypatch.setattr(module, "needs_scratch_file", lambda size: True)
    a, x = symmetric(dense_adjacency(messy_graph())), features(60, 40)
    stream = propagate(build_propagator(tmp_path), x, 2)
    assert stream.concurrent_count >= chunk_stream._MIN_TASKS_PER_THREAD * THREAD_COUNT
    assert_near(stream.to_memory(), a @ a @ x.double())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (di.Infomax, {}),
        (di.Infomax, {"smoothing": 0, "directed": True, "weighted": True}),
        (di.GGD, {}),
        (di.SUGRL, {}),
        *((di.DGI, {"layers": 2, **encoder}) for encoder in ENCODERS),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_embeddings_equal_those_of_one_thread(method, options):
    graph, x = messy_graph(), features()
    model = method(**options, dim=16, max_steps=2, device="cpu", progress=False).fit(graph, x)
    actual = model.embed(graph, x)
    torch.set_num_threads(1)
    assert_near(actual, model.embed(graph, x), 1e-4)


@pytest.mark.parametrize("name", ["structural_features", "no_training", "get_encoder"])
def test_the_callers_inference_mode_changes_nothing(name):
    graph, x = messy_graph(), features()
    model = di.Infomax(dim=16, max_steps=2, device="cpu", progress=False).fit(graph, x)
    compute = {
        "structural_features": lambda: di.structural_features(graph, device="cpu"),
        "no_training": lambda: di.no_training(graph, x, device="cpu"),
        "get_encoder": lambda: model.get_encoder()(graph, x),
    }[name]
    expected = compute()
    with torch.inference_mode():
        assert_near(compute(), expected)
