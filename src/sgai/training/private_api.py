"""All that sgai uses of another library's private parts. test_private_api.py watches each."""

from typing import Any

from lightning.pytorch import Trainer


def loader_passed_to_fit(trainer: Trainer) -> Any:
    """The loader of `trainer.fit(model, loader)`, during `setup`.

    The public `trainer.train_dataloader` is set only later, and then holds one rank's share.
    """
    return trainer.fit_loop._data_source.dataloader()
