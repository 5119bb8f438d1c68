"""Converts labels to class names and indices."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data.limits import require_within_limit

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
# Up to this many distinct numbers can be classes even if fractional, such as grades 1, 1.5 and 2.
MAX_LEVELS = 20
REGRESSION_ADVICE = (
    "Use experiment=auto on a table, with no class_weight, shots or label_noise; or bin the "
    "values, or set data.label"
)
NO_LABEL = ("?", "#n/a", "<na>", "n/a", "na", "nan", "null", "unlabeled", "unlabelled")
NO_NUMBER = re.compile(r"-(1|100|9+)(\.0+)?")


def class_names_of(labels: Iterable[str], source: str) -> list[str]:
    """The distinct labels, sorted numerically if all are numbers."""
    counts = Counter(labels)
    names = sorted(counts)
    if all(NUMBER.fullmatch(name) for name in names):
        names.sort(key=number_of)
    require_classes(counts, source, REGRESSION_ADVICE)
    if len(names) == 1:
        raise InputError(f"a classifier needs 2 or more classes; {source} has one, {names[0]!r}")
    if 2 * sum(count == 1 for count in counts.values()) > counts.total():
        rare = rare_classes(counts, source)
        raise InputError(f"{rare}: these look like names or ids, not like classes")
    for note in doubts_about(counts, source):
        log.warning(note)
    shown = ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
    log.warning("%d classes: %s", len(names), shown)
    return names


def number_of(name: str) -> float:
    return float(name.replace(",", "."))


def sorted_numbers(names: Collection[str]) -> list[float]:
    """Empty unless all names are numbers."""
    return sorted(map(number_of, names)) if all(map(NUMBER.fullmatch, names)) else []


def is_quantity(values: np.ndarray) -> bool:
    """Whether these finite numbers plainly measure something, and do not name classes.

    >>> is_quantity(np.array([1, 1.5, 2] * 9)), is_quantity(np.array([1.2, 3.4, 5.6]))
    (False, True)
    """
    values, counts = np.unique(values, return_counts=True)
    n_singletons, has_fractions = (counts == 1).sum(), (values != values.round()).any()
    is_continuous = has_fractions and 2 * n_singletons > len(values)
    # Class numbers run from 0 or 1 without large gaps, and then may have more rare values.
    is_counted = values[0] in (0, 1) and values[-1] <= len(values)
    is_scattered = n_singletons > (len(values) / 2 if is_counted else 1)
    return bool(is_continuous or (len(values) > MAX_LEVELS and (has_fractions or is_scattered)))


def described_values(values: np.ndarray) -> str:
    return f"{len(np.unique(values)):,} values from {values.min():.10g} to {values.max():.10g}"


def chooses_regression(values: np.ndarray, source: object) -> bool:
    """`task=auto` for finite numbers. It says what it does, unless there are only two."""
    if is_plain := is_quantity(values):
        choice = "a quantity, so this is a regression; set task to choose"
    else:
        choice = "classes; if they count or measure something, set task=regression"
    if is_plain or len(np.unique(values)) > 2:
        log.warning("%s has %s, which are read as %s", source, described_values(values), choice)
    return is_plain


def require_classes(counts: Counter[str], source: str, advice: str) -> None:
    """Refuses a target that is a quantity, or that has too many classes."""
    if counts and all(map(NUMBER.fullmatch, counts)):
        values = np.repeat([*map(number_of, counts)], np.minimum([*counts.values()], 2))
        if is_quantity(values):
            raise InputError(
                f"{source} looks continuous, with {described_values(values)}: the target is a "
                f"number, and this model predicts classes. {advice}"
            )
    require_within_limit("classes", len(counts), source)


def doubts_about(counts: Counter[str], source: str) -> list[str]:
    """Warnings about classes that may not be what the user meant."""
    advice = "AutoRegressor and task=regression predict numbers"
    notes = similar_names(sorted(counts), f"the classes of {source}")
    values, n_singletons = sorted_numbers(counts), sum(count == 1 for count in counts.values())
    if len(values) > MAX_LEVELS and (values[0] not in (0, 1) or n_singletons > 1):
        notes.append(
            f"warning: {source} may be a measurement, but each value becomes a class. {advice}"
        )
    if n_singletons:
        notes.append(f"warning: {rare_classes(counts, source)}")
    for name in sorted(placeholders(counts)):
        notes.append(f"warning: {name!r} is a class; if it means no label, remove those rows")
    return notes


def rare_classes(counts: Counter[str], source: str) -> str:
    first, *others = sorted(name for name, count in counts.items() if count == 1)
    more = f", as do {len(others):,} more" if others else ""
    return f"class {first!r} of {source} has only 1 training row{more}"


def placeholders(labels: Iterable[str], class_names: Collection[str] | None = None) -> set[str]:
    """The labels that stand for a missing or hidden one, such as ? or -1.

    Given the `class_names` of training, all such labels count unless they name a class.

    >>> placeholders(["-1", "0", "1"]), placeholders(["-1", "0", "1", "2"])
    (set(), {'-1'})
    >>> placeholders(["NA", "EU", "SA"]), placeholders(["NA", "yes", "no"])
    (set(), {'NA'})
    """
    names = set(labels)
    words = {name for name in names if name.casefold() in NO_LABEL}
    negative = {name for name in names if NO_NUMBER.fullmatch(name)}
    if class_names is not None:
        known = set(map(loose_spelling, class_names))
        return {name for name in words | negative if loose_spelling(name) not in known}
    if len(others := names - words - negative) < 2:  # such as "applicable" beside "n/a"
        return set()
    if 2 * sum(bool(re.fullmatch("[A-Z][A-Za-z]", name)) for name in others) > len(others):
        words = {name for name in words if len(name) != 2}  # North America, or sodium
    if not any(map(NUMBER.fullmatch, others)):
        return words | negative
    values = sorted_numbers(others)
    is_counted = values in (list(range(len(others))), list(range(1, len(others) + 1)))
    # -1 is a class in -1, 0, 1. In -1, 0, 1, 2 it is not, as a scale would be symmetric.
    is_hidden = is_counted and len(negative) == 1 and (values[-1] > 1 or number_of(*negative) < -1)
    return words | negative if is_hidden else words


def is_placeholder(labels: Sequence[str], class_names: Collection[str] | None = None) -> np.ndarray:
    """A mask of the labels that are `placeholders`. Empty labels are not."""
    found = placeholders(filter(None, labels), class_names)
    return np.array([label in found for label in labels], bool)


def merged_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps Yes, YES and yes to the most frequent of them, and likewise 1 and 1.0.

    Short codes such as A and a, or AaBb and aaBB, are case-sensitive and stay apart.
    """
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        groups[loose_spelling(name)].append(name)
    return {
        name: names[0]
        for key, names in groups.items()
        if len(names) > 1 and is_one_name(key, names)
        for name in names[1:]
    }


