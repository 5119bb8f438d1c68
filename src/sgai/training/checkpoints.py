"""Checkpoints that survive a `kill -9`, and the check of whether a job can resume from one."""

import itertools
import logging
import zipfile
from collections.abc import Collection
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


def set_aside(path: Path) -> Path:
    """Renames what a job would overwrite, to the first free name such as result-1.json."""
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def stored_epochs(path: Path, owners: Collection[str]) -> list[dict[str, Any]]:
    """The history that the checkpoint holds, from epoch 0, if it is of one of `owners`."""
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
    if history["owner"] not in owners:
        kept = set_aside(path.parent)
        log.warning("starting again, as the data has changed. The checkpoints are now in %s", kept)
        return []
    return history["epochs"]
