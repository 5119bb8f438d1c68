"""Counts the rows or images that cannot be read, where the user lets them be skipped."""

import logging
from collections.abc import Hashable, Iterable

from sgai._utils.errors import InputError

log = logging.getLogger(__name__)

ADVICE = "set skip_unreadable=true (data.skip_unreadable in training)"


class UnreadableError(InputError):
    """A fault in one row or image. Its message adds the key that skips it."""

    def __str__(self) -> str:
        fault = self.args[0] if self.args[0][-1] in ".?" else f"{self.args[0]}."
        return f"{fault} To leave it out, {ADVICE}"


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
