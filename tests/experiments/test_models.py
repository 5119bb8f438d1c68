"""Jobs on each `model` but the paper's, from the config to predictions and ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import command, config_of, digits_datamodule, image_tree, job
from networks import Functional, Residual, changed, snapshot, trained
from sklearn.datasets import load_wine
from torch import nn

import sgai
from sgai._utils.errors import InputError
from sgai.methods.layerwise.architectures import ContrastNormalised, PooledPairs, pooling
from sgai.prediction.run import predict_file
from sgai.reporting.study import read_study
from sgai.reporting.write import write_report
from sgai.storage.onnx_file import write_onnx

MODELS = {
    "mlp": "model=mlp model.widths=[40,20] model.batch_norm=true standardize=true",
    "convnet": "model=convnet model.widths=[8,24] model.activation=gelu augment=crop",
    "resnet": "model=resnet model.widths=[16,32]",
    "wide_conv": "model=wide_conv model.filters=8",
}
CUSTOM = "model=custom", "model._target_=networks.Functional"


@pytest.fixture(scope="module")
def rows():
    return digits_datamodule().splits["test"]


def hits(network, features, labels):
    return float((network(features).argmax(1) == labels).double().mean())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.long
def test_the_model_file_and_its_onnx_copy_give_the_jobs_scores(name, rows, tmp_path):
    result = job(tmp_path, *MODELS[name].split(), "epochs=1")
    assert result["initial_test_accuracy"] > 0.8
    network = sgai.load(tmp_path)
    assert hits(network, rows.features, rows.labels) == result["test_accuracy"] > 0.8
    assert result["parameters"] == sum(parameter.numel() for parameter in network.parameters())
    write_onnx(network, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    logits, _ = session.run(None, {"features": rows.features.numpy()})
    np.testing.assert_allclose(logits, network(rows.features.view(-1, 1, 8, 8)).detach(), atol=2e-3)


def test_the_protocols_train_nothing_the_head_or_all(tmp_path):
    for protocol in ("zero_epoch", "frozen", "full"):
        job(
            tmp_path / protocol,
            "model=convnet",
            "model.widths=[8]",
            f"protocol={protocol}",
            "epochs=1",
        )
    start = snapshot(sgai.load(tmp_path / "zero_epoch"))
    assert changed(sgai.load(tmp_path / "frozen"), start) == {"5"}
    assert changed(sgai.load(tmp_path / "full"), start) == {"0", "1", "5"}


def test_a_short_job_under_adam_keeps_its_start(tmp_path):
    result = job(tmp_path, "model=mlp")
    assert result["test_accuracy"] > result["initial_test_accuracy"] - 0.02 > 0.9


def test_pytorchs_own_start_is_kept_under_default_and_no_readout(tmp_path):
    job(
        tmp_path,
        CUSTOM[0],
        "model._target_=networks.Residual",
        "init=default",
        "readout=none",
        "protocol=zero_epoch",
        "seed=4",
    )
    torch.manual_seed(4)
    own = snapshot(Residual())
    assert not changed(sgai.load(tmp_path, model=Residual()), own)


def test_a_convolutional_model_predicts_from_image_files(tmp_path):
    image_tree(tmp_path / "images", counts=(("train", 60), ("test", 5)))
    data = "data=folder", f"data.path={tmp_path}/images"
    job(
        tmp_path / "job", *data, "experiment=no_gradient_conv", "model.filters=30", "model.kernel=3"
    )
    assert (
        predict_file(
            tmp_path / "job", tmp_path / "images/test", tmp_path / "p.csv"
        ).columns.accuracy
        == 1
    )


def test_an_mlp_predicts_from_a_tables_raw_columns(tmp_path):
    load_wine(as_frame=True).frame.to_csv(tmp_path / "wine.csv", index=False)
    data = "data=table", f"data.path={tmp_path}/wine.csv"
    job(tmp_path, *data, "model=mlp", "epochs=1")
    assert predict_file(tmp_path, tmp_path / "wine.csv", tmp_path / "p.csv").columns.accuracy > 0.97
    with pytest.raises(InputError, match="For a table, take model=mlp"):
        job(tmp_path / "other", *data, "model=convnet")


@pytest.mark.parametrize("standardize", ["true", "false"])
def test_a_custom_model_loads_only_into_an_instance(standardize, rows, tmp_path):
    result = job(tmp_path, *CUSTOM, f"standardize={standardize}", "epochs=1")
    model = Functional()
    model.preprocessing = own = nn.Identity()
    for _ in range(2):
        assert sgai.load(tmp_path, model=model) is model
        assert hits(model, rows.features.view(-1, 1, 8, 8), rows.labels) == result["test_accuracy"]
    assert (model.preprocessing, model.input_shape) == (own, (1, 8, 8))
    with pytest.raises(InputError, match="not the network that was saved"):
        sgai.load(tmp_path, model=Residual())
    with pytest.raises(InputError, match=r"sgai.load\(path, model=instance\)"):
        predict_file(tmp_path, tmp_path / "any.npy", tmp_path / "p.csv")


def test_a_custom_model_keeps_its_pretrained_body(tmp_path):
    keys = "model=custom model._target_=networks.pretrained_body protocol=zero_epoch"
    assert job(tmp_path, *keys.split())["test_accuracy"] > 0.9
    model = sgai.load(tmp_path, model=Residual())
    assert changed(model, trained(Residual).state_dict()) == {"fc"}


def test_a_custom_model_needs_one_logit_for_each_class(tmp_path):
    with pytest.raises(InputError, match="gives 12 logits, but the data has 10 classes"):
        job(tmp_path, *CUSTOM, "+model.n_classes=12")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=mlp tau=0.5", "tau has no effect on model=mlp"),
        ("model=mlp width=8", "set model.widths"),
        ("model=mlp model.widths=[0]", "model.widths must be"),
        ("model=convnet readout=gaussian", "readout must be"),
        ("model=custom", "needs model._target_"),
        ("max_rows=9", "no effect on model=slab"),
    ],
)
def test_keys_that_do_not_fit_the_model_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        config_of(*overrides.split())


def test_a_sweep_over_models_is_reported(tmp_path):
    sweep = "-m model=slab,mlp init=sgai,default epochs=1 shots=20 hydra.sweep.dir=runs"
    assert command(tmp_path, *sweep.split()).returncode == 0
    write_report(tmp_path / "runs")
    settings = {s.pick(["model", "init"]) for s in read_study(tmp_path / "runs").settings}
    assert settings == {(model, init) for model in ("slab", "mlp") for init in ("sgai", "default")}
    results = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
    page = (tmp_path / "runs/report.html").read_text()
    assert all(f"{100 * result['test_accuracy']:.2f}" in page for result in results)


def test_pooled_pairs_are_two_shifted_relus():
    z, pool = torch.randn(3, 4, 6, 6, dtype=torch.float64), nn.AvgPool2d(3)
    expected = pool(torch.cat([z - 0.5, -z - 0.5], dim=1).relu())
    torch.testing.assert_close(PooledPairs(pool)(z).square(), expected + 1e-4)


def test_contrast_normalising_divides_by_each_patchs_deviation():
    images, convolution = torch.rand(2, 3, 4, 4), nn.Conv2d(3, 5, 3)
    deviation = (images[..., 1:, :3].var((2, 3), correction=0).mean(1, keepdim=True) + 1e-3).sqrt()
    outputs = ContrastNormalised(convolution, nn.AvgPool2d(3, 1))(images)
    torch.testing.assert_close(outputs[..., 1, 0], convolution(images)[..., 1, 0] / deviation)


def test_the_pooling_cells_cover_any_side():
    for side in range(1, 70):
        window, stride, count = pooling(side, 4)
        assert (count - 1) * stride + window == side
        assert stride <= window
        assert count == min(side, 4)
