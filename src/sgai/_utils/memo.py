"""Values that the jobs of a sweep share when they run in one process."""

import gc
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    def __init__(self) -> None:
        self.values: dict[str, dict[Hashable, Any]] = {}  # the least recently used comes first

    def get(self, kind: str, key: Hashable, compute: Callable[[], T], keep: int = 1) -> T:
        """Remembers the `keep` most recently used values of each kind."""
        values = self.values.setdefault(kind, {})
        if keep == 1 and values and key not in values:
            # Such values are whole data sets, so the old one goes before the new one is made.
            values.clear()
            gc.collect()  # finished jobs refer to it, in cycles through their Trainers
        value = values[key] = values.pop(key) if key in values else compute()
        if len(values) > keep:
            del values[next(iter(values))]
        return value
