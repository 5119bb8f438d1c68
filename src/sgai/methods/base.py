"""What every method takes and gives: `Method.fit(TrainingSet) → Fitted`.

It imports no torch, so that a job's keys are checked at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from sgai._utils.checks import Option, Rule, checked
from sgai._utils.errors import InputError
from sgai._utils.user_code import name_of, with_keywords
from sgai.methods.options import (
    NETWORK_OPTIONS,
    PARAMETRIZATION,
    SEED,
    SLAB_KEYS,
    NameOrFunction,
    NetworkOptions,
    initializer_traits,
    parametrization_for,
    plain_options,
    readout_traits,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from sgai._utils.cache import Cache
    from sgai.core.source import RowSource
    from sgai.core.target import Target
    from sgai.geometry.fit import Geometry
    from sgai.methods.trainable import Trainable

Keys = Mapping[str, Any]  # a job's config, or the parameters of an estimator or of SlabMLP
Architecture = dict[str, Any]  # the keys under `model`
Figures = dict[str, Callable[[], "Figure"]]  # by their tags in TensorBoard
S = TypeVar("S", bound="SigmoidMethod")
MAX_NAME_LENGTH = 40  # of one part of a job's name


@dataclass(frozen=True)
class TrainingSet:
    """If the rows have several ranks, all must call `fit`, and all get the same network."""

    rows: RowSource  # finite (n, d) features
    target: Target
    sample_weight: Any = None  # (n,)
    # The rest is known only for a data set that sgai has read.
    preprocessing: Mapping[str, Any] = field(default_factory=lambda: {"kind": "numbers"})
    input_shape: tuple[int, ...] = ()
    feature_names: list[str] | None = None
    has_integers: bool = False
    spans: Sequence[range] = ()  # the features of each column of a table
    bags: Sequence[range] = ()  # each holds the numbers of a cell's tokens, padded with 0

    def __post_init__(self) -> None:
        if len(classes := self.target.classes) < 2 and self.target.task != "regression":
            raise InputError(f"a classifier needs 2 or more classes; got one class, {classes[0]!r}")

    def standardize(self, option: bool | str) -> bool | str:
        """The option, with what "auto" means where the kind of data is known."""
        by_kind: dict[str, bool | str] = {"table": True, "pixels": False}
        return by_kind.get(self.preprocessing["kind"], option) if option == "auto" else option


class HeldOut(NamedTuple):
    """Training rows, as scored by the folds that have not seen them."""

    scores: Tensor  # (n, outputs) as the output layer gives them
    labels: Tensor  # (n,) classes, or a quantity in float64
    n_copies: int = 0  # of rows that were merged into their first, and so count only once


@dataclass
class Fitted:
    """A network before any training, on the CPU, and what else its fit has to tell."""

    network: Trainable
    extras: dict[str, Tensor] = field(default_factory=dict)  # for the model file
    summary: dict[str, Any] = field(default_factory=dict)  # for result.json
    seconds: dict[str, float] = field(default_factory=dict)  # of steps that a report times apart
    geometry: Geometry | None = None
    cache: Cache | None = None  # shared by the fits that have the same `figures`
    held_out: HeldOut | None = None  # if the method has folds of its own
    # Those that the held-out rows found worth reading as tokens, as keys or as an embedding.
    scored_features: set[int] = field(default_factory=set)

    def figures(self, data: TrainingSet) -> Figures:
        """Of what the network was built from."""
        return {}

    def activation_figures(self, activations: Tensor) -> Figures:
        """`activations` is (classes, H): each hidden unit's mean over the test rows of a class."""
        return {}

    def reference_scores(
        self, splits: Mapping[str, TrainingSet], lam: float, val_accuracy: float | None
    ) -> dict[str, Any]:
        """For result.json: those of a classifier that the network was derived from."""
        return {}


