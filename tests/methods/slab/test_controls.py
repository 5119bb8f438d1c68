import numpy as np
import pytest
import torch
from helpers import blobs, build, logits
from networks import Residual, digits, score
from scipy.spatial.distance import cdist
from torch import nn

import sgai

X, Y = blobs(sizes=(300, 300, 300), n_features=20, decay=0.8)


def test_shuffled_is_s_gai_of_the_same_width_on_permuted_labels():
    network = build(X, Y, init="shuffled", seed=3)
    width = build(X, Y)[0].out_features
    shuffled = Y[torch.randperm(len(Y), generator=torch.Generator().manual_seed(3))]
    torch.testing.assert_close(network[0].weight, build(X, shuffled, width=width)[0].weight)
    assert (logits(build(X, Y, init="shuffled", readout="ridge"), X).argmax(1) == Y).mean() > 0.95


@pytest.mark.parametrize(
    ("activation", "ends"), [(nn.Sigmoid, (0.25, 0.75)), (nn.Tanh, (-0.5, 0.5))]
)
def test_a_swim_unit_rises_between_two_rows_of_different_classes(activation, ends):
    model = nn.Sequential(nn.Linear(20, 30), activation(), nn.Linear(30, 3))
    rows = torch.tensor(X[:40]).float()
    sgai.initialize(model, (rows, torch.tensor(Y[:40])), init="swim")
    for weight, outputs in zip(model[0].weight.detach(), model[:2](rows).detach().T, strict=True):
        first, second = (int((outputs - end).abs().argmin()) for end in ends)
        assert outputs[[first, second]].tolist() == pytest.approx(ends, abs=1e-4)
        assert Y[first] != Y[second]
        assert torch.cosine_similarity(weight, rows[second] - rows[first], 0) > 0.9999


def test_swim_draws_pairs_by_the_inverse_of_their_distance():
    weights = build(X, Y, init="swim", width=4000)[0].weight.detach()
    distances = cdist(X, X)[Y[:, None] != Y]
    drawn = 2 * np.log(3) / weights.norm(dim=1)
    assert float(drawn.mean()) == pytest.approx(1 / (1 / distances).mean(), rel=0.01)
    assert drawn.mean() < 0.99 * distances.mean()


@pytest.mark.parametrize("init", ["shuffled", "swim"])
def test_both_start_a_convolutional_network(init):
    sgai.initialize(model := Residual(), digits(), init=init)
    assert score(model) > 0.8


def test_the_mean_readout_warns_of_few_rows(recwarn):
    build(X, Y)
    assert not [warning for warning in recwarn if "readout=mean" in str(warning.message)]
    with pytest.warns(UserWarning, match="readout=mean starts poorly"):
        build(X[:15], Y[:15])
