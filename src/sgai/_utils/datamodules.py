"""Uses a user's LightningDataModule without importing Lightning."""

from typing import Any


def datamodule_base(value: object) -> type | None:
    """By name, since `lightning` and `pytorch_lightning` each have a class of their own."""
    return next((c for c in type(value).__mro__ if c.__name__ == "LightningDataModule"), None)


def overrides(datamodule: object, hook: str) -> bool:
    if (base := datamodule_base(datamodule)) is None:
        return False
    return getattr(getattr(datamodule, hook), "__func__", None) is not getattr(base, hook)


def apply_transfer_hooks(batch: Any, datamodule: object, model: object, device: object) -> Any:
    """These hooks may normalise or augment. As in Lightning, a DataModule's replace the model's."""
    for hook, arguments in (
        ("on_before_batch_transfer", [0]),
        ("transfer_batch_to_device", [device, 0]),
        ("on_after_batch_transfer", [0]),
    ):
        if (owner := datamodule if overrides(datamodule, hook) else model) is not None:
            batch = getattr(owner, hook)(batch, *arguments)
    return batch
