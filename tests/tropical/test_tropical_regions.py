"""Regions and boundaries, against known counts, regioncam, sampling and each other."""

from itertools import product

import numpy as np
import pytest
import regioncam
import shapely
import torch
from relu_networks import degenerate, generic, network, outputs
from scipy.optimize import linprog
from torch import nn

from sgai.tropical import (
    Polynomial,
    activation_regions,
    count_regions,
    from_network,
    linear_regions,
    region_bound,
    to_network,
    zonotope_bound,
)

WINDOW = ((-1, 1), (-1, 1))
ANGLES = np.linspace(0, np.pi, 20, endpoint=False) + 0.01
NORMALS = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
LINES = {
    211: (NORMALS, np.random.default_rng(0).normal(0, 0.01, 20)),
    40: (NORMALS, -NORMALS @ [0.3, 0.2]),
    21: (np.tile([0.3, 0.7], (20, 1)), np.linspace(-0.5, 0.5, 20)),
}


@pytest.mark.parametrize("count", LINES)
def test_20_lines(count):
    net = network(LINES[count], (np.ones((1, 20)), [0]))
    assert len(activation_regions(net, bounds=WINDOW)) == len(linear_regions(net)) == count
    assert count_regions(net) == count_regions(net, WINDOW) == (count, count)
    assert len(from_network(net).numerator[0]) == count


def test_the_identity_has_two_activation_regions_and_one_linear():
    assert count_regions(network(([[1], [-1]], [0, 0]), ([[1, -1]], [0]))) == (2, 1)
    regions = activation_regions(network(([[1, 0], [-1, 0]], [0, 0]), ([[1, -1]], [0])))
    assert (len(regions), len(regions.linear_regions()), len(regions.linear_regions()[0])) == (
        2,
        1,
        2,
    )


def test_equal_maps_that_do_not_touch_are_two_regions():
    hat = network(([[1, 0]] * 3, [0.5, 0, -0.5]), ([[1, -2, 1]], [0]))
    assert len(linear_regions(hat)) == count_regions(hat).linear == 4


@pytest.mark.parametrize("widths", [(2, 30, 1), (2, 8, 8, 8, 8, 8, 3), (2, 32, 32, 32, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_regioncam_counts_the_same(widths, seed):
    net, peer = generic(widths, seed).float(), regioncam.Regioncam(size=1)
    peer.add(net)
    assert len(activation_regions(net)) == pytest.approx(peer.num_faces, rel=1e-3)


def patterns(net, points):
    states = [outputs(net[:end], points) > 0 for end in range(1, len(net), 2)]
    return {row.tobytes() for row in np.concatenate(states, 1)}


def test_regions_tile_the_window_with_a_pattern_and_a_map_each():
    net, bounds = generic((2, 24, 24, 24, 2)), ((-1, 3), (0.5, 1.5))
    regions = activation_regions(net, bounds)
    assert sum(shapely.Polygon(corners).area for corners in regions) == pytest.approx(4, abs=1e-12)
    ours = patterns(net, [corners.mean(0) for corners in regions])
    assert len(ours) == len(regions)
    assert patterns(net, np.random.default_rng(0).uniform(*np.transpose(bounds), (9000, 2))) <= ours
    for i in range(0, len(regions), 7):
        expected = np.c_[regions[i], np.ones(len(regions[i]))] @ regions.affine_maps[i]
        np.testing.assert_allclose(outputs(net, regions[i]), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_polygons_and_cones_count_the_same(seed):
    """Two independent algorithms. Scaled weights make the ties inexact."""
    for net in (generic((2, 4, 3, 2, 1), seed), degenerate((2, 6, 5, 4, 1), seed)):
        bounds = ((-2, 3), (-2, 2))
        regions = activation_regions(net, bounds)
        counts = len(regions), len(regions.linear_regions())
        assert count_regions(net, bounds) == counts
        for before, after in zip(net[::2], net[2::2], strict=False):
            factors = torch.linspace(0.1, 7, len(before.bias), dtype=torch.float64)
            before.weight.data *= factors[:, None]
            before.bias.data *= factors
            after.weight.data /= factors
        assert count_regions(net, bounds) == counts
        assert (len(activation_regions(net, bounds)), len(linear_regions(net, bounds))) == counts


@pytest.mark.parametrize(("d", "n"), [(1, 9), (3, 10), (5, 8), (300, 6)])
def test_generic_hyperplanes_reach_the_bound(d, n):
    assert count_regions(generic((d, n, 1))) == (zonotope_bound(n, d),) * 2


def test_a_deep_network_has_the_patterns_that_a_linear_program_can_reach():
    net = generic((3, 4, 4, 1))
    first, second = (np.c_[layer.weight.data, layer.bias.data] for layer in net[:4:2])
    n_reached = 0
    for signs in map(np.array, product((-1, 1), repeat=8)):
        deeper = second[:, :-1] * (signs[:4] > 0) @ first + np.outer(second[:, -1], [0, 0, 0, 1])
        rows = signs[:, None] * np.r_[first, deeper]
        lead = linprog(
            [0, 0, 0, -1],
            np.c_[-rows[:, :3], np.ones(8)],
            rows[:, 3],
            bounds=[(None, None)] * 3 + [(None, 1)],
        )
        n_reached += -lead.fun > 1e-7
    assert count_regions(net).activation == n_reached < region_bound((3, 4, 4, 1))


@pytest.mark.parametrize(("shift", "scale"), [(1e5, 1), (0, 1e-9), (0, 1e9)])
def test_a_count_does_not_depend_on_the_inputs_units(shift, scale):
    net = generic((2, 8, 8, 1))
    expected = count_regions(net)
    net[0].bias.data -= shift * net[0].weight.data.sum(1)
    net[0].weight.data *= scale
    assert count_regions(net) == expected == (111, 111)


def test_positive_components_can_reach_the_number_of_monomials():
    """f and g hold alternate tangents of one parabola, so f − g keeps changing sign."""
    f = Polynomial([[2 * k, 0] for k in range(-3, 4)], [-(k**2) for k in range(-3, 4)])
    g = Polynomial(
        [[2 * k + 1, 0] for k in range(-3, 3)], [-((k + 0.5) ** 2) for k in range(-3, 3)]
    )
    regions = activation_regions(to_network(f / g), ((-5, 5), (0, 1)))
    assert regions.positive_components() == len(f) == 7


def test_the_plane_through_three_samples():
    net, samples = generic((784, 12, 12, 10)), torch.rand(3, 28, 28, generator=torch.manual_seed(0))
    regions = activation_regions(net, through=samples)
    np.testing.assert_allclose(regions.inputs_at(regions.samples), samples.flatten(1), atol=1e-12)
    distance = np.linalg.norm(regions.samples[1] - regions.samples[2])
    assert distance == pytest.approx(float(samples[1].dist(samples[2])))
    assert len(patterns(net, regions.inputs_at([c.mean(0) for c in regions]))) == len(regions) > 10


def network_with_boundary(seed, n_outputs=1):
    """Each output has median 0 over the window, so that a decision boundary crosses it."""
    net = generic((2, 8, 8, n_outputs), seed)
    net[-1].bias.data -= torch.tensor(np.median(outputs(net, GRID), axis=0))
    return net


GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 400)] * 2), -1).reshape(-1, 2)


