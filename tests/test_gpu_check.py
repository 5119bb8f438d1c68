"""scripts/gpu-check, in the small form that it takes on a CPU."""

import re
import subprocess

import pytest
from fork_server import warm_python
from helpers import ROOT


@pytest.mark.long
def test_it_prints_a_table_of_times_and_errors(tmp_path):
    line = [warm_python(), ROOT / "scripts/benchmarks/gpu_check.py", "--device", "cpu"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=480)
    assert done.returncode == 0, done.stdout + done.stderr
    table = [line for line in done.stdout.splitlines() if line.startswith("| ")]
    _, tests, epoch, *solvers = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]
    assert re.match(r"\d+ passed", tests[3])
    assert "bare loop" in epoch[3]
    assert len(solvers) == 5
    for _, _, seconds, result in solvers:
        assert float(seconds) > 0
        assert float(result.removeprefix("scales within ")) <= 1e-4
