"""Reduces a sweep over any keys to the few lines that one plot can show."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sgai.reporting.findings import best_by
from sgai.reporting.names import in_words
from sgai.reporting.study import Setting, differences, grouped, varying

MAX_LINES = 8
VARIANT_KEYS = ("model", "protocol", "readout", "init")  # each of their values always gets a line


class Line(NamedTuple):
    name: str  # without `init`, so that S-GAI and its baselines can share a dash pattern
    init: str
    settings: list[Setting]  # they differ only along the plot's axes


def choose_lines(
    settings: Sequence[Setting],
    axes: Collection[str] = (),
    without_effect: Collection[str] = (),
    max_lines: int = MAX_LINES,
    best_on: str = "val_accuracy",
) -> tuple[list[Line], str]:
    """The lines for one data set, and the text of the keys fixed to stay within `max_lines`.

    `axes` are the keys that vary along a line, and `without_effect` those that the plot ignores.
    Keys are fixed at the values of the setting with the highest `best_on`.
    """
    # Among settings that differ only in ignored keys, keep the one with the most seeds.
    names = [name for name in varying([s.keys for s in settings]) if name not in without_effect]
    equivalent = grouped(settings, lambda setting: setting.pick(names)).values()
    settings = [max(group, key=lambda setting: len(setting.runs)) for group in equivalent]

    variant = [name for name in names if name in VARIANT_KEYS]
    free = list(variant)
    fixed: list[str] = []
    for name in (name for name in names if name not in (*axes, *variant)):
        fits = len({setting.pick([*free, name]) for setting in settings}) <= max_lines
        (free if fits else fixed).append(name)

    best = best_by(settings, best_on) or settings[0]
    lines = []
    for group in grouped(settings, lambda setting: setting.pick(free)).values():
        nearest = min(group, key=lambda setting: len(differences(setting, best) & set(fixed)))
        deviating = [name for name in fixed if name in differences(nearest, best)]
        name = in_words(nearest.keys, [key for key in free + deviating if key != "init"])
        members = [setting for setting in group if setting.pick(fixed) == nearest.pick(fixed)]
        lines.append(Line(name, nearest.keys.get("init", "sgai"), members))
    return lines, in_words(best.keys, fixed)
