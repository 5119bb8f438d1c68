import numpy as np
import pytest
import torch
from helpers import job
from networks import Functional, digits
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import sgai
from sgai.training.layer_statistics import layer_statistics
from sgai.tropical import activation_regions, linear_regions


def test_each_statistic_is_that_of_a_naive_twin():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 8), nn.ReLU(True), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3))
    start = {name: value.clone() for name, value in net.state_dict().items()}
    with torch.no_grad():
        net[0].bias[:2] = -100
        net[2].weight *= 8
    rows, labels = torch.randn(200, 5), torch.arange(200) % 3
    found = layer_statistics(net, start, rows, labels)
    hidden, before, logits = (net[:end](rows).detach().double().numpy() for end in (2, 3, 5))
    shares = (values := np.linalg.svd(hidden - hidden.mean(0))[1][:6]) / values.sum()
    errors = torch.tensor(logits).softmax(1).numpy() - np.eye(3)[labels]
    expected = {
        "dead/0": 2 / 8,
        "saturated/2": (1 - np.tanh(before) ** 2 < 0.1).mean(),
        "activation_scale/0": np.sqrt((hidden**2).mean()),
        "preactivation_scale/2": np.sqrt((before**2).mean()),
        "effective_rank/0": np.exp(-(shares * np.log(shares)).sum()),
        "gradient_scale/4": np.sqrt(((errors.T @ np.tanh(before) / 200) ** 2).mean()),
        "distance_moved/0": 0,
        "distance_moved/2": 7,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert 0 < expected["saturated/2"] < 1


def test_an_activation_that_is_no_module_is_seen():
    model, (images, labels) = Functional().eval(), digits()
    found = layer_statistics(model, model.state_dict(), images[:50], labels[:50])
    assert [name for name in found if "dead" in name] == ["dead/first", "dead/second"]


@pytest.mark.figures
def test_a_relu_job_shows_the_regions_of_its_network(tmp_path, monkeypatch):
    planes = []

    def watched(network, bounds=None, *, through, max_regions):
        planes.append(through)
        return activation_regions(network, through=through)

    monkeypatch.setattr("sgai.tropical.plane_regions.activation_regions", watched)
    job(tmp_path, "model=mlp", "model.widths=[12,8]", "epochs=2", "diagnostics=true")
    events = EventAccumulator(str(tmp_path)).Reload()
    counts = events.Scalars("linear_regions/count")
    assert [event.step for event in counts] == [0, 11, 22]
    assert counts[-1].value == len(linear_regions(sgai.load(tmp_path), through=planes[0])) > 10
    assert [event.step for event in events.Images("linear_regions/plane")] == [0, 2]
