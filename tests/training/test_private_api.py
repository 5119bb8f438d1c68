"""Fails when a library changes a private part that training/private_api.py relies on."""

import signal

import pytest
from helpers import blobs, loader, quiet_trainer
from lightning.pytorch.demos.boring_classes import BoringModel

from sgai.training.private_api import leave_signals_alone, loader_passed_to_fit


def test_lightning_gives_the_loader_of_fit_during_setup_in_this_way_alone():
    given = loader(*blobs())

    class Probe(BoringModel):
        def setup(self, stage):
            assert loader_passed_to_fit(self.trainer) is given
            assert self.trainer.train_dataloader is None, "the public attribute would now do"
            raise StopIteration

    with pytest.raises(StopIteration):
        quiet_trainer().fit(Probe(), given)


@pytest.mark.parametrize("is_left_alone", [False, True])
def test_lightning_replaces_the_handler_of_sigterm_unless_it_is_kept_from_that(is_left_alone):
    before, during = signal.getsignal(signal.SIGTERM), []

    class Probe(BoringModel):
        def on_train_start(self):
            during.append(signal.getsignal(signal.SIGTERM))

    trainer = quiet_trainer(max_steps=1)
    if is_left_alone:
        leave_signals_alone(trainer)
    trainer.fit(Probe())
    assert (during == [before]) == is_left_alone
