"""Batches as people make them, and their one pass through the model."""

from collections import UserDict, namedtuple

import pytest
import torch
from networks import Residual, changed, digits, mlp, score
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, TensorDataset

import sgai
from sgai.methods.layerwise import passes

X, Y = digits()
CODES = torch.arange(len(Y)) % 5
Row = namedtuple("Row", "label image")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.hidden, self.fc = nn.Embedding(5, 4), nn.Linear(68, 40), nn.Linear(40, 10)

    def logits(self, numbers, codes):
        return self.fc(self.hidden(torch.cat([numbers.flatten(1), self.table(codes)], 1)).relu())

    forward = logits


class Pair(Two):
    def forward(self, pair):
        return self.logits(*pair)


class Nested(Two):
    def forward(self, batch):
        return self.logits(batch["numbers"], batch["more"][0])


class Optional(Two):
    def forward(self, x, codes=None):
        return self.logits(x, codes)


class Keywords(Two):
    def forward(self, **named):
        return self.logits(**named)


def loader(row):
    return DataLoader([row(x, code, y) for x, code, y in zip(X, CODES, Y, strict=True)], 32)


FORMS = {
    "a tuple to spread": (Two, lambda: loader(lambda x, c, y: ((x, c), y))),
    "a tuple to keep": (Pair, lambda: loader(lambda x, c, y: ((x, c), y))),
    "three items": (Two, lambda: DataLoader(TensorDataset(X, CODES, Y), 32)),
    "three arrays": (Two, lambda: (X.numpy(), CODES.numpy(), Y.numpy())),
    "arrays in a tuple": (Two, lambda: ((X, CODES), Y)),
    "a dictionary of arrays": (Keywords, lambda: ({"numbers": X, "codes": CODES}, Y)),
    "a nest": (Nested, lambda: loader(lambda x, c, y: ({"numbers": x, "more": [c]}, y))),
    "spare keys": (
        Two,
        lambda: loader(lambda x, c, y: {"id": c, "codes": c, "numbers": x, "path": "a", "y": y}),
    ),
    "an input under another name": (
        Optional,
        lambda: loader(lambda x, c, y: {"id": c, "image": x, "codes": c, "label": y}),
    ),
    "a Mapping": (Two, lambda: [(UserDict(numbers=X, codes=CODES), Y)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_several_inputs_reach_the_model(form):
    kind, data = FORMS[form]
    summary = sgai.initialize(model := kind(), data())
    assert summary.n_rows == len(Y)
    assert (model.logits(X, CODES).argmax(1) == Y).float().mean() > 0.93


@pytest.mark.parametrize(
    "row", [lambda x, c, y: Row(y, x), lambda x, c, y: {"id": c, "image": x, "label": y}]
)
def test_a_model_of_one_input_finds_it(row):
    sgai.initialize(model := mlp(), loader(row))
    assert score(model) > 0.9


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru, self.fc = nn.Linear(8, 24), nn.GRU(24, 96), nn.Linear(96, 10)

    def forward(self, steps):
        return self.fc(self.gru(self.embed(steps))[1][0])


@pytest.mark.parametrize("batch_size", [50, 8, None], ids=["batches", "square batches", "arrays"])
def test_rows_may_lie_on_the_second_axis(batch_size):
    model, steps = Recurrent(), X[:, 0].transpose(0, 1)
    data = batch_size and list(zip(steps.split(batch_size, 1), Y.split(batch_size), strict=True))
    assert sgai.initialize(model, data or (steps, Y)).n_rows == len(Y)
    assert (model(steps).argmax(1) == Y).float().mean() > 0.85


def test_as_many_steps_as_rows_stay_in_order():
    labels, steps = torch.arange(60) % 2, torch.randn(60, 60, 8)
    steps[-1] += 3 * labels[:, None]
    sgai.initialize(model := Recurrent(), (steps, labels))
    assert (model(steps).argmax(1) == labels).float().mean() > 0.95


def words(label):
    return 10 * label + torch.randint(10, [int(torch.randint(3, 9, []))])


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.hidden, self.fc = (
            nn.EmbeddingBag(30, 32),
            nn.Linear(32, 16),
            nn.Linear(16, 3),
        )

    def forward(self, text, offsets):
        return self.fc(self.hidden(self.bag(text, offsets)).relu())

    @staticmethod
    def collate(texts):
        return torch.cat(texts), torch.tensor([0, *map(len, texts[:-1])]).cumsum(0)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(30, 64), nn.Linear(64, 3)

    def forward(self, packed):
        return self.fc(self.gru(packed)[1][0])

    @staticmethod
    def collate(texts):
        return (pack_sequence([torch.eye(30)[text] for text in texts], enforce_sorted=False),)


class Reader(Bag):
    def forward(self, texts):
        return super().forward(*Bag.collate([torch.tensor([*map(int, t.split())]) for t in texts]))

    @staticmethod
    def collate(texts):
        return ([" ".join(map(str, text.tolist())) for text in texts],)


@pytest.mark.parametrize("kind", [Bag, Packed, Reader])
def test_whatever_else_the_model_takes(kind):
    labels, model = torch.arange(60) % 3, kind()
    some = labels.where(torch.arange(60) % 7 > 0, -100)
    sgai.initialize(model, [(*kind.collate([*map(words, labels)]), some) for _ in range(6)])
    assert (model(*kind.collate([*map(words, labels)])).argmax(1) == labels).float().mean() > 0.9


def test_a_model_may_need_its_own_batch_size():
    class Fixed(nn.Sequential):
        def forward(self, x):
            return super().forward(x.view(100, 64))

    sgai.initialize(model := Fixed(*mlp()), DataLoader(TensorDataset(X, Y), 100, drop_last=True))
    assert score(nn.Sequential(*model)) > 0.9


@pytest.mark.parametrize("depth", [2, 12])
def test_each_row_passes_each_layer_once_at_any_depth(depth):
    hidden = [
        step for _ in range(depth) for step in (nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU())
    ]
    model, seen = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10)), []
    model[1].register_forward_hook(lambda layer, args, output: seen.append(len(output)))
    sgai.initialize(model, (X, Y))
    assert len(X) <= sum(seen) < len(X) + 20  # a few rows trace the model


class Stateful(Residual):
    def forward(self, x):
        self.shortcut = self.stem(x).relu()
        return self.fc((self.norm(self.branch(self.shortcut)) + self.shortcut).relu().flatten(1))


@pytest.mark.parametrize(
    ("kind", "room"), [(Residual, 2**28), (Residual, 10**5), (Stateful, 2**28)]
)
def test_waiting_passes_give_the_start_of_passes_from_the_input(kind, room, monkeypatch):
    first, second = kind(), Residual()
    monkeypatch.setattr(passes, "MAX_WAITING_NUMBERS", room)
    sgai.initialize(first, (X[:1000], Y[:1000]), seed=0)
    monkeypatch.setattr(passes, "MAX_WAITING_NUMBERS", 0)
    sgai.initialize(second, (X[:1000], Y[:1000]), seed=0)
    assert not changed(first, second.state_dict())


def test_autocast_inside_forward_does_not_leak():
    class Mixed(Residual):
        def forward(self, x):
            with torch.autocast("cpu"), torch.enable_grad():
                return super().forward(x)

    sgai.initialize(model := Mixed(), (X, Y))
    assert not torch.is_autocast_enabled("cpu")
    assert score(model) > 0.9
