"""Permutation importance, against scikit-learn and on networks whose columns are known."""

import numpy as np
import pytest
import torch
from sklearn import inspection
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, log_loss
from torch import nn

from sgai.data.dataset import Rows
from sgai.training import importance
from sgai.training.importance import AnyNetwork, LinearFirst, permutable, permutation_importance


def network_of(n_features, weights, width=16, n_classes=3):
    """Its first layer's weights have this size for the named features, and 0.01 for the others."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(n_features, width), nn.Sigmoid(), nn.Linear(width, n_classes))
    scales = torch.full([n_features], 0.01)
    scales[list(weights)] = torch.tensor(list(weights.values())).float()
    network[0].weight.data = torch.randn(width, n_features) * scales
    network[2].weight.data.normal_()
    return network.requires_grad_(False)


def rows_for(network, n_rows):
    features = torch.randn(n_rows, network[0].in_features)
    return Rows(features, torch.multinomial(network(features).softmax(1), 1)[:, 0])


def scikit_learn(scoring, X, y):
    return inspection.permutation_importance(
        DummyClassifier(), X, y, scoring=lambda _, X, y: scoring(X, y), random_state=0
    )


@pytest.mark.parametrize("kind", [LinearFirst, AnyNetwork])
def test_on_the_same_shuffles_it_equals_scikit_learn(kind):
    network = network_of(4, {0: 3, 2: 1})
    rows = rows_for(network, 300)
    labels, orders = rows.labels.numpy(), []

    def record_order(X, _):
        orders.append(torch.tensor(X[:, 0]))
        return 0

    def scores(X, y):
        found = network(torch.tensor(X)).double().softmax(1).numpy()
        return {"loss": -log_loss(y, found), "accuracy": accuracy_score(y, found.argmax(1))}

    scikit_learn(record_order, np.arange(300)[:, None], labels)  # it shuffles all columns alike
    expected = scikit_learn(scores, rows.features.numpy(), labels)

    wrapped = network if kind is LinearFirst else nn.Sequential(network)
    model = permutable(wrapped, rows.features[:1])
    assert isinstance(model, kind)
    model.set_rows(rows.features)
    columns = [slice(j, j + 1) for j in range(4)]
    losses, accuracies = importance.measure(model, rows.labels, columns, orders[1:])
    assert losses[0].min() > 0.1
    np.testing.assert_allclose(losses, expected["loss"].importances, atol=1e-6)
    np.testing.assert_allclose(accuracies, expected["accuracy"].importances, atol=1e-12)


@pytest.mark.parametrize("wrap", [lambda network: network, nn.Sequential])
def test_a_columns_features_move_together(wrap):
    """The network reads only the difference of two equal features."""
    network = network_of(3, {0: 3, 2: 3})
    network[0].weight[:, 1] = -network[0].weight[:, 0]
    features = torch.randn(400, 2)[:, [0, 0, 1]]
    rows = Rows(features, network(features).argmax(1))
    apart = permutation_importance(wrap(network), rows, [1, 1, 1], 0).loss_rises
    together = permutation_importance(wrap(network), rows, [2, 1], 0).loss_rises
    assert apart.min() > 0.01
    assert together[0].abs().max() < 1e-5
    torch.testing.assert_close(together[1], apart[2])


def test_among_thousands_of_columns_the_search_finds_those_that_matter():
    network = network_of(3001, {0: 2, 1700: 4, 1701: 1, 3000: 1})
    found = permutation_importance(network, rows_for(network, 400), [1] * 3001, 0)
    assert len(found.columns) == importance.FINALISTS
    leading = [found.columns[i] for i in found.loss_rises.mean(1).topk(4).indices]
    assert (leading[0], set(leading)) == (1700, {0, 1700, 1701, 3000})


@pytest.mark.parametrize(("n_columns", "width"), [(10, 2000), (100, 2000), (2000, 500)])
def test_the_work_stays_within_the_budget(n_columns, width, monkeypatch):
    monkeypatch.setattr(importance, "BUDGET", 3e9)
    network, costs, logits = network_of(n_columns, {0: 1}, width), [], LinearFirst.logits

    def counted(model, features, order):
        n_features = len(range(n_columns)[features])
        costs.append(len(order) * (model.pass_cost + n_features * model.feature_cost))
        return logits(model, features, order)

    monkeypatch.setattr(LinearFirst, "logits", counted)
    found = permutation_importance(network, rows_for(network, 1000), [1] * n_columns, 0)
    assert importance.MIN_ROWS < found.n_rows < 1000
    assert 1.5e9 < sum(costs) <= 3e9


def test_a_network_far_beyond_the_budget_is_not_measured(monkeypatch):
    monkeypatch.setattr(importance, "MAX_COST", 1e6)
    network = network_of(4, {0: 1})
    assert permutation_importance(network, rows_for(network, 200), [1] * 4, 0) is None


def test_the_seed_decides_and_the_rows_stay_as_they_were():
    network = network_of(4, {0: 1})
    rows = rows_for(network, 50)
    before = rows.stored.clone()
    a, b, c = (permutation_importance(network, rows, [1] * 4, s).loss_rises for s in (0, 0, 1))
    assert (torch.equal(a, b), torch.equal(a, c)) == (True, False)
    assert torch.equal(rows.stored, before)
