import numpy as np
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.datasets import synthetic


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "features", "classes"),
    [
        ("arxiv", 169_343, 1_166_243, 128, 40),
        ("reddit", 232_965, 114_615_892 // 2, 602, 41),
        ("products", 2_449_029, 61_859_140, 100, 47),
        ("ppi", 56_944, 818_716, 50, 121),
        ("proteins", 132_534, 39_561_252, 8, 112),
        ("mag", 1_939_743, 21_111_007, 128, 349),
    ],
)
def test_shapes_match_published_counts(name, nodes, edges, features, classes):
    shape = synthetic.parse_shape(f"synthetic:{name}")
    assert sum(shape.other_nodes.values(), shape.nodes) == nodes
    assert (sum(shape.other_edges, shape.edges), shape.features, shape.classes) == (edges, features, classes)


def test_scaled_mag_has_exact_counts_and_homophilous_authors(monkeypatch):
    monkeypatch.setattr(synthetic, "_CHUNK_SIZE", 2**15)
    data = di.load("synthetic:mag@0.02")
    schema, csc = data.schema, data.csc
    sizes = dict(zip(schema.types, np.diff(schema.starts), strict=True))
    assert sizes == {"author": 22_693, "field_of_study": 1_199, "institution": 175, "paper": 14_728}
    assert (csc.get_relation_indices().bincount() // 2).tolist() == [108_325, 142_913, 20_880, 150_102]
    is_paper = torch.from_numpy(schema.get_type_indices() == schema.get_type_index("paper"))
    assert torch.equal(data.labels >= 0, is_paper) and torch.equal(data.features.any(1), is_paper)
    authors = csc.get_targets()[: csc.indptr[sizes["author"]]]
    subjects = data.labels[csc.indices[: len(authors)]].numpy()
    same_author = (authors[1:] == authors[:-1]) & (subjects[1:] >= 0) & (subjects[:-1] >= 0)
    assert (subjects[1:] == subjects[:-1])[same_author].mean() > 10 / 349


def test_proteins_has_homophilous_multilabel_targets():
    data = di.load("synthetic:proteins@0.01")
    assert data.labels.shape == (1_325, 112) and data.metric == "roc-auc"
    source_labels, target_labels = (data.labels[endpoints] for endpoints in data.graph.edges())
    assert (source_labels != target_labels).sum() < 0.8 * (
        source_labels != target_labels.roll(len(target_labels) // 2, 0)
    ).sum()


def test_scaled_graph_has_exact_counts_hubs_shuffled_ids_and_planted_classes(monkeypatch):
    monkeypatch.setattr(synthetic, "_CHUNK_SIZE", 2**15)
    data = di.load("synthetic:arxiv@0.1")
    assert data.features.shape == (16_934, 128)
    assert data.graph.num_edges() == 2 * 116_624
    assert len(data.labels.unique()) == 40
    degrees = data.graph.in_degrees().numpy()
    assert degrees.max() > 50 * np.median(degrees)
    assert abs(np.corrcoef(np.log1p(degrees), np.arange(len(degrees)))[0, 1]) < 0.03
    sources, targets = data.graph.edges()
    assert 0.3 < (data.labels[sources] == data.labels[targets]).float().mean() < 0.9


@pytest.mark.parametrize(
    "name",
    [
        "arxiv@0.0013",
        "reddit@0.001",
        "reddit@0.02",
        "products@0.0001",
        "ppi@0.09",
        "proteins@0.0016",
        "mag@0.0003",
    ],
)
def test_tiny_and_dense_scales_are_generated(name):
    data = di.load(f"synthetic:{name}")
    shape = synthetic.parse_shape(data.name)
    assert data.graph.num_edges() == 2 * sum(shape.other_edges, shape.edges)
    assert data.features.isfinite().all()


def test_generated_graph_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(synthetic, "_CHUNK_SIZE", 2**13)
    first = di.load("synthetic:small")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    second = di.load("synthetic:small")
    assert torch.equal(first.features, second.features)
    assert torch.equal(first.graph.edges()[0], second.graph.edges()[0])


@pytest.mark.parametrize("name", ["cora", "arxiv@", "arxiv@x", "arxiv@0", "arxiv@nan", "arxiv@1e9"])
def test_load_rejects_invalid_synthetic_names(name):
    with pytest.raises(di.InputError, match=r"Choose one of|must be a number"):
        di.load(f"synthetic:{name}")
