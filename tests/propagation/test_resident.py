import gc
import weakref

import pytest
import torch
from graphs import assert_near, dense_adjacency, features, mean, messy_graph, symmetric

import dgl_infomax as di
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.ops.blocks import Block
from dgl_infomax.propagation import propagator, resident
from dgl_infomax.propagation.functional import propagate
from dgl_infomax.transforms.positional_encoding import aggregate_mean
from dgl_infomax.utils.device import resolve_device


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(propagator, "_CHUNK_SIZES", {"cpu": (16, 64), "cuda": (16, 64)})


def build_propagator(graph, device, special=False):
    adjacency = as_graph_data(graph, directed=special, weighted=special).adjacency
    return propagator.Propagator(adjacency, resolve_device(device))


@pytest.mark.parametrize("special", [False, True], ids=["plain", "directed-weighted"])
@pytest.mark.parametrize("matrix_in_file", [False, True])
def test_resident_products_equal_dense_algebra(special, matrix_in_file, device, monkeypatch):
    monkeypatch.setattr(resident, "needs_scratch_file", lambda size: matrix_in_file)
    graph, x = messy_graph(), features().to(device)
    a, subject = (
        dense_adjacency(graph, directed=special, weighted=special),
        build_propagator(graph, device, special),
    )
    assert_near(propagate(subject, x, 2).to_memory(), symmetric(a) @ symmetric(a) @ x.cpu().double())
    assert_near(subject.apply_layers([aggregate_mean], x).to_memory(), mean(a) @ x.cpu().double())
    assert isinstance(subject._get_backend(), resident.ResidentBackend)


def test_later_hops_build_no_blocks_and_the_matrix_is_freed_with_the_propagator(device, monkeypatch):
    subject, x = build_propagator(messy_graph(), device), features().to(device)
    expected = propagate(subject, x, 3).to_memory()
    monkeypatch.setattr(Block, "build", None)
    monkeypatch.setattr(Block, "normalize_weights", None)
    clone = subject.with_float16_storage().with_adjacency(subject.adjacency)
    assert torch.equal(propagate(clone, x, 3).to_memory(), expected)
    backend = weakref.ref(subject._get_backend())
    gc.disable()
    del subject, clone
    is_freed = backend() is None
    gc.enable()
    assert is_freed


@pytest.mark.parametrize("method", [di.Infomax, di.GGD, di.SUGRL])
def test_the_out_of_core_backend_gives_the_same_embeddings(method, device, monkeypatch):
    graph, x = messy_graph(), features()
    model = method(dim=16, max_steps=3, weighted=True, device=device, progress=False).fit(graph, x)
    expected = model.embed(graph, x)
    monkeypatch.setattr(resident, "fits_on_device", lambda size, device: False)
    monkeypatch.setattr(propagator, "ResidentBackend", None)
    assert_near(model.embed(graph, x), expected, 1e-6 if device == "cpu" else 1e-3)


@pytest.mark.parametrize("has_features", [False, True])
def test_the_default_methods_input_is_on_the_device(has_features, device):
    model = di.Infomax(dim=16, device=device, progress=False)
    prepared = model.prepare(messy_graph(), features() if has_features else None)
    assert {block.device for block in prepared.features.blocks} == {resolve_device(device)}


def test_tables_that_do_not_fit_the_device_together_move_to_the_host(device, monkeypatch):
    monkeypatch.setattr(propagator, "fits_on_device", lambda size, device: False)
    subject, x = build_propagator(messy_graph(), device), features()
    subject.device = torch.device("cuda")  # only its type is read
    matrix = subject.concatenate([x[:, :3].to(device), x[:, 3:].to(device).half()])
    assert [(block.device.type, block.dtype) for block in matrix.blocks] == [
        ("cpu", torch.float32),
        ("cpu", torch.float16),
    ]
    assert all(block.is_contiguous() for block in matrix.blocks)
    assert torch.equal(matrix.to_dense(), torch.cat([x[:, :3], x[:, 3:].half().float()], dim=1))
