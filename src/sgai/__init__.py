"""sgai turns a data set's geometry into a network's weights.

The public interface is `__all__`. Each name is imported on first use, so that `--help` and a
mistyped option answer without waiting for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgai.storage.migrations import old_modules

if TYPE_CHECKING:
    from sgai.estimators.auto import AutoClassifier, AutoRegressor
    from sgai.estimators.base import save
    from sgai.estimators.embedding import EmbeddingClassifier
    from sgai.estimators.slab import SlabClassifier
    from sgai.estimators.subspace import SubspaceClassifier
    from sgai.geometry.fit import fit_geometry
    from sgai.methods.layerwise.initialize import initialize
    from sgai.storage.model_file import load
    from sgai.training.geometric_init import GeometricInit
    from sgai.training.slab_mlp import SlabMLP

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "EmbeddingClassifier",
    "GeometricInit",
    "SlabClassifier",
    "SlabMLP",
    "SubspaceClassifier",
    "fit_geometry",
    "initialize",
    "load",
    "save",
]

_MODULE_OF = {
    "AutoClassifier": "sgai.estimators.auto",
    "AutoRegressor": "sgai.estimators.auto",
    "EmbeddingClassifier": "sgai.estimators.embedding",
    "GeometricInit": "sgai.training.geometric_init",
    "SlabClassifier": "sgai.estimators",
    "SlabMLP": "sgai.training.slab_mlp",
    "SubspaceClassifier": "sgai.estimators",
    "fit_geometry": "sgai.geometry.fit",
    "initialize": "sgai.methods.layerwise.initialize",
    "load": "sgai.storage.model_file",
    "save": "sgai.estimators.base",
}


old_modules.install()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'sgai' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
