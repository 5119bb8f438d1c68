"""SlabMLP: the network as a LightningModule that builds itself from the training rows."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from sgai._utils.devices import geometry_device
from sgai._utils.global_state import seeded, standard_settings
from sgai.core.loaders import apply_transfer_hooks, overrides, read_loader
from sgai.core.options import LAM, documented
from sgai.core.source import RowSource, as_features
from sgai.core.target import Target
from sgai.geometry.fit import Geometry
from sgai.geometry.subspace import subspace_distances
from sgai.methods.base import TrainingSet
from sgai.methods.options import NETWORK_OPTIONS, PARAMETRIZATION, NameOrFunction
from sgai.methods.slab import Slab
from sgai.methods.table import method_of
from sgai.methods.trainable import SigmoidNetwork, Trainable
from sgai.training.network_module import NetworkModule
from sgai.training.options import OPTIMIZER, PROTOCOL, checked_optimizer
from sgai.training.private_api import loader_passed_to_fit


@documented(
    NETWORK_OPTIONS | {"lam": LAM, "protocol": PROTOCOL, "parametrization": PARAMETRIZATION}
)
class SlabMLP(NetworkModule):
    """A Linear, Sigmoid, Linear classifier whose width and weights come from the data.

    The layers appear when a Trainer first calls `setup`, or when a checkpoint is loaded. A batch
    is (features, labels), of shapes (n_rows, ...) and (n_rows,), with labels 0, 1, 2 and so on.

    Parameters
    ----------
    {options}
    optimizer : "adam", "adamw", "sgd", or a mapping; default="adam"
        A mapping such as {"name": "sgd", "lr": 0.1} may set lr, weight_decay and sgd's momentum.

    Attributes
    ----------
    geometry : Geometry or None
        As `fit_geometry` returns it, once `setup` has built it. A checkpoint does not hold it.
    """

    network: SigmoidNetwork
    _early_parameters: tuple[nn.Parameter, ...] = ()

    def __init__(
        self,
        *,
        tau: float = Slab.tau,
        lam: float = LAM.default,
        rho: float | None = Slab.rho,
        beta: float | None = Slab.beta,
        standardize: bool | str = Slab.standardize,
        init: NameOrFunction = Slab.init,
        protocol: str = PROTOCOL.default,
        readout: NameOrFunction = Slab.readout,
        components: int = Slab.components,
        rank: int | None = Slab.rank,
        width: int | None = Slab.width,
        patches: int = Slab.patches,
        refits: int = Slab.refits,
        solver: str = Slab.solver,
        class_weight: str | dict[int, float] | None = Slab.class_weight,
        seed: int = Slab.seed,
        parametrization: str | None = PARAMETRIZATION.default,
        optimizer: str | Mapping[str, Any] = OPTIMIZER.default,
    ) -> None:
        keys = dict(locals())
        super().__init__(method_of(keys), keys)
        self.geometry: Geometry | None = None

    @property
    def lr(self) -> float:
        """The optimiser's learning rate, under the name by which Lightning's Tuner sets it."""
        return self.hparams["optimizer"]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self.hparams["optimizer"] = checked_optimizer({**self.hparams["optimizer"], "lr": value})

    @property
    def _built(self) -> SigmoidNetwork:
        if not hasattr(self, "network"):
            raise RuntimeError(
                "SlabMLP has no layers yet: give a Trainer its training data, or load a checkpoint"
            )
        return self.network

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Before there are layers: four empty ones, which the layers then take as their own.

        LightningCLI gives them to its optimiser that early.
        """
        if hasattr(self, "network"):
            return super().parameters(recurse)
        if not self._early_parameters:
            self._early_parameters = tuple(nn.Parameter(torch.empty(0)) for _ in range(4))
        return iter(self._early_parameters)

    def forward(self, features: Tensor) -> Tensor:
        """The (n_rows, n_classes) logits for features of shape (n_rows, ...)."""
        return self._built(features)

    def export(self) -> nn.Sequential:
        """A plain copy on the CPU, from (n_rows, n_features) to logits."""
        return self._built.export()

    def setup(self, stage: str) -> None:
        self._method.check_precision(self.trainer.precision)
        # Lightning calls this again for validate and test, which must keep the trained weights.
        if hasattr(self, "network"):
            return
        # One rank builds for all, as rounding could otherwise give them different widths.
        built = self._build(stage) if self.trainer.is_global_zero else None
        built, self._class_weights = self.trainer.strategy.broadcast((built, self._class_weights))
        if built is not None:  # otherwise the layers will come from a checkpoint
            network, self.geometry = built
            self._set_network(network)

    def _build(self, stage: str) -> tuple[Trainable, Geometry | None] | None:
        rows = training_rows(self.trainer, stage, self._method.seed)
        if rows is None:
            return None
        source, target = (
            RowSource(rows[0], self.trainer.strategy.root_device),
            Target.numbered(rows[1]),
        )
        with standard_settings():  # only now, as the user's loader may rely on the user's settings
            self._class_weights = target.class_weights(self._method.class_weight)
            fitted = self._method.fit(TrainingSet(source, target))
        return fitted.network, fitted.geometry

    def _set_network(self, network: Trainable) -> None:
        super()._set_network(network)
        places = itertools.product((self.network.hidden, self.network.output), ("weight", "bias"))
        for (layer, name), early in zip(places, self._early_parameters, strict=False):
            built = getattr(layer, name)
            early.data = built.data
            setattr(layer, name, early.requires_grad_(built.requires_grad))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # Its weights bring their own parametrization.
        self.hparams["parametrization"] = checkpoint["hyper_parameters"]["parametrization"]
        if checkpoint["hyper_parameters"] != dict(self.hparams):
            self.geometry = None  # the one that `setup` built belongs to another network

    def _network_for(self, state: Mapping[str, Tensor]) -> Trainable:
        """`load_from_checkpoint` never calls `setup`, so the layers take their shapes from here."""
        return (
            super()._network_for(state)
            if hasattr(self, "network")
            else self._method.shaped_like(state)
        )

    def on_fit_start(self) -> None:
        if self.hparams["protocol"] == "zero_epoch":
            self.trainer.should_stop = True

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._step(batch, "test")
        if self.geometry is not None:
            rows = self._built.standardized(batch[0]).to(geometry_device(self.device))
            predicted = subspace_distances(self.geometry, rows).predict(self.hparams["lam"])
            # On the module's device, as NCCL cannot reduce a CPU tensor.
            share = (predicted == batch[1].cpu()).float().mean().to(self.device)
            self.log("test/subspace_accuracy", share, batch_size=len(rows), sync_dist=True)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])


def training_rows(trainer: Trainer, stage: str, seed: int) -> tuple[Tensor, Tensor] | None:
    """(n, d) features and (n,) class numbers, or None if the trainer has no training data."""
    datamodule: Any = getattr(trainer, "datamodule", None)

    def transform(batch: Any) -> Any:
        device = trainer.strategy.root_device
        return apply_transfer_hooks(batch, datamodule, trainer.lightning_module, device)

    with seeded(seed):  # shuffling and augmentation draw random numbers
        if overrides(datamodule, "train_dataloader"):
            if stage != "fit":  # DataModules commonly make their training set for "fit" alone
                datamodule.setup("fit")
            loader = datamodule.train_dataloader()
        elif stage == "fit":
            loader = loader_passed_to_fit(trainer)
        else:
            return None
        features, labels = read_loader(loader, transform)
    return as_features(features), labels
