"""Writes files safely: atomically, under locks, and CSV in which text cannot become a formula."""

import csv
import glob
import io
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

log = logging.getLogger(__name__)

TOKEN = "[0-9a-f]" * 32  # a glob for the random part of a temporary file's name
MAX_NAME_PART = 50  # characters, which leave room for that part within a name's 255 bytes

FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


@contextmanager
def open_atomically(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A reader of `path` sees the old file or the whole new one.

    With `replace=False`, the first of several writers wins, and the others get FileExistsError.
    """
    try:
        with partial_file(path) as partial:
            with partial.open("wb") as file:
                with suppress(OSError):  # a private file stays private
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if replace:
                partial.replace(path)
            else:
                publish_new(partial, path)
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(".partial")):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_atomically(path: Path, content: bytes, *, replace: bool = True) -> None:
    with open_atomically(path, replace=replace) as file:
        file.write(content)


def publish_new(partial: Path, path: Path) -> None:
    """Unlike a rename, a hard link fails if its name is taken."""
    try:
        path.hardlink_to(partial)
    except FileExistsError:
        raise
    except OSError:  # FAT and some network drives have no links, so the name is claimed first
        path.touch(exist_ok=False)
        partial.replace(path)


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. What killed writers of `path` left there is removed first.

    A writer holds a lock while it lives, which tells its file from an abandoned one.
    """
    from filelock import FileLock  # slow to import, for `--help`

    def lock_of(partial: Path) -> Any:
        return FileLock(f"{partial}.lock", blocking=False, fallback_to_soft=False)

    def remove(partial: Path) -> None:
        partial.unlink(missing_ok=True)
        Path(f"{partial}.lock").unlink(missing_ok=True)

    stem = f".{path.name[:MAX_NAME_PART]}"
    for other in path.parent.glob(f"{glob.escape(stem)}.{TOKEN}.partial"):
        with suppress(OSError, NotImplementedError), lock_of(other):  # a Timeout is an OSError
            remove(other)
    partial = path.with_name(f"{stem}.{uuid.uuid4().hex}.partial")
    with ExitStack() as stack:
        stack.callback(remove, partial)
        if path.parent.is_dir():  # the lock would make the folder
            with suppress(OSError, NotImplementedError):  # some file systems have no locks
                stack.enter_context(lock_of(partial))
        yield partial


def remove_partial_files(folder: Path) -> None:
    """Removes what killed writers left in `folder`. No other process may be writing there."""
    for partial in folder.glob(f".*.{TOKEN}.partial*"):
        partial.unlink()


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    """One process at a time. The system frees the lock when its holder dies."""
    from filelock import FileLock, Timeout  # slow to import, for `--help`

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, fallback_to_soft=False)  # a soft lock would outlive its holder
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("waiting for %s", waiting_for)
        lock.acquire(poll_interval=0.5)
    except (OSError, NotImplementedError) as error:  # some cluster file systems have no locks
        log.warning("going on without the lock %s: %s", path, error)
    try:
        yield
    finally:
        lock.release()


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would evaluate gets an apostrophe. A label such as -1 needs none."""
    is_formula = isinstance(value, str) and FORMULA.match(value)
    return f"'{value}" if is_formula and not SIGNED_NUMBER.fullmatch(value) else value


def csv_bytes(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    plain = csv.writer(text, delimiter=delimiter)
    quoting = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [as_cell(value) for value in row]
        # A spreadsheet that guesses another separator could start a formula inside the cell.
        is_risky = any(isinstance(cell, str) and re.search(r"[;,\t]", cell) for cell in cells)
        (quoting if is_risky else plain).writerow(cells)
    return text.getvalue().encode(errors="backslashreplace")
