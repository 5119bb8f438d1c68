"""Objects that a config names by `_target_`: callbacks, loggers, a model or a DataModule."""

from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from sgai._utils import checks
from sgai._utils.checks import Option, checked
from sgai._utils.errors import InputError, located

LIGHTNING = "lightning.pytorch"
PRESETS = {
    "callbacks": {"lr_monitor": f"{LIGHTNING}.callbacks.LearningRateMonitor"},
    "logger": {
        "csv": f"{LIGHTNING}.loggers.CSVLogger",
        "mlflow": f"{LIGHTNING}.loggers.MLFlowLogger",
        "wandb": f"{LIGHTNING}.loggers.WandbLogger",
    },
}
ADD_ONS = {
    group: Option(
        "none",
        checks.one_of("none", *presets),
        f"Add any other {what} as +{group}.NAME._target_=, and its arguments as +{group}.NAME.KEY=",
    )
    for (group, presets), what in zip(PRESETS.items(), ("Callback", "Logger"), strict=True)
}


def checked_add_ons(group: str, given: Any) -> dict[str, dict[str, Any]]:
    """By name, in the form that `instantiate_target` takes. A null entry switches one off."""
    if not isinstance(given or {}, Mapping):
        raise InputError(f"{group} must hold names, as in +{group}.NAME._target_=; got {given!r}")
    found = {}
    for name, keys in ({group: given} if "_target_" in (given or {}) else given or {}).items():
        if keys is not None:
            arguments = dict(keys) if isinstance(keys, Mapping) else {}
            key = f"{group}.{name}._target_"
            target = checked(key, arguments.pop("_target_", None), checks.IMPORT_PATH)
            found[name] = {"_target_": target, "arguments": arguments}
    return found


def needs_logger(callback: Mapping[str, Any]) -> bool:
    """Lightning would refuse these only once training starts."""
    return callback["_target_"].endswith((".LearningRateMonitor", ".DeviceStatsMonitor"))


def instantiate_target(group: str, keys: Mapping[str, Any]) -> Any:
    """`keys` are the checked ones under `group`, from a config that the user has just given."""
    try:
        return instantiate({"_target_": keys["_target_"], "_convert_": "all", **keys["arguments"]})
    except InstantiationException as error:
        cause = located(error.__cause__ or error)
        raise InputError(f"{group}._target_={keys['_target_']} failed: {cause}") from error
