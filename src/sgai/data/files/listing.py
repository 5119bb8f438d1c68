"""Lists a folder as its owner sees it: sorted, and without hidden and system files."""

from collections.abc import Iterator
from pathlib import Path

SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")


def is_hidden(name: str) -> bool:
    """Excel keeps ~$book.xlsx beside a workbook while that is open."""
    return name.startswith((".", "~$")) or name in SYSTEM_FILES


def visible_entries(folder: Path) -> list[Path]:
    entries = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(entries, key=lambda path: path.name)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.is_dir()]


def files_below(folder: Path) -> Iterator[Path]:
    for path in visible_entries(folder):
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would loop
            yield from files_below(path)
