"""`sgai.initialize` keeps what has been learnt, and sets all that is fresh."""

from functools import partial

import pytest
import torch
from networks import (
    Encoder,
    Functional,
    Residual,
    changed,
    digits,
    mlp,
    score,
    snapshot,
    train,
    trained,
)
from sklearn.datasets import load_iris
from torch import nn
from torch.nn import init
from torch.utils.data import DataLoader, TensorDataset

import sgai

X, Y = digits()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def deep(bias=True):
    first, second = nn.Linear(64, 128, bias), nn.Linear(128, 64, bias)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU(), nn.Linear(64, 10, bias))


def probe():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


def with_start(model, weight=None, bias=None):
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            for function, tensor in ((weight, layer.weight), (bias, layer.bias)):
                if function and tensor is not None:
                    function(tensor)
    return model


def changes(model, data=(X, Y), **options):
    """The modules whose tensors `initialize` changes, which its summary must name too."""
    before = snapshot(model)
    summary = sgai.initialize(model, data, max_rows=400, **options)
    assert changed(model, before) == {entry.name for entry in summary.layers if entry.changed}
    return changed(model, before)


def assert_left_alone(model, data=(X, Y)):
    with pytest.warns(UserWarning, match='changed no layer.*layers="all"'):
        assert not changes(model, data)


@pytest.mark.parametrize("make", [deep, probe, Residual, Encoder])
def test_a_trained_model_is_left_alone(make):
    assert_left_alone(trained(make))


@pytest.mark.parametrize(
    "make",
    [
        deep,
        probe,
        Residual,
        partial(deep, bias=False),
        lambda: with_start(deep(), init.kaiming_normal_, init.zeros_),
        lambda: with_start(deep(), init.xavier_uniform_),
    ],
    ids=["MLP", "probe", "CNN", "no bias", "Kaiming", "Xavier"],
)
def test_a_hundred_small_steps_count_as_training(make):
    model = make()
    assert_left_alone(train(model, torch.optim.SGD(model.parameters(), 0.01), steps=100))


def test_a_tiny_model_is_known_by_its_fit():
    rows, labels = map(torch.tensor, load_iris(return_X_y=True))
    rows, model = (rows - rows.mean(0)).float(), nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(100):
        nn.functional.cross_entropy(model(rows), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_left_alone(model, (rows, labels))


def test_a_second_call_keeps_the_first_ones_start():
    sgai.initialize(model := Residual(), (X, Y), max_rows=400)
    assert_left_alone(model)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [("all", {"stem", "branch", "norm", "fc"}), ("fc", {"fc"}), (["branch"], {"branch", "norm"})],
)
def test_layers_replaces_trained_weights(layers, expected):
    assert changes(trained(Residual), layers=layers) == expected


@pytest.mark.parametrize("make", [Residual, Encoder, Functional])
def test_a_pretrained_body_gets_its_head_solved(make):
    model = trained(make)
    model.fc = nn.Linear(model.fc.in_features, 2)
    assert changes(model, (X, Y % 2)) == {"fc"}
    assert (model.eval()(X).argmax(1) == Y % 2).float().mean() > 0.8


@pytest.mark.parametrize("weight", [None, init.xavier_uniform_, init.zeros_])
def test_a_new_head_of_several_layers_is_set_whole(weight):
    model = trained(Residual)
    steps = nn.BatchNorm1d(192), nn.Linear(192, 32), nn.BatchNorm1d(32), nn.ReLU()
    model.fc = with_start(nn.Sequential(*steps, nn.Linear(32, 10)), weight)
    model(X[:8])  # to check the shapes, in train mode
    assert changes(model) == {"fc.0", "fc.1", "fc.2", "fc.4"}


def test_a_new_layer_inside_the_body_is_set_if_nothing_trained_follows():
    body = trained(Residual)
    body.fc = nn.Linear(192, 32)
    assert changes(nn.Sequential(body, nn.ReLU(), nn.Linear(32, 10))) == {"0.fc", "2"}


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("wrap", [lambda body: body, torch.jit.script], ids=["plain", "scripted"])
def test_a_fresh_layer_that_feeds_trained_ones_is_kept(wrap):
    first = nn.Linear(64, 64)
    model = nn.Sequential(nn.Flatten(), first, wrap(trained(deep)[1:-1]), nn.Linear(64, 10))
    assert changes(model) == {"3"}


def test_the_summary_says_why_a_layer_was_kept():
    model = trained(deep)
    model[1].reset_parameters()
    model[5].reset_parameters()
    assert str(sgai.initialize(model, (X, Y))).splitlines()[1:] == [
        "1  Linear  left alone: it feeds 3, which is kept",
        "3  Linear  left alone: it is trained",
        "5  Linear  readout=ridge, for 10 classes",
    ]


