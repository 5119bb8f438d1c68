import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from helpers import ROOT, command


def test_the_wheel_is_whole_and_runs_a_sweep_from_another_folder(tmp_path):
    source = tmp_path / "source"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    built = command(source, "--no-isolation", module="build")  # the wheel, by way of the sdist
    assert built.returncode == 0, built.stderr
    (wheel,) = source.glob("dist/*.whl")

    expected = {p.relative_to(ROOT / "src").as_posix() for p in ROOT.glob("src/sgai/**/*.py")}
    expected |= {f"sgai/{p.relative_to(ROOT).as_posix()}" for p in ROOT.glob("conf/**/*.yaml")}
    expected.add("sgai/reporting/report.html")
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
    done = command(tmp_path, "-m", "tau=0.8,0.9", "epochs=1", python=python)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("outputs/*/*/result.json"))) == 2
