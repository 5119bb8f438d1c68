"""One job, from the real configs to the files that it leaves."""

import io
import json

import numpy as np
import pytest
import torch
import twin
from helpers import blobs, command, digits_datamodule, image_tree, job, pictures_in, same_weights
from PIL import Image
from shortcuts import with_figures
from sklearn.metrics import balanced_accuracy_score, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import sgai
from sgai._utils.class_figures import confusion_grid
from sgai._utils.errors import InputError
from sgai.experiments.dashboard import render


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with with_figures():
        return folder, job(folder, "epochs=3")


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    return folder, job(folder, "protocol=zero_epoch", "val_fraction=0")


@pytest.fixture(scope="module")
def splits():
    return digits_datamodule().splits


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_reported_scores_are_those_of_the_model_file(trained, splits):
    folder, result = trained
    assert json.loads((folder / "result.json").read_text()) == result
    network, test, val = sgai.load(folder), splits["test"], splits["val"]
    probabilities = network(test.features).detach().double().softmax(1).numpy()
    predicted, labels = probabilities.argmax(1), test.labels.numpy()
    assert result["test_accuracy"] == (predicted == labels).mean()
    assert result["test_nll"] == pytest.approx(log_loss(labels, probabilities), rel=1e-5)
    balanced = balanced_accuracy_score(labels, predicted)
    assert result["test_balanced_accuracy"] == pytest.approx(balanced)
    hits = network(val.features).argmax(1) == val.labels
    assert result["val_accuracy"] == pytest.approx(hits.double().mean())


def test_the_geometry_comes_from_the_training_rows_alone(trained, splits):
    _, result = trained
    classes = twin.spectra(splits["train"].features.numpy(), splits["train"].labels.numpy(), 0.9)
    assert result["ranks"] == [len(spectrum.sigma) for spectrum in classes]
    for field, split, lam in (
        ("subspace_accuracy", "test", 1),
        ("subspace_accuracy_no_residual", "test", 0),
        ("subspace_val_accuracy", "val", 1),
    ):
        predicted = twin.distances(classes, splits[split].features.numpy(), lam).argmin(1)
        assert result[field] == (predicted == splits[split].labels.numpy()).mean()


def test_the_checkpoint_holds_the_last_epoch(trained):
    folder, _ = trained
    path = folder / "checkpoints/last.ckpt"
    model = sgai.SlabMLP.load_from_checkpoint(path, "cpu", weights_only=True)
    assert same_weights(model.export(), sgai.load(folder))


def test_the_seed_decides_the_result(trained, tmp_path):
    folder, result = trained
    torch.manual_seed(123)  # no job may depend on the global generator
    again = job(tmp_path / "again", "epochs=3")
    job(tmp_path / "other", "epochs=3", "seed=1")
    assert same_weights(sgai.load(folder), sgai.load(tmp_path / "again"))
    assert [e["loss"] for e in again["history"]] == [e["loss"] for e in result["history"]]
    assert not same_weights(sgai.load(folder), sgai.load(tmp_path / "other"))


def test_without_validation_rows_or_training(untrained):
    _, result = untrained
    assert result["val_accuracy"] is None
    assert result["subspace_val_accuracy"] is None
    assert result["test_accuracy"] == result["initial_test_accuracy"]
    assert [entry["epoch"] for entry in result["history"]] == [0]


def test_tensorboard_has_curves_from_step_0_and_pictures(trained):
    folder, result = trained
    logged = events(folder)
    for tag in ("train/loss", "train/accuracy", "val/loss", "val/accuracy"):
        assert [event.step for event in logged.Scalars(tag)] == [0, 1, 2, 3]
    assert logged.Scalars("val/accuracy")[-1].value == pytest.approx(result["val_accuracy"])
    assert sorted(logged.Tags()["images"]) == [
        "geometry/means_and_directions",
        "geometry/spectra",
        "network/confusion_matrix",
        "network/gate_activations",
    ]


@pytest.mark.figures
@pytest.mark.parametrize(
    ("n_classes", "overrides"),
    [
        (3, "readout=ridge components=2 patches=2 rank=3"),
        (3, "readout=ridge init=xavier width=31"),
        (35, "trainer.precision=bf16-mixed"),
    ],
)
def test_other_settings_and_many_classes_have_their_pictures(tmp_path, n_classes, overrides):
    X, y = blobs(sizes=[40] * n_classes)
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    data = "data=arrays", f"data.path={tmp_path}/rows.npz"
    job(tmp_path, *data, "protocol=zero_epoch", *overrides.split())
    assert len(pictures_in(tmp_path)) == (2 if "xavier" in overrides else 4)


