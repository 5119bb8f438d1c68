"""Converts labels to class names and indices."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data.files.limits import require_within_limit

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# Up to this many distinct numbers can be classes even if fractional, such as grades 1, 1.5 and 2.
MAX_LEVELS = 20
NO_LABEL = ("?", "#n/a", "<na>", "n/a", "na", "nan", "null")


def class_names_of(labels: Iterable[str], source: str) -> list[str]:
    """The distinct labels, sorted numerically if all are numbers."""
    counts = Counter(labels)
    names = sorted(counts)
    n_singletons = sum(count == 1 for count in counts.values())
    if all(NUMBER.fullmatch(name) for name in names):
        values = {name: float(name.replace(",", ".")) for name in names}
        names.sort(key=values.__getitem__)
        has_fractions = not all(value.is_integer() for value in values.values())
        is_continuous = has_fractions and 2 * n_singletons > len(names)
        # Class numbers count from 0 or 1, and a few may be rare. Measurements seldom do both.
        is_counted = values[names[0]] in (0, 1) and values[names[-1]] <= len(names)
        is_scattered = n_singletons > (len(names) / 2 if is_counted else 1)
        if is_continuous or (len(names) > MAX_LEVELS and (has_fractions or is_scattered)):
            raise InputError(
                f"{source} looks continuous, with {len(names):,} values from {names[0]} to "
                f"{names[-1]}: sgai predicts classes, so bin the values or set data.label"
            )
        if len(names) > MAX_LEVELS and (values[names[0]] not in (0, 1) or n_singletons > 1):
            log.warning("warning: %s may be a measurement, but each value becomes a class", source)
    require_within_limit("classes", len(names), source)
    if len(names) == 1:
        raise InputError(f"a classifier needs 2 or more classes; {source} has one, {names[0]!r}")
    for note in similar_names(names, f"the classes of {source}"):
        log.warning(note)
    if singletons := [name for name in names if counts[name] == 1]:
        others = f", as do {len(singletons) - 1:,} more" if len(singletons) > 1 else ""
        rare = f"class {singletons[0]!r} of {source} has only 1 training row{others}"
        if 2 * len(singletons) > counts.total():
            raise InputError(f"{rare}: these look like names or ids, not like classes")
        log.warning("warning: %s", rare)
    shown = ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
    log.warning("%d classes: %s", len(names), shown)
    for name in names:
        if name.casefold() in NO_LABEL:
            log.warning("warning: %r is a class; if it means no label, remove those rows", name)
    return names


def loose_spelling(name: str) -> str:
    """Equal for names that differ only in case, spaces or a final dot."""
    return re.sub(r"\.0*$|\s", "", unicodedata.normalize("NFKC", name).casefold())


def similar_names(names: Iterable[str], owner: str) -> list[str]:
    """A warning about the first two names that may mean the same, if there are any."""
    first_spelled: dict[str, str] = {}
    for name in names:
        if (other := first_spelled.setdefault(loose_spelling(name), name)) != name:
            return [f"warning: {other!r} and {name!r} are treated as different among {owner}"]
    return []


def match_spelling(cells: Sequence[str], names: Sequence[str]) -> list[str]:
    """Replaces each cell by its spelling in `names`, so 3 matches 3.0 and True matches TRUE."""

    def value(text: str) -> str:
        is_boolean = text.lower() in ("true", "false")
        return text.lower() if is_boolean else re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text)

    if not (unknown := set(cells).difference(names)):
        return list(cells)
    by_value = {value(name): name for name in names}
    known = {cell: by_value.get(value(cell), cell) for cell in unknown}
    return [known.get(cell, cell) for cell in cells]


def paired_spellings(labels: Iterable[str], class_names: Sequence[str]) -> dict[str, str]:
    """The class for each label that spells it loosely, where the two pair off one to one."""
    labels = set(labels)
    classes = {loose_spelling(name): name for name in class_names}
    counts = Counter(map(loose_spelling, [*labels, *class_names]))
    keys = {label: loose_spelling(label) for label in sorted(labels.difference(class_names))}
    return {
        label: classes[key] for label, key in keys.items() if key in classes and counts[key] == 2
    }


def as_classes(labels: Sequence[str], class_names: Sequence[str], source: object) -> list[str]:
    """The labels of a test set in the spelling of training. Unknown ones stay as they are."""
    labels = match_spelling(labels, class_names)
    if pairs := paired_spellings(labels, class_names):
        shown = ", ".join(f"{label!r} is {name!r}" for label, name in islice(pairs.items(), 5))
        more = ", …" * (len(pairs) > 5)
        log.warning("%s spells classes otherwise than training: %s%s", source, shown, more)
    return [pairs.get(label, label) for label in labels]


def class_indices(labels: Sequence[str], class_names: Sequence[str], source: object) -> Tensor:
    labels = as_classes(labels, class_names, source)
    index = {name: k for k, name in enumerate(class_names)}
    if unseen := set(labels) - index.keys():
        raise InputError(f"class {min(unseen)!r} is in {source} but not in the training set")
    return torch.tensor([index[label] for label in labels], dtype=torch.long)
