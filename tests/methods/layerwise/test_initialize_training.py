"""A script keeps its own optimiser and rate, and ends no worse for the one line."""

from copy import deepcopy
from itertools import pairwise

import pytest
import torch
from networks import Residual, changed, digits, score, snapshot, train, trained
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import sgai

X, Y = digits()


def cnn():
    convolutions = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
    return nn.Sequential(
        *convolutions, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)
    )


def mlp(widths=(64, 64, 64, 64, 64, 10), activation=nn.ReLU):
    steps = [s for a, b in pairwise(widths) for s in (nn.Linear(a, b), activation())]
    return nn.Sequential(nn.Flatten(), *steps[:-1])


def gelu_mlp():
    return mlp(activation=nn.GELU)


class Branch(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def bare_residual():
    branches = (Branch(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64)) for _ in range(4))
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), *branches, nn.Linear(64, 10))


def new_head():
    model = trained(cnn)
    model[-1].reset_parameters()
    return model


def sgd(model, rate):
    return torch.optim.SGD(model.parameters(), rate, momentum=0.9)


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize("make", [cnn, mlp, gelu_mlp, Residual, bare_residual, new_head])
def test_sgd_ends_at_least_where_it_does_from_pytorchs_start(make, rate):
    torch.manual_seed(0)
    ours = deepcopy(plain := make())
    sgai.initialize(ours, (X, Y))
    assert score(ours) > 0.9
    ours, plain = (score(train(model.train(), sgd(model, rate), 100)) for model in (ours, plain))
    assert ours > max(plain - 0.02, 0.7)


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_sgd_survives_a_target_with_no_noise(activation, rate):
    """Ridge would fit it with large weights that cancel."""
    torch.manual_seed(0)
    rows, model = torch.rand(1000, 1) * 6 - 3, mlp((1, 128, 64, 1), activation)
    sgai.initialize(model, (rows, targets := (2 * rows).sin()))
    optimizer = sgd(model, rate)
    for batch in torch.randint(1000, (150, 32)):
        optimizer.zero_grad()
        mse_loss(model(rows[batch]), targets[batch]).backward()
        optimizer.step()
    assert mse_loss(model(rows), targets) < 0.25 * targets.var()


@pytest.mark.parametrize(("norm", "rate"), [(nn.Identity, 1e-5), (nn.BatchNorm1d, 1e-4)])
def test_sgd_survives_a_target_in_large_units(norm, rate):
    torch.manual_seed(0)
    rows = torch.randn(1000, 8)
    targets = 200 * (rows[:, :1] + rows[:, 1:2].abs())
    hidden = nn.Linear(8, 64), norm(64), nn.ReLU(), nn.Linear(64, 64), norm(64), nn.ReLU()
    sgai.initialize(model := nn.Sequential(*hidden, nn.Linear(64, 1)), (rows, targets))
    optimizer = sgd(model, rate)
    for batch in torch.randint(1000, (150, 64)):
        optimizer.zero_grad()
        mse_loss(model(rows[batch]), targets[batch]).backward()
        optimizer.step()
    assert mse_loss(model(rows), targets) < 0.05 * targets.var()


def test_a_head_holds_when_a_trained_bodys_statistics_follow_the_new_data():
    def scores(**options):
        torch.manual_seed(0)
        model = trained(Residual)
        model.fc.reset_parameters()
        model.norm.running_var *= 30  # as if it had been trained on other data
        before = snapshot(model)
        sgai.initialize(model, (X, Y), **options)
        assert changed(model, before) == {"fc"}
        first = score(model)
        for _ in range(80):
            model.train()(X[:200])
        return first, score(model)

    assert min(scores()) > 0.93 > scores(gain=1)[1]


def test_a_head_that_trains_alone_is_calibrated():
    model = new_head().requires_grad_(False)
    model[-1].requires_grad_()
    sgai.initialize(model, (X, Y))
    rows, labels = digits("test")
    losses = [cross_entropy(factor * model(rows), labels) for factor in (0.5, 1, 2)]
    assert losses[1] == min(losses)
