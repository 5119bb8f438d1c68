"""What SLURM is asked for, and jobs that it interrupts or spreads over two nodes."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from helpers import ROOT, command, config_of, job, logs_with, wait_until
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from submitit.slurm.slurm import SlurmExecutor

import sgai
from sgai._utils.errors import InputError
from sgai.experiments.launchers import register_launchers
from sgai.experiments.launchers.slurm import SlurmLauncher, check_slurm_settings, requests

CLUSTER = [ROOT / "scripts/local-slurm", "run"]


def launcher_config(settings):
    register_launchers()
    overrides = [f"{'+' * ('.' in text)}hydra.launcher.{text}" for text in settings.split()]
    with initialize_config_module("sgai.conf", version_base="1.3"):
        return compose(
            "train", ["hydra/launcher=slurm", *overrides], return_hydra_config=True
        ).hydra


@pytest.fixture
def scripts_for(tmp_path, monkeypatch):
    """From the launcher's settings, and each job's keys, to the options of each sbatch script."""
    scripts = []

    def record(executor, *_):
        scripts.append(executor._make_submission_file_text("command", "uid"))
        raise StopIteration

    monkeypatch.setattr(SlurmExecutor, "affinity", classmethod(lambda _: 1))
    monkeypatch.setattr(SlurmExecutor, "_internal_process_submissions", record)

    def ask(settings, *jobs):
        config = launcher_config(settings).launcher
        config.submitit_folder = str(tmp_path)
        options = OmegaConf.to_container(config, resolve=True)
        del options["_target_"]
        configs = {i: config_of(*keys.split()) for i, keys in enumerate(jobs or [""])}
        for request, numbers in requests(options, configs):
            with pytest.raises(StopIteration):
                SlurmLauncher().submit(numbers, request)
        return [dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", script)) for script in scripts]

    return ask


@pytest.mark.filterwarnings("ignore:.cpus_per_gpu")
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", {"mem": "8GB", "cpus-per-task": "2"}),
        ("mem_gb=null", {"cpus-per-task": "2"}),
        ("mem_per_cpu=2G", {"mem-per-cpu": "2G", "cpus-per-task": "2"}),
        ("mem_per_gpu=9G cpus_per_gpu=4", {"mem-per-gpu": "9G", "cpus-per-gpu": "4"}),
        ("additional_parameters.mem-per-cpu=1G", {"mem-per-cpu": "1G", "cpus-per-task": "2"}),
    ],
)
def test_our_defaults_give_way_to_keys_that_slurm_refuses_beside_them(
    scripts_for, settings, expected
):
    (script,) = scripts_for(settings)
    assert {k: v for k, v in script.items() if k.startswith(("mem", "cpus"))} == expected


def test_two_rival_keys_from_the_user_are_refused():
    with pytest.raises(InputError, match="either mem_gb or mem_per_cpu"):
        check_slurm_settings(launcher_config("mem_gb=4 mem_per_cpu=2G"))


def test_each_rank_on_several_nodes_is_a_task_with_a_gpu(scripts_for):
    gpus = "trainer.accelerator=gpu trainer.devices=4"
    scripts = scripts_for("", gpus, f"{gpus} trainer.num_nodes=3", f"{gpus} seed=1")
    shapes = [[s[key] for key in ("nodes", "ntasks-per-node", "gpus-per-node")] for s in scripts]
    assert shapes == [["1", "1", "4"], ["3", "4", "4"]]


def slurm(*line):
    return subprocess.check_output([*CLUSTER, *line], text=True, timeout=60)


@contextmanager
def submitted(folder, *keys):
    """The command, and its first job's id. The user's own SQUEUE_ variables would hide that job."""
    line = [*CLUSTER, sys.executable, "-m", "sgai.train", "-m", *keys, "hydra/launcher=slurm"]
    line += ["hydra.sweep.dir=cluster", "hydra.launcher.mem_per_cpu=2G"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    variables = os.environ | {"SQUEUE_STATES": "FAILED"}
    with subprocess.Popen(line, cwd=folder, env=variables, **options) as process:
        text = next(text for text in process.stdout if "Submitted" in text or "error" in text)
        number = re.search(r"SLURM job (\d+)", text)[1]
        try:
            yield process, number
        finally:
            process.kill()
            slurm("scancel", number)


def assert_ends_well(process):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0, output


def write_pausing_model(folder):
    """Its job waits in epoch 3 while the file `pause` exists, and so is caught in mid-run."""
    (folder / "pause").touch()
    (folder / "pausing.py").write_text(
        "import itertools, os, time, torch\n"
        "class Model(torch.nn.Sequential):\n"
        "    steps = itertools.count()\n"
        "    def __init__(self):\n"
        "        super().__init__(torch.nn.Linear(64, 10))\n"
        "    def forward(self, x):\n"
        "        is_late = self.training and next(self.steps) > 25\n"
        f"        while is_late and os.path.exists({str(folder / 'pause')!r}):\n"
        "            time.sleep(0.05)\n"
        "        return super().forward(x.flatten(1))\n"
    )
    return ["model=custom", "model._target_=pausing.Model", "epochs=5", "trainer.accelerator=cpu"]


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("how", "ranks"),
    [
        ("requeue", "trainer.devices=1"),
        pytest.param("preemption", "trainer.devices=1", marks=pytest.mark.slow),
        pytest.param("preemption", "trainer.devices=2", marks=pytest.mark.slow),
        ("preemption", "trainer.num_nodes=2"),
    ],
)
def test_an_interrupted_job_ends_with_the_weights_of_an_unbroken_one(
    tmp_path, monkeypatch, how, ranks
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    keys = write_pausing_model(tmp_path)
    with submitted(tmp_path, *keys, ranks) as (process, number):
        wait_until(lambda: logs_with(tmp_path, "epoch 2:") or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        if how == "requeue":
            slurm("scontrol", "requeue", number)
        else:
            slurm("scancel", "--signal=TERM", number)
            logs = list(tmp_path.glob("cluster/.submitit/*/*_0_log.*"))
            logs += tmp_path.rglob("train.log")
            wait_until(lambda: any("Bypassing signal SIGTERM" in log.read_text() for log in logs))
            slurm("scancel", "--signal=USR2", number)
        wait_until(lambda: slurm("squeue", "-ho%T", "-j", number).strip() == "PENDING")
        (tmp_path / "pause").unlink()
        assert_ends_well(process)
    (log,) = logs_with(tmp_path, "goes on after epoch 2")
    same_ranks = ranks.replace("num_nodes", "devices")
    # Elsewhere the ranks of one machine are forks, which have imported Lightning before they start.
    python = sys.executable if "num_nodes" in ranks else None
    done = command(tmp_path, *keys, same_ranks, "hydra.run.dir=whole", python=python)
    assert done.returncode == 0, done.stderr
    models = [folder / "model.safetensors" for folder in (log.parent, tmp_path / "whole")]
    assert models[0].read_bytes() == models[1].read_bytes()


@pytest.mark.slurm
@pytest.mark.slow
def test_a_sweep_on_two_nodes_equals_one_process_and_names_a_failure(tmp_path):
    keys = ["readout=ridge", "protocol=zero_epoch", "trainer.accelerator=cpu"]
    with submitted(tmp_path, *keys, "trainer.num_nodes=2", "width=300,9000") as (process, _):
        output, _ = process.communicate(timeout=400)
    assert process.returncode == 1
    assert re.search(r"9000 +failed .* width=9000 is too large", output), output
    (path,) = tmp_path.glob("cluster/*/result.json")
    assert (
        json.loads(path.read_text())["ranks"] == job(tmp_path / "one", *keys, "width=300")["ranks"]
    )
    rows = torch.rand(50, 64, generator=torch.Generator().manual_seed(0))
    ours, alone = (sgai.load(folder)(rows) for folder in (path.parent, tmp_path / "one"))
    torch.testing.assert_close(ours, alone, atol=0.05, rtol=0)
