"""Hydra's basic sweeper, running only the jobs that the plan has found distinct."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.types import HydraContext


class DistinctSweeper(BasicSweeper):
    def setup(self, *, hydra_context: HydraContext, **others: Any) -> None:
        from sgai.cli.sweep_loader import SweepLoader  # any Hydra program loads this file

        loader = SweepLoader(hydra_context.config_loader.get_search_path())
        super().setup(hydra_context=replace(hydra_context, config_loader=loader), **others)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """The plan has checked every job."""

    def split_arguments(self, overrides: Any, max_batch_size: int | None) -> Any:  # type: ignore[override]
        from sgai.cli.plan import current_plan

        jobs: Sequence[list[str]] = current_plan().launches
        size = max_batch_size or len(jobs)
        return [jobs[start : start + size] for start in range(0, len(jobs), size)]
