"""What a start costs, and how soon training from it reaches a target accuracy."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from sgai.experiments.results import Result
from sgai.options.parts import initializer_traits
from sgai.reporting.study import Setting, Study, differences

# Jobs that differ only in these keys can share a cached decomposition.
KEYS_SHARING_GEOMETRY = {
    *("lam", "rho", "beta", "protocol", "epochs", "batch_size", "scheduler", "early_stopping"),
    *("optimizer", "optimizer.lr", "optimizer.weight_decay", "optimizer.momentum"),
}


def seconds_to_start(setting: Setting, study: Study, seed: int) -> float:
    """The time to build one run's network, as it would be without the cache.

    A run that may have reused a decomposition is charged the longest time among those sharing it.
    A baseline is not charged for the classes' decomposition, from which it takes only its width.
    """
    init, run = setting.keys["init"], setting.runs[seed]
    if not setting.is_slab:  # nothing of its start is cached
        return run["seconds"]["geometry"]
    if not initializer_traits(init).reads_rows and setting.keys["readout"] in ("mean", "none"):
        return 0
    # Without the disk cache, each τ has a decomposition of its own.
    ignored = (
        KEYS_SHARING_GEOMETRY | {"init"} | ({"tau"} if run["config"].get("cache_gb") else set())
    )
    sharing = [s for s in study.settings if seed in s.runs and differences(s, setting) <= ignored]
    if "decomposition" not in run["seconds"]:  # from an earlier release
        return max(s.runs[seed]["seconds"]["geometry"] for s in sharing)
    if init == "sgai":
        longest = max(s.runs[seed]["seconds"].get("decomposition", 0) for s in sharing)
        return longest + own_seconds(run)
    return max(own_seconds(s.runs[seed]) for s in sharing if s.keys["init"] == init)


def own_seconds(run: Result) -> float:
    return run["seconds"]["geometry"] - run["seconds"].get("decomposition", 0)


def validations(run: Result) -> list[dict[str, Any]]:
    """At the epochs' ends and within them, in order."""
    scored = [e for e in run["history"] + run.get("checks", []) if e["val_accuracy"] is not None]
    return sorted(scored, key=lambda entry: entry.get("step", 0))


def first_to_reach(run: Result, target: float) -> dict[str, Any] | None:
    return next((entry for entry in validations(run) if entry["val_accuracy"] >= target), None)


def default_target(settings: Sequence[Setting]) -> float:
    """An accuracy that at least half of these settings reach with every seed."""
    reached = (
        min(max(entry["val_accuracy"] for entry in validations(run)) for run in s.runs.values())
        for s in settings
    )
    return math.floor(1000 * statistics.median_low(reached)) / 1000
