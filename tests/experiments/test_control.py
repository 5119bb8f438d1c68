"""Schedulers, early stopping, callbacks, loggers and checks within epochs."""

import csv
import math

import pytest
import torch
from helpers import config_of, job, same_weights
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger

import sgai
from sgai._utils.errors import InputError
from sgai.experiments.history import History
from sgai.experiments.job import Job
from sgai.experiments.trainer import places

# It overfits after a few epochs.
OVERFITS = "shots=20 label_noise=0.3 init=lsuv width=80 optimizer.lr=0.1 epochs=40 batch_size=32"
OVERFITS += " parametrization=plain"
LIGHTNING = "lightning.pytorch.callbacks"


class Rates(Callback):
    seen = []  # noqa: RUF012

    def on_train_batch_start(self, trainer, *args):
        self.seen.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize("model", ["slab", "mlp"])
@pytest.mark.parametrize("scheduler", ["none", "cosine", "one_cycle"])
def test_a_scheduler_gives_its_rates(tmp_path, model, scheduler):
    Rates.seen.clear()
    keys = "epochs=2", "+callbacks.rates._target_=test_control.Rates", "optimizer.lr=0.01"
    result = job(tmp_path, f"model={model}", f"scheduler={scheduler}", *keys)
    n = result["history"][-1]["step"]
    assert len(Rates.seen) == n == 22
    if scheduler == "one_cycle":
        peak = Rates.seen.index(max(Rates.seen))
        assert (peak, Rates.seen[0]) == (6, pytest.approx(0.01 / 25))
        assert Rates.seen[-1] < 1e-6 < 0.0099 < max(Rates.seen) <= 0.01
    else:
        factors = [
            math.cos(math.pi * i / n / 2) ** 2 if scheduler == "cosine" else 1 for i in range(n)
        ]
        assert Rates.seen == pytest.approx([0.01 * factor for factor in factors])


