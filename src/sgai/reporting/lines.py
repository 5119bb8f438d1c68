"""Cuts a sweep over any keys down to the few lines that one plot can show."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sgai.reporting.findings import best_by, differences
from sgai.reporting.study import Setting, describe, grouped, varying

MAX_LINES = 8
VARIANT_KEYS = ("protocol", "readout", "init")  # each of their values always gets a line


class Line(NamedTuple):
    name: str  # without `init`, so that S-GAI and its baselines can share a colour
    init: str
    settings: list[Setting]  # they differ only along the plot's axes


def choose_lines(
    settings: Sequence[Setting],
    axes: Collection[str] = (),
    without_effect: Collection[str] = (),
    max_lines: int = MAX_LINES,
    best_on: str = "val_accuracy",
) -> tuple[list[Line], str]:
    """One data set's lines, and the keys that had to be held at the best setting's values."""
    # Of settings that differ to no effect, the one with most seeds.
    names = [name for name in varying([s.keys for s in settings]) if name not in without_effect]
    alike = grouped(settings, lambda setting: setting.pick(names)).values()
    settings = [max(group, key=lambda setting: len(setting.runs)) for group in alike]

    variant = [name for name in names if name in VARIANT_KEYS]
    free = list(variant)
    held: list[str] = []
    for name in (name for name in names if name not in (*axes, *variant)):
        has_room = len({setting.pick([*free, name]) for setting in settings}) <= max_lines
        (free if has_room else held).append(name)

    best = best_by(settings, best_on) or settings[0]
    lines = []
    for group in grouped(settings, lambda setting: setting.pick(free)).values():
        nearest = min(group, key=lambda setting: len(differences(setting, best) & set(held)))
        own = [name for name in held if name in differences(nearest, best)]
        name = describe(nearest.keys, [key for key in free + own if key != "init"])
        members = [setting for setting in group if setting.pick(held) == nearest.pick(held)]
        lines.append(Line(name, nearest.keys.get("init", "sgai"), members))
    return lines, describe(best.keys, held)
