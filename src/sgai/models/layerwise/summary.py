"""What `initialize` did to each layer, or why it left one alone."""

from dataclasses import dataclass
from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    kind: str
    changed: bool
    note: str


@dataclass(frozen=True, repr=False)
class Summary:
    """It prints as a table.

    Attributes
    ----------
    layers : list
        For each module with weights, in the model's order: its `name`, its `kind`, whether it was
        `changed`, and a `note` that says how, or why not.
    head : str or None
        The name of the layer that gives the logits, if there is one.
    n_rows : int
        The size of the sample.
    n_logits : int
        The number of the model's outputs.
    """

    layers: list[Entry]
    head: str | None
    n_rows: int
    n_logits: int

    def __repr__(self) -> str:
        names = [entry.name or "(model)" for entry in self.layers]
        left, middle = max(map(len, names)), max(len(entry.kind) for entry in self.layers)
        lines = [
            f"{name:<{left}}  {kind:<{middle}}  {'' if changed else 'left alone: '}{note}"
            for name, (_, kind, changed, note) in zip(names, self.layers, strict=True)
        ]
        n_changed = sum(entry.changed for entry in self.layers)
        title = f"sgai set {n_changed} of {len(lines)} layers, from {self.n_rows:,} rows"
        missing = ["No Linear or convolution gives the logits, so no readout was solved."]
        return "\n".join([title, *lines, *(missing if self.head is None else [])])
