"""The forms of data that `sgai.initialize` takes, and its bounded sample."""

import itertools

import pytest
import torch
from lightning.pytorch import LightningDataModule
from networks import digits, mlp, score
from torch import nn
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, TensorDataset

import sgai

X, Y = digits()
ROWS = TensorDataset(X, Y)
BY_CLASS = TensorDataset(X[Y.argsort()], Y.sort().values)


class Digits(LightningDataModule):
    def setup(self, stage):
        self.rows = TensorDataset(X + 5, Y)

    def train_dataloader(self):
        return DataLoader(self.rows, batch_size=50)

    def on_after_batch_transfer(self, batch, index):
        return batch[0] - 5, batch[1]


FORMS = {
    "float64 arrays": lambda: (X.double().numpy(), Y.numpy()),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "a column of labels": lambda: (X, Y[:, None].float()),
    "one-hot labels": lambda: (X, one_hot(Y)),
    "a Dataset sorted by class": lambda: BY_CLASS,
    "a DataLoader sorted by class": lambda: DataLoader(BY_CLASS, batch_size=32),
    "a stream sorted by class": lambda: iter(DataLoader(BY_CLASS, batch_size=8)),
    "an endless stream": lambda: itertools.cycle(DataLoader(ROWS, batch_size=32)),
    "dictionaries": lambda: DataLoader([{"image": x, "label": y} for x, y in ROWS], batch_size=32),
    "a list of samples": lambda: list(zip(X, Y, strict=True)),
    "a list of dictionaries": lambda: [{"x": x, "y": y} for x, y in ROWS],
    "a list of two lists": lambda: [X.tolist(), Y.tolist()],
    "a tuple of two batches": lambda: (ROWS[:600], ROWS[600:]),
    "batches with weights": lambda: [(X, Y, torch.full([len(Y)], 0.5))],
    "a LightningDataModule": Digits,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_a_good_start_from_a_bounded_sample(form):
    model = mlp()
    assert sgai.initialize(model, FORMS[form](), max_rows=500).n_rows in range(480, 501)
    assert score(model) > 0.9


def test_only_the_sample_is_read_and_only_rows_that_the_sampler_allows():
    read = []

    class Huge(Dataset):
        def __getitem__(self, index):
            read.append(index)
            return ROWS[index % len(ROWS)]

    loader = DataLoader(Huge(), 64, sampler=SubsetRandomSampler(range(0, 10**5, 2)))
    sgai.initialize(mlp(), loader, max_rows=300)
    assert len(read) == 300
    assert all(index % 2 == 0 for index in read)


def test_a_loaders_first_epoch_keeps_its_order():
    used, fresh = (
        DataLoader(ROWS, 64, shuffle=True, generator=torch.Generator().manual_seed(1))
        for _ in range(2)
    )
    sgai.initialize(mlp(), used)
    assert torch.equal(next(iter(used))[1], next(iter(fresh))[1])


def test_batches_may_differ_in_length_and_name_their_inputs():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.hidden = nn.Embedding(30, 16), nn.Linear(16, 24)
            self.fc = nn.Linear(24, 3)

        def forward(self, input_ids, attention_mask):
            tokens = self.hidden(self.embedding(input_ids)).relu() * attention_mask[..., None]
            return {"logits": self.fc(tokens.mean(1))}

    def batch(length):  # each class has ten words of its own
        labels = torch.arange(60) % 3
        words = 10 * labels[:, None] + torch.randint(10, (60, length))
        return {"input_ids": words, "attention_mask": torch.ones_like(words), "labels": labels}

    torch.manual_seed(0)
    model, new = Tagger(), batch(12)
    sgai.initialize(model, [batch(length) for length in (9, 5, 12, 5)])
    labels = new.pop("labels")
    assert (model(**new)["logits"].argmax(1) == labels).float().mean() > 0.95
