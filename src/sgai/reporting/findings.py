"""A study's best settings and baseline pairs. Choices use validation rows, never test rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sgai._utils.errors import InputError
from sgai.reporting.inference import Spread
from sgai.reporting.study import Setting, differences, grouped

WATCHING_KEYS = ("diagnostics", "val_every", "logger")  # they change no weight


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
    return groups <= {"init", "lam", *WATCHING_KEYS}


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
