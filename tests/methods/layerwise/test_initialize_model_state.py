"""What `sgai.initialize` leaves as it found it, and what it refuses."""

import random

import numpy as np
import pytest
import torch
from networks import Functional, Residual, changed, digits, mlp, score, snapshot
from scipy.sparse import csr_array
from torch import nn
from torch.nn.utils import parametrizations

import sgai


def test_modes_hooks_gradients_and_generators_stay():
    model = Residual()
    model.norm.eval()
    model.stem.register_forward_hook(lambda *_: None)

    def state():
        modules = [
            (m.training, [*m._forward_hooks], [*m._forward_pre_hooks]) for m in model.modules()
        ]
        parameters = [(id(p), p.requires_grad, p.grad) for p in model.parameters()]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return modules, parameters, generators, random.getstate(), torch.is_grad_enabled()

    before = state()
    sgai.initialize(model, digits())
    assert state() == before


def test_the_seed_alone_decides_the_weights():
    first, second = Residual(), Residual()
    sgai.initialize(first, digits(), seed=0)
    with torch.autocast("cpu"):
        sgai.initialize(second, digits(), seed=0)
    assert not changed(second, first.state_dict())
    sgai.initialize(second, digits(), layers="all", seed=1)
    assert changed(second, first.state_dict()) >= {"stem", "branch", "fc"}


def start_of(model):
    sgai.initialize(model, digits(), max_rows=100)
    return model[1].weight


def test_the_start_follows_the_scripts_seed():
    def start(seed, is_seeded_last=False):
        if not is_seeded_last:
            torch.manual_seed(seed)
        model = mlp()
        if is_seeded_last:
            torch.manual_seed(seed)
        return start_of(model)

    for order in (False, True):
        assert torch.equal(start(1, order), start(1, order))
        assert not torch.equal(start(1, order), start(2, order))


def test_the_members_of_an_ensemble_get_different_starts():
    torch.manual_seed(0)
    first, second = mlp(), mlp()
    assert not torch.equal(start_of(first), start_of(second))


def test_empty_weights_are_shards_but_an_empty_placeholder_is_not():
    model = mlp()
    model.marks_the_device = nn.Parameter(torch.empty(0))
    sgai.initialize(model, digits(), max_rows=100)
    model[1].weight.data = torch.empty(0)
    with pytest.raises(ValueError, match="before sharding"):
        sgai.initialize(model, digits())


def test_a_compiled_submodule_is_set():
    model = mlp()
    sgai.initialize(nn.Sequential(torch.compile(model)), digits())
    assert score(model) > 0.9


def test_a_script_may_work_in_float64():
    class Doubled(Residual):
        def forward(self, x):
            return super().forward(x @ torch.eye(8))

    torch.set_default_dtype(torch.float64)
    try:
        sgai.initialize(model := Doubled(), digits())
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert score(model.float()) > 0.9


def test_layers_sets_only_a_pretrained_networks_head():
    model = Residual()
    before = snapshot(model)
    summary = sgai.initialize(model, digits(), layers=["fc"])
    assert changed(model, before) == {"fc"}
    assert score(model) > 0.9
    assert "left alone: not in layers" in str(summary)


def test_a_frozen_backbone_keeps_its_weights_and_statistics():
    model = Residual().requires_grad_(False)
    model.fc.requires_grad_()
    before = snapshot(model)
    sgai.initialize(model, digits())
    assert changed(model, before) == {"fc"}


def test_what_it_cannot_improve_is_left_alone_with_a_reason():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(17, 2)
            self.normed = parametrizations.weight_norm(nn.Linear(128, 64))
            self.tied, self.twin, self.reused, self.spare = (nn.Linear(64, 64) for _ in range(4))
            self.twin.weight = self.tied.weight
            self.fc = nn.Linear(64, 10)

        def forward(self, x):
            x = self.normed(self.embedding(x).flatten(1))
            return self.fc(self.reused(self.reused(self.twin(self.tied(x)))))

    model, (X, y) = Odd(), digits()
    before = snapshot(model)
    summary = sgai.initialize(model, ((16 * X).long(), y))
    assert (
        changed(model, before)
        == {entry.name for entry in summary.layers if entry.changed}
        == {"fc"}
    )
    notes = {entry.name: entry.note for entry in summary.layers}
    reasons = {
        "embedding": "not a Linear",
        "normed": "computed",
        "tied": "tied",
        "reused": "more than once",
    }
    for name, reason in (reasons | {"spare": "does not call"}).items():
        assert reason in notes[name]


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_a_late_failure_leaves_the_model_unchanged(failure):
    def failing(layer, inputs, labels):
        layer.weight.zero_()
        raise failure

    model = Residual()
    before = snapshot(model)
    with pytest.raises(failure):
        sgai.initialize(model, digits(), readout=failing)
    assert not changed(model, before)
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())