def test_all_jobs_fill_the_same_hparams_columns(trained, untrained):
    schemas = []
    for folder, result in (trained, untrained):
        logged = events(folder)
        content = logged.PluginTagToContent("hparams")["_hparams_/session_start_info"]
        values = parse_session_start_info_plugin_data(content).hparams
        assert values["protocol"].string_value == result["config"]["protocol"]
        assert values["result/test_accuracy"].number_value == result["test_accuracy"]
        (table,) = logged.Tensors("result/text_summary")
        assert f"| test_accuracy | {result['test_accuracy']:.4g} |" in str(table.tensor_proto)
        schemas.append({key: value.WhichOneof("kind") for key, value in values.items()})
    assert schemas[0] == schemas[1]


@pytest.mark.figures  # of colour images, and of names that are not TeX
def test_a_result_is_reused_only_for_the_same_config_and_data(tmp_path):
    image_tree(tmp_path / "images", classes=("$a^{$", "猫"))
    overrides = ("data=folder", f"data.path={tmp_path}/images", "epochs=1")
    first = job(tmp_path / "job", *overrides)
    assert job(tmp_path / "job", *overrides) == first  # to the seconds that it took
    with pytest.raises(InputError, match="the result of another config"):
        job(tmp_path / "job", *overrides, "tau=0.5")
    Image.new("RGB", (6, 4)).save(tmp_path / "images/train/猫/0.png")
    with pytest.raises(InputError, match="a result for other data"):
        job(tmp_path / "job", *overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=no_gradient rank=3 patches=2 protocol=full",
        "readout=gaussian standardize=true protocol=frozen optimizer=sgd",
        "readout=ridge init=pca trainer.precision=64-true optimizer=adamw",
        "trainer.precision=bf16-mixed protocol=frozen +trainer.gradient_clip_val=1",
    ],
)
def test_other_settings_run_and_learn(tmp_path, overrides):
    result = job(tmp_path, "epochs=2", *overrides.split())
    assert result["test_accuracy"] > (0.95 if result["config"]["readout"] != "mean" else 0.75)
    assert result["history"][2]["loss"] < result["history"][1]["loss"]
    assert result["width"] == sgai.load(tmp_path)[0].out_features


def test_a_loss_that_is_not_finite_leaves_no_result(tmp_path):
    with pytest.raises(InputError, match="loss is not finite"):
        job(tmp_path, "optimizer=sgd", "optimizer.lr=1e30", "optimizer.weight_decay=1")
    assert not (tmp_path / "result.json").exists()


def test_validation_accuracy_is_the_final_networks_even_if_training_stops_early(tmp_path, splits):
    result = job(tmp_path, "+trainer.max_steps=15")
    hits = sgai.load(tmp_path)(splits["val"].features).argmax(1) == splits["val"].labels
    assert result["val_accuracy"] == pytest.approx(hits.double().mean())
    assert result["history"][2]["val_accuracy"] is None


def test_other_programs_events_stay(tmp_path):
    (tmp_path / "events.out.tfevents.1.theirs").touch()
    job(tmp_path, "epochs=0")
    assert (tmp_path / "events.out.tfevents.1.theirs").exists()


@pytest.mark.figures
def test_a_baseline_shows_nothing_of_sgais(tmp_path):
    done = command(tmp_path, "init=xavier", "epochs=0", "hydra.run.dir=job")
    assert "ranks" not in done.stdout
    assert "subspace" not in done.stdout
    result = json.loads((tmp_path / "job/result.json").read_text())
    assert {value for key, value in result.items() if key == "ranks" or "subspace" in key} == {None}
    assert pictures_in(tmp_path / "job") == ["network/confusion_matrix", "network/gate_activations"]


def test_each_job_of_a_sweep_keeps_its_own_warnings_and_prints_one_line(tmp_path):
    keys = "width=64,400", "seed=0,1", "epochs=1", "hydra.sweep.dir=runs"
    lines = command(tmp_path, "-m", *keys).stdout.splitlines()
    folders = sorted(tmp_path.glob("runs/digits-*"))
    assert sorted(line.partition(":")[0] for line in lines[:4]) == [path.name for path in folders]
    assert lines[4] == ""
    assert str(tmp_path) not in "".join(lines)
    found = [json.loads((path / "result.json").read_text())["warnings"] for path in folders]
    assert [len(warnings) for warnings in found] == [0, 0, 1, 1]
    assert "below chance" in found[2][0]


def test_a_picture_in_a_shared_frame_equals_the_whole_figure():
    def pixels(draw):
        return np.asarray(Image.open(io.BytesIO(render(draw).encoded_image_string)), int)

    grids = [confusion_grid("abc", {(0, 0): n, (1, 2): 3, (2, n % 3): 11}) for n in (7, 1200)]
    for grid in grids:  # the second is drawn over the first one's frame
        assert abs(pixels(grid) - pixels(grid.__call__)).mean() < 0.5
    assert abs(pixels(grids[0]) - pixels(grids[1])).mean() > 5