@pytest.mark.parametrize("seed", range(8))
def test_the_boundary_lies_in_the_tropical_curve(seed):
    net, level = network_with_boundary(seed), 0.01
    regions, form = activation_regions(net, ((-5, 5),) * 2), from_network(net)[0]
    segments = regions.decision_boundary(level)
    points = np.r_[segments[:, 0], segments.mean(1)]
    assert len(points)
    np.testing.assert_allclose(outputs(net, points), level, atol=1e-10)
    curve = (form.numerator + level * form.denominator).curve()
    at = curve.vertices
    lines = [at[[start, end]] for start, end, _ in curve.edges]
    lines += [[at[start], at[start] + 1e5 * way] for start, way, _ in curve.rays]
    assert shapely.distance(shapely.MultiLineString(lines), shapely.points(points)).max() < 1e-8
    assert 1 <= regions.positive_components(level) <= len(form.numerator)


@pytest.mark.parametrize("n_outputs", [1, 4])
@pytest.mark.parametrize("seed", range(4))
def test_positive_sets_are_those_on_a_grid(seed, n_outputs):
    net = network_with_boundary(seed, n_outputs)
    regions, values = activation_regions(net), outputs(net, GRID)
    winners = values.argmax(1) if n_outputs > 1 else (values[:, 0] <= 0).astype(int)
    length = 0
    for k in range(n_outputs):
        polygons = [shapely.Polygon(corners) for corners in regions.positive_set(output=k)]
        whole = shapely.union_all(shapely.buffer(polygons, 1e-9))  # closes gaps from rounding
        assert whole.area / 4 == pytest.approx((winners == k).mean(), abs=0.005)
        assert regions.positive_components(output=k) == shapely.get_num_geometries(whole)
        length += (
            whole.boundary.intersection(shapely.box(*[-1 + 1e-7] * 2, *[1 - 1e-7] * 2)).length
            if polygons
            else 0
        )
    ours = np.linalg.norm(np.diff(regions.decision_boundary(), axis=1), axis=2).sum()
    assert ours == pytest.approx(length / min(n_outputs, 2), abs=1e-4)


def test_a_level_that_is_met_along_a_line_or_on_a_whole_cell():
    valley = activation_regions(network(([[1, 0], [-1, 0]], [0, 0]), ([[1, 1]], [0])))
    assert [valley.positive_components(level) for level in (-0.1, 0, 0.5, 1)] == [1, 2, 2, 0]
    ramp = activation_regions(network(([[1, 0]], [0]), ([[1]], [0])))
    for regions in (valley, ramp):
        (segment,) = regions.decision_boundary()
        assert sorted(segment.tolist()) == [[0, -1], [0, 1]]
    assert ramp.decision_boundary(5).shape == (0, 2, 2)


def test_a_threshold_is_a_shifted_relu():
    net = generic((2, 6, 6, 1))
    net[1], net[3] = nn.Threshold(0.2, 0.2), nn.Threshold(-0.1, -0.1)
    regions = activation_regions(net)
    assert count_regions(net, WINDOW).activation == len(regions)
    for corners, affine in zip(regions, regions.affine_maps, strict=True):
        np.testing.assert_allclose(
            outputs(net, corners), corners @ affine[:2] + affine[2], atol=1e-12
        )


BAD_INPUTS = {
    "takes 3 inputs, not 2": lambda: activation_regions(generic((3, 4, 1))),
    "on one line": lambda: activation_regions(
        generic((3, 4, 1)), through=np.outer([0, 1, 3], [1, 2, 3])
    ),
    r"must be \(low, high\)": lambda: activation_regions(generic((2, 4, 1)), ((1, -1), (0, 1))),
    "over 10 regions: narrow": lambda: activation_regions(generic((2, 40, 1)), max_regions=10),
    "over 10 regions: raise": lambda: count_regions(generic((9, 40, 1)), max_regions=10),
    "choose one with output=": lambda: activation_regions(generic((2, 4, 3))).positive_components(),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_gets_a_clear_error(message):
    with pytest.raises(ValueError, match=message):
        BAD_INPUTS[message]()