def test_a_model_that_works_in_place_leaves_the_data_alone():
    X, y = digits()
    given = X - 0.5
    sgai.initialize(nn.Sequential(nn.ReLU(inplace=True), mlp()), (given, y))
    assert torch.equal(given, X - 0.5)


class Variational(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.decoder = nn.Linear(64, 16), nn.Linear(16, 64)

    def forward(self, x):
        return self.decoder(mean := self.mean(x.flatten(1))), mean


def with_outputs(count):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, count))


@pytest.mark.parametrize(
    ("model", "layers", "message"),
    [
        (with_outputs(64), None, "like an autoencoder"),
        (with_outputs(64), "all", "like an autoencoder"),
        (Variational(), None, "like an autoencoder"),
        (with_outputs(128), None, "128 outputs for 10 classes"),
    ],
)
def test_outputs_that_are_no_logits_are_refused_with_nothing_changed(model, layers, message):
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        sgai.initialize(model, digits(), layers)
    assert not changed(model, before)


@pytest.mark.parametrize(("count", "layers"), [(12, None), (1000, None), (128, "all")])
def test_a_classifier_may_have_spare_outputs(count, layers):
    sgai.initialize(model := with_outputs(count), digits(), layers)
    assert score(model) > 0.9


def test_the_named_layers_of_an_autoencoder_are_set():
    before = snapshot(model := with_outputs(64))
    sgai.initialize(model, digits(), layers="1")
    assert changed(model, before) == {"1"}


X, Y = digits()


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (mlp, (X, Y), {}, "must be a torch.nn.Module"),
        (nn.ReLU(), (X, Y), {}, "no Linear or Conv"),
        (mlp().requires_grad_(False), (X, Y), {}, "no layer can be set: frozen"),
        (mlp().to("meta"), (X, Y), {}, "meta device"),
        (nn.Conv2d(1, 10, 3), (X, Y), {}, "one row of logits"),
        (mlp(), (X[..., :5], Y), {}, "the model fails on 2 rows"),
        (mlp(), (X, Y + 1), {}, "labels go up to 10, but the model gives 10 logits"),
        (mlp(), (X, Y - 1), {}, "class numbers from 0; got -1"),
        (mlp(), (X, Y / 2), {}, r"class numbers from 0; got \d.5"),
        (mlp(), (X, Y * 0), {}, "2 or more classes"),
        (mlp(), (X, Y.numpy().astype(str)), {}, "class numbers"),
        (mlp(), (X, torch.ones(len(X), 10)), {}, "all rows have the same target"),
        (mlp(), (X, torch.rand(len(X), 3)), {}, "one target for each of the model's 10 outputs"),
        (mlp(), (X, Y), {"task": "regression"}, "one target for each"),
        (mlp(), (X, torch.randn(len(X), 10)), {"task": "multilabel"}, "must be 0 or 1"),
        (mlp(), (X, torch.rand(len(X), 10)), {"task": "classification"}, "one class label"),
        (mlp(), (X, torch.rand(len(X), 10)), {"class_weight": "balanced"}, "task is regression"),
        (with_outputs(1), (X, Y / 0), {}, "labels hold NaN"),
        (with_outputs(1), (X, Y % 2 + 1), {}, "labels go up to 2"),
        (mlp(), (X, Y * 0 - 100), {}, "3 or more rows; got 0"),
        (mlp(), (X, Y[1:]), {}, "one row for each"),
        (mlp(), (X / 0, Y), {}, "NaN or infinity"),
        (mlp(), X, {}, r"must be \(inputs, labels\)"),
        (mlp(), "digits.csv", {}, "data must be"),
        (mlp(), (csr_array(X.flatten(1)), Y), {}, "X must be a dense array or tensor"),
        (mlp(), [(X, Y % 2, Y)], {}, "several could be the labels"),
        (mlp(), [{"image": X, "mask": X, "label": Y}], {}, "a batch has image, mask"),
        (mlp(), [], {}, "no rows"),
        (mlp(), (X[:2], Y[:2]), {}, "3 or more rows; got 2"),
        (Functional(), (X, Y), {"layers": ["fc1"]}, r"lacks; it has \['fc'"),
        (mlp(), (X, Y), {"init": "he"}, "init must be"),
        (mlp(), (X, Y), {"readout": "mean"}, "readout must be"),
    ],
)
def test_what_it_cannot_use_gets_a_clear_error(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        sgai.initialize(model, data, **options)
