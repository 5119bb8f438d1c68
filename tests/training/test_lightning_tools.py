"""SlabMLP under Lightning's Tuner and LightningCLI, and under torch.compile."""

import sys

import pytest
import torch
from helpers import blobs, loader, quiet_trainer, same_weights
from lightning.pytorch import LightningDataModule
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.tuner import Tuner

import sgai

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = blobs(sizes=(200, 200, 200))


class Blobs(LightningDataModule):
    def __init__(self, batch_size: int = 16):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return loader(X, Y, batch_size=self.batch_size)

    def val_dataloader(self):
        return loader(X[:50], Y[:50])


@pytest.mark.parametrize("readout", ["mean", "ridge"])
def test_the_tuner_sets_the_rate_and_leaves_the_start_as_it_was(tmp_path, readout):
    model, trainer = sgai.SlabMLP(readout=readout), quiet_trainer(default_root_dir=tmp_path)
    found = Tuner(trainer).lr_find(model, datamodule=Blobs(), num_training=30).suggestion()
    assert model.hparams["optimizer"]["lr"] == found != 1e-3
    trainer.fit(model, Blobs())
    twin = sgai.SlabMLP(readout=readout, optimizer={"lr": found})
    quiet_trainer().fit(twin, Blobs())
    assert same_weights(model.export(), twin.export())


def test_the_tuner_scales_the_batch(tmp_path):
    model, data, trainer = sgai.SlabMLP(), Blobs(), quiet_trainer(default_root_dir=tmp_path)
    assert Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=3) == data.batch_size
    trainer.fit(model, data)
    twin = sgai.SlabMLP()
    quiet_trainer().fit(twin, Blobs(data.batch_size))
    assert same_weights(model.export(), twin.export())


@pytest.mark.parametrize("protocol", ["full", "frozen"])
def test_lightning_cli_brings_its_own_optimiser(tmp_path, monkeypatch, protocol):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["cli"])
    line = (
        f"fit --model.tau=0.8 --model.protocol={protocol} --optimizer=RMSprop --optimizer.lr=0.02"
    )
    line += " --trainer.max_epochs=2 --trainer.accelerator=cpu --seed_everything=false"
    cli = LightningCLI(sgai.SlabMLP, Blobs, args=line.split())
    (optimizer,) = cli.trainer.optimizers
    assert (type(optimizer), optimizer.defaults["lr"]) == (torch.optim.RMSprop, 0.02)
    assert len(optimizer.state) == {"full": 4, "frozen": 2}[protocol]
    (path,) = tmp_path.rglob("*.ckpt")
    assert same_weights(sgai.SlabMLP.load_from_checkpoint(path).export(), cli.model.export())


def test_a_compiled_model_is_not_compiled_again_as_it_trains():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model, plain, rows = sgai.SlabMLP(), sgai.SlabMLP(), loader(X, Y, batch_size=10)
    with torch._dynamo.config.patch(error_on_recompile=True):
        quiet_trainer().fit(torch.compile(model, backend=backend), rows)
    quiet_trainer().fit(plain, rows)
    assert 0 < len(graphs) < 4
    torch.testing.assert_close(model.export().state_dict(), plain.export().state_dict())
