"""`sgai.initialize` for quantities, for sets of labels, and with missing labels or none."""

import pytest
import torch
from networks import changed, digits, score, snapshot
from sklearn.linear_model import LinearRegression
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import sgai
from sgai.core.vector_targets import LabelSets, Quantities

(X, Y), (NEW, NEW_Y) = ((x.flatten(1), y) for x, y in (digits(), digits("test")))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def mlp(outputs, *last):
    hidden = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, outputs), *last)


def quantity(x):
    return (x[:, 20] * x[:, 43] + x[:, 36])[:, None]


def label_sets(y):
    return torch.stack([y < 5, y % 2 == 0, y % 3 == 0], 1)


@torch.no_grad()
def r_squared(model, targets):
    errors = model(NEW).view(targets.shape) - targets
    return float((1 - errors.square().mean(0) / targets.var(0)).min())


@pytest.mark.parametrize(
    "target",
    [
        lambda x: 1000 + 50 * quantity(x),
        lambda x: 1e-6 * quantity(x)[:, 0],
        lambda x: (20 * quantity(x)).long() - 20,
        lambda x: (quantity(x) - 0.8).relu(),
        lambda x: torch.cat([1e4 * quantity(x), x[:, 28:29] - x[:, 10:11]], 1),
    ],
    ids=["large units", "small and flat", "whole numbers", "mostly 0", "two scales"],
)
def test_a_regression_network_predicts_before_it_is_trained(target):
    targets = target(NEW).double().view(len(NEW), -1)
    summary = sgai.initialize(model := mlp(targets.shape[1]), (X, target(X)))
    assert "quantit" in summary.layers[-1].note
    assert summary.n_rows == len(X)
    assert r_squared(model, targets) > (0.8 if targets.shape[1] == 1 and targets.all() else 0.5)


def test_a_linear_model_gets_the_least_squares_fit():
    rows = torch.randn(2000, 5)
    targets = rows @ torch.randn(5, 2) + 7 + 0.1 * torch.randn(2000, 2)
    sgai.initialize(model := nn.Linear(5, 2), (rows, targets))
    peer = LinearRegression().fit(rows, targets)
    torch.testing.assert_close(model.weight, torch.tensor(peer.coef_), atol=5e-3, rtol=0)
    torch.testing.assert_close(model.bias, torch.tensor(peer.intercept_), atol=5e-3, rtol=0)


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    "link", [lambda z: 30 * z - 5, lambda z: 4 * z.sigmoid(), torch.tanh, F.softplus, torch.exp]
)
def test_the_head_is_solved_through_what_follows_it(link):
    sgai.initialize(model := mlp(1, Then(link)), (X, link(quantity(X) - 1)), gain=1)
    assert r_squared(model, link(quantity(NEW) - 1)) > 0.9


@pytest.mark.parametrize("link", [torch.sigmoid, F.softplus])
def test_small_quantities_behind_a_bound_are_not_clipped(link):
    sgai.initialize(model := mlp(1, Then(link)), (X, link(quantity(X) - 8)), gain=1)
    assert r_squared(model, link(quantity(NEW) - 8)) > 0.9


def test_a_head_behind_an_unknown_function_is_left_alone():
    summary = sgai.initialize(mlp(1, Then(torch.sin)), (X, quantity(X)))
    assert [entry.changed for entry in summary.layers] == [True, True, False]


@pytest.mark.parametrize("make", [lambda: mlp(1), lambda: nn.Linear(64, 1)], ids=["MLP", "linear"])
def test_a_trained_regression_network_is_left_alone(make):
    optimizer = torch.optim.Adam((model := make()).parameters(), 0.01)
    for _ in range(100):
        F.mse_loss(model(X), quantity(X)).backward()
        optimizer.step()
        optimizer.zero_grad()
    before = snapshot(model)
    with pytest.warns(UserWarning, match="changed no layer"):
        sgai.initialize(model, (X, quantity(X)))
    assert not changed(model, before)


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.float, lambda on: 0.05 + 0.9 * on])
def test_several_labels_to_a_row(form):
    sgai.initialize(model := mlp(3), list(zip(X, form(label_sets(Y)), strict=True)))
    assert ((model(NEW) > 0) == label_sets(NEW_Y)).float().mean() > 0.93


def test_each_labels_log_odds_are_calibrated():
    rows, weights, offsets = torch.randn(6000, 3), torch.eye(3), torch.tensor([0, -3.0, 1])
    labels = torch.bernoulli((rows @ weights + offsets).sigmoid())
    sgai.initialize(model := nn.Linear(3, 3), (rows, labels))
    torch.testing.assert_close(model.weight, weights, atol=0.25, rtol=0)
    torch.testing.assert_close(model.bias, offsets, atol=0.25, rtol=0)


def test_task_overrides_what_the_labels_look_like():
    note = sgai.initialize(mlp(10), (X, F.one_hot(Y)), task="multilabel").layers[-1].note
    assert "10 labels" in note
    note = sgai.initialize(mlp(1), (X, 5 * (Y % 2)), task="regression").layers[-1].note
    assert "a quantity" in note


def test_quantities_are_sliced_at_their_quantiles():
    values = torch.randn(1200, 1).exp()
    strata = Quantities(values, range(1)).strata[values[:, 0].argsort()]
    assert strata.unique_consecutive(return_counts=True)[1].tolist() == [100] * 12


def test_a_rare_set_of_labels_joins_the_nearest_frequent_one():
    sets = torch.tensor([[1, 1, 0, 0]] * 10 + [[0, 0, 1, 1]] * 9 + [[0, 0, 0, 1]])
    assert LabelSets(sets, range(4)).strata.tolist() == [0] * 10 + [1] * 10


@pytest.mark.parametrize("as_loader", [False, True])
@pytest.mark.parametrize(
    "labels", [Y, label_sets(Y).long(), quantity(X)], ids=["classes", "sets", "quantities"]
)
def test_rows_labelled_minus_100_have_no_effect(labels, as_loader):
    def start(filler):
        rows, given = X.clone(), labels.clone()
        rows[::3], given[::3] = filler, -100
        data = DataLoader(TensorDataset(rows, given), 50) if as_loader else (rows, given)
        model = mlp(10 if labels.ndim == 1 else labels.shape[1])
        assert sgai.initialize(model, data, seed=0).n_rows == len(X) - len(X[::3])
        return model

    assert not changed(start(0), start(5).state_dict())


@pytest.mark.parametrize(
    "data", [X, X.numpy(), DataLoader(TensorDataset(X), 64), X.split(100)[:-1]]
)
def test_a_start_that_uses_no_labels_needs_none(data):
    summary = sgai.initialize(
        model := mlp(10), list(data) if type(data) is tuple else data, init="pca"
    )
    assert [entry.changed for entry in summary.layers] == [True, True, False]
    assert summary.layers[-1].note == "readout=ridge needs labels"
    assert model[0](X).mean(0).abs().max() < 0.02
    sgai.initialize(model, (X, Y), layers=["4"])
    assert score(nn.Sequential(nn.Flatten(), model)) > 0.93


def test_an_autoencoder_is_set_without_labels():
    layers = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1)
    summary = sgai.initialize(nn.Sequential(*layers), digits(), init="pca", readout=None)
    assert all(entry.changed for entry in summary.layers)
