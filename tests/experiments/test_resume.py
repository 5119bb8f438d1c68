"""A job that is cut off goes on, and ends where an uninterrupted one does."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from helpers import blobs, command, image_tree, job, logs_with, running, wait_until
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sgai._utils.errors import InputError
from sgai.experiments.history import History
from sgai.experiments.status import checked_status, read_status


class Killed(BaseException):
    pass


def cut_off(monkeypatch, folder, overrides, epoch):
    """Ends the job as soon as it has saved this epoch."""
    save = History.save

    def save_and_die(self, trainer):
        save(self, trainer)
        if len(self.epochs) > epoch:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(History, "save", save_and_die)
        with pytest.raises(Killed):
            job(folder, *overrides)


def outcome(folder):
    result = json.loads((folder / "result.json").read_text())
    history = [epoch | {"seconds": 0} for epoch in result["history"]]
    return (folder / "model.safetensors").read_bytes(), result | {"history": history, "seconds": 0}


@pytest.mark.parametrize(
    ("overrides", "epochs"),
    [
        ("protocol=full", [0, 1, 2, 3]),
        ("protocol=frozen optimizer=sgd val_fraction=0", [1]),
        ("readout=ridge +trainer.accumulate_grad_batches=3", [2]),  # with a schedule
        ("model=convnet model.widths=[8] augment=flip_crop", [0, 2]),
        ("model=custom model._target_=networks.Functional", [1]),  # with dropout
    ],
)
def test_a_resumed_job_equals_an_uninterrupted_one(
    tmp_path, monkeypatch, caplog, overrides, epochs
):
    overrides = ["epochs=3", *overrides.split()]
    job(tmp_path / "whole", *overrides)
    for epoch in epochs:
        cut_off(monkeypatch, tmp_path / "cut", overrides, epoch)
    assert read_status(tmp_path / "cut").state == "unfinished"
    result = job(tmp_path / "cut", *overrides)
    assert f"goes on after epoch {epochs[-1]}" in caplog.text
    assert "another network" not in caplog.text
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    seconds = [epoch["seconds"] for epoch in result["history"]]
    assert seconds == sorted(seconds)
    curve = EventAccumulator(str(tmp_path / "cut")).Reload().Scalars("train/loss")
    assert [event.step for event in curve] == [0, 1, 2, 3]


def test_a_checkpoint_of_a_start_that_has_since_been_corrected_goes_on_with_a_note(
    tmp_path, monkeypatch, caplog
):
    X, y = blobs()
    X[:4] = 9999
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    keys = ["data=arrays", f"data.path={tmp_path}/rows.npz", "epochs=2"]
    with monkeypatch.context() as patch:
        patch.setattr("sgai.core.outliers.MIN_ROWS", 1000)  # as before outliers were left out
        job(tmp_path / "whole", *keys)
        cut_off(monkeypatch, tmp_path / "cut", keys, 1)
    assert "another network" not in caplog.text
    job(tmp_path / "cut", *keys)
    assert "another network" in caplog.text
    assert outcome(tmp_path / "cut")[0] == outcome(tmp_path / "whole")[0]


@pytest.mark.long
def test_after_kill_9_a_wider_sweep_keeps_what_was_done(tmp_path):
    sweep = ["-m", "epochs=25", "trainer.accelerator=cpu", "hydra.sweep.dir=runs"]
    with running(tmp_path, *sweep, "tau=0.8,0.9") as process:
        wait_until(lambda: len(logs_with(tmp_path, "epoch 3:")) == 2)
        process.send_signal(signal.SIGKILL)
    first, second = sorted(tmp_path.glob("runs/digits-*"))
    assert [read_status(folder).state for folder in (first, second)] == ["finished", "unfinished"]
    written = (first / "result.json").read_bytes()

    done = command(tmp_path, *sweep, "tau=0.5,0.8,0.9")
    assert done.returncode == 0
    assert f"{second.name} goes on after epoch" in done.stderr
    assert (first / "result.json").read_bytes() == written
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 3
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.rglob("unfinished.json")]
    job(tmp_path / "whole", "epochs=25")
    assert outcome(second) == outcome(tmp_path / "whole")


def test_a_kill_while_saving_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    cut_off(monkeypatch, tmp_path, ["epochs=3"], 1)
    before = (tmp_path / "checkpoints/last.ckpt").read_bytes()

    def write_half(checkpoint, file):
        file.write(b"half")
        raise Killed

    monkeypatch.setattr(torch, "save", write_half)
    with pytest.raises(Killed):
        job(tmp_path, "epochs=3")
    assert (tmp_path / "checkpoints/last.ckpt").read_bytes() == before


def test_a_checkpoint_serves_only_its_own_config_and_data(tmp_path, monkeypatch, caplog):
    image_tree(tmp_path / "images")
    overrides = ["data=folder", f"data.path={tmp_path}/images", "epochs=2"]
    cut_off(monkeypatch, tmp_path / "job", overrides, 1)
    with pytest.raises(InputError, match="the checkpoint of another config"):
        job(tmp_path / "job", *overrides, "tau=0.5")

    os.truncate(tmp_path / "job/checkpoints/last.ckpt", 100)
    cut_off(monkeypatch, tmp_path / "job", overrides, 1)
    assert "last.ckpt cannot be used" in caplog.text

    caplog.clear()
    checkpoint = tmp_path / "job/checkpoints/last.ckpt"
    weights = torch.load(checkpoint)["state_dict"]["network.hidden.bias"].numpy().tobytes()
    checkpoint.write_bytes(checkpoint.read_bytes().replace(weights, weights[::-1]))
    cut_off(monkeypatch, tmp_path / "job", overrides, 1)
    assert "is damaged" in caplog.text

    Image.new("RGB", (6, 4)).save(tmp_path / "images/train/cat/0.png")
    earlier = checkpoint.read_bytes()
    job(tmp_path / "job", *overrides)
    assert "the data has changed" in caplog.text
    assert checkpoint.read_bytes() == earlier
    job(tmp_path / "whole", *overrides)
    (weights, result), whole = outcome(tmp_path / "job")[:2], outcome(tmp_path / "whole")
    assert (weights, result) == (whole[0], whole[1] | {"checkpoint": "checkpoints-1/last.ckpt"})


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 4),
    "a flipped bit": lambda path: path.write_bytes(
        (b := path.read_bytes())[:-1] + bytes([b[-1] ^ 1])
    ),
}


@pytest.mark.parametrize(
    "overrides",
    ["epochs=2", "protocol=zero_epoch", "model=custom model._target_=networks.Residual epochs=1"],
)
def test_a_missing_or_damaged_model_is_built_again(tmp_path, caplog, overrides):
    job(tmp_path, *overrides.split())
    whole = outcome(tmp_path)
    assert checked_status(tmp_path).state == "finished"
    for damage in DAMAGE.values():
        damage(tmp_path / "model.safetensors")
        assert checked_status(tmp_path).state == "unfinished"
        job(tmp_path, *overrides.split())
        assert outcome(tmp_path) == whole
    assert caplog.text.count("is missing or damaged, and is built again") == len(DAMAGE)


def test_a_result_stays_if_its_model_cannot_be_built_again(tmp_path):
    image_tree(tmp_path / "images")
    sweep = ["-m", "data=folder", "data.path=images", "epochs=1", "hydra.sweep.dir=runs"]
    assert command(tmp_path, *sweep).returncode == 0
    (folder,) = tmp_path.glob("runs/images-*")
    (folder / "model.safetensors").unlink()
    (tmp_path / "images/train/cat/0.png").unlink()
    assert command(tmp_path, *sweep).returncode == 1
    assert read_status(folder).result
