"""`LinkPredictor` on small generated graphs."""

from functools import partial
from pathlib import Path

import networkx
import numpy as np
import pandas
import pytest
import torch
from sklearn.metrics import roc_auc_score

import dgl_infomax as di
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.link_prediction import decoder, examples
from dgl_infomax.link_prediction import predictor as predictor_module
from dgl_infomax.link_prediction.heuristics import score_adamic_adar, score_degree_product
from dgl_infomax.search.exact import SearchFilter


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "MAX_STEPS", 100)
        patch.setattr(examples, "MIN_NEGATIVES", 2_000)
        patch.setattr(predictor_module, "MAX_MASKINGS", 2)
        yield


def build_model(**settings):
    return di.Infomax(**{"dim": 32, "max_steps": 10, "progress": False, "device": "cpu"} | settings)


def generate_edges(node_count=400):
    """Return edges that depend on both a community and a popularity."""
    rng = np.random.default_rng(0)
    weights, groups = rng.pareto(2, node_count) + 0.3, np.arange(node_count) % 8
    probabilities = np.outer(weights, weights) * np.where(groups[:, None] == groups, 0.15, 0.002)
    sources, targets = np.triu(rng.random(probabilities.shape) < probabilities, 1).nonzero()
    return pandas.DataFrame({"source": sources, "target": targets})


@pytest.fixture(scope="module")
def split():
    return di.hold_out(di.load(generate_edges().map("n{}".format), progress=False), 0.15)


@pytest.fixture(scope="module")
def predictor(split):
    return di.LinkPredictor(build_model()).fit(split[0])


@pytest.fixture(scope="module")
def typed_predictor():
    table = generate_edges(200).set_axis(["user", "item"], axis=1)
    return di.LinkPredictor(build_model()).fit(di.load({("user", "item"): table}, progress=False))


def compute_roc_auc(score, held_out):
    positives, negatives = score(*held_out.edges), score(*held_out.non_edges)
    return roc_auc_score([1] * len(positives) + [0] * len(negatives), [*positives, *negatives])


def collect_results(results):
    return map(np.concatenate, zip(*results, strict=True))


def test_fit_beats_cosine_and_heuristics_on_held_out_edges(split, device):
    predictor = di.LinkPredictor(build_model(device=device)).fit(split[0])
    h, edges = torch.from_numpy(predictor.embeddings), predictor.inputs.edges
    baselines = [
        lambda u, v: torch.cosine_similarity(h[u], h[v]).numpy(),
        lambda u, v: score_adamic_adar(edges, u, v),
        lambda u, v: score_degree_product(edges, u, v),
    ]
    best_baseline = max(compute_roc_auc(score, split[1]) for score in baselines)
    assert compute_roc_auc(predictor.score_rows, split[1]) > best_baseline + 0.02


def test_fit_with_a_trained_model_and_its_embeddings_gives_the_same_scores(split, predictor, tmp_path):
    model = build_model()
    h = model.fit_embed(split[0])
    model.save(tmp_path / "model.pt")
    loaded = di.load_model(tmp_path / "model.pt", device="cpu", progress=False)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        other = di.LinkPredictor(loaded).fit(split[0], embeddings=h)
    np.testing.assert_allclose(
        other.score_rows(*split[1].edges), predictor.score_rows(*split[1].edges), atol=1e-4
    )
    assert loaded.digest == model.digest
    assert torch.equal(torch.get_rng_state(), random_state)


def test_fit_maps_large_embeddings_and_leaves_no_files(split, predictor, monkeypatch, tmp_path):
    monkeypatch.setattr(predictor_module, "MAX_RESIDENT_BYTES", 0)
    mapped = di.LinkPredictor(build_model()).fit(split[0], scratch_dir=tmp_path)
    assert mapped.embeddings.dtype == np.float16
    assert not list(tmp_path.iterdir())
    # Rounding changes the hard negatives, and so the decoder.
    scores = [fitted.score_rows(*split[1].edges) for fitted in (mapped, predictor)]
    assert np.corrcoef(scores)[0, 1] > 0.99


