"""The options of training that Python and the command line share."""

from collections.abc import Mapping
from typing import Any

from sgai._utils.checks import BELOW_ONE, NOT_NEGATIVE, POSITIVE, Option, checked, one_of
from sgai._utils.errors import InputError
from sgai.core.options import LAM, checked_options
from sgai.methods.options import PARAMETRIZATION

OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"lr": 1e-3, "weight_decay": 0.0},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
    "sgd": {"lr": 0.1, "weight_decay": 0.0, "momentum": 0.9},
}
OPTIMIZER_RULES = {"lr": POSITIVE, "weight_decay": NOT_NEGATIVE, "momentum": BELOW_ONE}

PROTOCOL = Option(
    "full",
    one_of("full", "frozen", "zero_epoch"),
    "What is trained: all layers, the output layer alone, or nothing",
)
OPTIMIZER = Option(
    "adam",
    one_of(*OPTIMIZER_DEFAULTS),
    "The optimiser. Its settings are optimizer.lr, optimizer.weight_decay and, for sgd, "
    "optimizer.momentum",
)
TRAINING_OPTIONS = {
    "lam": LAM,
    "protocol": PROTOCOL,
    "parametrization": PARAMETRIZATION,
    "optimizer": OPTIMIZER,
}


def checked_training(keys: Mapping[str, Any]) -> dict[str, Any]:
    plain = checked_options(keys, {"lam": LAM, "protocol": PROTOCOL})
    return plain | {"optimizer": checked_optimizer(keys["optimizer"])}


def checked_optimizer(optimizer: str | Mapping[str, Any]) -> dict[str, Any]:
    """The full settings for a name such as "sgd", or for a mapping such as {"lr": 0.01}."""
    given = dict(optimizer) if isinstance(optimizer, Mapping) else {"name": optimizer}
    name = checked("optimizer.name", given.pop("name", OPTIMIZER.default), OPTIMIZER.rule)
    defaults = OPTIMIZER_DEFAULTS[name]
    if unknown := given.keys() - defaults.keys():
        raise InputError(f"optimizer.{min(unknown)} is unknown; {name} takes {', '.join(defaults)}")
    return {"name": name} | {
        key: checked(f"optimizer.{key}", value, OPTIMIZER_RULES[key])
        for key, value in (defaults | given).items()
    }
