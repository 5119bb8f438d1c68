"""What a study shows. Every choice is made on validation rows, and none on test rows."""

from collections.abc import Sequence
from typing import NamedTuple

from sgai.options.parts import initializer_traits
from sgai.reporting.study import Setting, Spread, grouped


class Pair(NamedTuple):
    """S-GAI and a baseline, each cut down to the seeds that both have."""

    ours: Setting
    baseline: Setting

    def lead(self, field: str) -> Spread:
        """Seed by seed, as one seed gives both the same split and batches."""
        theirs = self.baseline.runs
        return Spread.of([run[field] - theirs[seed][field] for seed, run in self.ours.runs.items()])


def best_by(settings: Sequence[Setting], field: str) -> Setting | None:
    """Of equals, the narrowest. None if no setting has validation rows."""
    scored = [setting for setting in settings if setting.spread(field)]
    return max(scored, key=lambda s: (round(s.mean(field), 9), -s.mean("width")), default=None)


def best_setting(settings: Sequence[Setting]) -> Setting | None:
    return best_by(settings, "val_accuracy")


def recommended_tau(subspace_settings: Sequence[Setting]) -> Setting | None:
    """By the subspace classifier, as in the paper. A fixed rank or width replaces τ."""
    return best_by([s for s in subspace_settings if s.is_cut_by_tau], "subspace_val_accuracy")


def pairs(settings: Sequence[Setting]) -> list[Pair]:
    baselines = grouped((s for s in settings if s.keys["init"] != "sgai"), lambda s: s.keys["init"])
    found = []
    for ours in (s for s in settings if s.keys["init"] == "sgai"):
        for init, candidates in baselines.items():
            # One baseline serves for all values of the keys that have no effect on it.
            idle = {"init", "lam", "rho", "beta"} - set(initializer_traits(init).gate_options)
            matches = [s for s in candidates if differences(ours, s) <= idle]
            if not matches:
                continue
            matches.sort(key=lambda s: len(differences(ours, s)))
            baseline = max(matches, key=lambda s: len(s.runs.keys() & ours.runs.keys()))
            if seeds := sorted(ours.runs.keys() & baseline.runs.keys()):
                both = (Setting(s.keys, {k: s.runs[k] for k in seeds}) for s in (ours, baseline))
                found.append(Pair(*both))
    return found


def differences(first: Setting, second: Setting) -> set[str]:
    return {name for name, _ in first.keys.items() ^ second.keys.items()}
