import numpy as np
import pytest
import scipy.sparse
import torch

from dgl_infomax.nn.projection import Projection
from dgl_infomax.ops.rows import as_feature_matrix
from dgl_infomax.ops.spectral import compute_principal_axes
from dgl_infomax.utils.tensors import from_scipy

CONVERTERS = [
    lambda x: torch.tensor(x, dtype=torch.float32),
    lambda x: as_feature_matrix(from_scipy(x)),
]


def generate_low_rank_matrix(rows, columns):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(columns, 30)))[0]
    return (random.normal(size=(rows, 30)) * 0.7 ** np.arange(30)) @ axes.T + 0.2


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("shape", "scale", "tolerance"),
    [((300, 40), 1, 1e-4), ((200, 1100), 1, 1e-4), ((200, 1100), 1e25, 1e-4), ((40_000, 30), 1, 0.01)],
    ids=["exact", "iterated", "huge", "sampled"],
)
def test_axes_match_a_full_svd(convert, center, shape, scale, tolerance):
    x = generate_low_rank_matrix(*shape) * scale
    axes, stds = compute_principal_axes(convert(x), 5, center=center)
    _, values, expected = np.linalg.svd(x - center * x.mean(0), full_matrices=False)
    np.testing.assert_allclose(stds, values[:5] / len(x) ** 0.5, rtol=tolerance)
    np.testing.assert_allclose(np.abs(np.diag(expected[:5] @ axes.numpy())), 1, atol=tolerance)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("weighting", ["tf-idf", "sqrt", "standard", "none"])
def test_projection_matches_scikit_learn(convert, weighting):
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(0)
    x = random.poisson(np.geomspace(0.05, 3, 20), (200, 20)).astype(float)
    if weighting == "standard":
        weighted = x / x.std(0) * np.minimum(2 * (x > 0).mean(0), 1) ** 0.5
    elif weighting == "none":
        weighted = x
    else:
        tfidf = TfidfTransformer(use_idf=weighting == "tf-idf")
        words = (x > 0).mean(0) < 0.9  # a column that is rarely zero is numeric, and is standardized
        assert words.any() and not words.all()
        weighted = 0.15 * x / x.std(0)
        weighted[:, words] = tfidf.fit_transform(scipy.sparse.csr_array(x[:, words] ** 0.5)).toarray()
    expected = PCA(6, svd_solver="full").fit_transform(weighted) * (np.arange(6) / 10 + 1) ** -0.25
    expected /= np.square(expected).sum(1).mean() ** 0.5

    projection = Projection(20, 6, weighting)
    projection.fit(convert(x), seed=0)
    z = projection(convert(x)).numpy()
    np.testing.assert_allclose(z * np.sign((z * expected).sum(0)), expected, atol=1e-3)
