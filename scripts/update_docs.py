"""Writes docs/reference.md from the declarations of the keys, and from docstrings."""

import inspect
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from sgai._utils.checks import Option
from sgai._utils.files import write_atomically
from sgai.cli.arguments import spelled_default
from sgai.experiments.data_keys import DATA_KEYS
from sgai.experiments.keys import KEYS
from sgai.methods.table import MODEL_KEYS
from sgai.storage.model_file import SavedNetwork

OPENING = """\
# Reference

This page is generated from the code. `--help` and `help()` show the same.
"""
COMMANDS = ("report", "predict", "update", "export", "regions", "tropical")
PACKAGES = ("sgai", "sgai.regions", "sgai.tropical")
# The modules whose docstrings have sections, each under a `# Heading`.
CHAPTERS = {
    "Data": ("data", "data.tables"),
    "Jobs": ("experiments", "experiments.launchers", "training", "_utils.cache", "_utils.devices"),
    "Reports": ("reporting",),
    "Models and predictions": ("storage", "prediction"),
    "The paper's network": ("methods.slab", "geometry.solvers"),
    "The start of any network": ("methods.layerwise",),
    "The models for tables and embeddings": ("methods.tabular", "methods.embedding"),
    "Regions and tropical geometry": ("regions", "tropical"),
}
# Lightning and PyTorch document these for all modules.
HOOKS = re.compile(r"_.*|on_.*|.*_step|setup|teardown|configure_optimizers|parameters")


def page() -> str:
    chapters = {"Commands": commands()}
    chapters |= {name: python_names(name) for name in PACKAGES}
    chapters["sgai"] += "\n" + entry("", "SavedNetwork", SavedNetwork)
    chapters |= {title: "\n".join(map(sections, modules)) for title, modules in CHAPTERS.items()}
    contents = [
        f"- **{title}:** " + " · ".join(map(link, re.findall(r"^### (.+)", text, re.MULTILINE)))
        for title, text in chapters.items()
    ]
    bodies = [f"## {title}\n\n{text}" for title, text in chapters.items()]
    return "\n".join([OPENING, *contents, "", *bodies])


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def commands() -> str:
    parts = ["### sgai train\n", table(KEYS)]
    for group, kinds in (("data", DATA_KEYS), ("model", MODEL_KEYS)):
        parts.append(f"### Keys under {group}\n")
        for name, keys in kinds.items():
            if keys:
                parts += [f"With `{group}={name}`:\n", table(keys, f"{group}.")]
    for name in COMMANDS:
        parts += [f"### sgai {name}\n", table(import_module(f"sgai.cli.{name}").KEYS)]
    return "\n".join(parts)


def table(keys: Mapping[str, Option], prefix: str = "") -> str:
    lines = ["| Key and default | Values | Meaning |", "|---|---|---|"]
    for name, option in keys.items():
        key = f"{prefix}{name}={spelled_default(option)}".removesuffix("=")
        values = option.rule.allowed.removeprefix("one of ")
        cells = [re.sub(r"([|*$])", r"\\\1", text) for text in (values, option.help)]
        lines.append(f"| `{key}` | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def sections(module: str) -> str:
    _, _, text = inspect.getdoc(import_module(f"sgai.{module}")).partition("\n\n# ")
    return "### " + text.replace("\n\n# ", "\n\n### ") + "\n"


def python_names(name: str) -> str:
    package = import_module(name)
    return "\n".join(entry(f"{name}.", own, getattr(package, own)) for own in package.__all__)


def entry(prefix: str, name: str, public: Any) -> str:
    lines = [f"### {name}", "", f"`{prefix}{name}{signature(public)}`", "", markdown(public)]
    if inspect.isclass(public) and (methods := method_lines(public)):
        lines += ["**Methods**", "", *methods, ""]
    return "\n".join(lines)


def method_lines(cls: type) -> list[str]:
    return [
        f"- `{name}{signature(method)}`: {' '.join(summary(method).split())}"
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if method.__module__.startswith("sgai") and method.__doc__ and not HOOKS.fullmatch(name)
    ]


def summary(public: Any) -> str:
    return re.split(r"\n\n\w+\n-+\n", inspect.cleandoc(public.__doc__))[0]


def signature(public: Any) -> str:
    """Without the types, which the docstring gives in words."""
    parameters = inspect.signature(public).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def markdown(public: Any) -> str:
    """From NumPy's style, where an entry's description is indented below it."""
    text, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(public.__doc__))
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            text += f"\n\n```pycon\n{body}\n```"
        else:
            text += f"\n\n**{title}**\n\n" + "\n".join(map(item, re.split(r"\n(?=\S)", body)))
    return f"{text}\n"


def item(text: str) -> str:
    head, _, description = text.partition("\n")
    name, _, kind = head.partition(" : ")
    start = f"`{name}` ({kind})" if kind else head
    return f"- {start}: {' '.join(description.split())}".removesuffix(": ")


if __name__ == "__main__":
    write_atomically(Path(__file__).parents[1] / "docs/reference.md", page().encode())
