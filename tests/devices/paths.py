"""The main paths, each as a function from a device's name and a folder to numbers.

A new feature that can run on a GPU gets a line in PATHS.
"""

import pickle
from functools import partial
from unittest.mock import patch

import networks
import numpy as np
import torch
from backbones import save_image_backbone, save_text_backbone
from helpers import blobs, image_tree, job, loader, quiet_trainer
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import SingleDeviceStrategy
from scipy.sparse import csr_array
from stand_in import WrongDevice

import sgai
from sgai.data.embedder import Embedder
from sgai.prediction.run import predict_file

X, Y = blobs(sizes=(300, 200, 40), n_features=80, decay=0.9)


def geometry(device, folder, solver, is_streamed=False):
    limit = 0 if is_streamed else 2**27
    with (
        patch("sgai.geometry.solvers.FIRST_BASIS_SIZE", 64),
        patch("sgai.geometry.solvers.svd.MAX_STACK_BYTES", limit),
    ):
        rows = torch.tensor(X[:, :12] if is_streamed else X).float().to(device)
        found = sgai.fit_geometry(rows, torch.tensor(Y).to(device), 0.6, solver)
    return np.concatenate([spectrum.scales.numpy() for spectrum in found.spectra])


def estimator(device, folder, kind, **options):
    fitted = kind(device=device, **options).fit(X[::2].astype("f4"), Y[::2])
    return [pickle.loads(pickle.dumps(fitted)).score(X[1::2], Y[1::2])]


def awkward_rows(device, folder, kind, layout=np.asarray, **options):
    """Weights, an outlier, copies, a small feature, a rare class and a class of one row."""
    rows, labels = X[::2].repeat(2, axis=0), Y[::2].repeat(2)
    units = np.where(np.arange(80) == 0, 1e-3, 1)
    rows[0], labels[2] = 9999, 3
    weights = np.linspace(0, 2, len(rows))[::-1]
    # Small chunks, so that a sparse class is not made dense.
    with patch("sgai.core.source.CHUNK_BYTES", 2**15):
        fitted = kind(device=device, class_weight="balanced", **options)
        fitted.fit(layout((rows * units).astype("f4")), labels, sample_weight=weights)
        return [fitted.score(layout(X[1::2] * units), Y[1::2])]


def initialize(device, folder, make, **options):
    torch.manual_seed(0)
    sgai.initialize(model := make().to(device), networks.digits(), max_rows=400, **options)
    assert {tensor.device.type for tensor in model.state_dict().values()} == {device}
    return [networks.score(model.cpu())]


def scaled_means(layer, inputs, labels):
    means = torch.stack([inputs[labels == k].mean(0) for k in labels.unique()])
    layer.weight.copy_(means[torch.arange(len(layer.weight)) % len(means)] - inputs.mean(0))


def job_and_prediction(device, folder, overrides, data_fits=True):
    """The job saves its model from the device, and `sgai.predict` reads that file."""
    # The columns' importance takes a pass for each, and the search for tables grows with them.
    rows = X if "rank=79" in overrides else X[:, :12]
    np.savez(
        folder / "rows.npz", X_train=rows[::2], y_train=Y[::2], X_test=rows[1::2], y_test=Y[1::2]
    )
    if not (is_digits := "data=digits" in overrides):
        overrides += f" data=arrays data.path={folder}/rows.npz"
    with patch("sgai.data.datamodule.fits", lambda *_: data_fits):
        keys = ["epochs=2", "cache_gb=0", *overrides.split(), f"trainer.accelerator={device}"]
        result = job(folder / "job", *keys)
    if not is_digits:
        tally = predict_file(folder / "job", folder / "rows.npz", folder / "out.csv")
        assert abs(tally.columns.accuracy - result["test_accuracy"]) < 0.004
    return [result[key] for key in ("initial_test_accuracy", "test_accuracy", "val_accuracy")]


def resumed_job(device, folder):
    job_and_prediction(device, folder, "readout=ridge")
    (folder / "job/model.safetensors").unlink()
    return job_and_prediction(device, folder, "readout=ridge")


class LikeNCCL(SingleDeviceStrategy):
    is_distributed = True  # so that Lightning reduces what is logged

    def reduce(self, tensor, *args, **kwargs):
        if tensor.device.type != self.root_device.type:
            raise WrongDevice("NCCL cannot reduce a CPU tensor")
        return tensor


