"""Guards torchvision's downloads, which write in place and so cannot share a folder."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from sgai._utils.errors import InputError
from sgai._utils.files import locked

TIMEOUT_SECONDS = 30


@contextmanager
def downloading(name: str, data_dir: Path, advice: str) -> Iterator[Path]:
    """Gives one process at a time an empty folder, from which to move whole files into place.

    Another process may have done so meanwhile. On failure, `advice` says what to put where.
    """
    # torchvision sets no time-out, and would hang behind a firewall that drops packets.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    scratch = data_dir / f".{name}.download"
    try:
        with locked(data_dir / f".{name}.lock", f"another job's download of {name}"):
            shutil.rmtree(scratch, ignore_errors=True)  # left by a job that was killed
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, RuntimeError, HTTPException) as error:
        cause = str(error).strip().rpartition("\n")[2]  # torchvision's last line gives the reason
        raise InputError(f"could not download {name} ({cause}). {advice}") from error
    finally:
        socket.setdefaulttimeout(previous)
