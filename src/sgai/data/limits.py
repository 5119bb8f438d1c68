"""What stops a reader: a file that is too large, or unreadable rows that may not be skipped."""

import logging
from collections.abc import Hashable, Iterable

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.memory import require

log = logging.getLogger(__name__)

LIMITS = {"rows": 100_000_000, "features": 200_000, "classes": 5_000, "pixels": 150_000_000}
LONGEST_LINE = 10_000_000  # characters: 50 for each feature
LARGEST_VALUE = 1e30  # so that a column's sum stays within float32
TOO_LARGE = "infinite or beyond ±1e30, perhaps a placeholder for missing data"

SKIPPING_ADVICE = "set skip_unreadable=true (data.skip_unreadable in training)"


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


class UnreadableError(InputError):
    """A fault in one row or image. Its message adds the key that skips it."""

    def __str__(self) -> str:
        fault = self.args[0] if self.args[0][-1] in ".?" else f"{self.args[0]}."
        return f"{fault} To leave it out, {SKIPPING_ADVICE}"


class Skipped:
    def __init__(self, what: str, is_allowed: bool = False) -> None:
        self.what, self.is_allowed = what, is_allowed
        self.items: set[Hashable] = set()  # a set, as a file may be read several times
        self.first_fault = ""

    def add(self, items: Iterable[Hashable], fault: str, advice: str = "") -> None:
        """Raises the fault, with the advice, unless skipping is allowed."""
        if not self.is_allowed:
            raise UnreadableError(fault + advice)
        self.items.update(items)
        self.first_fault = self.first_fault or fault

    def report(self, n_read: int) -> None:
        if not (count := len(self.items)):
            return
        if not n_read:
            raise InputError(f"none of the {count:,} {self.what} can be read: {self.first_fault}")
        log.warning(
            "warning: skipped %d of %d %s as unreadable; the first: %s",
            *(count, count + n_read, self.what, self.first_fault),
        )
