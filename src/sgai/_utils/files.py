"""Atomic writes and locks, for files that processes share or may be killed while writing."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """A reader of `path` sees the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Removes what killed writers left in `folder`. No other process may be writing there."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 32}.partial"):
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
