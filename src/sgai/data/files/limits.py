"""Size limits, so that a file that is too large is refused before it fills the memory."""

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.memory import require

LIMITS = {"rows": 100_000_000, "features": 200_000, "classes": 5_000, "pixels": 150_000_000}
LONGEST_LINE = 10_000_000  # characters: 50 for each feature
LARGEST_VALUE = 1e30  # so that a column's sum stays within float32
TOO_LARGE = "infinite or beyond ±1e30, perhaps a placeholder for missing data"


def require_within_limit(what: str, count: int, owner: object) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{owner} has {count:,} {what}, and sgai takes at most {LIMITS[what]:,}")


def require_size(n_rows: int, n_features: int, owner: object) -> None:
    require_within_limit("rows", n_rows, owner)
    require_within_limit("features", n_features, owner)


def require_memory(n_rows: int, n_features: int, owner: object) -> None:
    """For a text file or a sheet, whose cells are held while they are read."""
    require_size(n_rows, n_features, owner)
    work = f"reading {n_rows:,} rows of {n_features:,} features from {owner}"
    require(9 * n_rows * n_features, CPU, work, "save it as Parquet, which is streamed")
