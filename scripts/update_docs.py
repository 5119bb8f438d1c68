"""Rewrites the docs' tables of keys from the options' declarations, and the Python reference.

A table stands between a line `<!-- keys: NAME -->` and the next blank line.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from sgai._utils.checks import Option
from sgai._utils.files import write_atomically
from sgai.cli import predict, report, update
from sgai.cli.arguments import spelled_default
from sgai.experiments.data_keys import DATA_KEYS
from sgai.experiments.keys import KEYS
from sgai.methods.layerwise import LAYERWISE_OPTIONS
from sgai.methods.table import MODEL_KEYS

DOCS = Path(__file__).parents[1] / "docs"
TABLES = {
    "train": KEYS,
    "predict": predict.KEYS,
    "update": update.KEYS,
    "report": report.KEYS,
    "initialize": LAYERWISE_OPTIONS,
} | {
    f"{group}={name}": {f"{group}.{key}": option for key, option in keys.items()}
    for group, kinds in (("data", DATA_KEYS), ("model", MODEL_KEYS))
    for name, keys in kinds.items()
}


def table(keys: Mapping[str, Option]) -> str:
    lines = ["| Key and default | Values | Meaning |", "|---|---|---|"]
    for name, option in keys.items():
        key = f"{name}={spelled_default(option)}".removesuffix("=")
        values = option.rule.allowed.removeprefix("one of ")
        cells = [re.sub(r"([|*$])", r"\\\1", text) for text in (values, option.help)]
        lines.append(f"| `{key}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def updated(page: str) -> str:
    return re.sub(
        r"^<!-- keys: (\S+) -->\n(\|.*\n)*",
        lambda found: f"<!-- keys: {found[1]} -->\n{table(TABLES[found[1]])}\n",
        page,
        flags=re.MULTILINE,
    )


if __name__ == "__main__":
    from reference import page

    write_atomically(DOCS / "reference.md", page().encode())
    for path in DOCS.glob("*.md"):
        write_atomically(path, updated(path.read_text(encoding="utf-8")).encode())
