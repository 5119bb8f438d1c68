"""Any network, set layer by layer from the rows that each layer sees.

`initialize` does so for a user's model, and `fit` for one of the `architectures`. This file has
their options, and imports no torch.

# Which layers count as trained

A layer counts as trained if it shows any of these signs:

- Its weight matrix has a dominant singular value, or correlated rows, as independent entries would
  not.
- A few weights lie just past the bound of PyTorch's, Xavier's or Kaiming's uniform start.
- Its bias is neither constant nor PyTorch's default, although the head's is one of these.
- It is a small Linear layer whose weights lean towards the principal directions of its inputs.
- It is a norm whose weight and bias are no longer constant.
- It is the head, and already points at the sample's classes or fits them well.

Every layer that feeds a trained one is kept. So is the rest of a trained block, such as a pooler
that pretraining never reached, unless a layer there holds PyTorch's default start. A forward pass
in train mode is not training.

# The batches that initialize takes

Give the training data as the model takes it, after your own preprocessing: `(X, y)`, a Dataset, a
DataLoader, any iterable of batches, or a LightningDataModule.

- `(inputs, labels)`, where `inputs` is a tensor, a list of texts, or any nest of tuples and
  dictionaries: One argument, or spread over `forward`'s arguments.
- `(a, b, labels)`: `forward(a, b)`. If `forward` takes only `a`, the labels are `b`, and the batch
  is refused if its third item could be class numbers too.
- A dictionary or named tuple with `labels`, `label`, `targets`, `target` or `y`: The keys that
  `forward` takes, by name. If its input has another name, the one value that works.
- Another object with such an attribute: Itself.

sgai tries these on a few rows, and finds whether rows lie on the first or the second axis. Batches
that cannot be divided into rows, such as packed sequences or an `EmbeddingBag`'s offsets, are
passed whole.

A DataModule's `setup("fit")` is called, as a Trainer would. If it splits rows at random, seed that
split or use the callback, so that the start never sees your validation rows.

Only a random sample is read and held. A stream is read for at most ten times the sample's size, so
shuffle a longer one that is sorted by class.

# Tasks of initialize

The task is told from the labels and the number of the model's outputs. Pass `task` where that would
go wrong.

- `classification`: A row's label is a class number from 0, or a row that sums to 1. The model has
  an output for each class, or one for two classes.
- `multilabel`: The label has a 0 or 1 for each of several logits, and may be smoothed. Pass this
  task if every row has just one 1.
- `regression`: The label is a number of over two distinct values, or one number for each output.
  Pass this task if a row's numbers sum to 1, or take only two values.

A row is skipped if its class, or any of its labels or quantities, is exactly −100.

A regression model's outputs must be in the units of its targets: for a loss that takes a log rate,
give sgai the targets' logarithms. The model may scale and shift its head's outputs, after a ReLU,
sigmoid, tanh, softplus or exp.

`init="pca"` and the random starts need no labels: give `X` or batches of inputs alone, with the
rows first. The head is then left as it is, or with `readout=None` set like the other layers, which
also suits an autoencoder.

# What initialize sets

- Linear, Conv1d, Conv2d, Conv3d: Set in the order in which data reaches them, with any stride,
  groups, width or token axis, and with or without a bias.
- The layer that gives the logits: Solved by ridge. A single logit stands for class 1 of two. Of
  several outputs, the logits are the one so named, else the narrowest. A head that works on each
  position must be averaged, summed, or read at its first or last one.
- ReLU and its relatives (LeakyReLU, GELU, SiLU, …), tanh, sigmoid: Found as modules or as calls in
  `forward`, behind norms, pooling and residual sums too.
- BatchNorm: Its running statistics come from the sample, if it is untrained or a layer before it is
  set.
- Dropout, LayerNorm, GroupNorm: Run as in eval mode, and unchanged.
- Attention built from Linear layers, as in timm and Hugging Face's models: Its Linear layers are
  set like any others.
- `nn.MultiheadAttention`, embeddings, recurrent layers, transposed convolutions: Left alone.
- Frozen, tied or computed weights, and layers that are called twice or never: Left alone.

The summary gives the reason for each layer that was left alone. Train or eval mode, hooks,
`requires_grad`, the random generators and the order of your loader's first epoch stay as they were.
If it fails, the model is unchanged.

For classification, outputs that are plainly no logits of the labels' classes are refused. Naming
layers in `layers` overrides this. With more outputs than classes, a model is refused if it:

- returns as many numbers as it takes, like an autoencoder;
- has more spare outputs than classes, and more than 10, like an embedding network. ImageNet's 1,000
  outputs are allowed, and `layers="all"` allows any number.

# initialize in several processes

Under `torch.distributed`, all ranks that call `sgai.initialize` get the same start. One rank
computes it from its own data, so that rank's share should hold every class. The others copy the
result: every tensor of a fresh model, and the layers that were set of a pretrained one.

- Inside `DistributedDataParallel`: All ranks of its process group, as for any collective.
- Not wrapped, or `ddp.module`: Any. Rank 0 may call alone before you wrap the model, and waits for
  nobody.

For a model that is not wrapped, a rank's n-th call gets the result of rank 0's n-th call on a model
of the same shape. If rank 0 has not called within 60 seconds, another rank computes the start for
all. A sharded model is refused, so call `sgai.initialize` before sharding. `torch.compile` and
`DataParallel` need no care.

# The sizes of the start

SGD diverges where the loss curves too sharply, and a layer's curvature grows with the square of its
inputs and of all the weights after it. The script's rate suits PyTorch's own start, so ours takes
that start's sizes.

- A hidden unit's weights: PyTorch's norm, √⅓, shared out so that weak directions get more.
- A later layer's outputs, where no norm follows: No larger than from random weights of that norm,
  and 0.1 at least.
- Residual branches, in a network without norm layers: 0.3 of that.
- Logits: At most 0.3 of their calibrated size. Each one's weights have a norm of at most 0.35, or 3
  in a network with norm layers throughout.
- Quantities: Smaller outputs would be wrong ones. So ridge's penalty rises until the head's norm is
  at most twice the target's standard deviation, which costs some of the start's fit.
- Quantities in large units: The layers of a plain ReLU network share the units' factor. Any other
  network's head takes only its square root, and starts with a poor fit.
- A head over frozen layers or adapters; a quantity's head over a pretrained body with norm layers:
  The full size.

A pretrained BatchNorm holds the statistics of other data, and the first steps of training replace
them. So the head is solved on each row twice: under the stored statistics, and under those of its
batch. A head that knows only the first fails as soon as those statistics move.

# A calibrated start

Pass `gain=1` for calibrated probabilities with no training. For quantities, a gain scales their
distance from the mean. Any `gain` lifts the limits on the head above. Hidden layers separate the
rows that set them better than they separate new rows. So with any `gain`, sgai first sets a
classifier on folds of the sample, and shrinks the logits towards the classes' shares if held-out
rows show them to be too confident. That takes about two to six times as long. Other tasks, and
batches that are passed whole, skip this step.

# How the sample passes through the model

The sample goes through the model once: each batch waits in front of a layer until that is set. A
model that keeps a batch's tensors on itself, is random in eval mode, or enters autocast in
`forward`, is run again from its input for each layer. So are batches beyond 1 GB of waiting
activations. A terminal or notebook shows the progress.

The floor ε of the whitening is 1, but 0.01 for patches of the network's own input, and 0.3 where
positions are later averaged. Fisher's discriminants are used for whole rows, and for the last
layers before an average over positions. A convolution with far fewer directions than its patches
span takes orthogonal ones: the principal directions of its patches and, past the first layer, those
of the classes' mean feature maps. Identity filters, as in airbench, are left out: they helped a
small ResNet, but lowered resnet18's start by far more.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from sgai._utils import checks
from sgai._utils.checks import (
    BOOLEAN,
    COUNT,
    POSITIVE,
    POSITIVE_COUNT,
    Option,
    one_of,
    option,
    or_null,
)
from sgai.core.options import checked_options
from sgai.methods.base import (
    MAX_NAME_LENGTH,
    Architecture,
    Fitted,
    Keys,
    Method,
    TrainingSet,
    check_own_parts,
    model_label,
    with_arguments,
)
from sgai.methods.options import (
    INITIALIZERS,
    NETWORK_OPTIONS,
    NameOrFunction,
    built_in_or_own,
    initializer_traits,
    readouts,
)

if TYPE_CHECKING:
    from torch import Tensor, nn

INIT, READOUT = built_in_or_own(INITIALIZERS), readouts(["ridge", "none"])
ALL = "all"
LAYERS = checks.any_of(
    'all, a list of names such as ["fc"]',
    checks.one_of(ALL),
    checks.one_or_more("", checks.text(""), min_length=1),
)
TASKS = "classification", "multilabel", "regression"

WIDTHS = checks.one_or_more("a list such as [64,32]", POSITIVE_COUNT, min_length=1)
ACTIVATION = Option(
    "relu", one_of("relu", "leaky_relu", "gelu", "silu", "tanh", "sigmoid"), "After each layer"
)
BATCH_NORM = "Whether a BatchNorm comes before each activation"

ARCHITECTURES: dict[str, dict[str, Option]] = {
    "mlp": {
        "widths": Option([256, 128], WIDTHS, "The units of each hidden layer"),
        "activation": ACTIVATION,
        "batch_norm": Option(False, BOOLEAN, BATCH_NORM),
    },
    "convnet": {
        "widths": Option(
            [32, 64, 128], WIDTHS, "The channels of each block: a 3×3 convolution and a max-pool"
        ),
        "activation": ACTIVATION,
        "batch_norm": Option(True, BOOLEAN, BATCH_NORM),
    },
    "resnet": {
        "widths": Option(
            [32, 64, 128], WIDTHS, "The channels of each stage. Each stage halves the image"
        ),
        "activation": ACTIVATION,
        "blocks": Option(1, POSITIVE_COUNT, "Residual blocks in each stage"),
    },
    "wide_conv": {
        "filters": Option(320, POSITIVE_COUNT, "Of its one convolution. Each gives two channels"),
        "kernel": Option(5, POSITIVE_COUNT, "The side of a filter"),
        "grid": Option(4, POSITIVE_COUNT, "Each channel is averaged in this many cells to a side"),
    },
    "custom": {
        "_target_": Option(
            None, checks.IMPORT_PATH, "Makes your nn.Module. Add its arguments as +model.KEY="
        )
    },
}


@dataclass(kw_only=True)
class LayerwiseOptions:
    """They are checked on construction."""

    init: NameOrFunction = option("sgai", INIT, "Sets the hidden layers")
    readout: Any = option("ridge", READOUT, "Sets the head. None leaves it to init")
    layers: Any = option(
        None,
        or_null(LAYERS),
        "The layers to set, trained or not, named as in named_modules(). A block's name stands for "
        "its layers. By default, only those that are untrained",
    )
    task: str = option(
        "auto",
        one_of("auto", *TASKS),
        "What the labels are. By default it is told from them and from the model's outputs",
    )
    seed: int | None = option(
        None,
        or_null(checks.SEED),
        "Sets the sample and all random choices. By default it follows torch.manual_seed",
    )
    max_rows: int | None = option(
        None,
        or_null(checks.integer(ge=2)),
        "The size of the sample that sets the layers. By default 10,000 rows, or as many as fit "
        "in 1 GB",
    )
    refits: int = option(
        10, COUNT, "With the ridge readout: rounds that stop penalising scores that overshoot"
    )
    gain: float | None = option(
        None,
        or_null(POSITIVE),
        "Multiplies the ridge readout's calibrated logits: pass 1 if you will not train. By "
        "default it is as low as training needs",
    )
    class_weight: Any = option(*NETWORK_OPTIONS["class_weight"])

    def __post_init__(self) -> None:
        self.layers = list(self.layers) if isinstance(self.layers, tuple | set) else self.layers
        vars(self).update(checked_options(vars(self), LAYERWISE_OPTIONS))

    @property
    def needs_labels(self) -> bool:
        return initializer_traits(self.init).reads_labels

    @property
    def could_use_labels(self) -> bool:
        return self.needs_labels or self.readout != "none"

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> LayerwiseOptions:
        return cls(**{name: keys[name] for name in LAYERWISE_OPTIONS if name in keys})


LAYERWISE_OPTIONS = checks.options_of(LayerwiseOptions)


@dataclass(kw_only=True)
class Layerwise(Method):
    models: ClassVar[dict[str, dict[str, Option]]] = ARCHITECTURES
    job_defaults: ClassVar[dict[str, Any]] = {
        key: LAYERWISE_OPTIONS[key].default for key in ("readout", "refits")
    }
    units = "units or channels in all"

    options: LayerwiseOptions
    architecture: Architecture
    make_model: Callable[[], Any] | None  # the user's own, under model=custom
    standardize: bool | str
    class_weight: Any
    seed: int
    has_adam: bool = False

    @classmethod
    def from_keys(cls, keys: Keys) -> Layerwise:
        """They are a job's, and under model=custom also have `make_model`."""
        gain = None if keys["protocol"] == "full" and keys["epochs"] else 1.0
        layers = None if "_target_" in keys["model"] else ALL  # the user's own may be pretrained
        return cls(
            options=LayerwiseOptions.from_keys(
                {**with_arguments(keys), "gain": gain, "layers": layers, "task": "classification"}
            ),
            architecture=keys["model"],
            make_model=keys.get("make_model"),
            has_adam=keys["optimizer"]["name"].startswith("adam"),
            **{name: keys[name] for name in ("standardize", "class_weight", "seed")},
        )

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.layerwise.fit import fit

        return fit(data, self)

    @staticmethod
    def restore(tensors: Mapping[str, Tensor], description: Keys) -> nn.Sequential:
        from sgai.methods.layerwise.architectures import restore_network

        return restore_network(tensors, description)

    @classmethod
    def name_parts(cls, config: Keys) -> list[str]:
        return [model_label(config)[:MAX_NAME_LENGTH], *super().name_parts(config)]

    @classmethod
    def why_unused(cls, key: str, config: Keys) -> str:
        has_widths = key == "width" and "_target_" not in config["model"]
        return super().why_unused(key, config) + ": set model.widths" * has_widths

    def check_import_paths(self) -> None:
        check_own_parts(self.options.init, self.options.readout)
