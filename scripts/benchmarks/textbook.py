"""The speed benchmark's baselines: each job done as a tutorial would, and with no framework."""

from itertools import pairwise
from tempfile import TemporaryDirectory

import torch
from lightning.pytorch import LightningModule, Trainer
from measuring import data_dir, now, seconds_of
from sklearn.decomposition import PCA
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.datasets import MNIST
from torchvision.transforms import ToTensor

from sgai.data.dataset import Rows

BATCH_SIZE = 128


def svd_loop(rows: Rows) -> None:
    for label in rows.labels.unique():
        members = rows.features[rows.labels == label]
        torch.linalg.svd(members - members.mean(0), full_matrices=False)


def scikit_pca(rows: Rows, tau: float) -> None:
    features, labels = rows.features.numpy(), rows.labels.numpy()
    for label in rows.labels.unique().tolist():
        PCA(tau, svd_solver="covariance_eigh").fit(features[labels == label])


def mnist_network(width: int, n_features: int = 784) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_features, width), nn.Sigmoid(), nn.Linear(width, 10))


class Textbook(LightningModule):
    def __init__(self, width: int, frozen: bool) -> None:
        super().__init__()
        self.network = mnist_network(width)
        self.network[0].requires_grad_(not frozen)
        self.times: list[float] = []

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = cross_entropy(self.network(batch[0].flatten(1)), batch[1])
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(p for p in self.parameters() if p.requires_grad)

    def on_train_epoch_start(self) -> None:
        self.times.append(now())

    on_train_end = on_train_epoch_start


def lightning_epochs(width: int, frozen: bool, epochs: int, device: str) -> list[float]:
    """Seconds for each epoch, with Lightning's default logger and checkpoints, and no bar."""
    loader = DataLoader(MNIST(data_dir(), transform=ToTensor()), BATCH_SIZE, shuffle=True)
    model = Textbook(width, frozen)
    with TemporaryDirectory() as folder:
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        trainer = Trainer(
            accelerator=device, devices=1, max_epochs=epochs, default_root_dir=folder, **quiet
        )
        trainer.fit(model, loader)
    return [end - start for start, end in pairwise(model.times)]


def bare_epochs(rows: Rows, width: int, epochs: int) -> list[float]:
    """Seconds for each epoch of a plain loop with fused Adam, on the rows' device."""
    network = mnist_network(width, rows.features.shape[1]).to(rows.features.device)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def epoch() -> None:
        for batch in torch.randperm(len(rows), device=rows.labels.device).split(BATCH_SIZE):
            optimizer.zero_grad()
            logits = network(rows.features.index_select(0, batch))
            cross_entropy(logits, rows.labels[batch]).backward()
            optimizer.step()

    return [seconds_of(epoch) for _ in range(epochs)]
