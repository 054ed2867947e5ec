import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.splits import sample_split


@given(st.lists(st.integers(-1, 5), max_size=200))
def test_random_split_partitions_labeled_nodes_and_trains_every_class(values):
    labels = torch.tensor(values, dtype=torch.int64)
    split = sample_split(labels)
    assert sorted(torch.cat([split.train, split.valid, split.test]).tolist()) == [
        i for i, v in enumerate(values) if v >= 0
    ]
    assert set(labels[split.train].tolist()) == set(values) - {-1}


def test_random_split_is_stratified_and_seeded():
    labels = torch.tensor([0] * 300 + [1] * 50)
    split = sample_split(labels)
    assert split.name == "random 10/10/80"
    assert labels[split.train].bincount().tolist() == labels[split.valid].bincount().tolist() == [30, 5]
    assert torch.equal(split.train, sample_split(labels).train)
    assert not torch.equal(split.train, sample_split(labels, seed=1).train)


def test_random_split_skips_unlabeled_multilabel_rows():
    labels = torch.ones(110, 3)
    labels[:10] = np.nan
    split = sample_split(labels, valid=0)
    assert (split.name, len(split.train), len(split.valid), len(split.test)) == ("random 10/90", 10, 0, 90)
    assert min(split.train.min(), split.test.min()) >= 10


def test_random_split_does_not_stratify_continuous_labels():
    labels = torch.linspace(-5, 5, 110, dtype=torch.float64)
    labels[100:] = torch.nan
    split = sample_split(labels)
    assert [len(part) for part in (split.train, split.valid, split.test)] == [10, 10, 80]
    assert torch.cat([split.train, split.valid, split.test]).sort().values.tolist() == list(range(100))
