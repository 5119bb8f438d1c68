"""Networks to rational functions and back."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from relu_networks import degenerate, generic, network, outputs
from scipy.spatial import QhullError
from torch import nn
from torch.nn.utils import prune

from sgai.tropical import (
    Polynomial,
    count_regions,
    from_network,
    hulls,
    to_network,
    with_integer_weights,
)


def points(d):
    return np.random.default_rng(0).normal(size=(2000, d)) * np.logspace(-1, 2, 2000)[:, None]


@pytest.mark.parametrize("widths", [(2, 8, 8, 3), (3, 6, 6, 1), (1, 9, 9, 9, 2), (50, 3, 3, 1)])
@pytest.mark.parametrize("make", [generic, degenerate])
@pytest.mark.parametrize("seed", range(3))
def test_the_tropical_form_equals_the_network(widths, make, seed):
    net, x = make(widths, seed), points(widths[0])
    form = from_network(net)
    torch.testing.assert_close(form(torch.tensor(x)), net(torch.tensor(x)), atol=1e-9, rtol=0)
    np.testing.assert_allclose(form.numerator(x) - form.denominator(x), outputs(net, x), atol=1e-9)
    np.testing.assert_allclose(form[-1](x), outputs(net, x)[:, -1], atol=1e-9)
    np.testing.assert_allclose(form.layers[1](x), outputs(net[:4], x), atol=1e-9)


def test_points_on_which_qhull_fails_are_still_pruned(monkeypatch):
    net = generic((3, 4, 4, 1))
    expected = from_network(net)
    monkeypatch.setattr(hulls, "qhull", Mock(side_effect=QhullError))
    form = from_network(net)
    assert len(form[0].numerator) == len(expected[0].numerator)
    assert len(form[0].denominator) == len(expected[0].denominator)
    np.testing.assert_allclose(form(points(3)), outputs(net, points(3)), atol=1e-9)


def test_first_layers_give_segments_and_second_ones_zonotopes():
    net = generic((2, 8, 8, 3))
    first, second, _ = from_network(net).layers
    assert [len(f.lifted_polytope().vertices) for f in first.numerator] == [2] * 8
    n_negative = (net[2].weight < 0).sum(1).tolist()
    assert [len(g) for g in second.denominator] == [1 + m + math.comb(m, 2) for m in n_negative]


@pytest.mark.parametrize("widths", [(2, 6, 6, 1), (3, 4, 4, 1)])
def test_no_redundant_monomial_is_left(widths):
    """With positive later weights the network is convex, so each monomial has its own region."""
    net = generic(widths, 1)
    for layer in net[2::2]:
        layer.weight.data.abs_()
    form = from_network(net)[0]
    assert (len(form.numerator), len(form.denominator)) == (count_regions(net).linear, 1)


class CustomForward(nn.Module):
    def __init__(self, ending=lambda x, y: y):
        super().__init__()
        self.last, self.first, self.ending = nn.Linear(5, 4), nn.Linear(4, 5, bias=False), ending

    def forward(self, x, is_bypassed=False):
        if is_bypassed:
            return x
        x = x.view(x.size(0), -1)
        return self.ending(x, self.last(nn.functional.relu(self.first(x))))


@pytest.mark.parametrize(
    "make",
    [
        CustomForward,
        lambda: CustomForward(lambda x, y: nn.functional.threshold(y.clamp(min=-0.2), -0.1, -0.1)),
        lambda: CustomForward(lambda x, y: nn.functional.dropout(y, 0.5, False).view(-1, 4)),
        lambda: type("Dense", (nn.Linear,), {})(4, 2),
        lambda: nn.Linear(4, 2),
        lambda: nn.Sequential(nn.ReLU(), CustomForward(), nn.Dropout(), nn.Linear(4, 2), nn.ReLU()),
        lambda: nn.Sequential(
            nn.Flatten(), nn.Linear(4, 4), nn.Threshold(-0.3, -0.3), CustomForward()
        ),
    ],
)
def test_other_ways_to_write_a_network(make):
    torch.manual_seed(0)
    net = make().double().eval()
    np.testing.assert_allclose(from_network(net)(points(4)), outputs(net, points(4)), atol=1e-9)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Tanh()), r"layer 1 \(Tanh\(\)\) is not supported"),
        (nn.Sequential(nn.Linear(2, 2), nn.Threshold(0, 1)), "Threshold.*is not supported"),
        (nn.Sequential(nn.Conv2d(1, 1, 3)), "Conv2d"),
        (CustomForward(lambda x, y: y.sigmoid()), "'sigmoid' is not supported"),
        (CustomForward(lambda x, y: y + x), "'add' is not supported"),
        (CustomForward(lambda x, y: x), "does not take just the step before"),
        (CustomForward(lambda x, y: y if y.sum() > 0 else x), "cannot follow CustomForward"),
        (network(([[np.nan]], [0])), "NaN"),
        (CustomForward(lambda x, y: y.view(-1, 2)), "'view_1' is not supported"),
        (CustomForward(lambda x, y: y.clamp(max=0)), "'clamp' is not supported"),
        (nn.Sequential(prune.identity(nn.Linear(2, 2), "weight")), "layer 0 has a hook"),
        (nn.ReLU(), "no Linear layer"),
    ],
)
def test_what_is_not_tropical_is_refused_by_name(net, message):
    with pytest.raises(ValueError, match=message):
        from_network(net)


@pytest.mark.parametrize("widths", [(2, 64, 64, 1), (784, 64, 10), (100_000, 1)])
def test_the_budget_stops_a_large_network(widths):
    with pytest.raises(ValueError, match="budget of 100,000 terms"):
        from_network(generic(widths), budget=100_000)


def test_the_default_budget_stops_an_mnist_network():
    with pytest.raises(ValueError, match="budget of 3,000,000 terms at layer 2"):
        from_network(generic((784, 32, 32, 10)))


@pytest.mark.parametrize("seed", range(12, 18))
def test_units_that_are_nearly_dead_add_no_false_rays(seed):
    net = generic((2, 6, 1), seed)
    net[2].weight.data.abs_()[0, :2] *= 1e-11
    f = from_network(net).numerator[0]
    curve = f.curve()
    assert len(curve.rays) >= 8
    for start, direction, dual in curve.rays:
        values = f.exponents @ (curve.vertices[start] + direction) + f.coefficients
        assert values.max() - values[list(dual)].min() < 1e-4


@pytest.mark.parametrize("sizes", [(1, 1), (2, 1), (1, 5), (7, 8), (33, 3)])
def test_a_rational_function_becomes_a_network_within_the_depth_bound(sizes):
    random = np.random.default_rng(0)
    f, g = (Polynomial(random.normal(size=(n, 3)), random.normal(size=n)) for n in sizes)
    net = to_network(f / g)
    np.testing.assert_allclose(outputs(net, points(3))[:, 0], (f / g)(points(3)), atol=1e-9)
    assert len(net[::2]) <= math.ceil(math.log2(max(sizes))) + 2


def test_integer_weights_scale_biases_and_thresholds_too():
    net = generic((2, 5, 5, 2))
    net[1] = nn.Threshold(0.3, 0.3)
    for layer in net[::2]:
        layer.weight.data = (layer.weight.data * 8).round() / 8
    integer_net, scale = with_integer_weights(net)
    assert scale == 8**3
    np.testing.assert_allclose(
        outputs(integer_net, points(2)) / scale, outputs(net, points(2)), atol=1e-9
    )
    exponents = from_network(integer_net).numerator[0].exponents
    np.testing.assert_array_equal(exponents, exponents.round())
