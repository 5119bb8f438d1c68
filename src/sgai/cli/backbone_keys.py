"""The keys with which `sgai.predict` and `sgai.update` find a model's backbone and its cache."""

import os
from typing import TYPE_CHECKING, Any

from sgai._utils.checks import Option
from sgai.cli.arguments import FILE, TEXT
from sgai.experiments.config import folder_or_default
from sgai.experiments.data_keys import backbone_name
from sgai.experiments.keys import KEYS

if TYPE_CHECKING:
    from sgai.prediction.embedded import BackboneSource

BACKBONE_KEYS = {
    "backbone": Option(
        None, TEXT, "Where the model's backbone is now, if it has moved. Its weights must match"
    ),
    "cache_dir": Option(None, FILE, "As in training: where embeddings are kept"),
    "cache_gb": KEYS["cache_gb"],
}


def backbone_source(keys: dict[str, Any]) -> "BackboneSource":
    """Takes these keys out of `keys`."""
    from sgai._utils.cache import cache_in  # torch takes seconds to import
    from sgai.prediction.embedded import BackboneSource

    name, folder, size = (keys.pop(key) for key in BACKBONE_KEYS)
    folder = folder_or_default("cache_dir", folder or os.environ.get("SGAI_CACHE_DIR"))
    return BackboneSource(name and backbone_name(name), cache_in(folder, size))
