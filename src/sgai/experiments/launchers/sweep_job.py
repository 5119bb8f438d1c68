"""One job of a sweep, in a form that can be sent to another process."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import (
    JobReturn,
    JobStatus,
    configure_log,
    filter_overrides,
    run_job,
    setup_globals,
)
from omegaconf import DictConfig, open_dict

from sgai._utils.sources import Sources, current_sources, kept
from sgai.experiments.config import Config, checked_config
from sgai.experiments.status import checked_status, mark_unfinished

log = logging.getLogger(__name__)


@dataclass
class SweepJob:
    launcher: Any  # with what Hydra gave its `setup`
    overrides: Sequence[str]
    number: int
    hydra_state: Any = field(default_factory=Singleton.get_state)
    sources: Sources = field(default_factory=current_sources)  # as when the command began

    def compose(self) -> DictConfig:
        loader = self.launcher.hydra_context.config_loader
        return loader.load_sweep_config(self.launcher.config, list(self.overrides))

    def locate(self) -> tuple[Path, Config]:
        composed = self.compose()
        return Path(composed.hydra.sweep.dir, composed.hydra.sweep.subdir), checked_config(composed)

    def announce(self) -> None:
        log.info("\t#%d : %s", self.number, " ".join(filter_overrides(self.overrides)))

    def run_here(self) -> JobReturn:
        composed = self.compose()
        with open_dict(composed):
            composed.hydra.job.id = composed.hydra.job.num = self.number
        try:
            return run_job(
                self.launcher.task_function,
                composed,
                "hydra.sweep.dir",
                "hydra.sweep.subdir",
                self.launcher.hydra_context,
            )
        finally:
            configure_log(composed.hydra.hydra_logging, composed.hydra.verbose)

    def run_in_new_process(self) -> JobReturn:
        Singleton.set_state(self.hydra_state)
        setup_globals()
        configure_log(self.launcher.config.hydra.hydra_logging, self.launcher.config.hydra.verbose)
        self.announce()
        with kept(self.sources):
            return self.run_here()

    def report_failure(self, cause: str) -> JobReturn:
        """Records the failure of a job that was killed, for the closing table."""
        folder, config = self.locate()
        status = checked_status(folder)
        if not status.result:  # it may have finished before it was killed
            cause = status.error or cause  # or have recorded a better reason
            with suppress(OSError):  # a full disk
                mark_unfinished(folder, config, cause)
                with (folder / f"{self.launcher.config.hydra.job.name}.log").open(
                    "a", encoding="utf-8", errors="backslashreplace"
                ) as file:
                    file.write(f"error: {cause}\n")
            log.error("error in job #%d: %s", self.number, cause)
        return JobReturn(overrides=self.overrides, status=JobStatus.COMPLETED)


def sweep_jobs(launcher: Any, job_overrides: Sequence[Sequence[str]], first: int) -> list[SweepJob]:
    setup_globals()
    configure_log(launcher.config.hydra.hydra_logging, launcher.config.hydra.verbose)
    return [SweepJob(launcher, job, number) for number, job in enumerate(job_overrides, first)]
