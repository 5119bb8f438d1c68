"""A pickle names each class by its module. This finds the classes that have moved since."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

UPGRADERS = "storage.migrations.tensors"  # for the classes whose state has changed too
# Below `sgai`: each old module's classes, and their places today.
MOVED = {
    "geometry.standardizer": {"Standardizer": "core.scaling.Standardizer"},
    "models.architectures.network": {"Integers": "methods.layerwise.architectures.Integers"},
    "models.architectures.resnet": {"Residual": "methods.layerwise.architectures.Residual"},
    "models.architectures.wide_conv": {
        "ContrastNormalised": "methods.layerwise.architectures.ContrastNormalised",
        "PooledPairs": "methods.layerwise.architectures.PooledPairs",
    },
    "models.embedding.earlier": {"Earlier": "methods.embedding.carry_over.Tuning"},
    "models.embedding.head": {
        name: f"methods.embedding.head.{name}" for name in ("Evidence", "Gains", "Head")
    },
    "models.embedding.layers": {
        name: f"methods.embedding.layers.{name}" for name in ("ClassScores", "Prepare")
    },
    "models.embedding.learnt": {"Learnt": f"{UPGRADERS}.OldHeadState"},
    "models.embedding.statistics": {"Statistics": f"{UPGRADERS}.OldStatistics"},
    "models.embedding.subspaces": {"Settings": "methods.embedding.subspaces.Settings"},
    "models.embedding.thresholds": {"Distances": "methods.embedding.held_out.Distances"},
    "models.layerwise.summary": {
        name: f"methods.layerwise.selection.{name}" for name in ("Entry", "Summary")
    },
    "models.restoring": {"StandardizingHook": "storage.model_file.StandardizingHook"},
    "models.step_sizes": {"StepSizes": f"{UPGRADERS}.OldStepSizes"},
    "models.storage": {"SavedNetwork": f"{UPGRADERS}.OldSavedNetwork"},
    "models.trainable": {"TrainableNetwork": "methods.trainable.SigmoidNetwork"},
    "options": {"Method": f"{UPGRADERS}.OldMethod"},
    "options.layerwise": {"Layerwise": "methods.layerwise.LayerwiseOptions"},
    "training.metrics": {"LossAndAccuracy": "training.network_module.LossAndAccuracy"},
    "training.module": {"SlabMLP": "training.slab_mlp.SlabMLP"},
}
MOVED |= {
    "networks.standardizer": MOVED["geometry.standardizer"],
    **{
        f"networks.{name}": MOVED[f"models.{name}"]
        for name in ("step_sizes", "storage", "trainable")
    },
    "options.method": MOVED["options"],
}


class OldModules(MetaPathFinder, Loader):
    """Python asks it last, so only for modules that do not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_old = any(f"sgai.{old}.".startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        for name, place in MOVED.get(module.__name__.removeprefix("sgai."), {}).items():
            new_module, _, new_name = f"sgai.{place}".rpartition(".")
            setattr(module, name, getattr(import_module(new_module), new_name))


def install() -> None:
    sys.meta_path.append(OldModules())
