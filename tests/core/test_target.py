"""The target's loss, and the one calibration on it, against torch's loss and SciPy's minimiser."""

import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from sgai.core.target import Target
from sgai.linear.calibration import fit_gains

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.randint(4, [300], generator=GENERATOR)
SCORES = torch.randn(2, 300, 4, generator=GENERATOR).double() + torch.eye(4)[LABELS]
WEIGHTS = torch.rand(300, generator=GENERATOR).double()
TARGETS = [Target.numbered(LABELS), Target.numbered(LABELS).smoothed()]


def torch_loss(logits, target):
    return (
        cross_entropy(logits, LABELS, reduction="none", label_smoothing=target.smoothing) @ WEIGHTS
    )


@pytest.mark.parametrize("target", TARGETS)
def test_the_loss_and_its_gradient_are_torchs(target):
    logits = SCORES[0].clone().requires_grad_()
    expected = torch_loss(logits, target)
    (gradient,) = torch.autograd.grad(expected, logits)
    point = target.loss(WEIGHTS)(SCORES[:1].mT)
    torch.testing.assert_close(target.row_losses(SCORES[0]) @ WEIGHTS, expected)
    torch.testing.assert_close(point.value.sum(), expected)
    torch.testing.assert_close(point.gradient[0].T, gradient)
    errors = target.predictions(SCORES[0]) - target.matrix(torch.float64)
    torch.testing.assert_close(errors * WEIGHTS[:, None], gradient)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("penalty", "information"), [(0, 0), (20, 0), (5, 300)])
def test_each_candidate_gets_the_gain_that_scipy_finds(target, penalty, information):
    offsets, scores = torch.tensor([0.5, 0, -1, 0]), SCORES * torch.tensor([[[0.3]], [[8]]])
    found = fit_gains(scores, target, WEIGHTS, offsets, penalty=penalty, information=information)
    for own, gain, objective in zip(scores, *found, strict=True):

        def twin(log_gain, own=own):
            loss = float(torch_loss(math.exp(log_gain) * own + offsets, target))
            return loss + penalty * math.exp(log_gain) + information * log_gain**2 / 2

        best = minimize_scalar(twin, bounds=(-7, 7), options={"xatol": 1e-7})
        assert float(gain) == pytest.approx(math.exp(best.x), rel=5e-4)
        assert float(objective) == pytest.approx(best.fun, rel=1e-6)
