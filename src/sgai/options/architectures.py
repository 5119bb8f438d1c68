"""The keys under `model`, for each architecture. A model file stores their values."""

from collections.abc import Mapping
from typing import Any

from sgai._utils import checks
from sgai._utils.checks import BOOLEAN, POSITIVE_COUNT, Option, checked, one_of
from sgai._utils.errors import InputError

WIDTHS = checks.one_or_more("a list such as [64,32]", POSITIVE_COUNT, min_length=1)
ACTIVATION = Option(
    "relu", one_of("relu", "leaky_relu", "gelu", "silu", "tanh", "sigmoid"), "After each layer"
)
BATCH_NORM = "Whether a BatchNorm comes before each activation"

MODEL_KEYS: dict[str, dict[str, Option]] = {
    "slab": {},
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
    "embedding": {},
    "custom": {
        "_target_": Option(
            None, checks.IMPORT_PATH, "Makes your nn.Module. Add its arguments as +model.KEY="
        )
    },
}
MODEL = Option(
    "slab",
    one_of(*MODEL_KEYS),
    "The architecture. slab is the paper's network, and embedding the head for a backbone",
)
SLAB, EMBEDDING = {"name": MODEL.default}, {"name": "embedding"}
# The keys that only the paper's network has a use for.
SLAB_KEYS = ("tau", "rank", "solver", "width", "rho", "beta", "components", "patches", "lam")

Architecture = dict[str, Any]


def checked_model(model: Any) -> Architecture:
    given = dict(model) if isinstance(model, Mapping) else {"name": model}
    if "_target_" in given:  # any other key is an argument, even `name`
        if given["_target_"] is None:
            raise InputError("model=custom needs model._target_")
        target = checked("model._target_", given.pop("_target_"), checks.IMPORT_PATH)
        return {"name": "custom", "_target_": target, "arguments": given}
    name = checked("model", given.pop("name", None), MODEL.rule)
    keys = MODEL_KEYS[name]
    if unknown := given.keys() - keys.keys():
        raise InputError(f"model.{min(unknown)} is not a key of model={name}")
    return {"name": name} | {
        key: checked(f"model.{key}", given.get(key, option.default), option.rule)
        for key, option in keys.items()
    }


def is_slab(config: Mapping[str, Any]) -> bool:
    """A config of format 1 has no key `model`."""
    return config.get("model", SLAB) == SLAB
