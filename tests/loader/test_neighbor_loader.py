import multiprocessing
import sys
from collections import Counter

import pytest
import torch
from graphs import ENCODERS, assert_near, dense_adjacency, encoder_id, features, mean, messy_graph, symmetric
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.loader import prefetch
from dgl_infomax.loader.base import SeedBatcher
from dgl_infomax.loader.full_batch import FullBatchLoader
from dgl_infomax.loader.neighbor_loader import NeighborLoader
from dgl_infomax.loader.prefetch import prefetch_steps
from dgl_infomax.nn import build_encoder
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.utils.device import CPU, resolve_device
from dgl_infomax.utils.profiler import Profiler

DGL_SAMPLERS = ["uniform", "labor"]
SAMPLERS = [*DGL_SAMPLERS, "torch"]


def build_loader(graph, x, fanouts, sampler="uniform", batch_size=16, device=CPU, **options):
    inputs = as_graph_data(graph, x, **{"directed": False, "weighted": False} | options)
    return NeighborLoader(
        inputs.adjacency,
        FeatureView(inputs.build_feature_matrix(device), torch.float32, device),
        fanouts,
        sampler,
        batch_size,
        0,
    )


@pytest.mark.parametrize("settings", ENCODERS, ids=encoder_id)
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("density", "special"), [(1, False), (0.1, True)])
def test_batch_with_all_neighbors_equals_the_full_batch(settings, sampler, density, special, device):
    device, aggregator = resolve_device(device), settings.get("aggregator", "mean")
    options = {"directed": special, "weighted": special and aggregator != "pool"}
    loader = build_loader(
        messy_graph(edges=90), features(density=density), [-1] * 3, sampler, 7, device, **options
    )
    encoder = build_encoder(settings["encoder"], 12, 8, 3, aggregator).to(device)
    full_batch = FullBatchLoader(loader.adjacency, loader.x, 3).load(0, [])
    expected = encoder(full_batch.blocks, full_batch.x)
    for step, source in enumerate([loader, loader.with_static_shapes() or loader] * 2):
        batch = source.load(step, [part.to(device) for part in source.prepare(step)])
        assert_near(encoder(batch.blocks, batch.x), expected[loader.seeds[step]])


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampled_edge_exists_even_in_an_int32_graph(sampler):
    graph = messy_graph(400, 3000)
    a, loader = dense_adjacency(graph), build_loader(graph.int(), features(400), [2, 5], sampler)
    for step in range(30):
        batch = loader.load(step, loader.prepare(step))
        nodes, blocks = batch.x.index.long(), batch.blocks
        assert torch.equal(nodes[: blocks[-1].pattern.num_rows], loader.seeds[step])
        for block, fanout in zip(blocks, [5, 2], strict=True):
            assert a[nodes[block.pattern.rows], nodes[block.pattern.indices]].all()
            assert sampler == "labor" or block.pattern.indptr.diff().max() == fanout + 1


