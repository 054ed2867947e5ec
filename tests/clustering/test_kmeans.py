import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from dgl_infomax.clustering import kmeans
from dgl_infomax.clustering.kmeans import cluster_rows


def generate_blobs(sizes, seed, noise=0.03):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(len(sizes)), sizes))
    return np.eye(16)[labels] + noise * random.normal(size=(len(labels), 16)), labels


def cluster_all(h, count):
    return cluster_rows(h, np.arange(h.shape[0]), count, seed=0)


@settings(max_examples=10)
@given(st.lists(st.integers(8, 300), min_size=2, max_size=6), st.integers(0, 99), st.sampled_from([0, 0.03]))
def test_cluster_rows_recovers_separated_blobs_of_any_sizes(sizes, seed, noise):
    h, labels = generate_blobs(sizes, seed, noise)
    assert adjusted_rand_score(labels, cluster_all(h, len(sizes))) == 1


@pytest.mark.parametrize("sizes", [[5, 5], [300, 100, 20], [30] * 11])
def test_silhouette_selects_the_number_of_blobs(sizes, monkeypatch):
    monkeypatch.setattr(kmeans, "CANDIDATE_COUNTS", (2, 3, 4, 10, 11, 12))
    h, labels = generate_blobs(sizes, seed=0)
    assert adjusted_rand_score(labels, cluster_all(h, None)) == 1


def test_large_diffuse_class_is_not_split_as_by_plain_kmeans(monkeypatch):
    monkeypatch.setattr(kmeans, "SAMPLE_ROWS", 600)
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [1000, 100, 100])
    h = np.eye(16)[labels] + 0.05 * random.normal(size=(1200, 16))
    h[:1000, 3:7] += 0.55 * random.normal(size=(1000, 4))
    assert adjusted_rand_score(labels, KMeans(3, n_init=10, random_state=0).fit_predict(normalize(h))) < 0.5
    assert adjusted_rand_score(labels, cluster_all(h, 3)) > 0.99


@settings(max_examples=10)
@given(st.integers(1, 200), st.integers(2, 50), st.data())
def test_cluster_rows_returns_the_requested_count_for_noise(row_count, width, data):
    count = data.draw(st.integers(1, min(row_count, 6)) | st.just(min(row_count, 50)))
    h = np.random.default_rng(row_count).normal(size=(row_count, width))
    assert set(cluster_all(h, count)) == set(range(count))


@pytest.mark.parametrize("h", [np.ones((1, 4)), np.eye(2), np.ones((100, 4)), np.zeros((100, 4))])
def test_rows_without_structure_form_one_cluster(h):
    assert cluster_all(h, None).tolist() == [0] * len(h)


def test_sparse_rows_give_the_clusters_of_dense_ones():
    h, labels = generate_blobs([80, 60, 40], seed=0)
    assert adjusted_rand_score(labels, cluster_all(scipy.sparse.csr_array(h * (abs(h) > 0.03)), 3)) == 1


def test_more_clusters_than_blobs_subdivide_the_blobs():
    h, labels = generate_blobs([150, 150], seed=0, noise=0.01)
    assignments = cluster_all(h, 8)
    assert len(set(assignments)) == len(set(zip(assignments, labels, strict=True))) == 8


def test_overlapping_classes_are_not_merged_in_favor_of_outlying_duplicates():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], 400)
    h = np.eye(16)[labels] + np.eye(16)[3] + 0.35 * random.normal(size=(1200, 16))
    h = np.vstack([h, np.eye(16)[[14, 15]].repeat(30, 0)])
    smoothed = kmeans.smooth_over_neighbors(normalize(h))
    assert (
        adjusted_rand_score(labels, KMeans(3, n_init=10, random_state=0).fit_predict(smoothed)[:1200]) < 0.6
    )
    assert adjusted_rand_score(labels, cluster_all(h, 3)[:1200]) > 0.75
