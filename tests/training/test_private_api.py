"""Fails when a library changes a private part that training/private_api.py relies on."""

import pytest
from helpers import blobs, loader, quiet_trainer
from lightning.pytorch.demos.boring_classes import BoringModel

from sgai.training.private_api import loader_passed_to_fit


def test_lightning_gives_the_loader_of_fit_during_setup_in_this_way_alone():
    given = loader(*blobs())

    class Probe(BoringModel):
        def setup(self, stage):
            assert loader_passed_to_fit(self.trainer) is given
            assert self.trainer.train_dataloader is None, "the public attribute would now do"
            raise StopIteration

    with pytest.raises(StopIteration):
        quiet_trainer().fit(Probe(), given)
