"""`sgai.initialize` as a callback."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

from sgai._utils.errors import InputError, first_line
from sgai._utils.global_state import seeded
from sgai.core.loaders import Transformed, apply_transfer_hooks
from sgai.core.options import documented
from sgai.methods.layerwise import LAYERWISE_OPTIONS, LayerwiseOptions
from sgai.methods.layerwise.initialize import set_layers
from sgai.methods.layerwise.model_state import seed_of_script, unwrapped
from sgai.methods.layerwise.selection import Summary
from sgai.methods.options import NameOrFunction
from sgai.training.private_api import loader_passed_to_fit


@documented(LAYERWISE_OPTIONS)
class GeometricInit(Callback):
    """Runs `sgai.initialize` on a LightningModule and its training data when `fit` starts.

    It does so once, and not when `fit` resumes from a checkpoint. By default it keeps trained
    layers, and it logs what it did. The first rank sets the weights for all. A module with no
    `forward` of its own must hold its network as one submodule.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    summary : Summary or None
        What was done to each layer, once it has run.
    """

    def __init__(
        self,
        *,
        init: NameOrFunction = LayerwiseOptions.init,
        readout: NameOrFunction | None = LayerwiseOptions.readout,
        layers: str | Sequence[str] | None = LayerwiseOptions.layers,
        task: str = LayerwiseOptions.task,
        seed: int | None = LayerwiseOptions.seed,
        max_rows: int | None = LayerwiseOptions.max_rows,
        refits: int = LayerwiseOptions.refits,
        gain: float | None = LayerwiseOptions.gain,
        class_weight: str | Mapping[int, float] | None = LayerwiseOptions.class_weight,
    ) -> None:
        self._options = LayerwiseOptions.from_keys(locals())
        self.summary: Summary | None = None
        self._initialized: WeakSet[LightningModule] = WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_initialized": list(self._initialized)}  # for spawned ranks

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _initialized=WeakSet(state["_initialized"]))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_trained = trainer.ckpt_path is not None or trainer.global_step > 0
        if is_trained or pl_module in self._initialized:
            return
        seed = seed_of_script(unwrapped(pl_module))  # all ranks refuse sharded weights here
        # On all ranks, as making the loader may synchronise them.
        with seeded(seed if self._options.seed is None else self._options.seed):
            loader = loader_passed_to_fit(trainer)
        summary = failure = None
        try:
            if trainer.is_global_zero:
                summary = self._initialize(trainer, pl_module, loader)
        except Exception as error:
            failure = first_line(error)
            raise
        finally:  # the other ranks wait here, and must learn of a failure too
            summary, failure = trainer.strategy.broadcast((summary, failure))
        if failure is not None:
            raise InputError(f"GeometricInit failed on the first rank: {failure}")
        if trainer.world_size > 1:
            state = {name: tensor.cpu() for name, tensor in pl_module.state_dict().items()}
            pl_module.load_state_dict(trainer.strategy.broadcast(state))
        rank_zero_info("%s", summary)
        self.summary = summary
        self._initialized.add(pl_module)

    def _initialize(self, trainer: Trainer, pl_module: LightningModule, loader: Any) -> Summary:
        datamodule, device = getattr(trainer, "datamodule", None), trainer.strategy.root_device
        data = Transformed(
            loader, lambda batch: apply_transfer_hooks(batch, datamodule, pl_module, device)
        )
        if type(pl_module).forward is not LightningModule.forward:
            return set_layers(pl_module, data, self._options)
        networks = [child for child in pl_module.children() if list(child.parameters())]
        if len(networks) != 1:
            raise InputError(f"{type(pl_module).__name__} needs a forward() from inputs to logits")
        return set_layers(pl_module, data, self._options, forward=networks[0])
