"""A job that takes its batches in blocks ends where Lightning's single steps do."""

import pytest
import torch
from helpers import digits_datamodule, job, quiet_trainer, same_weights

import sgai
from sgai.experiments.job import Job


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """The 11 batches of digits become blocks of 4, 4 and 3."""
    monkeypatch.setattr("sgai.data.batches.BLOCK_ROWS", 500)


def lightning_steps(folder):
    return torch.load(folder / "checkpoints/last.ckpt")["global_step"]


@pytest.mark.parametrize(
    "overrides",
    [
        "protocol=full augment=flip",
        "protocol=frozen optimizer=sgd",
        "readout=ridge scheduler=one_cycle",
        "parametrization=plain",
    ],
)
def test_blocks_give_the_weights_and_curves_of_single_steps(tmp_path, monkeypatch, overrides):
    blocks = job(tmp_path / "blocks", "epochs=2", *overrides.split())
    monkeypatch.setattr(Job, "needs_single_steps", lambda _: True)
    single = job(tmp_path / "single", "epochs=2", *overrides.split())
    assert [lightning_steps(tmp_path / name) for name in ("blocks", "single")] == [6, 22]
    assert same_weights(sgai.load(tmp_path / "blocks"), sgai.load(tmp_path / "single"))
    for ours, expected in zip(blocks["history"], single["history"], strict=True):
        assert ours | {"seconds": 0} == expected | {"seconds": 0}


@pytest.mark.parametrize(
    "override", ["model=mlp", "+trainer.gradient_clip_val=1", "trainer.precision=bf16-mixed"]
)
def test_what_needs_single_steps_gets_them(tmp_path, override):
    job(tmp_path, "epochs=1", override)
    assert lightning_steps(tmp_path) == 11


@pytest.mark.filterwarnings("ignore:Be aware that when using")
def test_a_users_trainer_goes_on_from_a_checkpoint_of_blocks(tmp_path):
    for name, epochs in (("two", 2), ("three", 3)):
        job(tmp_path / name, f"epochs={epochs}", "parametrization=plain")
    model, checkpoint = sgai.SlabMLP(), tmp_path / "two/checkpoints/last.ckpt"
    quiet_trainer(max_epochs=3).fit(model, digits_datamodule(), ckpt_path=checkpoint)
    assert same_weights(model.export(), sgai.load(tmp_path / "three"))
