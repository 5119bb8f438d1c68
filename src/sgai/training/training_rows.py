"""Collects the training rows from whatever data a Trainer was given."""

from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from sgai._utils.datamodules import apply_transfer_hooks, overrides
from sgai._utils.seeding import seeded
from sgai.data.loaders import read_loader
from sgai.geometry.rows import as_features
from sgai.training.private_api import loader_passed_to_fit


def training_rows(trainer: Trainer, stage: str, seed: int) -> tuple[Tensor, Tensor] | None:
    """(n, d) features and (n,) class numbers, or None if the trainer has no training data."""
    datamodule: Any = getattr(trainer, "datamodule", None)

    def transform(batch: Any) -> Any:
        device = trainer.strategy.root_device
        return apply_transfer_hooks(batch, datamodule, trainer.lightning_module, device)

    with seeded(seed):  # shuffling and augmentation draw random numbers
        if overrides(datamodule, "train_dataloader"):
            if stage != "fit":  # DataModules commonly make their training set for "fit" alone
                datamodule.setup("fit")
            loader = datamodule.train_dataloader()
        elif stage == "fit":
            loader = loader_passed_to_fit(trainer)
        else:
            return None
        features, labels = read_loader(loader, transform)
    return as_features(features), labels