def own_trainer(device, folder, **options):
    strategy = LikeNCCL(torch.device(device, 0) if device != "cpu" else device)
    trainer = quiet_trainer(
        accelerator=device, devices=1, strategy=strategy, use_distributed_sampler=False
    )
    trainer.fit(model := sgai.SlabMLP(**options), loader(X, Y), loader(X, Y))
    (scores,) = trainer.test(model, loader(X, Y), verbose=False)
    hits = torch.cat(trainer.predict(model, loader(X, Y))).argmax(1).numpy() == Y
    return [scores["test/accuracy"], scores["test/subspace_accuracy"], hits.mean()]


class Own(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = networks.Residual()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def callback(device, folder):
    torch.manual_seed(0)
    images, labels = networks.digits()
    trainer = quiet_trainer(
        accelerator=device, devices=1, max_steps=1, callbacks=[sgai.GeometricInit()]
    )
    trainer.fit(model := Own(), loader(images.numpy(), labels.numpy(), batch_size=256))
    return [networks.score(model.network)]


def photographs(device, folder):
    files = sorted(image_tree(folder / "images"))
    backbone = str(save_image_backbone(folder / "backbone"))
    return Embedder("folder", backbone, device=device).embed_all(files).mean(1)


def regression(device, folder):
    X = np.random.default_rng(0).normal(size=(150, 3))
    np.savez(folder / "rows.npz", X=X, y=X[:, 0] * X[:, 1])
    keys = "experiment=auto", "data=arrays", f"data.path={folder}/rows.npz", "val_fraction=0.2"
    training = ("protocol=full", "epochs=1") if device != "mps" else ()
    result = job(folder / "job", *keys, *training, f"trainer.accelerator={device}")
    assert result["test_rmse"] < 1.05 * result["initial_test_rmse"]
    return np.array([result["initial_test_rmse"], result["history"][0]["val_rmse"]])


def texts(device, folder):
    backbone = str(save_text_backbone(folder / "backbone"))
    return Embedder("table", backbone, device=device).embed_all(["my card", "no"])[:, 0]


JOBS = [
    *(f"readout={r} protocol={p}" for r in ("mean", "ridge") for p in ("full", "frozen")),
    "readout=gaussian protocol=zero_epoch standardize=true solver=svd",
    "readout=ridge protocol=zero_epoch components=2 patches=2 refits=2 width=41",
    "readout=ridge protocol=zero_epoch rank=79 refits=1",  # fewer rows than units
    *(f"init={init} optimizer=sgd" for init in ("xavier", "pca", "lsuv", "paths.scaled_means")),
    "experiment=auto protocol=full",
    "model=mlp model.widths=[32,16] standardize=true",
    "model=embedding",
    *(f"class_weight=balanced {model}" for model in ("readout=ridge", "model=mlp")),
    "model=convnet model.widths=[8] augment=flip_crop data=digits epochs=1 shots=20",
    "model=resnet model.widths=[8] protocol=frozen data=digits epochs=1 shots=20",
    "experiment=no_gradient_conv model.filters=8 data=digits shots=20",
]
PATHS = {
    **{s: partial(geometry, solver=s) for s in ("auto", "svd", "covariance", "lanczos")},
    "streamed svd": partial(geometry, solver="svd", is_streamed=True),
    "SlabClassifier": partial(estimator, kind=sgai.SlabClassifier),
    "SubspaceClassifier": partial(estimator, kind=sgai.SubspaceClassifier, standardize=True),
    "awkward rows, ridge": partial(awkward_rows, kind=sgai.SlabClassifier, refits=1),
    "awkward rows, gaussian": partial(awkward_rows, kind=sgai.SlabClassifier, readout="gaussian"),
    "awkward rows, svd": partial(awkward_rows, kind=sgai.SubspaceClassifier, solver="svd"),
    "awkward rows, sparse": partial(
        awkward_rows, kind=sgai.SlabClassifier, layout=csr_array, rank=5
    ),
    **{
        f"initialize {make.__name__}": partial(initialize, make=make)
        for make in (networks.Functional, networks.Residual, networks.Encoder)
    },
    "initialize without biases": partial(initialize, make=partial(networks.mlp, bias=False)),
    **{
        f"initialize init={getattr(init, '__name__', init)}": partial(
            initialize, make=networks.mlp, init=init
        )
        for init in ("pca", "lsuv", "kaiming")
    },
    **{overrides: partial(job_and_prediction, overrides=overrides) for overrides in JOBS},
    **{
        f"{overrides}, rows in main memory": partial(
            job_and_prediction, overrides=overrides, data_fits=False
        )
        for overrides in (
            "readout=ridge protocol=frozen",
            "readout=mean",
            "model=mlp model.widths=[32]",
        )
    },
    "a regression": regression,
    "resuming": resumed_job,
    "SlabMLP": partial(own_trainer, readout="ridge"),
    "GeometricInit": callback,
    "a timm backbone": photographs,
    "a text backbone": texts,
}
