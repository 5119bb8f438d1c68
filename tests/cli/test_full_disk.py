"""A write that fails gives one line with the path, and the same command goes on later."""

import os
import re
import subprocess
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from fork_server import warm_python
from helpers import command, job
from shortcuts import with_figures

resource = pytest.importorskip("resource")

OLD = "<h1>sgai report: old"  # as an earlier report's page, which may be replaced


def with_files_of_at_most(n_bytes, cwd, module, *arguments):
    """Like a full disk, this limit fails a write part of the way through."""
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (n_bytes, n_bytes))
    line = [warm_python(), "-m", module, *arguments]
    variables = os.environ | {"SGAI_CACHE_DIR": str(cwd / "cache"), "TMPDIR": str(cwd / "scratch")}
    (cwd / "scratch").mkdir(exist_ok=True)
    done = subprocess.run(
        line, cwd=cwd, env=variables, capture_output=True, text=True, preexec_fn=limit
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr, done.stderr
    (error,) = re.findall("^error: .*", done.stderr, re.MULTILINE)
    assert not list(cwd.rglob("*.partial"))
    return error


@pytest.fixture(scope="module", autouse=True)
def font_cache():
    """Matplotlib writes it on first use."""
    import matplotlib.font_manager  # noqa: F401


def test_a_job_names_the_file_and_goes_on_once_there_is_room(tmp_path):
    keys = ["epochs=2", "width=900", "trainer.accelerator=cpu", "hydra.run.dir=job"]
    for n_bytes, name in ((100, "job'"), (20_000, "job/events.out"), (600_000, "best.ckpt'")):
        with with_figures() if "events" in name else nullcontext():  # they fill that file
            assert name in with_files_of_at_most(n_bytes, tmp_path, "sgai.train", *keys)
    assert command(tmp_path, *keys).returncode == 0
    job(tmp_path / "whole", *keys[:2])
    models = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("job", "whole")]
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("module", "arguments", "name"),
    [
        ("sgai.predict", "model=job input=X.npy output=out.csv", "out.csv"),
        ("sgai.predict", "model=job input=X.npy output=out.xlsx", "scratch"),
        ("sgai.export", "model=job output=out.onnx", "out.onnx"),
        pytest.param("sgai.report", "runs=.", "figures/confusion.pdf", marks=pytest.mark.figures),
    ],
)
def test_the_other_commands_name_their_file_and_keep_the_old_one(tmp_path, module, arguments, name):
    job(tmp_path / "job", "epochs=0")
    np.save(tmp_path / "X", np.random.default_rng(0).random((300, 64)))
    (old := tmp_path / (arguments.partition("output=")[2] or "report.html")).write_text(OLD)
    assert name in with_files_of_at_most(3000, tmp_path, module, *arguments.split())
    assert old.read_text() == OLD
