"""What scripts/venv installs, and the advice where an extra is missing."""

import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

from sgai._utils.errors import install_command

RUNNING = ".[backbones,onnx]"
# It records what pip would install, and fails while the file `offline` exists.
PYTHON = '#!/bin/bash\n[ ! -e offline ] && echo "${@: -1}"\n'


@pytest.fixture
def installs(tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/venv", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text("first")
    for name in ("python", "pip"):
        (path := tmp_path / ".venv/bin" / name).write_text(PYTHON)
        path.chmod(0o755)

    def run(*arguments):
        line = [tmp_path / "scripts/venv", *arguments]
        done = subprocess.run(line, capture_output=True, text=True)
        return "failed" if done.returncode else "".join(done.stderr.splitlines()[1:])

    return run


def test_each_install_is_made_once(tmp_path, installs):
    assert [installs(), installs()] == [RUNNING, ""]
    assert [installs("dev"), installs("dev"), installs(), installs("dev")] == [".[dev]", "", "", ""]
    (tmp_path / "pyproject.toml").write_text("second")
    assert [installs(), installs("dev")] == [RUNNING, ".[dev]"]
    assert installs("devel") == "failed"


def test_a_failed_install_is_made_again(tmp_path, installs):
    installs()
    (tmp_path / "offline").touch()
    assert installs("dev") == "failed"
    (tmp_path / "offline").unlink()
    assert installs("dev") == ".[dev]"


def test_the_advice_names_this_python_and_the_extras_packages():
    python, *command, first, second = shlex.split(install_command("backbones"))
    assert [python, *command] == [sys.executable, "-m", "pip", "install"]
    assert [first.partition(">")[0], second.partition(">")[0]] == ["sentence-transformers", "timm"]
