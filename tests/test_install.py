import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, code_blocks, command, write_extending_examples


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


def test_the_wheel_runs_a_parallel_sweep_from_another_folder(tmp_path, python):
    sweep = ["-m", "tau=0.8,0.9", "epochs=1", "hydra/launcher=parallel", "hydra.launcher.n_jobs=1"]
    done = command(tmp_path, *sweep, python=python)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("outputs/*/*/result.json"))) == 2


@pytest.mark.parametrize("line", code_blocks("extending.md", "sh"), ids=["init", "readout", "data"])
def test_the_examples_of_extending_run_on_the_wheel(tmp_path, python, line):
    write_extending_examples(tmp_path)
    _, _, module, *arguments = line.split()
    done = command(tmp_path, *arguments, module=module, python=python)
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("outputs/*/*/result.json")]
    assert any("my_" in str(result["config"]) for result in results)
    assert all(result["test_accuracy"] > 0.95 for result in results)
