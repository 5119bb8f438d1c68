"""Atomic writes, with rivals and after a kill."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from sgai._utils.files import open_atomically, write_atomically

KILLED = """
import os, pathlib, sys
from sgai._utils.files import open_atomically
with open_atomically(pathlib.Path(sys.argv[1])):
    os._exit(9)
"""


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, path := tmp_path / "p[1].csv"], check=False)
    assert list(tmp_path.glob("*.partial"))
    write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_living_writer_keeps_its_file(tmp_path):
    with open_atomically(path := tmp_path / "p.csv") as file:
        file.write(b"slow")
        write_atomically(path, b"quick")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"slow", [path])


@pytest.mark.parametrize("has_links", [True, False])
def test_the_first_of_two_writers_to_a_new_name_wins(tmp_path, monkeypatch, has_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links")

    def race():
        with open_atomically(path, replace=False) as file:
            file.write(b"slow")
            write_atomically(path, b"quick", replace=False)

    path = tmp_path / "model"
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(FileExistsError, match=r"model'$"):
        race()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"quick", [path])


def test_a_private_file_stays_private_and_a_long_name_fits(tmp_path):
    (path := tmp_path / ("n" * 250)).touch(0o600)
    write_atomically(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600