def test_a_fresh_branch_beside_a_trained_one_is_set():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.new, self.old, self.fc = nn.Linear(64, 16), trained(deep)[:-1], nn.Linear(80, 10)

        def forward(self, x):
            return self.fc(torch.cat([self.new(x.flatten(1)).relu(), self.old(x)], 1))

    assert changes(Towers()) == {"new", "fc"}


class LoRA(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.A = base, nn.Linear(base.in_features, 4, bias=False)
        self.B = with_start(nn.Linear(4, base.out_features, bias=False), init.zeros_)

    def forward(self, x):
        return self.base(x) + 2 * self.B(self.A(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: trained(deep).requires_grad_(False),
        lambda: trained(deep),
        lambda: deep().requires_grad_(False),
    ],
    ids=["trained and frozen", "trained", "frozen"],
)
def test_adapters_stay_at_zero(make):
    model = make()
    model[1], model[3], model[5] = LoRA(model[1]), LoRA(model[3]), nn.Linear(64, 10)
    assert changes(model) == {"5"}
    assert score(model) > 0.85


STARTS = {
    "PyTorch's": (),
    "Xavier": (init.xavier_uniform_,),
    "Kaiming": (init.kaiming_normal_, init.zeros_),
    "orthogonal": (init.orthogonal_,),
    "truncated": (partial(init.trunc_normal_, std=0.02, a=-0.04, b=0.04), init.zeros_),
    "zero": (init.zeros_, init.zeros_),
    "all uniform": 2 * (partial(init.uniform_, a=-0.1, b=0.1),),
    "all normal": 2 * (init.normal_,),
}


@pytest.mark.parametrize("start", STARTS)
def test_every_layer_of_a_fresh_network_is_set(start):
    assert changes(with_start(mlp(width=100), *STARTS[start])) == {"1", "3"}
    assert changes(with_start(mlp(width=3), *STARTS[start])) == {"1", "3"}
    model = with_start(Residual(), *STARTS[start])
    model(X[:8]).sum().backward()  # a smoke test, in train mode
    assert changes(model) == {"stem", "branch", "norm", "fc"}


def test_a_fresh_networks_zero_branch_is_no_adapter():
    model = Residual()
    init.zeros_(model.branch.weight)
    assert changes(model) == {"stem", "branch", "norm", "fc"}


def test_a_bias_at_the_classes_log_shares_is_no_training():
    model = mlp()
    model[3].bias.data = torch.linspace(1, 2, 10).div(15).log()
    assert changes(model) == {"1", "3"}


def test_a_tiny_fresh_model_is_set_although_it_may_be_lucky():
    rows, labels = load_iris(return_X_y=True)
    for _ in range(20):
        assert changes(nn.Linear(4, 3), (rows - rows.mean(0), labels)) == {""}


def linear_layers(model):
    return {
        name for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)
    }


def test_a_fresh_timm_transformer_is_set_with_its_attention():
    from timm.models import VisionTransformer

    model = VisionTransformer(8, 4, 1, 10, embed_dim=32, depth=1, num_heads=2)
    assert "blocks.0.attn.qkv" in linear_layers(model)
    assert changes(model) == linear_layers(model)


@pytest.mark.real_data
def test_a_pretrained_resnet_keeps_every_tensor():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    images = nn.functional.interpolate(X[:60], 32).expand(-1, 3, -1, -1)
    assert changes(model, DataLoader(TensorDataset(images, Y[:60]), 20)) == {"fc"}


@pytest.mark.real_data
def test_minilm_keeps_every_tensor_and_a_fresh_twin_is_set():
    from transformers import AutoModelForSequenceClassification as Auto

    model = Auto.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", num_labels=3)
    batches = [{"input_ids": torch.randint(2000, 3000, (30, 6)), "labels": torch.arange(30) % 3}]
    assert changes(model, batches) == {"classifier"}  # its pooler was never trained
    model.config.update({"num_hidden_layers": 1, "hidden_size": 24, "intermediate_size": 32})
    assert changes(fresh := Auto.from_config(model.config), batches) == linear_layers(fresh)


@pytest.mark.parametrize("n_epochs", [0, 50])
def test_a_small_body_from_a_normal_start_without_biases(n_epochs):
    first, second = nn.Linear(64, 32, bias=False), nn.Linear(32, 16, bias=False)
    body = with_start(nn.Sequential(nn.Flatten(), first, nn.ReLU(), second), init.kaiming_normal_)
    model = nn.Sequential(body, nn.ReLU(), nn.Linear(16, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.02)
    for _ in range(n_epochs):
        for rows in torch.randperm(len(Y)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), Y[rows]).backward()
            optimizer.step()
    model[2], before = nn.Linear(16, 3), first.weight.clone()
    sgai.initialize(model, (X, Y % 3))
    assert torch.equal(first.weight, before) == (n_epochs > 0)
