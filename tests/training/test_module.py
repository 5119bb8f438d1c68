"""SlabMLP in a user's own Trainer."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import sklearn
import torch
import twin
from fork_server import warm_python
from helpers import blobs, digits_datamodule, job, loader, logits, quiet_trainer, same_weights
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import LearningRateFinder
from omegaconf import OmegaConf
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

import sgai
from sgai._utils.errors import InputError
from sgai.methods.trainable import SigmoidNetwork


class OnlyTraining(LightningDataModule):
    def train_dataloader(self):
        return loader(*blobs(), shuffle=True, drop_last=True)


def fitted(data=None, **options):
    model = sgai.SlabMLP(**options)
    quiet_trainer().fit(model, data or digits_datamodule())
    return model


@pytest.mark.parametrize("data", [OnlyTraining(), loader(*blobs())], ids=["datamodule", "loader"])
def test_builds_from_all_rows_of_a_users_data(data):
    X, y = blobs()
    scores = fitted(data, protocol="zero_epoch")(torch.tensor(X)).detach()
    expected = twin.mean_of_gates(twin.spectra(X, y, 0.9), X, 2, 2)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(("protocol", "hidden_moves"), [("frozen", False), ("full", True)])
def test_a_protocol_trains_its_own_layers(protocol, hidden_moves):
    start = fitted(OnlyTraining(), protocol="zero_epoch").export()
    end = fitted(OnlyTraining(), protocol=protocol).export()
    assert start[0].weight.equal(end[0].weight) != hidden_moves
    assert start[0].bias.allclose(end[0].bias, atol=1e-5) != hidden_moves
    assert end[2].weight.all()  # at the start, a class had only its own gates


def test_fit_then_test_keeps_the_trained_weights():
    model, data, trainer = sgai.SlabMLP(), digits_datamodule(), quiet_trainer()
    trainer.fit(model, data)
    trained = model.export()
    (scores,) = trainer.test(model, data, verbose=False)
    assert same_weights(model.export(), trained)
    assert not same_weights(trained, fitted(protocol="zero_epoch").export())
    test = data.splits["test"]
    hits = trained(test.features).argmax(1) == test.labels
    assert scores["test/accuracy"] == pytest.approx(hits.float().mean())


@pytest.mark.parametrize("readout", ["mean", "ridge"])
def test_a_checkpoint_loads_with_weights_only_and_no_data(tmp_path, readout):
    optimizer = OmegaConf.create({"name": "sgd", "lr": 0.05})
    model = sgai.SlabMLP(
        tau=np.float64(0.8), standardize=True, readout=readout, optimizer=optimizer
    )
    trainer = quiet_trainer()
    trainer.fit(model, OnlyTraining())
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = sgai.SlabMLP.load_from_checkpoint(tmp_path / "a.ckpt", "cpu", weights_only=True)
    assert same_weights(loaded.export(), model.export())
    assert loaded.hparams.tau == 0.8


def test_a_resumed_fit_ends_where_an_unbroken_one_does(tmp_path):
    class StopAfterOneEpoch(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.should_stop = True

    trainer = quiet_trainer(callbacks=[StopAfterOneEpoch()])
    trainer.fit(sgai.SlabMLP(), digits_datamodule())
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    resumed = sgai.SlabMLP()
    quiet_trainer().fit(resumed, digits_datamodule(), ckpt_path=tmp_path / "a.ckpt")
    assert same_weights(resumed.export(), fitted().export())


def test_frozen_training_computes_each_rows_activations_once(monkeypatch):
    counts, prepare = [], SigmoidNetwork.standardized  # all rows pass it on their way in
    monkeypatch.setattr(
        SigmoidNetwork, "standardized", lambda net, x: counts.append(len(x)) or prepare(net, x)
    )
    data = digits_datamodule()
    fitted(data, protocol="frozen")
    assert sum(counts) == len(data.splits["train"]) + len(data.splits["val"])


@pytest.mark.parametrize("readout", ["mean", "ridge"])
def test_activations_that_would_not_fit_are_streamed_to_the_same_end(monkeypatch, readout):
    cached = fitted(protocol="frozen", readout=readout).export()
    monkeypatch.setattr("sgai.methods.trainable.fits", lambda *_: False)
    monkeypatch.delattr("sgai.methods.trainable.CHUNK_ROWS")  # only keeping them all needs it
    streamed = fitted(protocol="frozen", readout=readout).export()
    torch.testing.assert_close(cached[2].weight, streamed[2].weight, atol=1e-4, rtol=0)


def test_xavier_sees_the_same_batches_and_each_epoch_a_new_order():
    class Order(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen[module.hparams.init][trainer.current_epoch].extend(batch.indices.tolist())

    seen = {init: ([], []) for init in ("sgai", "xavier")}
    for init in seen:
        quiet_trainer(callbacks=[Order()]).fit(sgai.SlabMLP(init=init), digits_datamodule())
    first, second = seen["sgai"]
    assert seen["xavier"] == seen["sgai"]
    assert first != second
    assert sorted(first) == sorted(second) == list(range(len(first)))


def test_two_processes_hold_the_same_network(tmp_path):
    script = Path(__file__).with_name("two_processes.py")
    subprocess.run([warm_python(), script], cwd=tmp_path, check=True, timeout=200)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{"tau": 90}, {"beta": 0}, {"protocol": "warm"}, {"lam": -1}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} must be"):
        sgai.SlabMLP(**options)


@pytest.mark.parametrize("readout", ["gaussian", "ridge"])
def test_the_export_of_a_trained_network_gives_its_logits(readout):
    model, rows = fitted(OnlyTraining(), readout=readout), torch.tensor(blobs()[0]).float()
    torch.testing.assert_close(model.export()(rows), model(rows), atol=0.02, rtol=0)


def test_a_fitted_readout_refuses_half_precision():
    with pytest.raises(InputError, match=r"readout=gaussian needs trainer\.precision"):
        quiet_trainer(precision="bf16-mixed").fit(sgai.SlabMLP(readout="gaussian"), OnlyTraining())


def test_a_job_an_estimator_and_the_module_build_the_same_network(tmp_path):
    options = {"readout": "gaussian", "width": 101, "standardize": False}
    job(tmp_path, "protocol=zero_epoch", *(f"{key}={value}" for key, value in options.items()))
    rows = digits_datamodule().splits["train"]
    X, y = rows.features.numpy(), rows.labels.numpy()
    assert same_weights(sgai.SlabClassifier(**options).fit(X, y).network_, sgai.load(tmp_path))
    module = fitted(loader(X, y), protocol="zero_epoch", **options)
    assert same_weights(module.export(), sgai.load(tmp_path))


def test_labels_must_be_class_numbers():
    X, y = blobs()
    with pytest.raises(InputError, match="integer class numbers"):
        fitted(loader(X, y + 0.5))


def test_training_goes_on_after_a_callback_restores_a_checkpoint(tmp_path):
    model, finder = sgai.SlabMLP(), LearningRateFinder(num_training_steps=5, update_attr=False)
    quiet_trainer(callbacks=[finder], default_root_dir=tmp_path).fit(model, OnlyTraining())
    start = fitted(OnlyTraining(), protocol="zero_epoch").export()
    assert not torch.allclose(model.export()[2].weight, start[2].weight, atol=1e-3)


def test_another_networks_checkpoint_drops_the_geometry_and_keeps_its_precision(tmp_path):
    trainer = quiet_trainer(precision="64-true")
    trainer.fit(sgai.SlabMLP(tau=0.5), OnlyTraining())
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = sgai.SlabMLP.load_from_checkpoint(tmp_path / "a.ckpt")
    assert same_weights(loaded, trainer.lightning_module)
    other = sgai.SlabMLP()
    quiet_trainer(max_epochs=3).fit(other, OnlyTraining(), ckpt_path=tmp_path / "a.ckpt")
    assert other.geometry is None


def test_the_geometry_sees_rows_as_a_subclass_transforms_them():
    class Shifted(sgai.SlabMLP):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] + 5, batch[1]

    (X, y), model = blobs(), Shifted()
    quiet_trainer().fit(model, loader(X, y), [loader(X, y), loader(X, y)])
    np.testing.assert_allclose(model.geometry.spectra[0].mean, X[y == 0].mean(0) + 5, atol=1e-4)


def test_an_iterator_is_refused_rather_than_used_up():
    with pytest.raises(InputError, match="not an iterator"):
        quiet_trainer().fit(sgai.SlabMLP(), iter(loader(*blobs())))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_training_from_a_ridge_start_never_falls_below_it(optimizer):
    class Score(Callback):
        def on_train_epoch_start(self, trainer, module):
            scores.append((logits(module.export(), X[2000:]).argmax(1) == y[2000:]).mean())

        on_train_end = on_train_epoch_start

    scores, (X, y) = (
        [],
        make_classification(8000, 30, n_informative=12, n_classes=4, random_state=1),
    )
    model = sgai.SlabMLP(readout="ridge", optimizer=optimizer)
    rows = loader(X[:2000], y[:2000], batch_size=128)
    quiet_trainer(max_epochs=10, callbacks=[Score()]).fit(model, rows)
    assert min(scores) >= scores[0] - 0.003
    assert scores[-1] > scores[0]


def test_an_epochs_scores_count_each_row_of_many_batches_once():
    (X, y), model = blobs(), fitted(OnlyTraining(), parametrization="plain")
    (scores,) = quiet_trainer().validate(model, loader(X, y, batch_size=4), verbose=False)
    probabilities = model(torch.tensor(X)).detach().softmax(1).numpy()
    assert scores["val/loss"] == pytest.approx(log_loss(y, probabilities), rel=1e-5)
    assert scores["val/accuracy"] == pytest.approx((probabilities.argmax(1) == y).mean())


def test_the_programs_global_settings_change_no_weight():
    options = {"readout": "ridge", "components": 2}
    expected = fitted(**options)
    torch.set_default_dtype(torch.float64)
    try:
        with sklearn.config_context(transform_output="pandas"):
            found = fitted(**options)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found.state_dict(), expected.state_dict())
