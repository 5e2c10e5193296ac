import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

import sparsewidgets as sw


class Counting(Dataset):
    reads = 0

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        self.reads += 1
        return torch.ones(4)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(6, 4))


def test_a_loader_that_is_too_long_is_refused_from_its_length():
    dataset = Counting()
    with pytest.raises(sw.Error, match="more than 1,024 batches"):
        sw.plan(nn.Linear(4, 2), sw.Recipe(), data=DataLoader(dataset, 32))
    assert dataset.reads == 0


def test_a_loader_without_a_length_is_read():
    assert sw.plan(nn.Linear(4, 2), sw.Recipe(), data=DataLoader(Stream(), 2)).dense_macs == 8