def is_one_name(key: str, spellings: Sequence[str]) -> bool:
    if len({"".join(name.split()).rstrip("0.") for name in spellings}) == 1:
        return True
    words = re.findall(r"[^\W\d_]+", " ".join(spellings))
    is_usual = all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return is_usual and (key == "no" or max(map(len, words), default=0) > 2)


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
    """Maps each label to the one class that matches it under `loose_spelling`.

    If the labels hold both A and a, they are case-sensitive, as in `merged_spellings`.
    """
    labels = set(labels)
    classes = {loose_spelling(name): name for name in class_names}
    merged = merged_spellings(dict.fromkeys(labels, 1))
    counts = Counter(map(loose_spelling, [*labels.difference(merged), *class_names]))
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


def typed_classes(names: Sequence[str], preprocessing: Mapping[str, Any]) -> np.ndarray:
    """Names that spell whole numbers or truth values become those, unless they were given as text.

    >>> typed_classes(["0", "1"], {}).tolist(), typed_classes(["007", "8"], {}).tolist()
    ([0, 1], ['007', '8'])
    """
    if not preprocessing.get("text_labels"):
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names):
            return np.array([*map(int, names)])
        if sorted(name.lower() for name in names) == ["false", "true"]:
            return np.array([name.lower() == "true" for name in names])
    return np.array(names, object)


def positive_class(counts: Sequence[int]) -> int:
    """Of two classes, the one that a threshold decides on: the second, unless the first is rare."""
    return 0 if len(counts) == 2 and 2 * counts[0] < counts[1] else 1