def test_fit_accepts_another_method_on_a_directed_weighted_graph_with_features():
    edges = generate_edges().assign(weight=lambda table: 1 + table.source % 3)
    data, held_out = di.hold_out(di.load(edges, directed=True, weighted=True, progress=False), 0.15)
    features = torch.eye(8)[data.node_ids % 8]
    predictor = di.LinkPredictor(di.DGI(dim=16, epochs=5, progress=False)).fit(data, features)
    assert compute_roc_auc(predictor.score_rows, held_out) > 0.88


def test_fit_uses_shared_rare_words_and_load_restores_them(split, tmp_path, device):
    data, held_out = split
    pairs = np.hstack([held_out.edges, [data.csc.get_targets(), data.csc.indices]])
    pairs = np.unique(np.sort(pairs, axis=0), axis=1)
    features = torch.zeros(len(data.node_ids), pairs.shape[1])
    features[pairs, np.arange(pairs.shape[1])] = 1  # one word per edge, which 32 dimensions cannot hold
    di.LinkPredictor(build_model(device=device)).fit(data, features).save(tmp_path / "links.pt")
    assert compute_roc_auc(di.LinkPredictor.load(tmp_path / "links.pt").score_rows, held_out) > 0.99


def test_load_gives_the_scores_of_version_0_3():
    directory = Path(__file__).parents[1] / "released" / "link-predictor-3"
    predictor, rows = di.LinkPredictor.load(directory / "links.pt"), np.arange(34)
    np.testing.assert_allclose(
        predictor.score_rows(rows[:, None], rows), np.load(directory / "scores.npy"), atol=1e-3
    )


def test_fit_learns_directions_and_load_restores_them(tmp_path, device):
    edges = generate_edges()  # each goes from the lower id to the higher
    data, held_out = di.hold_out(di.load(edges, directed=True, progress=False), 0.15)
    predictor = di.LinkPredictor(build_model(device=device)).fit(data)
    pairs = np.sort(data.node_ids[held_out.edges.numpy().T], axis=1)
    forward, backward = predictor.score_pairs(pairs), predictor.score_pairs(pairs[:, ::-1])
    assert (forward > backward).mean() > 0.85
    score_either = partial(predictor.score_rows, symmetric=True)
    np.testing.assert_allclose(score_either(*held_out.edges), np.logaddexp(forward, backward), atol=1e-4)
    assert di.evaluate(predictor, held_out).test == pytest.approx(
        compute_roc_auc(score_either, held_out), abs=1e-3
    )
    predictor.save(tmp_path / "links.pt", decoder_only=True)
    loaded = di.LinkPredictor.load(tmp_path / "links.pt", device=device, inputs=predictor.inputs)
    np.testing.assert_allclose(loaded.score_pairs(pairs), forward, atol=1e-4)


@pytest.mark.parametrize(
    "graph", [networkx.path_graph(12), networkx.star_graph(20), networkx.complete_graph(8)], ids=str
)
def test_fit_gives_finite_scores_on_degenerate_graphs(graph):
    graph.add_node(len(graph))
    rows = np.arange(len(graph))
    assert np.isfinite(di.LinkPredictor(build_model()).fit(graph).score_rows(rows[:, None], rows)).all()


def test_fit_rejects_invalid_inputs(split):
    with pytest.raises(di.InputError, match="enough edges"):
        di.LinkPredictor(build_model()).fit(networkx.path_graph(2))
    with pytest.raises(di.InputError, match=r"`embeddings` of shape .* got \(3, 32\)"):
        di.LinkPredictor(build_model()).fit(split[0], embeddings=np.ones((3, 32)))
    with pytest.raises(di.InputError, match="`model`"):
        di.LinkPredictor(di.Infomax)
    with pytest.raises(di.InputError, match="not fitted"):
        di.LinkPredictor().score_pairs([[0, 1]])