def test_early_stopping_saves_and_scores_the_best_epoch(tmp_path):
    result = job(tmp_path / "stopped", *OVERFITS.split(), "early_stopping=3")
    losses = [epoch["val_loss"] for epoch in result["history"]]
    best = losses.index(min(losses))
    assert 0 < best == result["kept_epoch"] == len(losses) - 4 < 30
    short = job(tmp_path / "short", *OVERFITS.split(), f"epochs={best}")
    assert result["test_accuracy"] == short["test_accuracy"]
    assert same_weights(sgai.load(tmp_path / "stopped"), sgai.load(tmp_path / "short"))
    module = sgai.SlabMLP.load_from_checkpoint(tmp_path / "stopped/checkpoints/best.ckpt")
    assert same_weights(module.export(), sgai.load(tmp_path / "stopped"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("keys", "moment"),
    [
        ("scheduler=cosine early_stopping=3 val_every=4 diagnostics=true", "after the best"),
        ("scheduler=one_cycle early_stopping=3", "between the checkpoints"),
        ("scheduler=cosine early_stopping=3 logger=csv", "after the last"),
        ("scheduler=cosine early_stopping=3", "with the best lost"),
        (
            f"+callbacks.s._target_={LIGHTNING}.EarlyStopping +callbacks.s.monitor=val/loss",
            "after the last",
        ),
    ],
)
def test_a_killed_job_ends_as_an_unbroken_one(tmp_path, monkeypatch, caplog, keys, moment):
    keys = f"{OVERFITS} {keys}".split()
    whole, save = job(tmp_path / "whole", *keys), History.save
    last = len(whole["history"]) - 1
    epoch = {"after the last": last, "between the checkpoints": last - 3}.get(moment, last - 2)

    def save_and_die(self, trainer):
        if len(self.epochs) - 1 == epoch and moment == "between the checkpoints":
            trainer.save_checkpoint(self.best_checkpoint, weights_only=False)
        else:
            save(self, trainer)
        if len(self.epochs) - 1 == epoch:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(History, "save", save_and_die)
        with pytest.raises(Killed):
            job(tmp_path / "broken", *keys)
    if moment == "with the best lost":
        (tmp_path / "broken/checkpoints/best.ckpt").unlink()
    resumed = job(tmp_path / "broken", *keys)
    assert ("goes on after epoch" in caplog.text) == (moment != "with the best lost")
    assert same_weights(sgai.load(tmp_path / "whole"), sgai.load(tmp_path / "broken"))
    for field in ("history", "checks"):
        assert [e | {"seconds": 0} for e in resumed[field]] == [
            e | {"seconds": 0} for e in whole[field]
        ]


@pytest.mark.parametrize("model", ["slab", "convnet model.widths=[4]"])
def test_watching_changes_no_weight(tmp_path, model):
    keys = f"model={model} epochs=2".split()
    job(tmp_path / "plain", *keys)
    result = job(tmp_path / "watched", *keys, "val_every=4", "diagnostics=true", "logger=csv")
    assert same_weights(sgai.load(tmp_path / "plain"), sgai.load(tmp_path / "watched"))
    assert [check["step"] for check in result["checks"]] == [4, 8, 12, 16, 20]
    (file,) = (tmp_path / "watched").rglob("metrics.csv")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert len([row for row in rows if row["val/accuracy"]]) == 1 + 5 + 2
    assert float(rows[-1]["result/test_accuracy"]) == result["test_accuracy"]


def test_a_logger_gets_the_keys_once(tmp_path, monkeypatch):
    """MLflow refuses a second value for a name."""
    calls = []
    monkeypatch.setattr(CSVLogger, "log_hyperparams", lambda _, keys: calls.append(keys))
    job(tmp_path, "epochs=1", "tau=0.8", "logger=csv")
    assert [keys["tau"] for keys in calls] == [0.8]


@pytest.mark.parametrize(("width", "is_poor"), [(100, True), (400, False)])
def test_a_start_far_below_its_subspace_classifier_is_warned_of(tmp_path, caplog, width, is_poor):
    job(tmp_path, f"width={width}", "protocol=zero_epoch")
    assert ("needs many directions" in caplog.text) == is_poor


def test_mlflow_gets_a_database_as_it_refuses_a_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert places(MLFlowLogger, tmp_path) == {"tracking_uri": "sqlite:///mlflow.db"}


def test_a_check_within_an_epoch_is_that_of_lightning(tmp_path):
    ours = job(tmp_path / "ours", "epochs=1", "val_every=4")["checks"]
    theirs = job(tmp_path / "theirs", "epochs=1", "+trainer.val_check_interval=4")["checks"]
    assert [check["step"] for check in theirs] == [4, 8]
    assert [c["val_loss"] for c in ours] == pytest.approx([c["val_loss"] for c in theirs], abs=1e-4)


def test_with_nothing_to_watch_no_network_is_copied_during_training(tmp_path, monkeypatch):
    calls, exported = [], Job.exported
    monkeypatch.setattr(Job, "exported", lambda self: calls.append(1) or exported(self))
    result = job(tmp_path, "epochs=3")
    assert (len(calls), result["history"][-1]["step"]) == (2, 33)
    assert torch.load(tmp_path / "checkpoints/last.ckpt")["global_step"] < 33  # still in blocks


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("early_stopping=2 val_fraction=0", "needs validation rows"),
        ("+callbacks.a.b=1", r"callbacks.a._target_ must be an import path"),
        ("callbacks=lr_monitor", "add logger=csv"),
        ("+trainer.logger=true", r"set \+logger.NAME._target_"),
    ],
)
def test_wrong_keys_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        config_of(*keys.split())


def test_a_target_must_make_a_callback(tmp_path):
    with pytest.raises(InputError, match="must make a Lightning Callback"):
        job(tmp_path, "+callbacks.a._target_=builtins.dict")
