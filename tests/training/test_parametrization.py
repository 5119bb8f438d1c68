"""`parametrization`: the same start, in units in which it trains well."""

import json
import shutil

import pytest
import torch
from helpers import command, digits_datamodule, job, quiet_trainer, same_weights
from pins import PINS
from torch.nn.functional import cross_entropy

import sgai
from sgai.data.builtin import read_digits
from sgai.experiments.job_name import job_name
from sgai.experiments.results import read_result
from sgai.experiments.status import read_status
from sgai.reporting.study import read_study

ROWS = read_digits().test.features


@pytest.mark.parametrize(("tau", "start"), [(0.8, 48.2), (0.9, 79.9), (0.95, 92.8)])
def test_the_missions_command_keeps_its_start_and_ends_well(tmp_path, tau, start):
    result = job(tmp_path, f"tau={tau}")
    curve = [epoch["val_accuracy"] for epoch in result["history"]]
    assert 100 * result["initial_test_accuracy"] == pytest.approx(start, abs=0.05)
    assert min(curve) > curve[0] - 0.03
    assert result["test_accuracy"] >= 0.955
    assert [type(layer).__name__ for layer in sgai.load(tmp_path)] == [
        "Linear",
        "Sigmoid",
        "Linear",
    ]


@pytest.mark.parametrize(
    "keys", ["init=sgai", "init=xavier", "init=swim standardize=true", "readout=ridge"]
)
def test_both_begin_with_the_same_predictions(tmp_path, keys):
    for name in ("scaled", "plain"):
        job(tmp_path / name, "epochs=0", f"parametrization={name}", *keys.split())
    scaled, plain = (sgai.load(tmp_path / name) for name in ("scaled", "plain"))
    torch.testing.assert_close(scaled[:2](ROWS), plain[:2](ROWS), atol=1e-4, rtol=0)
    assert scaled(ROWS).argmax(1).equal(plain(ROWS).argmax(1))


def test_plain_is_adam_on_the_raw_weights(tmp_path):
    job(tmp_path / "start", "protocol=zero_epoch")
    job(tmp_path / "plain", "parametrization=plain", "epochs=2")
    twin, batches = sgai.load(tmp_path / "start"), digits_datamodule().train_dataloader()
    optimizer = torch.optim.Adam(twin.parameters())
    for epoch in range(2):
        batches.set_epoch(epoch)
        for batch in batches:
            optimizer.zero_grad()
            cross_entropy(twin(batch.features), batch.labels).backward()
            optimizer.step()
    torch.testing.assert_close(sgai.load(tmp_path / "plain")(ROWS), twin(ROWS), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "keys", ["optimizer=sgd", "optimizer=adamw", "protocol=frozen", "init=xavier", "width=64"]
)
def test_scaled_ends_ahead_of_plain(tmp_path, keys):
    scaled, plain = (
        job(tmp_path / name, f"parametrization={name}", keys)["test_accuracy"]
        for name in ("scaled", "plain")
    )
    assert scaled > max(plain, 0.85)


def test_the_units_of_the_features_do_not_matter():
    data = read_digits().train

    def trained(factor):
        rows = torch.utils.data.TensorDataset(factor * data.features, data.labels)
        quiet_trainer().fit(model := sgai.SlabMLP(), torch.utils.data.DataLoader(rows, 128))
        return model.export()(factor * ROWS).softmax(1)

    torch.testing.assert_close(trained(256), trained(1), atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["scaled", "plain"])
def test_a_checkpoint_brings_its_own(tmp_path, name):
    job(tmp_path, f"parametrization={name}", "epochs=1")
    model = sgai.SlabMLP.load_from_checkpoint(tmp_path / "checkpoints/last.ckpt")
    assert model.hparams["parametrization"] == name
    assert same_weights(model.export(), sgai.load(tmp_path))


@pytest.fixture
def begun(tmp_path):
    """A job that the first release began, in a sweep's folder."""
    config = json.loads((PINS / "unfinished-mean/unfinished.json").read_text())["config"]
    shutil.copytree(PINS / "unfinished-mean", folder := tmp_path / "runs/job")

    assert "parametrization" not in config
    return folder.rename(folder.with_name(job_name(read_status(folder).config)))


KEYS = "tau=0.5", "epochs=4", "trainer.accelerator=cpu", "hydra.sweep.dir=runs"


@pytest.mark.parametrize("more", [[], ["-m"], ["hydra.run.dir={}"], ["parametrization=plain"]])
def test_the_same_command_resumes_an_older_job_as_it_began(tmp_path, begun, more):
    for expected in ("goes on after epoch 2", "already finished"):
        done = command(tmp_path, *KEYS, *(text.format(begun) for text in more))
        assert expected in done.stderr
    assert [path.parent for path in tmp_path.glob("runs/*/result.json")] == [begun]
    finished = sgai.load(PINS / "finished-mean.safetensors")
    torch.testing.assert_close(sgai.load(begun)(ROWS), finished(ROWS), atol=2e-3, rtol=0)


def test_no_table_averages_over_the_two(tmp_path, begun):
    done = command(tmp_path, "-m", *KEYS, "seed=0,1,2")
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert ["plain", "1"] in rows
    assert ["scaled", "2"] in rows
    settings = read_study(tmp_path / "runs").settings
    assert {s.keys["parametrization"]: [*s.runs] for s in settings} == {
        "plain": [0],
        "scaled": [1, 2],
    }
    kept = read_result(begun)
    command(tmp_path, *KEYS, "parametrization=scaled")
    assert len([*tmp_path.glob("runs/*/result.json")]) == 4
    assert read_result(begun) == kept
