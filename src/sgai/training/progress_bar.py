"""One progress bar for all epochs."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from sgai._utils.progress import progress_bar


class TrainingBar(ProgressBar):
    """Lightning's own bar reads the metrics at every step, which is slow."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = progress_bar("", 0, "", show=False)

    def disable(self) -> None:
        self.bar.close()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = int(self.total_train_batches) * (trainer.max_epochs or 0)
        self.bar = progress_bar("Training", total, "step", show=trainer.is_global_zero)
        self.bar.update(int(self.total_train_batches) * trainer.current_epoch)  # when resumed

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = {name: f"{value:.3f}" for name, value in trainer.callback_metrics.items()}
        self.bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")
        self.bar.set_postfix({k: last[k] for k in ("train/loss", "val/accuracy") if k in last})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()
