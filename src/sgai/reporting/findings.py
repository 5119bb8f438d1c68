"""A study's best settings and baseline pairs. Choices use validation rows, never test rows."""

from collections.abc import Sequence
from typing import NamedTuple

from sgai.options.parts import initializer_traits
from sgai.reporting.study import Setting, Spread, grouped


class Pair(NamedTuple):
    """S-GAI and a baseline, each restricted to the seeds that both have."""

    ours: Setting
    baseline: Setting

    def lead(self, field: str) -> Spread:
        """S-GAI minus the baseline, paired by seed: a seed fixes the split and the batches."""
        theirs = self.baseline.runs
        return Spread.of([run[field] - theirs[seed][field] for seed, run in self.ours.runs.items()])


def best_by(settings: Sequence[Setting], field: str) -> Setting | None:
    """The highest mean of `field`, and on a tie the narrowest. None without validation rows."""
    scored = [setting for setting in settings if setting.spread(field)]
    return max(scored, key=lambda s: (round(s.mean(field), 9), -s.mean("width")), default=None)


def best_setting(settings: Sequence[Setting]) -> Setting | None:
    return best_by(settings, "val_accuracy")


def recommended_tau(subspace_settings: Sequence[Setting]) -> Setting | None:
    """The subspace classifier's best τ, as in the paper, among jobs with no fixed rank or width."""
    return best_by([s for s in subspace_settings if s.is_cut_by_tau], "subspace_val_accuracy")


def pairs(settings: Sequence[Setting]) -> list[Pair]:
    baselines = grouped((s for s in settings if s.keys["init"] != "sgai"), lambda s: s.keys["init"])
    found = []
    for ours in (s for s in settings if s.keys["init"] == "sgai"):
        for init, candidates in baselines.items():
            # One baseline serves for all values of the keys that have no effect on it.
            ignored = {"init", "lam", "rho", "beta"} - set(initializer_traits(init).gate_options)
            matches = [s for s in candidates if differences(ours, s) <= ignored]
            if not matches:
                continue
            matches.sort(key=lambda s: len(differences(ours, s)))
            baseline = max(matches, key=lambda s: len(s.runs.keys() & ours.runs.keys()))
            if seeds := sorted(ours.runs.keys() & baseline.runs.keys()):
                both = (Setting(s.keys, {k: s.runs[k] for k in seeds}) for s in (ours, baseline))
                found.append(Pair(*both))
    return found


def differences(first: Setting, second: Setting) -> set[str]:
    """The names of the keys in which two settings differ."""
    return {name for name, _ in first.keys.items() ^ second.keys.items()}
