"""experiment=auto."""

import numpy as np
import pytest
from helpers import command, config_of, job, loader, logits, quiet_trainer, same_weights
from sklearn.datasets import make_moons
from torch import nn

import sgai
from sgai._utils.errors import InputError

X, Y = make_moons(600, noise=0.2, random_state=0)


@pytest.fixture
def moons(tmp_path):
    np.savez(tmp_path / "moons.npz", X=X, y=Y)
    return "data=arrays", f"data.path={tmp_path}/moons.npz"


def test_a_sweep_beside_slabs_ends_in_a_report(tmp_path, moons):
    sweep = "-m", "experiment=auto,no_gradient", "hydra.sweep.dir=runs", "trainer.accelerator=cpu"
    done = command(tmp_path, *sweep, *moons)
    assert done.returncode == 0, done.stderr
    (folder,) = tmp_path.glob("runs/moons.npz-auto-blend-zero_epoch-seed0-*")
    for runs in (folder, "runs"):
        assert command(tmp_path, f"runs={runs}", module="sgai.report").returncode == 0
    assert "X[:, 1]" in (folder / "report.html").read_text()


@pytest.mark.parametrize("protocol", ["frozen", "full"])
def test_training_goes_on_from_its_start_without_undoing_it(tmp_path, moons, protocol):
    result = job(tmp_path, "experiment=auto", f"protocol={protocol}", "epochs=3", *moons)
    losses = [epoch["loss"] for epoch in result["history"]]
    assert len(losses) == 4
    assert max(losses) < 1.1 * losses[0]
    assert min(result["initial_test_accuracy"], result["test_accuracy"]) > 0.93
    assert (result["format_version"], result["ranks"]) == (3, None)
    assert result["width"] == sgai.load(tmp_path).output.in_features


def test_full_training_moves_every_gate_and_frozen_training_none(tmp_path, moons):
    networks = {}
    for protocol in ("zero_epoch", "frozen", "full"):
        job(tmp_path / protocol, "experiment=auto", f"protocol={protocol}", "epochs=1", *moons)
        networks[protocol] = sgai.load(tmp_path / protocol)
    start, frozen, full = networks.values()
    assert same_weights(start.gates, frozen.gates)
    assert not same_weights(start.output, frozen.output)
    assert (start.gates.bias != full.gates.bias).float().mean() > 0.9
    assert (start.gates.weight != full.gates.weight).float().mean() > 0.9


def test_it_starts_a_lightning_module_too(tmp_path):
    model = sgai.SlabMLP(init="auto", readout="blend")
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, loader(X[:400], Y[:400]))
    assert trainer.test(model, loader(X[400:], Y[400:]), verbose=False)[0]["test/accuracy"] > 0.93
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    opened = sgai.SlabMLP.load_from_checkpoint(tmp_path / "last.ckpt", map_location="cpu")
    assert same_weights(opened.export(), model.export())
    np.testing.assert_allclose(logits(model.export(), X), logits(model, X), atol=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("init=auto", "need each other, and experiment=auto sets both"),
        ("readout=blend", "need each other"),
        ("experiment=auto tau=0.5", "tau has no effect on init=auto"),
        ("experiment=auto width=100", "width has no effect on init=auto"),
        ("experiment=auto standardize=false", "standardize=false has no effect"),
        ("experiment=auto model=mlp", "init must be"),
    ],
)
def test_keys_that_it_would_ignore_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        config_of(*keys.split())


def test_it_is_not_for_any_network():
    with pytest.raises(InputError, match="init must be"):
        sgai.initialize(nn.Linear(2, 2), loader(X, Y), init="auto")
