"""`sgai.GeometricInit` in a user's own LightningModule."""

import logging
import os
import subprocess

import pytest
import torch
from fork_server import warm_python
from helpers import quiet_trainer
from lightning.pytorch import LightningModule
from networks import Residual, changed, digits, score, snapshot, trained
from torch.utils.data import DataLoader, TensorDataset

import sgai


class Own(LightningModule):
    """It has no `forward`, and takes steps of size 0."""

    def __init__(self):
        super().__init__()
        self.network = Residual()

    def training_step(self, batch):
        self.network.eval()
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class WithLoader(Own):
    def forward(self, x):
        return self.network(x)

    def train_dataloader(self):
        return loader()


def loader():
    return DataLoader(TensorDataset(*digits()), batch_size=600)


@pytest.mark.parametrize(("kind", "data"), [(Own, [loader()]), (WithLoader, [])])
def test_it_gives_the_weights_of_initialize(kind, data):
    module, callback, twin = kind(), sgai.GeometricInit(seed=3), Residual()
    quiet_trainer(callbacks=[callback]).fit(module, *data)
    sgai.initialize(twin, loader(), seed=3)
    assert not changed(module.network, twin.state_dict())
    assert callback.summary.head == "network.fc"


def test_it_runs_once_and_not_on_resume(tmp_path):
    module, callback = Own(), sgai.GeometricInit()
    trainer = quiet_trainer(callbacks=[callback], max_epochs=1)
    trainer.fit(module, loader())
    module.network.fc.weight.data += 1  # stands for what training has learnt
    trained = snapshot(module)
    trainer.save_checkpoint(tmp_path / "last.ckpt")

    quiet_trainer(callbacks=[callback]).fit(module, loader())
    assert not changed(module, trained)
    resumed, callback = Own(), sgai.GeometricInit()
    quiet_trainer(callbacks=[callback]).fit(resumed, loader(), ckpt_path=tmp_path / "last.ckpt")
    assert not changed(resumed, trained)
    assert callback.summary is None


def test_it_keeps_a_loaded_body_and_logs_why(caplog, monkeypatch):
    module = Own()
    module.network.load_state_dict(trained(Residual).state_dict())
    module.network.fc.reset_parameters()
    before, trainer = snapshot(module), quiet_trainer(callbacks=[sgai.GeometricInit()])
    # Lightning's logger and rank are global, and earlier jobs in this process may have set them.
    (logger := logging.Logger("screen")).addHandler(caplog.handler)
    monkeypatch.setattr("lightning_utilities.core.rank_zero.log", logger)
    monkeypatch.setattr("lightning_utilities.core.rank_zero.rank_zero_only.rank", 0)
    trainer.fit(module, loader())
    assert changed(module, before) == {"network.fc"}
    assert "network.norm    BatchNorm2d  left alone: it is trained" in caplog.text


def test_it_follows_the_scripts_seed_and_takes_class_weight():
    def start(seed):
        torch.manual_seed(seed)
        callback = sgai.GeometricInit(max_rows=100, class_weight="balanced")
        quiet_trainer(callbacks=[callback]).fit(module := Own(), loader())
        return module.network.stem.weight

    assert torch.equal(first := start(1), start(1))
    assert not torch.equal(first, start(2))


def test_a_wrong_option_is_refused_at_once():
    with pytest.raises(ValueError, match="max_rows must be"):
        sgai.GeometricInit(max_rows=0)


def test_two_ranks_hold_the_same_start(tmp_path):
    subprocess.run([warm_python(), __file__], cwd=tmp_path, check=True, timeout=200)
    network = Residual()
    network.load_state_dict(torch.load(tmp_path / "0.pt"))
    assert not changed(network, torch.load(tmp_path / "1.pt"))
    assert score(network) > 0.92


if __name__ == "__main__":
    torch.manual_seed(int(os.environ.get("LOCAL_RANK", 0)))
    own = Own()
    quiet_trainer(devices=2, strategy="ddp", callbacks=[sgai.GeometricInit()]).fit(own, loader())
    torch.save(own.network.state_dict(), f"{own.global_rank}.pt")
