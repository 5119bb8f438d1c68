"""Makes the user's own DataModule or model from its `_target_`."""

from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from sgai._utils.errors import InputError, located


def instantiate_target(group: str, keys: Mapping[str, Any]) -> Any:
    """`keys` are the checked ones under `group`, from a config that the user has just given."""
    try:
        return instantiate({"_target_": keys["_target_"], "_convert_": "all", **keys["arguments"]})
    except InstantiationException as error:
        cause = located(error.__cause__ or error)
        raise InputError(f"{group}._target_={keys['_target_']} failed: {cause}") from error
