"""`sgai.initialize` on networks of many kinds."""

from functools import partial

import pytest
import torch
import torchvision
from networks import Encoder, Functional, Residual, convolution, digits, mlp, score
from sklearn.datasets import load_breast_cancer, load_wine
from torch import nn
from torch.nn import functional as F

import sgai


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (8, 0)))


ACTIVATIONS = nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid
NETWORKS = {
    **{kind.__name__: partial(mlp, kind) for kind in ACTIVATIONS},
    "odd width": partial(mlp, width=21),
    "wider than its input": partial(mlp, width=700),
    "no bias": partial(mlp, bias=False),
    "LayerNorm": partial(mlp, lambda: nn.Sequential(nn.LayerNorm(40), nn.ReLU(), nn.Dropout())),
    "lazy": partial(mlp, lambda: nn.Sequential(nn.LazyBatchNorm1d(), nn.ReLU())),
    "causal": lambda: convolution(Causal(8, 16, 9), shape=(8, 8)),
    "functional": Functional,
    "residual": Residual,
    "Conv1d": lambda: convolution(nn.Conv1d(8, 30, 3, stride=2, groups=2), shape=(8, 8)),
    "Conv2d": lambda: convolution(nn.Conv2d(1, 25, 3, stride=2, bias=False)),
    "Conv3d": lambda: convolution(nn.Conv3d(1, 7, 2, (1, 2, 2)), shape=(1, 4, 4, 4)),
    "depthwise": lambda: convolution(nn.Conv2d(4, 8, 2, groups=4), shape=(4, 4, 4)),
    "BatchNorm": lambda: convolution(nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.MaxPool2d(2)),
    "GroupNorm": lambda: convolution(nn.Conv2d(1, 6, 3), nn.GroupNorm(2, 6)),
    "convolutional head": lambda: nn.Sequential(
        nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 10, 3), nn.Flatten(), nn.LogSoftmax(1)
    ),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def notes(summary):
    return {entry.name: entry.note for entry in summary.layers}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_classifies_before_it_is_trained(name):
    model = NETWORKS[name]()
    summary = sgai.initialize(model, digits())
    assert score(model) > 0.92
    assert all(entry.changed for entry in summary.layers if entry.kind[:4] in ("Line", "Conv"))


def test_class_geometry_leads_every_baseline_in_a_narrow_network():
    def start(init):
        sgai.initialize(model := mlp(width=12), digits(), init=init)
        return score(model)

    baselines = "default", "xavier", "kaiming", "orthogonal", "pca", "lsuv"
    assert start("sgai") > max(map(start, baselines)) + 0.03


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_token_axis_may_come_first_or_second(batch_first):
    model = Encoder(batch_first)
    found = notes(sgai.initialize(model, digits()))
    assert score(model) > 0.75
    assert found["block.linear1"] == "init=sgai, for a ReLU-like activation"
    assert found["block.self_attn"] == "not a Linear layer or a plain convolution"


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_transformer_may_mask_its_padding():
    class Masked(Encoder):
        def forward(self, x):
            tokens, is_padding = self.embed(x[:, 0]) + self.places, torch.arange(8) == 7
            tokens = self.block(tokens, src_key_padding_mask=is_padding.expand(len(x), 8))
            return self.fc(tokens[:, :7].mean(1))

    model = Masked()
    model.block = nn.TransformerEncoder(model.block, 1)
    sgai.initialize(model, digits())
    assert torch.backends.mha.get_fastpath_enabled()
    assert score(model) > 0.75


