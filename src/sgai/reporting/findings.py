"""A study's best settings and baseline pairs. Choices use validation rows, never test rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sgai.reporting.inference import Spread
from sgai.reporting.study import Setting, differences, grouped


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


def reference(settings: Sequence[Setting]) -> str:
    """The `init` that the others are compared with: S-GAI, else a user's own, else the first."""
    inits = sorted({setting.keys["init"] for setting in settings})
    return min(inits, key=lambda init: (init != "sgai", "." not in init), default="sgai")


def pairs(settings: Sequence[Setting]) -> list[Pair]:
    methods, found = grouped(settings, lambda setting: setting.keys["init"]), []
    for ours in methods.pop(reference(settings), []):
        for candidates in methods.values():
            matches = [s for s in candidates if differences(ours, s) <= {"init", "lam"}]
            if not matches:
                continue
            matches.sort(key=lambda s: len(differences(ours, s)))
            baseline = max(matches, key=lambda s: len(s.runs.keys() & ours.runs.keys()))
            if seeds := sorted(ours.runs.keys() & baseline.runs.keys()):
                both = (replace(s, runs={k: s.runs[k] for k in seeds}) for s in (ours, baseline))
                found.append(Pair(*both))
    return found
