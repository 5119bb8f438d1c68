"""What Hydra calls for each job. Outside `__main__`, so that other processes can import it."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from sgai.cli.config import checked_config
from sgai.cli.mistakes import JobFailedError, logged_failure
from sgai.cli.plan import is_planned
from sgai.errors import log_warnings
from sgai.memo import Memo
from sgai.reporting.console import job_summary

SWEEP_MEMO = Memo()


def run_task(composed: DictConfig) -> float | None:
    """Returns the validation accuracy, which is what Hydra's optimising sweepers ask for."""
    from sgai.training.run import run_job  # Lightning takes seconds to import

    log_warnings()  # after the import, as Lightning sets a format of its own
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    try:
        with logged_failure():
            result = run_job(checked_config(composed), folder, SWEEP_MEMO)
    except JobFailedError:
        if is_planned(hydra):
            return None  # Hydra would drop the later batches. The closing table names the error
        raise
    print(job_summary(result, folder), flush=True)
    return result["val_accuracy"]
