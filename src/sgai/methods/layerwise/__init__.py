"""Any network, set layer by layer from the rows that each layer sees.

`initialize` does so for a user's model, and `fit` for one of the `architectures`. This file has
their options, and imports no torch.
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
