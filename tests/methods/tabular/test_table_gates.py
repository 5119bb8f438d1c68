"""The kinds of unit that init=auto chooses among."""

import numpy as np
import torch

from sgai.core.target import Target
from sgai.methods.tabular.columns import chi_squares, relevance
from sgai.methods.tabular.growth import Metric
from sgai.methods.tabular.rivals import SHARPNESS, rival_gates, steep_rivals
from sgai.methods.tabular.steps import MAX_STEPS, axis_steps


def seeded():
    return torch.Generator().manual_seed(0)


def ordered(rows):
    return rows.T.sort(1).values


def test_steps_part_the_rows_evenly_or_lie_between_a_few_values():
    rows = torch.randn(4000, 4, generator=seeded()).exp()
    rows[:, 1], rows[:, 2], rows[:, 3] = torch.arange(4000) % 4, torch.arange(4000) % 2, 7
    steps = axis_steps(ordered(rows))
    assert steps.columns.tolist() == [0] * MAX_STEPS + [1] * 3
    assert steps.cuts[MAX_STEPS:].tolist() == [0.5, 1.5, 2.5]
    shares = (steps.inputs(rows)[:MAX_STEPS] < 0).float().mean(1)
    np.testing.assert_allclose(shares, (np.arange(MAX_STEPS) + 0.5) / MAX_STEPS, atol=0.02)
    weight, bias = steps.layer(4)
    torch.testing.assert_close((rows @ weight.T + bias).T, steps.inputs(rows), atol=1e-3, rtol=1e-5)


def test_a_rival_gate_lies_midway_between_rows_of_two_classes():
    rows, labels = torch.randn(2, 5, generator=seeded()), Target.of([0, 1], 2)
    root = torch.randn(5, 5, generator=seeded())
    weight, bias = rival_gates(rows, labels, torch.ones(2), root, (10, 20), seeded())
    first, second = rows @ weight.T + bias
    torch.testing.assert_close(first, -second, atol=1e-3, rtol=0)
    assert SHARPNESS[0] - 1e-3 <= first.abs().min() < first.abs().max() <= SHARPNESS[1] + 1e-3
    assert weight.count_nonzero(1).tolist() == [5] * 10 + [3, 2] * 10
    normal = (rows[0] - rows[1]) @ root @ root.T
    assert torch.cosine_similarity(weight[:10], normal).abs().min() > 0.9999


def test_a_quantitys_rivals_lie_across_its_jump():
    points = torch.rand(2000, 2, generator=seeded())
    values, own = (points[:, :1] > 0.5).float(), torch.arange(300)
    rivals = steep_rivals(points, own, values, seeded())
    assert (values[own] != values[rivals]).float().mean() > 0.95
    assert (points[rivals, 0] - 0.5).abs().mean() < 0.2  # 0.25 for any row on that side


def test_relevance_tells_a_few_weak_columns_from_many_of_noise():
    values, labels = torch.randn(200, 600, generator=seeded()), torch.arange(600) % 3
    values[:4] += 0.4 * labels
    statistics = chi_squares(values - values.mean(1, keepdim=True), labels)
    assert abs(statistics[4:].mean() - 2) < 0.3  # χ² with K − 1 degrees of freedom
    chances = relevance(statistics, torch.arange(200), 3)
    assert chances[:4].min() > 0.9 > 0.02 > chances[4:].mean()


def test_the_metric_ignores_directions_in_which_nothing_changes():
    gradients = torch.randn(50, 1, generator=seeded()) * torch.tensor([3.0, 4, 0])
    root = Metric().update(gradients)
    lengths = (torch.tensor([[0.6, 0.8, 0], [0.8, -0.6, 0], [0, 0, 1]]) @ root).norm(dim=1)
    np.testing.assert_allclose(lengths, [1, 0, 0], atol=0.01)
