"""Makes the network that the key `model` names, and gives it its start as `initialize` does."""

import logging
from dataclasses import replace

from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.global_state import seeded
from sgai.core.outliers import usable_rows
from sgai.core.scaling import standardize
from sgai.geometry.receptive_fields import Weighted
from sgai.methods.base import Fitted, TrainingSet
from sgai.methods.layerwise import Layerwise
from sgai.methods.layerwise.architectures import around, make_network, with_standardizer_folded
from sgai.methods.layerwise.initialize import set_layers
from sgai.methods.trainable import TrainableSequential

log = logging.getLogger(__name__)


def fit(data: TrainingSet, method: Layerwise) -> Fitted:
    architecture, ranks = method.architecture, data.rows.ranks
    source, target, standardizer = replace(data.rows, device=CPU), data.target, None
    is_own = "_target_" in architecture
    if not (takes_integers := data.has_integers and is_own):
        source, target = usable_rows(source, target)
        standardizer, _ = standardize(source, data.standardize(method.standardize), target.strata)

    def fresh() -> nn.Sequential:
        """With PyTorch's own start."""
        with seeded(method.seed):
            if not is_own:
                return make_network(architecture, data.input_shape, target.n_outputs, standardizer)
            if not isinstance(model := method.make_model and method.make_model(), nn.Module):
                raise InputError(
                    f"model._target_ must make an nn.Module; got {type(model).__name__}"
                )
            return around(model, data.input_shape, standardizer, takes_integers)

    def copy(trained: nn.Sequential) -> nn.Sequential:
        network = fresh()  # not every module survives a deepcopy
        network.load_state_dict(trained.state_dict())
        return with_standardizer_folded(network) if architecture["name"] == "mlp" else network

    def initialized() -> tuple[dict[str, Tensor], str | None]:
        network.to(data.rows.device)
        rows = source.alone(), target.values
        summary = set_layers(
            network, rows, method.options, n_classes=target.n_outputs, has_adam=method.has_adam
        )
        log.info("%s", summary)
        return network.cpu().state_dict(), summary.head

    network = fresh()
    state, head = ranks.from_first(initialized)  # it reads only a sample
    network.load_state_dict(state)
    hidden = [m for name, m in network.named_modules() if isinstance(m, Weighted) and name != head]
    return Fitted(TrainableSequential(network, sum(len(m.weight) for m in hidden), head, copy))