class Method(ABC):
    """One way from rows to weights. An instance holds its checked options."""

    # The values of the key `model` that choose it, each with its own keys.
    models: ClassVar[dict[str, dict[str, Option]]]
    job_defaults: ClassVar[dict[str, Any]] = {}  # of the keys whose default its models change
    unused_keys: ClassVar[tuple[str, ...]] = (
        *SLAB_KEYS,
        "lam",
        "parametrization",
    )  # a job refuses other values
    can_regress: ClassVar[bool] = False
    units: ClassVar[str] = "hidden units"  # what a network's width counts

    class_weight: Any
    seed: int

    @classmethod
    @abstractmethod
    def from_keys(cls, keys: Keys) -> Method:
        """Picks its own options out of a wider set. Missing ones take their defaults."""

    @abstractmethod
    def fit(self, data: TrainingSet) -> Fitted: ...

    @staticmethod
    @abstractmethod
    def restore(tensors: Mapping[str, Tensor], description: Keys) -> nn.Sequential:
        """The network in a model file."""

    @classmethod
    def reads_tokens(cls, keys: Keys) -> bool:
        """Whether it takes `TrainingSet.bags`, and lets held-out rows judge a table's keys."""
        return False

    @classmethod
    def name_parts(cls, config: Keys) -> list[str]:
        """What a job's folder name says of the method."""
        readout = [] if config["readout"] == "mean" else [config["readout"]]
        return [part[-MAX_NAME_LENGTH:] for part in (config["init"], *readout, config["protocol"])]

    @classmethod
    def idle_keys(cls, config: Keys) -> set[str]:
        """The keys that it takes, but that have no effect beside this config's other values."""
        return set()

    @classmethod
    def built_in_arguments(cls, config: Keys) -> dict[str, Rule]:
        """The `init_args` that a built-in initialiser takes."""
        return {}

    @classmethod
    def why_unused(cls, key: str, config: Keys) -> str:
        return f"{key} has no effect on model={config['model']['name']}"

    @classmethod
    def size_text(cls, result: Keys) -> str:
        """For a job's summary."""
        count = result["parameters"]
        return f"{result['width']} {cls.units}" + (f", {count:,} parameters" if count else "")

    @staticmethod
    def shaped_like(state: Mapping[str, Tensor]) -> Trainable:
        """A network that can load a checkpoint's `state_dict()`, if SlabMLP can open that."""
        raise NotImplementedError

    def hyperparameters(self) -> dict[str, Any]:
        """For a checkpoint: the arguments with which SlabMLP opens it, if it can."""
        return {}

    def check_precision(self, precision: object) -> None:
        """Refuses a Trainer's precision that its network cannot be trained in."""
        return

    def check_import_paths(self) -> None:
        """Imports the user's own initialiser and readout."""
        return

    def warn_about_options(self) -> None:
        return


def model_label(config: Keys) -> str:
    """An architecture's name, or that of the user's own class or function."""
    return config["model"].get("_target_", config["model"]["name"]).rpartition(".")[2]


@dataclass(kw_only=True)
class SigmoidMethod(NetworkOptions, Method):
    """What the methods share that end in sigmoid gates and an output layer."""

    models: ClassVar[dict[str, dict[str, Option]]] = {"slab": {}}
    unused_keys: ClassVar[tuple[str, ...]] = ("max_rows",)

    seed: int = SEED.default
    parametrization: str | None = None

    @classmethod
    def from_keys(cls: type[S], keys: Keys) -> S:
        keys = with_arguments(keys)
        given = checked("parametrization", keys.get("parametrization"), PARAMETRIZATION.rule)
        options = {name: keys[name] for name in NETWORK_OPTIONS if name in keys}
        return cls(
            **options, parametrization=None if keys.get("protocol") == "zero_epoch" else given
        )

    @property
    def is_scaled(self) -> bool:
        return parametrization_for(self.parametrization, self.readout) == "scaled"

    @staticmethod
    def restore(tensors: Mapping[str, Tensor], description: Keys) -> nn.Sequential:
        from sgai.methods.trainable import restore_sigmoid_network

        return restore_sigmoid_network(tensors, description)

    @staticmethod
    def shaped_like(state: Mapping[str, Tensor]) -> Trainable:
        from sgai.methods.trainable import SigmoidNetwork

        return SigmoidNetwork.shaped_like(state)

    @classmethod
    def idle_keys(cls, config: Keys) -> set[str]:
        idle = {"rho", "beta"} - set(initializer_traits(config["init"]).gate_options)
        is_sized = (config["width"] or config["rank"]) and config["init"] != "pca"
        return idle | ({"tau"} if is_sized else set())

    def hyperparameters(self) -> dict[str, Any]:
        return plain_options(vars(self)) | {"parametrization": self.parametrization}

    def check_precision(self, precision: object) -> None:
        if readout_traits(self.readout).is_fitted and "16" in str(precision):
            raise InputError(
                f"readout={name_of(self.readout)} needs trainer.precision=32-true or 64-true, as "
                f"its large weights cancel; got {precision}"
            )


def with_arguments(keys: Keys) -> Keys:
    """The user's own `init` and `readout` become functions that have their keyword arguments."""
    bound = {
        part: with_keywords(part, keys[part], keys[f"{part}_args"])
        for part in ("init", "readout")
        if keys.get(f"{part}_args") and is_own(keys[part])
    }
    return {**keys, **bound}


def is_own(part: str) -> bool:
    """Whether a config's `init` or `readout` is an import path."""
    return "." in part


def check_own_parts(init: NameOrFunction, readout: NameOrFunction) -> None:
    if not (initializer_traits(init).function and readout_traits(readout).function):
        from sgai.methods.parts import load_parts  # torch takes seconds to import

        load_parts(init, readout)