def test_score_pairs_resolves_ids_in_arrays_and_frames(split, predictor):
    rows = split[1].edges.numpy()
    ids, expected = split[0].node_ids[rows.T], predictor.score_rows(*rows)
    named = pandas.DataFrame({"note": "x", "target": ids[:, 1], "source": ids[:, 0]})
    for pairs in (ids, ids.tolist(), ids[:, ::-1], pandas.DataFrame(ids), named):
        np.testing.assert_array_equal(predictor.score_pairs(pairs), expected)
    assert predictor.score_pairs(named[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("pairs", "types", "message"),
    [
        ([["n1", "x"]], None, "Unknown node ids"),
        (["n1", "n2"], None, r"\(E, 2\)"),
        ([["n1", "n2"]], "a", "`types`"),
    ],
)
def test_score_pairs_rejects_invalid_pairs(predictor, pairs, types, message):
    with pytest.raises(di.InputError, match=message):
        predictor.score_pairs(pairs, types)


def test_score_pairs_resolves_ids_that_both_types_have(typed_predictor):
    _, _, node_ids, schema = typed_predictor.inputs
    rows = np.array([schema.get_row_range("user")[40:70], schema.get_row_range("item")[:30]])
    (users, items), expected = node_ids[rows], typed_predictor.score_rows(*rows)
    for arguments in (
        [np.stack([users, items], 1)],
        [np.stack([items, users], 1), ("item", "user")],
        [pandas.DataFrame({"item": items, "user": users})],
        [pandas.DataFrame({"source_type": "item", "source": items, "target_type": "user", "target": users})],
    ):
        np.testing.assert_array_equal(typed_predictor.score_pairs(*arguments), expected)


@pytest.mark.parametrize("k", [5, 1_000])
def test_search_returns_the_best_pairs_that_are_not_excluded(predictor, k, device, tmp_path):
    predictor.save(tmp_path / "links.pt")
    predictor = di.LinkPredictor.load(tmp_path / "links.pt", device=device)
    edges, _, node_ids, _ = predictor.inputs
    rows = np.arange(len(node_ids))
    queries, seen = rows[::-9], NeighborIndex.from_graph(networkx.gnp_random_graph(len(rows), 0.3, seed=0))
    expected = predictor.score_rows(queries[:, None], rows)
    expected[edges.get_edges(queries)] = expected[seen.get_edges(queries)] = -np.inf
    expected[np.arange(len(queries)), queries] = expected[:, :10] = -np.inf
    search_filter = SearchFilter(range(10, len(rows)), seen=seen)
    result_queries, targets, scores = collect_results(predictor.search(queries, k, search_filter))
    np.testing.assert_array_equal(result_queries, queries)
    is_found, best = scores > -np.inf, -np.sort(-expected)[:, :k]
    np.testing.assert_array_equal(is_found.sum(1), (best > -np.inf).sum(1))
    np.testing.assert_allclose(
        scores[is_found], np.take_along_axis(expected, targets, 1)[is_found], atol=1e-4
    )
    assert np.isclose(scores[:, : len(rows)], best, atol=1e-4).mean() > 0.97


def test_search_returns_only_rows_of_the_requested_type(typed_predictor):
    users, items = map(typed_predictor.inputs.schema.get_row_range, ("user", "item"))
    _, targets, scores = collect_results(typed_predictor.search(np.array(users), 10, SearchFilter(items)))
    assert np.isin(targets, items).all()
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("fixture_name", ["predictor", "typed_predictor"])
def test_load_restores_scores_and_ids(fixture_name, request, tmp_path, device):
    predictor, path = request.getfixturevalue(fixture_name), tmp_path / "links.pt"
    pairs = predictor.inputs.node_ids[[[0, -1], [5, -7]]]
    predictor.save(path)
    loaded = di.LinkPredictor.load(path, device=device)
    np.testing.assert_allclose(loaded.score_pairs(pairs), predictor.score_pairs(pairs), atol=1e-4)
    predictor.save(path, decoder_only=True)
    loaded = di.LinkPredictor.load(path, device=device, inputs=predictor.inputs)
    np.testing.assert_allclose(loaded.score_pairs(pairs), predictor.score_pairs(pairs), atol=1e-4)


def test_save_and_load_reject_other_files_and_graphs(predictor, typed_predictor, tmp_path):
    path = tmp_path / "links.pt"
    path.write_text("notes")
    with pytest.raises(di.InputError, match="never replaced"):
        predictor.save(path)
    with pytest.raises(di.InputError, match="not a link predictor"):
        di.LinkPredictor.load(path)
    predictor.save(path := tmp_path / "decoder.pt", decoder_only=True)
    with pytest.raises(di.InputError, match="only a decoder"):
        di.LinkPredictor.load(path)
    with pytest.raises(di.InputError, match="Fit a predictor to this graph"):
        di.LinkPredictor.load(path, inputs=typed_predictor.inputs)
