"""SlabMLP: the network as a LightningModule that builds itself from the training rows."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD

from sgai._utils.defaults import standard_settings
from sgai._utils.devices import geometry_device
from sgai._utils.errors import InputError
from sgai._utils.memory import fits
from sgai.data.batches import Batch
from sgai.data.dataset import Rows
from sgai.geometry.fit import Geometry
from sgai.geometry.source import RowSource
from sgai.geometry.subspace import subspace_distances
from sgai.models.build import Built, build_network
from sgai.models.trainable import TrainableNetwork
from sgai.options.docstrings import document_options
from sgai.options.method import Method, NameOrFunction
from sgai.options.training import LAM, OPTIMIZER, PROTOCOL, checked_optimizer, checked_training
from sgai.training.classifier import CHECKPOINT_FORMAT_VERSION, Classifier
from sgai.training.optimizers import make_optimizer, with_schedule
from sgai.training.training_rows import training_rows

# Step sizes bound Adam's steps, but SGD's grow with the gradient, so its rate is lower.
SGD_PEAK = 0.1
MAX_FROZEN_BYTES = 2**30  # of main memory, which must not grow with the rows


@document_options
class SlabMLP(Classifier):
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

    _early_parameters: tuple[nn.Parameter, ...] = ()

    def __init__(
        self,
        *,
        tau: float = Method.tau,
        lam: float = LAM.default,
        rho: float | None = Method.rho,
        beta: float | None = Method.beta,
        standardize: bool | str = Method.standardize,
        init: NameOrFunction = Method.init,
        protocol: str = PROTOCOL.default,
        readout: NameOrFunction = Method.readout,
        components: int = Method.components,
        rank: int | None = Method.rank,
        width: int | None = Method.width,
        patches: int = Method.patches,
        refits: int = Method.refits,
        solver: str = Method.solver,
        class_weight: str | dict[int, float] | None = Method.class_weight,
        seed: int = Method.seed,
        optimizer: str | Mapping[str, Any] = OPTIMIZER.default,
    ) -> None:
        super().__init__()
        self._method = Method.from_keys(locals())
        self._method.warn_about_inaccurate_gates()
        # The checked values are plain ones, so that checkpoints load with weights_only=True.
        training = checked_training(lam, protocol, optimizer)
        self.save_hyperparameters(self._method.as_keys() | training)
        self.geometry: Geometry | None = None
        self._frozen_activations: dict[Rows, Tensor | None] = {}

    @property
    def lr(self) -> float:
        """The optimiser's learning rate, under the name by which Lightning's Tuner sets it."""
        return self.hparams["optimizer"]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self.hparams["optimizer"] = checked_optimizer({**self.hparams["optimizer"], "lr": value})

    @property
    def _built(self) -> TrainableNetwork:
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
        """A plain Linear, Sigmoid, Linear copy on the CPU, from (n_rows, n_features) to logits."""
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
            self._start_from(built)

    def _build(self, stage: str) -> Built | None:
        rows = training_rows(self.trainer, stage, self._method.seed)
        if rows is None:
            return None
        features, labels = rows
        with standard_settings():  # only now, as the user's loader may rely on the user's settings
            self._weight_classes(labels, self._method.class_weight)
            source = RowSource(features, self.trainer.strategy.root_device)
            return build_network(source, labels, range(int(labels.max()) + 1), self._method)

    def _start_from(self, built: Built) -> None:
        self.geometry = built.geometry
        self._set_network(built.network)

    def _set_network(self, network: TrainableNetwork) -> None:
        network.hidden.requires_grad_(self.hparams["protocol"] != "frozen")
        places = itertools.product((network.hidden, network.output), ("weight", "bias"))
        for (layer, name), early in zip(places, self._early_parameters, strict=False):
            built = getattr(layer, name)
            early.data = built.data
            setattr(layer, name, early.requires_grad_(built.requires_grad))
        self.network = network

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (version := checkpoint["sgai_format_version"]) > CHECKPOINT_FORMAT_VERSION:
            raise InputError(f"the checkpoint has format {version}: upgrade sgai to read it")
        if name := checkpoint.get("sgai_model"):
            raise InputError(f"the checkpoint is of model={name}: open its job with sgai.load")
        # Options that are newer than the checkpoint were at their defaults.
        if Method().as_keys() | checkpoint.get("hyper_parameters", {}) != dict(self.hparams):
            self.geometry = None  # the one that `setup` built belongs to another network
        if self._method.class_weight is not None and self._class_weights is None:
            self._class_weights = checkpoint.get("sgai_class_weights")
        # `load_from_checkpoint` never calls `setup`, so the layers take their shapes from here.
        # Layers that fit stay, as an optimiser may already hold their parameters.
        state = checkpoint["state_dict"]
        if shapes(state) != shapes(self.state_dict()):
            own = {key.removeprefix("network."): value for key, value in state.items()}
            self._set_network(TrainableNetwork.shaped_like(own))

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self, self.hparams["optimizer"])
        if not self._method.readout_traits.is_fitted:
            return with_schedule(self, optimizer, self._scheduler.replace("auto", "none"))
        peak = SGD_PEAK if isinstance(optimizer, SGD) else 1
        return with_schedule(self, optimizer, self._scheduler, peak)

    def on_fit_start(self) -> None:
        if self.hparams["protocol"] == "zero_epoch":
            self.trainer.should_stop = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        optimizer = self.trainer.optimizers[0]
        for leading in batch.leading if isinstance(batch, Batch) else ():
            optimizer.zero_grad()
            self._step(leading, "train").backward()
            optimizer.step()

    def training_step(self, batch: Any) -> Tensor | None:
        loss = self._step(batch, "train")
        # A Trainer's min_epochs overrules should_stop.
        return None if self.hparams["protocol"] == "zero_epoch" else loss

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

    def teardown(self, stage: str) -> None:
        self._frozen_activations.clear()

    def _logits(self, batch: Any) -> Tensor:
        return self._built.logits(self._activations(batch))

    def _activations(self, batch: Any) -> Tensor:
        # A user's loader may augment its rows, so its activations cannot be kept.
        is_fixed = isinstance(batch, Batch) and batch.source.has_fixed_rows
        if is_fixed and self.hparams["protocol"] == "frozen":
            activations = self._all_activations(batch.source.rows)
            if activations is not None:
                return activations.index_select(0, batch.indices)
        return self._built.activations(batch[0])

    def _all_activations(self, rows: Rows) -> Tensor | None:
        """Computed once, or None if they would not fit."""
        if rows not in self._frozen_activations:
            n_bytes = len(rows) * self._built.hidden.bias.nbytes
            has_room = n_bytes <= MAX_FROZEN_BYTES or self.device.type == "cuda"
            has_room = has_room and fits(n_bytes, self.device)
            activations = self._built.fixed_activations(rows.own_source) if has_room else None
            self._frozen_activations[rows] = activations
        return self._frozen_activations[rows]


def shapes(state: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tensor.shape for key, tensor in state.items()}
