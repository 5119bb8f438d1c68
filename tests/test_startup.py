"""The tests' own machinery in startup/: a fault there would hide faults elsewhere."""

import os
import subprocess
import sys

import psutil
import pytest
from fork_server import warm_python
from helpers import command, job, pictures_in, wait_until


@pytest.mark.parametrize(
    "code",
    [
        "print(os.getcwd(), os.environ['GIVEN'], sys.argv, repr(sys.path[0]), input())",
        "sys.exit(3)",
        "sys.exit('error: why')",
        "raise ValueError('why')",
        "os._exit(4)",
        "os.kill(os.getpid(), 9)",
        "import atexit; atexit.register(print, 'at exit', end='')",
        "import subprocess; sys.exit(subprocess.call([sys.executable, '-c', 'print(1); 1 / 0']))",
    ],
)
def test_a_fork_ends_as_a_new_process_does(tmp_path, code):
    def outcome(python):
        line = [python, "-c", f"import os, sys; {code}", "a b"]
        options = {"cwd": tmp_path, "env": os.environ | {"GIVEN": "é"}, "input": b"typed"}
        done = subprocess.run(line, capture_output=True, timeout=300, **options)
        return done.returncode, done.stdout, done.stderr.splitlines()[-1:]

    assert outcome(warm_python()) == outcome(sys.executable)


def test_forks_draw_their_own_random_numbers():
    code = "import numpy, torch; print(numpy.random.rand(), torch.rand(1, dtype=float).item())"
    first, second = (subprocess.check_output([warm_python(), "-c", code]).split() for _ in range(2))
    assert len({*first, *second}) == 4


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_fork_ends_with_the_process_that_stands_for_it(end):
    line = [warm_python(), "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(600)"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as client:
        fork = psutil.Process(int(client.stdout.readline()))
        getattr(client, end)()
    assert client.returncode != 0
    wait_until(lambda: not fork.is_running())


@pytest.mark.parametrize("count", [0, pytest.param(4, marks=pytest.mark.figures)])
def test_a_job_has_pictures_only_where_its_test_is_marked(tmp_path, count):
    job(tmp_path / "here", "epochs=0")
    assert command(tmp_path, "epochs=0", "hydra.run.dir=forked").returncode == 0
    assert [len(pictures_in(tmp_path / name)) for name in ("here", "forked")] == [count] * 2
