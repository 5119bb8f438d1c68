"""A study's best settings, baseline pairs and costs. Choices use validation scores alone."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sgai._utils.errors import InputError
from sgai.experiments.results import Result
from sgai.methods.options import initializer_traits
from sgai.reporting.inference import Spread, holm
from sgai.reporting.study import Setting, Study, differences, grouped

WATCHING_KEYS = ("diagnostics", "val_every", "logger")  # they change no weight

# Jobs that differ only in these keys can share a cached decomposition.
KEYS_SHARING_GEOMETRY = {
    *("parametrization", "init_args.scale"),
    *("lam", "rho", "beta", "protocol", "epochs", "batch_size", "scheduler", "early_stopping"),
    *("optimizer", "optimizer.lr", "optimizer.weight_decay", "optimizer.momentum"),
}


class Pair(NamedTuple):
    """The reference and a baseline, each restricted to the seeds that both have."""

    ours: Setting
    baseline: Setting

    @property
    def lead(self) -> Spread:
        """In test accuracy, paired by seed: a seed fixes the split and the batches."""
        runs = ((run, self.baseline.runs[seed]) for seed, run in self.ours.runs.items())
        return Spread.of([ours["test_accuracy"] - theirs["test_accuracy"] for ours, theirs in runs])


def best_by(settings: Sequence[Setting], field: str) -> Setting | None:
    """The highest mean of `field`, and on a tie the narrowest. None without validation rows."""
    scored = [setting for setting in settings if setting.spread(field)]
    return max(scored, key=lambda s: (round(s.mean(field), 9), -s.mean("width")), default=None)


def best_setting(settings: Sequence[Setting]) -> Setting | None:
    return best_by(settings, "val_accuracy")


def recommended_tau(subspace_settings: Sequence[Setting]) -> Setting | None:
    """The subspace classifier's best τ, as in the paper, among jobs with no fixed rank or width."""
    return best_by([s for s in subspace_settings if s.is_cut_by_tau], "subspace_val_accuracy")


def reference(settings: Sequence[Setting], wanted: str | None = None) -> str:
    """The `init` that the others are compared with: by default S-GAI, else a user's own."""
    inits = sorted({setting.keys["init"] for setting in settings})
    if wanted and wanted not in inits:
        found = ", ".join(inits) or "none has finished"
        raise InputError(f"reference must be the init of a finished job ({found}); got {wanted}")
    return wanted or min(inits, key=lambda init: (init != "sgai", "." not in init), default="sgai")


def are_comparable(first: Setting, second: Setting) -> bool:
    groups = {name.partition(".")[0] for name in differences(first, second)}
    return groups <= {"init", "init_args", "lam", *WATCHING_KEYS}


def pairs(settings: Sequence[Setting], init: str) -> list[Pair]:
    """Each setting of `init`, beside the one of each other method that has the same keys."""
    methods, found = grouped(settings, lambda setting: setting.keys["init"]), []
    for ours in methods.pop(init, []):
        for candidates in methods.values():
            matches = [s for s in candidates if are_comparable(ours, s)]
            if not matches:
                continue
            matches.sort(key=lambda s: len(differences(ours, s)))
            baseline = max(matches, key=lambda s: len(s.runs.keys() & ours.runs.keys()))
            if seeds := sorted(ours.runs.keys() & baseline.runs.keys()):
                both = (replace(s, runs={k: s.runs[k] for k in seeds}) for s in (ours, baseline))
                found.append(Pair(*both))
    return found


def tested_pairs(settings: Sequence[Setting], init: str) -> list[tuple[Pair, float | None]]:
    """Each pair with its p-value, corrected by Holm's method for all of them."""
    found = pairs(settings, init)
    return list(zip(found, holm([pair.lead.p_value for pair in found]), strict=True))


def seconds_to_start(setting: Setting, study: Study, seed: int) -> float:
    """The time to build one run's network, as it would be without the cache.

    A run that may have reused a decomposition is charged the longest time among those sharing it.
    A baseline is not charged for the classes' decomposition, from which it takes only its width.
    """
    init, run = setting.keys["init"], setting.runs[seed]
    if not setting.has_geometry:  # nothing of its start is cached
        return run["seconds"]["geometry"]
    if not initializer_traits(init).reads_rows and setting.keys["readout"] in ("mean", "none"):
        return 0
    # Without the disk cache, each τ has a decomposition of its own.
    ignored = (
        KEYS_SHARING_GEOMETRY | {"init"} | ({"tau"} if run["config"].get("cache_gb") else set())
    )
    sharing = [s for s in study.settings if seed in s.runs and differences(s, setting) <= ignored]
    if "decomposition" not in run["seconds"]:  # it was not timed apart
        return max(s.runs[seed]["seconds"]["geometry"] for s in sharing)
    if init == "sgai":
        longest = max(s.runs[seed]["seconds"].get("decomposition", 0) for s in sharing)
        return longest + own_seconds(run)
    return max(own_seconds(s.runs[seed]) for s in sharing if s.keys["init"] == init)


def own_seconds(run: Result) -> float:
    return run["seconds"]["geometry"] - run["seconds"].get("decomposition", 0)


def validations(run: Result) -> list[dict[str, Any]]:
    """At the epochs' ends and within them, in order."""
    scored = [e for e in run["history"] + run["checks"] if e["val_accuracy"] is not None]
    return sorted(scored, key=lambda entry: entry["step"] or 0)


def first_to_reach(run: Result, target: float) -> dict[str, Any] | None:
    return next((entry for entry in validations(run) if entry["val_accuracy"] >= target), None)


def default_target(settings: Sequence[Setting]) -> float:
    """An accuracy that at least half of these settings reach with every seed."""
    reached = (
        min(max(entry["val_accuracy"] for entry in validations(run)) for run in s.runs.values())
        for s in settings
    )
    return math.floor(1000 * statistics.median_low(reached)) / 1000
