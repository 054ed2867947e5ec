import pytest
import torch
from graphs import assert_near, features
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.nn import DGILoss, SUGRLLoss

PRECISIONS = [(torch.float32, 1e-5), (torch.bfloat16, 0.02)]


def assert_same_gradients(actual, expected, inputs, references, tolerance):
    assert_near(actual, expected, tolerance)
    pairs = zip(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, references), strict=True)
    for actual, reference in pairs:
        assert_near(actual, reference, tolerance)


def dense_sugrl(h, structural, neighbor, permutations, weights, power):
    def distance(a, b):
        return torch.linalg.vector_norm(a - b, dim=1) ** power

    total = 0
    for permutation in permutations:
        negative = distance(h, h[permutation])
        total += weights[0] * (distance(h, structural) - negative + 0.8).clamp(min=0).mean()
        total += weights[1] * (distance(h, neighbor) - negative + 0.8).clamp(min=0).mean()
        upper = (distance(h, structural).detach() - negative + 0.8 + 0.2).clamp(max=0)
        total -= weights[2] * upper.mean() / len(permutations)
    return total


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_dgi_loss_matches_paper_formula(dtype, tolerance, device):
    torch.manual_seed(0)
    loss = DGILoss(16).to(device)
    inputs = [features(n, 16, seed=n).add(0.3).to(device, dtype).requires_grad_() for n in (20_000, 15_000)]
    real, corrupted, weight = (t.detach().cpu().double().requires_grad_() for t in (*inputs, loss.weight))
    summary = torch.sigmoid(real.mean(0))
    terms = (
        torch.sigmoid(real @ weight @ summary).log(),
        (1 - torch.sigmoid(corrupted @ weight @ summary)).log(),
    )
    expected = -torch.cat(terms).mean()
    assert_same_gradients(
        loss(*inputs), expected, [*inputs, loss.weight], [real, corrupted, weight], tolerance
    )


def test_dgi_loss_stays_finite_for_huge_scores():
    assert DGILoss(4)(features(9, 4) * 1e6, features(9, 4, seed=1) * 1e6).isfinite()


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("distance", ["euclidean", "squared"])
@pytest.mark.parametrize("weights", [(10, 5, 2), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
@pytest.mark.parametrize("inplace", [False, True])
def test_sugrl_loss_equals_the_formula(dtype, tolerance, distance, weights, inplace, device):
    torch.manual_seed(0)
    inputs = [features(300, 4, seed=seed).to(device, dtype).requires_grad_() for seed in range(3)]
    references = [t.detach().cpu().double().requires_grad_() for t in inputs]
    permutations = torch.stack([torch.randperm(300) for _ in range(3)])
    loss = SUGRLLoss(0.8, 0.2, *weights, distance, inplace=inplace)
    actual = loss(*(t.clone() if inplace else t for t in inputs), permutations.to(device))
    assert all(
        torch.equal(t.cpu().double(), reference) for t, reference in zip(inputs, references, strict=True)
    )
    expected = dense_sugrl(*references, permutations, weights, 2 if distance == "squared" else 1)
    assert_same_gradients(actual, expected, inputs, references, tolerance)


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 1000))
def test_sugrl_gradient_is_correct_for_identical_rows(nodes, negatives, seed):
    torch.manual_seed(seed)
    h = features(3, 5, seed=seed)[torch.randint(3, (nodes,))].double().requires_grad_()
    permutations = torch.stack([torch.randperm(nodes) for _ in range(negatives)])
    actual = SUGRLLoss(0.8, 0.2)(h, h, h.detach() + 1, permutations)
    assert_same_gradients(
        actual, dense_sugrl(h, h, h.detach() + 1, permutations, (1, 1, 1), 1), [h], [h], 1e-9
    )
