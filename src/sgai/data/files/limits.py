"""Size limits, so that a file that is too large is refused before it fills the memory."""

import torch

from sgai._utils.errors import InputError
from sgai._utils.memory import require

LIMITS = {"rows": 100_000_000, "features": 200_000, "classes": 5_000, "pixels": 150_000_000}
LARGEST_VALUE = 1e30  # so that a column's sum stays within float32
TOO_LARGE = "infinite or beyond ±1e30, perhaps a placeholder for missing data"


def require_within_limit(what: str, count: int, owner: object) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{owner} has {count:,} {what}, and sgai takes at most {LIMITS[what]:,}")


def require_memory(n_rows: int, n_features: int, owner: object, advice: str) -> None:
    require_within_limit("rows", n_rows, owner)
    require_within_limit("features", n_features, owner)
    # Per value: 4 bytes as read, 4 for the split's copy, and 1 for conversion buffers.
    work = f"reading {n_rows:,} rows of {n_features:,} features from {owner}"
    require(9 * n_rows * n_features, torch.device("cpu"), work, advice)
