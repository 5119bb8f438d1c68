import pytest
import torch
from helpers import blobs, digits_datamodule, job, quiet_trainer
from lightning.pytorch import Callback
from networks import Encoder, Functional, Residual, digits, score

import sgai

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("solver", ["auto", "covariance", "lanczos"])
def test_the_geometry_is_the_same_as_on_the_cpu(solver):
    X, y = blobs(sizes=(700, 600), n_features=600, decay=0.9)
    features = torch.tensor(X, dtype=torch.float32)
    on_cpu, on_gpu = (
        sgai.fit_geometry(features, y),
        sgai.fit_geometry(features.cuda(), y, solver=solver),
    )
    assert on_gpu.ranks == on_cpu.ranks
    for a, b in zip(on_cpu.spectra, on_gpu.spectra, strict=True):
        torch.testing.assert_close(a.scales, b.scales, rtol=1e-4, atol=0)
        torch.testing.assert_close(a.directions, b.directions, rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", [Functional, Residual, Encoder])
def test_initialize_scores_as_on_the_cpu(kind):
    scores = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        sgai.initialize(model := kind().to(device), digits())
        assert {parameter.device.type for parameter in model.parameters()} == {device}
        scores.append(score(model.cpu()))
    assert scores[1] == pytest.approx(scores[0], abs=0.04)


@pytest.mark.parametrize("data_fits", [True, False])
@pytest.mark.parametrize(
    "setting",
    [
        "protocol=full",
        "protocol=frozen",
        "readout=gaussian",
        "init=lsuv",
        "experiment=no_gradient",
        "model=convnet",
    ],
)
def test_a_job_scores_as_on_the_cpu(tmp_path, monkeypatch, setting, data_fits):
    monkeypatch.setattr("sgai.data.datamodule.fits", lambda *_: data_fits)
    on_cpu, on_gpu = (
        job(tmp_path / device, setting, f"trainer.accelerator={device}")
        for device in ("cpu", "cuda")
    )
    assert on_gpu["test_accuracy"] == pytest.approx(on_cpu["test_accuracy"], abs=0.015)


@pytest.mark.parametrize("protocol", ["frozen", "full"])
def test_a_training_step_never_waits_for_the_gpu(protocol):
    class ForbidWaiting(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            # The first step sends over the epoch's order, and the last is followed by its scores.
            is_inner = 1 <= index < trainer.num_training_batches - 2
            torch.cuda.set_sync_debug_mode("error" if is_inner else "default")

    trainer = quiet_trainer(accelerator="cuda", devices=1, callbacks=[ForbidWaiting()])
    try:
        trainer.fit(sgai.SlabMLP(protocol=protocol, readout="ridge"), digits_datamodule())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.global_step == 2 * trainer.num_training_batches
