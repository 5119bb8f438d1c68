"""The options of `sgai.initialize`, which sets any network layer by layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sgai._utils import checks
from sgai._utils.checks import COUNT, POSITIVE, option, or_null
from sgai.options.method import METHOD_OPTIONS, Method, NameOrFunction, built_in_or_own, readouts
from sgai.options.parts import INITIALIZERS

INIT, READOUT = built_in_or_own(INITIALIZERS), readouts(["ridge", "none"])
ALL = "all"
LAYERS = checks.any_of(
    'all, a list of names such as ["fc"]',
    checks.one_of(ALL),
    checks.one_or_more("", checks.text(""), min_length=1),
)
# A start at its calibrated gain is the more accurate one until training begins, and then the worse.
TRAINING_GAIN = 0.3


@dataclass(kw_only=True)
class Layerwise:
    """They are checked on construction."""

    init: NameOrFunction = option("sgai", INIT, "Sets the hidden layers")
    readout: Any = option("ridge", READOUT, "Sets the head. None leaves it to init")
    layers: Any = option(
        None,
        or_null(LAYERS),
        "The layers to set, trained or not, named as in named_modules(). A block's name stands for "
        "its layers. By default, only those that are untrained",
    )
    seed: int | None = option(
        None,
        or_null(checks.SEED),
        "Sets the sample and all random choices. By default it follows torch.manual_seed",
    )
    max_rows: int | None = option(
        None,
        or_null(checks.integer(ge=2)),
        "The size of the sample that sets the layers. By default 10,000 rows, or as many as fit "
        "in 1 GB",
    )
    refits: int = option(
        10, COUNT, "With the ridge readout: rounds that stop penalising scores that overshoot"
    )
    gain: float | None = option(
        None,
        or_null(POSITIVE),
        "Multiplies the ridge readout's calibrated logits. By default "
        f"{TRAINING_GAIN}, from which training goes better, or 1 if only the head is set",
    )
    class_weight: Any = option(*METHOD_OPTIONS["class_weight"])

    def __post_init__(self) -> None:
        self.layers = list(self.layers) if isinstance(self.layers, tuple | set) else self.layers
        for name, declared in LAYERWISE_OPTIONS.items():
            setattr(self, name, checks.checked(name, getattr(self, name), declared.rule))

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Layerwise":
        return cls(**{name: keys[name] for name in LAYERWISE_OPTIONS if name in keys})

    @property
    def method(self) -> Method:
        """The options as initialisers and readouts get them."""
        refits = self.refits if self.readout == "ridge" else 0
        return Method.from_keys(vars(self) | {"refits": refits, "seed": self.seed or 0})


LAYERWISE_OPTIONS = checks.options_of(Layerwise)