@pytest.mark.parametrize(("sampler", "fanout"), [("uniform", 2), ("labor", 4), ("torch", 2)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sampled_products_and_neighbor_samples_are_unbiased(sampler, fanout, weighted):
    graph, repeats = messy_graph(20, 90), 400
    a = dense_adjacency(graph, weighted=weighted)
    loader = build_loader(graph, features(20), [fanout], sampler, weighted=weighted)
    totals = torch.zeros(2, 20, 20)
    torch.manual_seed(0)
    for seed in range(repeats):
        batch = loader.load(0, loader.sampler.prepare(torch.arange(20), seed))
        (block,) = batch.blocks
        matrices = torch.stack([block.matrix("both").to_dense(), block.sample_neighbors(5).to_dense()])
        totals.index_add_(2, batch.x.index, matrices)
    assert_near(totals[0] / repeats, symmetric(a), 0.07)
    if not weighted:  # weighted samples follow each sample's own weights, whose sum varies
        assert_near(totals[1] / repeats, mean(a), 0.07)
    (full_batch,) = FullBatchLoader(loader.adjacency, loader.x, 1).load(0, []).blocks
    assert_near(full_batch.sample_neighbors(5000).to_dense(), mean(a), 0.07)


@pytest.mark.parametrize("sampler", DGL_SAMPLERS)
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_sample_the_same_as_the_main_process(sampler):
    loader = build_loader(messy_graph(400, 3000), features(400), [3, 3], sampler, 200)
    in_process, prefetched = (
        list(prefetch_steps(loader, range(1, 7), CPU, workers, Profiler())) for workers in (0, 2)
    )
    for expected_tensors, actual_tensors in zip(in_process, prefetched, strict=True):
        assert all(torch.equal(a, b) for a, b in zip(expected_tensors, actual_tensors, strict=True))
    assert not torch.equal(*(loader.sampler.prepare(torch.arange(50), seed)[0][:90] for seed in (1, 2)))


def test_padding_gives_static_shapes_and_preserves_gradients():
    loader = build_loader(messy_graph(2000, 9000), features(2000), [3, 3], batch_size=50)
    static_loader, encoder = loader.with_static_shapes(), build_encoder("sage", 12, 8, 2)
    shapes = Counter(tuple(map(len, static_loader.prepare(step))) for step in range(40))
    assert max(shapes.values()) >= 36
    unpadded, padded = (source.load(0, source.prepare(0)) for source in (loader, static_loader))
    assert len(padded.x) > len(unpadded.x)
    assert set(padded.x.index.tolist()) == set(unpadded.x.index.tolist())
    grads = (
        torch.autograd.grad(encoder(b.blocks, b.x).sum(), encoder.parameters()) for b in (unpadded, padded)
    )
    for expected, actual in zip(*grads, strict=True):
        assert_near(actual, expected)


def test_large_samples_recur_in_size_and_keep_their_edges_and_results():
    loader = build_loader(messy_graph(20_000, 90_000), features(20_000), [-1, -1], batch_size=400)
    encoder, full_batch = (
        build_encoder("sage", 12, 8, 2),
        FullBatchLoader(loader.adjacency, loader.x, 2).load(0, []),
    )
    expected, sizes = encoder(full_batch.blocks, full_batch.x), set()
    for step in range(8):
        batch = loader.load(step, loader.prepare(step))
        sizes.add(batch.blocks[0].pattern.num_rows)
        assert_near(encoder(batch.blocks, batch.x), expected[loader.seeds[step]])
        assert all(block.weights.all() for block in batch.blocks)
    assert len(sizes) <= 2


@given(st.integers(4, 200), st.integers(2, 50), st.integers(1, 4), st.integers(0, 3))
def test_an_epoch_assigns_each_node_to_one_rank(count, batch_size, ranks, epoch):
    order, shards = SeedBatcher(count, batch_size, seed=0), []
    order.world_size, order.steps_per_epoch = ranks, -(-count // (batch_size * ranks))
    for order.rank in range(ranks):
        shards += [order[epoch * order.steps_per_epoch + step] for step in range(order.steps_per_epoch)]
    assert all(1 <= len(shard) <= batch_size for shard in shards)
    assert sorted(torch.cat(shards).tolist()) == list(range(count))


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_prefetching_on_a_cpu_gives_the_same_weights(monkeypatch):
    graph, x = messy_graph(400, 3000), features(400)
    model = di.DGI(dim=8, fanouts=(3, 3), batch_size=50, max_steps=12, device="cpu")
    monkeypatch.setattr(prefetch, "_MAX_WORKERS", 0)
    in_process = model.fit(graph, x).digest
    monkeypatch.setattr(prefetch, "_MAX_WORKERS", 3)
    monkeypatch.setattr(prefetch, "_THREADS_PER_WORKER", 1)
    workers = []
    model.fit(graph, x, callback=lambda progress: workers.append(len(multiprocessing.active_children())))
    assert model.digest == in_process and max(workers) >= min(torch.get_num_threads(), 3)
