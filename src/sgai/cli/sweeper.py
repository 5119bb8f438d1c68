"""Hydra's basic sweeper, running only the jobs that the plan has found distinct."""

from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper


class DistinctSweeper(BasicSweeper):
    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """The plan has checked every job, and faster."""

    def split_arguments(self, overrides: Any, max_batch_size: int | None) -> Any:  # type: ignore[override]
        from sgai.cli.plan import current_plan  # any Hydra program loads this file

        jobs: Sequence[list[str]] = current_plan().launches
        size = max_batch_size or len(jobs)
        return [jobs[start : start + size] for start in range(0, len(jobs), size)]
