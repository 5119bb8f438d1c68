"""What the stand-in refuses, and the known traps of CUDA, MPS and NCCL."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import blobs, config_of, digits_datamodule, job, pictures_in, quiet_trainer
from lightning.pytorch import Callback
from stand_in import WrongDevice, stand_in

import sgai
from sgai._utils.errors import InputError
from sgai.core.networks import FixedModule
from sgai.core.ranks import Ranks
from sgai.experiments.job_data import embedder_of
from sgai.geometry.solvers import svd

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available() or torch.backends.mps.is_available(),
    reason="needs a machine with no GPU",
)
X, Y = blobs()
DECOMPOSITIONS = {"_linalg_eigh", "_linalg_svd", "linalg_qr", "linalg_cholesky_ex"}


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("cuda", lambda there, here: there + here),
        ("cuda", lambda there, here: here.sum().add_(there.sum())),
        ("cuda", lambda there, here: here[there.long()]),
        ("cuda", lambda there, here: there.index_select(0, here.long())),
        ("cuda", lambda there, here: there[1:].exp().numpy()),
        ("cuda", lambda there, here: np.asarray(there)),
        ("cuda", lambda there, here: there.normal_(generator=torch.Generator())),
        ("mps", lambda there, here: there.double()),
        ("mps", lambda there, here: there.to("cpu", torch.float64)),
        ("mps", lambda there, here: there.to(here.double())),
        ("mps", lambda there, here: here.double().to(there.device)),
        ("mps", lambda there, here: torch.linalg.qr(there[None])),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(kind, mistake):
    with stand_in(kind):
        there, here = torch.ones(3, device=kind), torch.ones(3)
        assert (there[here.long()] * here.sum()).cpu().double().numpy().tolist() == [3, 3, 3]
        with pytest.raises(WrongDevice):
            mistake(there, here)


@pytest.mark.figures  # NumPy refuses a tensor that is still on the GPU
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_job_takes_the_gpu_but_keeps_the_geometry_off_mps(tmp_path, kind):
    with stand_in(kind) as gpu:
        job(tmp_path, "trainer.accelerator=auto", "protocol=zero_epoch", "cache_gb=0")
    assert {"index_select", "sigmoid_"} <= gpu.operations.on_device  # the rows, and the scoring
    assert bool(gpu.operations.on_device & DECOMPOSITIONS) == (kind == "cuda")


@pytest.mark.figures
@pytest.mark.parametrize("data", ["digits", "arrays"])
def test_the_figures_of_standardised_rows_leave_the_gpu(tmp_path, data):
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    keys = [f"data={data}", *[f"data.path={tmp_path}/rows.npz"] * (data == "arrays")]
    keys += ["readout=gaussian", "standardize=true", "protocol=zero_epoch", "cache_gb=0"]
    with stand_in("cuda"):
        job(tmp_path / "job", *keys, "trainer.accelerator=cuda")
    assert len(pictures_in(tmp_path / "job")) == 4


def test_float64_training_leaves_mps_alone(tmp_path):
    with stand_in("mps"):
        job(tmp_path / "auto", "trainer.accelerator=auto", "trainer.precision=64-true", "epochs=1")
        with pytest.raises(InputError, match="MPS has neither float64"):
            job(tmp_path / "mps", "trainer.accelerator=mps", "trainer.precision=64-true")


@pytest.mark.parametrize("kind", [sgai.SlabClassifier, sgai.SubspaceClassifier])
def test_an_estimator_works_on_its_device_and_opens_without_one(kind):
    with stand_in("cuda") as gpu:
        fitted = kind(device=torch.device("cuda")).fit(X, Y)
        assert "_linalg_eigh" in gpu.operations.on_device
        gpu.operations.on_device.clear()
        scores = fitted.decision_function(X)
        assert gpu.operations.on_device & {"sigmoid_", "clamp_min"}
        stored = pickle.dumps(fitted)
    with pytest.warns(UserWarning, match="using the CPU, as cuda cannot be used"):
        np.testing.assert_allclose(pickle.loads(stored).decision_function(X), scores)


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("cuda:3", "cuda:3 cannot be used"),
        ("mps", "no Apple GPU"),
        ("tpu", "device must be"),
        (None, "device must be"),
    ],
)
def test_an_estimator_refuses_a_device_that_is_not_there(device, message):
    with pytest.raises(InputError, match=message):
        sgai.SlabClassifier(device=device).fit(X, Y)


@pytest.fixture
def old_driver(monkeypatch):
    """NVML lists a GPU, and CUDA cannot start on it."""

    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)


@pytest.mark.usefixtures("old_driver")
def test_with_an_old_driver_auto_takes_the_cpu_and_gpu_is_refused(tmp_path):
    with pytest.warns(UserWarning, match="using the CPU.*too old.*install torch 2.9"):
        result = job(
            tmp_path / "auto", "trainer.accelerator=auto", "trainer.devices=[0]", "epochs=1"
        )
    assert result["test_accuracy"] == job(tmp_path / "cpu", "epochs=1")["test_accuracy"]
    with pytest.raises(InputError, match=r"cuda:0 cannot be used.*too old"):
        job(tmp_path / "gpu", "trainer.accelerator=gpu")
    with pytest.warns(UserWarning, match="using the CPU"):
        assert sgai.SlabClassifier(device="auto").fit(X, Y).score(X, Y) > 0.9


def test_the_svd_names_its_driver_on_cuda():
    with stand_in("cuda") as gpu:
        sgai.fit_geometry(torch.tensor(X).cuda(), Y, solver="svd")
    assert set(gpu.svd_drivers) == {svd.CUDA_DRIVER} == {"gesvd"}


def test_sums_over_ranks_pass_through_the_gpu_as_nccl_needs():
    def all_reduce(tensor, operation):
        assert tensor.is_cuda
        tensor *= 2

    with stand_in("cuda") as gpu, patch("torch.distributed.all_reduce", all_reduce):
        Ranks(0, 2, gpu.device).reduce(total := torch.ones(2, 3).T)
    assert total.tolist() == [[2, 2]] * 3


@pytest.mark.parametrize("protocol", ["frozen", "full"])
def test_a_training_step_never_waits_for_the_gpu(protocol):
    waits = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            waits.append(bool(gpu.operations.on_device & {"_local_scalar_dense", "nonzero"}))
            gpu.operations.on_device.clear()

    with stand_in("cuda") as gpu:
        trainer = quiet_trainer(accelerator="cuda", devices=1, max_epochs=1, callbacks=[Watch()])
        trainer.fit(sgai.SlabMLP(protocol=protocol, readout="ridge"), digits_datamodule())
    assert waits == [True] + [False] * 10  # building the network comes before the first step


@pytest.mark.parametrize(("devices", "expected"), [("2", 1), ("[2,5]", 5), ("1", 0)])
def test_each_rank_embeds_on_its_own_gpu(monkeypatch, devices, expected):
    monkeypatch.setenv("LOCAL_RANK", "1")
    keys = "data=folder", "data.path=photos", "backbone=timm/x", f"trainer.devices={devices}"
    assert embedder_of(config_of(*keys)).device_index == expected


def test_a_gpu_scores_a_deep_model_in_the_largest_batches_that_fit():
    sizes = []

    def watch(module, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 300:
            raise torch.OutOfMemoryError

    network, rows = torch.nn.Linear(3, 2), torch.randn(1024, 3)
    expected = network(rows).detach()
    network.register_forward_pre_hook(watch)
    FixedModule(network)(rows)
    assert sizes == [32] * 32
    sizes.clear()
    with stand_in("cuda"):
        found = FixedModule(network.to("cuda"))(rows).cpu()
    assert sizes == [1024, 512, 256, 256, 256, 256]
    torch.testing.assert_close(found, expected)
