"""A job counts the user's own code by its source."""

import json
import os
import pickle
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
from helpers import command, config_of, job

from sgai._utils.errors import InputError
from sgai._utils.user_code import Sources, kept
from sgai.experiments.job_name import job_name
from sgai.experiments.results import read_result, write_result
from sgai.reporting.study import read_study
from sgai.reporting.write import write_report

START = "def start(layer, inputs, labels):\n    layer.weight.data.normal_(std={})\n"
QUICK = "init=mine.start", "width=40", "readout=ridge", "protocol=zero_epoch"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes a file where Python looks for modules, as it would be seen by a new process."""

    def forget():
        for name in [n for n in sys.modules if n.split(".")[0] in ("mine", "helper", "lab")]:
            del sys.modules[name]
        invalidate_caches()

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        forget()

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget()


@pytest.mark.parametrize(
    "keys",
    [
        "init=mine.part",
        "readout=mine.part",
        "model=custom model._target_=mine.part",
        "data=custom data._target_=mine.part",
        "+callbacks.own._target_=mine.part",
        "model=custom model._target_=torch.nn.Sequential +model.layers=[{_target_:mine.part}]",
        "model=custom model._target_=torch.nn.Linear +model.block=mine.part",
    ],
)
def test_any_part_with_other_source_is_another_job(write, keys):
    names = []
    for value in (1, 2, 1):
        write("mine.py", f"def part():\n    return {value}\n")
        names.append(job_name(config_of(*keys.split())))
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize(
    ("source", "helper"),
    [
        ("import helper", "helper.py"),
        ("def later():\n    from helper import SIZE", "helper.py"),
        ("from lab import nets", "lab/nets.py"),
        ("import lab.parts.gate", "lab/parts/sizes.py"),  # which that module imports
        ("import lab.parts.gate", "lab/parts/__init__.py"),
        ("import sys\nsys.path.insert(0, 'lib')\nimport helper", "lib/helper.py"),
        ("import importlib\nload = lambda name: importlib.import_module(name)", "lab/nets.py"),
    ],
)
def test_the_modules_that_a_part_imports_count_too(write, source, helper):
    write("mine.py", f"{source}\n{START.format(1)}")
    write("lab/parts/gate.py", "from . import sizes")
    write("lab/parts/sizes.py", "")
    names = []
    for value in (1, 2):
        write(helper, f"SIZE = {value}")
        names.append(job_name(config_of(*QUICK)))
    assert names[0] != names[1]


def test_libraries_loggers_and_other_files_do_not_count(write):
    keys = "model=custom", "model._target_=torch.nn.Linear", "callbacks=lr_monitor"
    write("mine.py", f"import json, numpy, sgai, torch.nn\n{START.format(1)}")
    assert "code" not in config_of(*keys, "+logger.own._target_=mine.start")
    assert Sources().files_of("mine.start") == {Path("mine.py").resolve()}


def test_a_package_counts_if_it_was_installed_from_a_folder(write, monkeypatch):
    for name, origin in ("lab", {"dir_info": {}}), ("helper", {"archive_info": {}}):
        write(f"site-packages/{name}/__init__.py", "")
        write(f"site-packages/{name}-1.dist-info/RECORD", f"{name}/__init__.py,,\n")
        write(f"site-packages/{name}-1.dist-info/direct_url.json", json.dumps(origin))
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    assert Sources().digest("lab.start")
    assert not Sources().digest("helper.start")


def test_a_file_that_a_model_is_given_counts_by_its_content(write):
    keys, names = ["model=custom", "model._target_=torch.load", "+model.f=weights.pt"], set()
    for content in "ab":
        write("weights.pt", content)
        names.add(job_name(config_of(*keys)))
    assert len(names) == 2


def test_a_command_and_its_workers_keep_the_source_that_it_began_with(write):
    write("mine.py", "def size():\n    import helper\n    return helper.SIZE")
    write("helper.py", "SIZE = 1")
    with kept(sources := Sources()):
        name = job_name(config_of("init=mine.size"))
    write("helper.py", "SIZE = 2")
    with kept(pickle.loads(pickle.dumps(sources))):
        assert job_name(config_of("init=mine.size")) == name
        assert import_module("mine").size() == 1


def test_a_worker_runs_the_code_that_names_its_job(write, tmp_path):
    """The file edits itself as the command imports it, and so before the worker does."""
    edit = """
source = open(__file__).read()
open(__file__, "w").write(source.replace("VERSION = 1", "VERSION = 2", 1))
def start(layer, inputs, labels):
    open("ran", "w").write(str(VERSION))
"""
    write("mine.py", f"VERSION = 1{edit}")
    version = Sources().digest("mine.start", imports=False)
    done = command(tmp_path, "-m", *QUICK, "hydra.sweep.dir=runs", "hydra/launcher=parallel")
    assert done.returncode == 0
    assert Path("mine.py").read_text().startswith("VERSION = 2")
    assert Path("ran").read_text() == "1"
    (folder,) = Path("runs").glob("digits-*")
    assert read_result(folder)["config"]["code"] == {"mine.start": version}


def test_a_folder_of_another_version_is_refused_and_a_report_keeps_versions_apart(write):
    write("mine.py", START.format(1))
    first = job(Path("runs/first"), *QUICK)
    write("mine.py", START.format(300))
    with pytest.raises(InputError, match="the result of another version of your code"):
        job(Path("runs/first"), *QUICK)
    second = job(Path("runs/second"), *QUICK, "seed=1")
    Path("runs/released").mkdir()
    released = {key: value for key, value in first["config"].items() if key != "code"}
    write_result(Path("runs/released"), first | {"config": released | {"seed": 2}})
    os.utime("runs/released/result.json", (0, 0))

    marks = ["unknown", *(run["config"]["code"]["mine.start"][:6] for run in (first, second))]
    settings = {s.keys["init"]: list(s.runs) for s in read_study(Path("runs")).settings}
    assert settings == {
        f"mine.start #{m}": [seed] for m, seed in zip(marks, (2, 0, 1), strict=True)
    }
    note = f"mine.start ran in 3 versions, which are reported apart: #{', #'.join(marks)} (the"
    assert note in write_report(Path("runs"))
    assert note in Path("runs/report.html").read_text()
