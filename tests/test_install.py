import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, command, guide_as_script, write_extending_examples


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of an environment that has sgai from a wheel, and no checkout."""
    tmp_path = tmp_path_factory.mktemp("wheel")
    source = tmp_path / "source"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    built = command(source, "--no-isolation", module="build")  # the wheel, by way of the sdist
    assert built.returncode == 0, built.stderr
    (wheel,) = source.glob("dist/*.whl")

    expected = {p.relative_to(ROOT / "src").as_posix() for p in ROOT.glob("src/**/*.py")}
    expected |= {f"sgai/{p.relative_to(ROOT).as_posix()}" for p in ROOT.glob("conf/**/*.yaml")}
    expected |= {"sgai/reporting/report.html", "sgai/reporting/job.html"}
    with zipfile.ZipFile(wheel) as archive:
        assert expected <= set(archive.namelist())

    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    install = ["--python", python, "install", "--no-index", "--no-deps", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # A path entry lends this environment's dependencies, but not its editable sgai.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    where = [python, "-c", "import sgai.conf; print(sgai.conf.__file__)"]
    assert Path(subprocess.check_output(where, cwd=tmp_path, text=True)).is_relative_to(site)
    return python


@pytest.mark.figures
@pytest.mark.long
def test_the_wheels_command_runs_a_parallel_sweep_with_a_users_own_parts(tmp_path, python):
    """Unlike under `python -m`, the current folder is not on a script's path by itself."""
    write_extending_examples(tmp_path)
    sweep = "-m init=sgai,my_init.between_rows width=200 readout=ridge epochs=1 "
    sweep += "hydra/launcher=parallel hydra.launcher.n_jobs=1"
    line = [python.with_name("sgai"), "train", *sweep.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("outputs/*/*/result.json")]
    assert [result["test_accuracy"] > 0.95 for result in results] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["studies", "initialize", "tables", "embeddings", "method"])
def test_each_guide_runs_from_the_wheel(tmp_path, python, page):
    write_extending_examples(tmp_path)
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.defpath}", "PYTHONPATH": ""}
    line = [python, "-c", guide_as_script(f"{page}.md")]
    subprocess.run(line, cwd=tmp_path, env=env, check=True, timeout=900)
