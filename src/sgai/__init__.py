"""sgai turns a data set's geometry into a network's weights.

The public interface is `__all__`. Each name is imported on first use, so that `--help` and a
mistyped option answer without waiting for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sgai.estimators import SlabClassifier, SubspaceClassifier
    from sgai.estimators.auto import AutoClassifier
    from sgai.estimators.embedding import EmbeddingClassifier
    from sgai.estimators.saving import save
    from sgai.geometry.fit import fit_geometry
    from sgai.models.layerwise.initialize import initialize
    from sgai.models.storage import load
    from sgai.training.geometric_init import GeometricInit
    from sgai.training.module import SlabMLP

__all__ = [
    "AutoClassifier",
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
    "EmbeddingClassifier": "sgai.estimators.embedding",
    "GeometricInit": "sgai.training.geometric_init",
    "SlabClassifier": "sgai.estimators",
    "SlabMLP": "sgai.training.module",
    "SubspaceClassifier": "sgai.estimators",
    "fit_geometry": "sgai.geometry.fit",
    "initialize": "sgai.models.layerwise.initialize",
    "load": "sgai.models.storage",
    "save": "sgai.estimators.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'sgai' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
