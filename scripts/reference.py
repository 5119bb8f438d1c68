"""docs/reference.md, from the docstrings of the public names. `update_docs.py` writes it."""

import inspect
import re
from importlib import import_module
from typing import Any

PACKAGES = ("sgai", "sgai.regions", "sgai.tropical")
OPENING = """\
# Python reference

Every public name, from its docstring; `help()` shows the same. [Python](python.md) has examples.
"""
# Lightning and PyTorch document these for all modules.
HOOKS = re.compile(r"_.*|on_.*|.*_step|setup|teardown|configure_optimizers|parameters")


def page() -> str:
    parts = [OPENING]
    for package in map(import_module, PACKAGES):
        links = (f"[`{name}`](#{name.lower()})" for name in package.__all__)
        parts += [f"## {package.__name__}\n", " · ".join(links) + "\n"]
        parts += [entry(package.__name__, name, getattr(package, name)) for name in package.__all__]
    return "\n".join(parts)


def entry(package: str, name: str, public: Any) -> str:
    lines = [f"### {name}", "", f"`{package}.{name}{signature(public)}`", "", markdown(public)]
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
