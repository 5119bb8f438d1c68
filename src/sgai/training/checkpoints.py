"""Checkpoints that survive a `kill -9`, and the check of whether a job can resume from one."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from sgai._utils.errors import first_line
from sgai._utils.files import open_atomically

log = logging.getLogger(__name__)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default writes to the temporary folder, and a move across disks is not atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's own, on closing an archive after a failed write
                raise error.__context__ or error from None


def stored_epochs(path: Path, owner: str) -> list[dict[str, Any]]:
    """The history of `owner`'s training that the checkpoint holds, from epoch 0; or nothing."""
    if not path.exists():
        return []
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            if part := archive.testzip():
                raise ValueError(f"its part {part} is damaged")
        history = torch.load(path, "cpu", weights_only=True)["callbacks"]["History"]
    except Exception as error:  # a damaged archive or pickle fails in many ways
        log.warning("starting again, as %s cannot be used: %s", path, first_line(error))
        return []
    if history["owner"] != owner:
        log.warning("starting again, as the data has changed since %s was written", path)
        return []
    return history["epochs"]
