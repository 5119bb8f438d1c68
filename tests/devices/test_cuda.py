"""What only a real GPU can show. test_paths.py runs on one too."""

import pytest
import torch
from helpers import blobs, digits_datamodule, quiet_trainer
from lightning.pytorch import Callback

import sgai

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("solver", ["auto", "svd", "covariance", "lanczos"])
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
