"""All that sgai uses of another library's private parts. test_private_api.py watches each."""

from typing import Any

from lightning.pytorch import Trainer


def loader_passed_to_fit(trainer: Trainer) -> Any:
    """The loader of `trainer.fit(model, loader)`, during `setup`.

    The public `trainer.train_dataloader` is set only later, and then holds one rank's share.
    """
    return trainer.fit_loop._data_source.dataloader()


def leave_signals_alone(trainer: Trainer) -> None:
    """Keeps `fit` from installing its handler for SIGTERM, for which Lightning has no option."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
