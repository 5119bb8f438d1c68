"""`sgai COMMAND` does what `python -m sgai.COMMAND` does."""

import re
import subprocess
import sys
from importlib import metadata

import pytest
from helpers import ROOT

from sgai.__main__ import COMMANDS, main


@pytest.fixture
def script(tmp_path):
    """Runs a console script such as pip writes. Its own folder is on sys.path, and the cwd not."""
    text = (ROOT / "pyproject.toml").read_text()
    module, function = re.search(r'^sgai = "(.+):(.+)"', text, re.MULTILINE).groups()
    (path := tmp_path / "bin/sgai").parent.mkdir()
    path.write_text(
        f"import sys\nfrom {module} import {function}\n"
        f"if __name__ == '__main__':\n    sys.exit({function}())\n"
    )
    return lambda *arguments: python(tmp_path, path, *arguments)


def python(cwd, *arguments):
    line = [sys.executable, *arguments]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("arguments", "status", "answer"),
    [
        ([], 0, "  tropical  Draw"),
        (["--help"], 0, "usage: sgai COMMAND"),
        (["--version"], 0, f"sgai {metadata.version('sgai')}\n"),
        (["trian"], 1, "error: 'trian' is not a command: try train\n"),
        (["data=mnist"], 1, "try train, predict, report"),
    ],
)
def test_it_answers_without_heavy_libraries(tmp_path, arguments, status, answer):
    done = python(tmp_path, "-X", "importtime", "-m", "sgai", *arguments)
    assert done.returncode == status
    assert answer in (done.stderr if status else done.stdout)
    assert not re.search(r"\| +(torch|numpy|hydra)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_subcommand_has_its_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", ["sgai", name, "--help"])
    with pytest.raises(SystemExit) as ending:
        sys.exit(main())
    assert not ending.value.code
    assert f"sgai {name}" in capsys.readouterr().out


@pytest.mark.parametrize("line", ["train tau=2", "train tau=0.8,0.9", "report", "export x=1"])
def test_errors_and_exit_codes_are_those_of_the_module(tmp_path, script, line):
    name, *arguments = line.split()
    done, expected = script(name, *arguments), python(tmp_path, "-m", f"sgai.{name}", *arguments)
    assert done.stderr.startswith("error: ")
    assert (done.returncode, done.stdout, done.stderr) == (1, expected.stdout, expected.stderr)
