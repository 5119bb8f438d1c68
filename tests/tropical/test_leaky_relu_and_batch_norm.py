"""LeakyReLU and BatchNorm, against the network's own outputs and activation patterns."""

import numpy as np
import pytest
import shapely
import torch
from relu_networks import batch_norm, degenerate, generic, network, outputs, with_slope
from torch import nn
from torch.nn import functional

from sgai.tropical import activation_regions, count_regions, from_network, with_integer_weights
from sgai.tropical.analysis import Analysis

WINDOW = ((-1, 1), (-1, 1))
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 100)] * 2), -1).reshape(-1, 2)
ACTIVATIONS = (nn.ReLU, nn.LeakyReLU)
# L is Linear, R ReLU, B BatchNorm, b one without affine, and a number a LeakyReLU's slope.
CHAINS = [
    *(f"L {slope} L {slope} L" for slope in (0, 0.01, 0.5, -1, -0.3, 2.5)),
    "L B R L B R L",
    "L R B L R b L",
    "B L b 0.2 B L R L B",
    "B B L R B B L",
    "L R B R L",
    "L -0.5 R L R 0.2 L",
    "B 0.2 L 0.2 B",
    "0.2 L 0.2",
]


def chain(letters):
    steps, width, net = letters.split(), 2, nn.Sequential()
    linears = iter(generic([2, *[4] * (steps.count("L") - 1), 3])[::2])
    for seed, step in enumerate(steps):
        if step == "L":
            width = net.append(next(linears))[-1].out_features
        elif step in "Bb":
            net.append(batch_norm(width, seed, affine=step == "B"))
        else:
            net.append(nn.ReLU() if step == "R" else nn.LeakyReLU(float(step)))
    return net


def patterns(net, points):
    ends = [end for end, module in enumerate(net) if isinstance(module, ACTIVATIONS)]
    return {row.tobytes() for row in np.hstack([outputs(net[:end], points) > 0 for end in ends])}


@pytest.mark.parametrize("letters", CHAINS)
def test_the_tropical_form_equals_the_network(letters):
    net = chain(letters)
    np.testing.assert_allclose(from_network(net)(9 * GRID), outputs(net, 9 * GRID), atol=1e-9)


@pytest.mark.parametrize("letters", CHAINS)
def test_each_activation_pattern_has_one_region_with_the_networks_map(letters):
    net = chain(letters)
    regions = activation_regions(net)
    assert sum(shapely.Polygon(corners).area for corners in regions) == pytest.approx(4)
    ours = patterns(net, [corners.mean(0) for corners in regions])
    assert patterns(net, GRID) <= ours
    assert len(ours) == len(regions)
    assert count_regions(net, WINDOW) == (len(ours), len(regions.linear_regions()))
    for corners, affine in zip(regions, regions.affine_maps, strict=True):
        expected = outputs(net, corners)
        np.testing.assert_allclose(corners @ affine[:2] + affine[2], expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_ties_survive_rounding(seed):
    net = with_slope(degenerate((2, 5, 4, 3, 1), seed), 0.5)  # exact in binary
    expected = count_regions(net, WINDOW)
    for before, after in zip(net[::2], net[2::2], strict=False):
        factors = torch.linspace(0.1, 7, len(before.bias), dtype=torch.float64)
        before.weight.data *= factors[:, None]
        before.bias.data *= factors
        after.weight.data /= factors
    regions = activation_regions(net)
    assert count_regions(net, WINDOW) == (len(regions), len(regions.linear_regions())) == expected


def test_a_unit_that_is_zero_up_to_rounding_cuts_nothing():
    line = np.array([0.3, 0.7])
    first = np.outer([0.1, 0.2, 0.3], line), [0, 0, 0]
    net = with_slope(network(first, ([[1, 1, -1]], [0]), ([[1]], [0]), ([[1]], [0])), 0.1)
    assert outputs(net, GRID).any()  # the noise
    assert len(activation_regions(net)) == 2
    assert count_regions(net, WINDOW) == (2, 1)


def test_a_slope_of_one_is_no_activation():
    assert count_regions(with_slope(generic((2, 4, 1)), 1)) == (1, 1)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "step",
    [
        Call(functional.leaky_relu),
        Call(lambda x: functional.leaky_relu(x, 0.3, True)),
        Call(lambda x: functional.leaky_relu(x, negative_slope=0.3)),
        Call(functional.leaky_relu_),
        Call(lambda x: functional.leaky_relu_(x, 0.3)),
        type("Norm", (nn.BatchNorm1d,), {})(4, eps=1).double().eval(),
    ],
)
def test_other_ways_to_write_them(step):
    net = generic((2, 4, 1))
    net[1] = step
    np.testing.assert_allclose(from_network(net)(GRID), outputs(net, GRID), atol=1e-9)


def test_the_analysis_has_the_widths_and_the_bound_of_the_network_as_given():
    net = chain("B L B 0.2 L 0.2 B L")
    analysis = Analysis(net, None, None, 0.0, 1e6)
    assert analysis.summary()["widths"] == "2-4-4-3"
    assert analysis.summary()["bound for a plane"] == "121"
    high, low = map(int, analysis.score_name.replace("output", "").split("−"))
    expected = outputs(net, GRID)[:, high] - outputs(net, GRID)[:, low]
    np.testing.assert_allclose(analysis.rational(GRID), expected, atol=1e-9)


def test_integer_weights_keep_the_slope_and_absorb_the_batch_norm():
    net = chain("L B 0.2 B L")
    integer_net, scale = with_integer_weights(net)
    assert all(torch.equal(layer.weight, layer.weight.round()) for layer in integer_net[::2])
    np.testing.assert_allclose(outputs(integer_net, GRID) / scale, outputs(net, GRID), atol=1e-4)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (nn.BatchNorm1d(4), r"layer 1 \(BatchNorm1d.* train mode.*call network.eval\(\)"),
        (nn.BatchNorm1d(4, track_running_stats=False).eval(), "has no running statistics"),
        (nn.BatchNorm1d(4, eps=-1).eval(), "plus eps, must be positive"),
        (batch_norm(3), r"must have shape \(4\); got \(3,\)"),
        (nn.BatchNorm2d(4).eval(), "BatchNorm2d.* is not supported"),
        (nn.LeakyReLU(np.inf), "must be a fixed, finite number; got inf"),
        (Call(lambda x: functional.leaky_relu(x, x.size(0))), "must be a fixed, finite number"),
    ],
)
def test_what_is_no_fixed_function_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        from_network(nn.Sequential(nn.Linear(2, 4), step))
