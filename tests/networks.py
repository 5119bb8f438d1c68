"""Networks as users write them, and digits to set them from."""

from copy import deepcopy
from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F


@cache
def digits(split="train"):
    X, y = load_digits(return_X_y=True)
    rows = slice(0, None, 3) if split == "test" else torch.arange(len(y)).numpy() % 3 > 0
    return torch.tensor(X[rows] / 16).float().view(-1, 1, 8, 8), torch.tensor(y[rows])


def score(model):
    X, y = digits("test")
    with torch.no_grad():
        return float((model.eval()(X).argmax(1) == y).float().mean())


def mlp(activation=nn.ReLU, width=40, **options):
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, width, **options),
        activation(),
        nn.Linear(width, 10, **options),
    )


def convolution(layer, *between, shape=(1, 8, 8)):
    steps = [nn.Flatten(), nn.Unflatten(1, shape), layer, *between, nn.ReLU(), nn.Flatten()]
    n_features = nn.Sequential(*steps).eval()(torch.zeros(2, 64)).shape[1]
    return nn.Sequential(*steps, nn.Linear(n_features, 10))


class Functional(nn.Module):
    """Its layers are declared against the order of use, and `forward` branches on its data."""

    def __init__(self, activation=F.gelu, n_classes=10):
        super().__init__()
        self.fc, self.second, self.first = (
            nn.Linear(30, n_classes),
            nn.Linear(48, 30),
            nn.Linear(64, 48),
        )
        self.activation = activation

    def forward(self, x):
        x = x.flatten(1) if x.sum() != 0 else x.flatten(1) + 1
        x = F.dropout(self.activation(self.first(x)), 0.2, self.training)
        return self.fc(self.activation(self.second(x)))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(1, 12, 3, 2, 1), nn.Conv2d(12, 12, 3, 1, 1, bias=False)
        self.norm, self.fc = nn.BatchNorm2d(12), nn.Linear(12 * 16, 10)

    def forward(self, x):
        x = self.stem(x).relu_()
        out = self.norm(self.branch(x))
        out += x
        return self.fc(F.relu(out).flatten(1))


class Encoder(nn.Module):
    """Each line of the image is a token."""

    def __init__(self, batch_first=True):
        super().__init__()
        self.embed, self.places = nn.Linear(8, 48), nn.Parameter(torch.randn(8, 48))
        self.block = nn.TransformerEncoderLayer(48, 4, 64, batch_first=batch_first)
        self.fc, self.axis = nn.Linear(48, 10), int(batch_first)

    def forward(self, x):
        tokens = (self.embed(x[:, 0]) + self.places).movedim(1, self.axis)
        return self.fc(self.block(tokens).mean(self.axis))


def train(model, optimizer, steps):
    X, y = digits()
    for rows in torch.randint(len(y), (steps, 64)):
        optimizer.zero_grad()
        F.cross_entropy(model(X[rows]), y[rows]).backward()
        optimizer.step()
    return model


def trained(make):
    """As loaded from a checkpoint: a copy of its own, with no gradients."""
    return deepcopy(trained_once(make))


@cache
def trained_once(make):
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        model = make()
        train(model, torch.optim.Adam(model.parameters(), 3e-3), steps=60).zero_grad()
    return model


def pretrained_body():
    """A job's custom model."""
    model = trained(Residual)
    model.fc.reset_parameters()
    return model


def snapshot(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def changed(model, before):
    """The names of the modules whose tensors differ from `before`."""
    now = model.state_dict()
    return {key.rpartition(".")[0] for key in before if not torch.equal(now[key], before[key])}