class Recurrent(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.gru, self.fc, self.read = nn.GRU(8, 64, batch_first=True), nn.Linear(64, 10), read

    def forward(self, x):
        return self.read(self.fc(self.gru(x[:, 0])[0]))


@pytest.mark.parametrize("read", [lambda z: z[:, -1], lambda z: z.sum(1).log_softmax(1)])
def test_a_head_on_each_position_is_solved_for_what_the_model_reads(read):
    model, (X, y) = Recurrent(read), digits("test")
    sgai.initialize(model, digits(), gain=1)
    assert F.cross_entropy(model(X), y) < 0.3


def test_a_head_that_is_read_in_another_way_is_left_alone():
    summary = sgai.initialize(Recurrent(lambda z: z.amax(1)), digits())
    assert "the logits are not its mean, first or last" in notes(summary)["fc"]


def test_features_returned_beside_the_logits_are_not_taken_for_them():
    class Both(Functional):
        def forward(self, x):
            return (features := self.second(self.first(x.flatten(1)))), self.fc(features)

    assert sgai.initialize(Both(), digits(), max_rows=100).head == "fc"


@pytest.mark.slow
def test_resnet18_starts_far_above_chance():
    X, y = digits()
    model = nn.Sequential(
        nn.Upsample(32),
        nn.ReplicationPad3d((0, 0, 0, 0, 1, 1)),
        torchvision.models.resnet18(num_classes=10),
    )
    sgai.initialize(model, (X, y))
    assert score(model) > 0.9


@pytest.mark.parametrize(
    ("activation", "kind"),
    [
        (torch.relu, "ReLU-like"),
        (torch.Tensor.relu_, "ReLU-like"),
        (F.leaky_relu, "ReLU-like"),
        (F.silu, "ReLU-like"),
        (nn.ReLU6(), "ReLU-like"),
        (torch.tanh, "tanh"),
        (torch.Tensor.sigmoid, "sigmoid"),
    ],
)
def test_an_activation_is_found_in_forward(activation, kind):
    found = notes(sgai.initialize(Functional(activation), digits(), max_rows=100))
    assert found["first"] == found["second"] == f"init=sgai, for a {kind} activation"


def test_relu_pairs_lose_nothing_and_are_centred_on_the_mean():
    model, (X, y) = mlp().requires_grad_(), digits()
    sgai.initialize(model, (X, y))
    z, hidden = model[:2](X).detach(), model[:3](X).detach()
    torch.testing.assert_close(hidden[:, 0::2] - hidden[:, 1::2], z[:, 0::2])
    assert z.mean(0).abs().max() < 1e-4


def test_batch_norm_holds_the_statistics_of_its_inputs():
    model, (X, y) = Residual(), digits()
    sgai.initialize(model, (X, y), max_rows=len(X))
    variance, mean = torch.var_mean(model.branch(model.stem(X).relu()), (0, 2, 3))
    torch.testing.assert_close(model.norm.running_var, variance, rtol=0.05, atol=0)
    assert ((model.norm.running_mean - mean) / variance.sqrt()).abs().max() < 0.05


@pytest.mark.parametrize("width", [40, 3000], ids=["more rows", "more features"])
def test_a_gain_of_1_gives_calibrated_logits(width):
    model, (X, y) = mlp(width=width), digits("test")
    sgai.initialize(model, digits(), gain=1, max_rows=600)
    losses = [F.cross_entropy(factor * model(X), y) for factor in (0.5, 1, 2)]
    assert losses[1] == min(losses)


@pytest.mark.parametrize(
    ("n_outputs", "share", "copies"),
    [(2, 0.5, 1), (2, 0.15, 1), (1, 0.15, 1), (2, 0.5, 3)],
    ids=["even classes", "a rare class", "one logit", "repeated rows"],
)
def test_on_noise_a_gain_of_1_predicts_the_classes_shares(n_outputs, share, copies):
    X, y = torch.randn(200, 256), (torch.arange(200) < 200 * share).long()
    model = nn.Sequential(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, n_outputs))
    sgai.initialize(model, (X.repeat(copies, 1), y.repeat(copies)), gain=1)
    logits = model(torch.randn(2000, 256))
    probabilities = logits.softmax(1)[:, 1] if n_outputs == 2 else logits.sigmoid()
    assert (probabilities - share).abs().mean() < 0.1


def test_class_weight_makes_a_rare_class_count():
    def recall(**options):
        torch.manual_seed(0)
        y = (torch.arange(1000) < 50).long()
        model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
        sgai.initialize(model, (torch.randn(1000, 2) + y[:, None], y), **options)
        return model(torch.randn(1000, 2) + 1).argmax(1).float().mean()

    # The best rules for these two normal distributions find 8% and 76% of the rare class.
    assert recall() < 0.25
    assert recall(class_weight="balanced") > 0.6
    assert recall(class_weight={1: 19}) > 0.6


def test_raw_columns_of_mixed_scales_need_no_standardising():
    X, y = load_wine(return_X_y=True)
    model = nn.Sequential(nn.Linear(13, 16), nn.ReLU(), nn.Linear(16, 3))
    sgai.initialize(model, (X[::2], y[::2]))
    assert (model(torch.tensor(X[1::2]).float()).argmax(1).numpy() == y[1::2]).mean() > 0.93


def test_a_single_logit_is_that_of_class_1():
    X, y = load_breast_cancer(return_X_y=True)
    model = nn.Sequential(nn.Linear(30, 8), nn.Tanh(), nn.Linear(8, 1), nn.Flatten(0))
    sgai.initialize(model, (X, y))
    assert ((model(torch.tensor(X).float()) > 0).numpy() == y).mean() > 0.95


def test_a_class_with_no_rows_is_never_predicted():
    model, (X, y) = mlp(), digits()
    summary = sgai.initialize(model, (X[y != 4], y[y != 4]))
    assert set(model(X).argmax(1).tolist()) == set(range(10)) - {4}
    assert "for 9 classes" in str(summary)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_model_keeps_its_precision(dtype):
    model, (X, y) = Residual().to(dtype), digits("test")
    sgai.initialize(model, digits())
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert (model.eval()(X.to(dtype)).argmax(1) == y).float().mean() > 0.9


def test_with_no_readout_the_head_is_left_to_init():
    model = mlp()
    sgai.initialize(model, digits(), init="orthogonal", readout=None)
    torch.testing.assert_close(model[3].weight @ model[3].weight.T, torch.eye(10))
    sgai.initialize(model, digits(), layers="all", readout=None)
    assert score(model) > 0.8


def test_a_users_function_can_view_a_channels_last_weight():
    def orthogonal(layer, inputs, labels):
        nn.init.orthogonal_(layer.weight)

    model = Residual().to(memory_format=torch.channels_last)
    sgai.initialize(model, digits(), init=orthogonal)
    assert model.branch.weight.is_contiguous(memory_format=torch.channels_last)
    filters = model.branch.weight.flatten(1)
    torch.testing.assert_close(filters @ filters.T, torch.eye(12))


def test_a_users_functions_get_each_layers_inputs_under_the_layers_before():
    seen = []

    def constant(layer, inputs, labels):
        seen.append((layer, inputs, labels))
        nn.init.constant_(layer.weight, 0.5)
        nn.init.zeros_(layer.bias)

    model = Functional(torch.relu)
    sgai.initialize(model, digits(), init=constant, readout=constant)
    assert [layer for layer, *_ in seen] == [model.first, model.second, model.fc]
    (_, first, labels), (_, second, later_labels), _ = seen
    torch.testing.assert_close(second[:, 0], first.sum(1) / 2)
    assert torch.equal(labels, later_labels)
