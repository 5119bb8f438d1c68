"""Sweeps under each launcher: failures, interruptions, and jobs on two ranks."""

import json
import re
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import torch
from fork_server import warm_python
from helpers import (
    ROOT,
    command,
    image_tree,
    job,
    logs_with,
    running,
    wait_until,
    write_extending_examples,
)

import sgai
from sgai._utils.files import locked
from sgai.data.batches import Batches
from sgai.data.dataset import Rows
from sgai.experiments.launchers.parallel import usable_cores
from sgai.experiments.status import read_status


def test_a_sweep_goes_on_after_failed_jobs_and_names_their_errors(tmp_path):
    image_tree(tmp_path / "images")
    keys = "data=folder data.path=nowhere,images optimizer=sgd optimizer.lr=1e30,0.1 epochs=3"
    hydra = "hydra.job.chdir=true hydra.sweeper.max_batch_size=1"
    done = command(tmp_path, "-m", *keys.split(), "optimizer.weight_decay=1", *hydra.split())
    assert done.returncode == 1
    assert len(re.findall(r"nowhere +\S+ +failed .*nowhere", done.stdout)) == 2
    assert re.search(r"images +1e\+30 +failed .*loss is not finite", done.stdout)
    assert len(logs_with(tmp_path, "loss is not finite")) == 1
    assert len(list(tmp_path.glob("outputs/*/images-*/result.json"))) == 1


@pytest.mark.parametrize(
    "interruption", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.long)]
)
def test_an_interrupted_sweep_fails_and_says_how_to_go_on(tmp_path, interruption):
    with running(tmp_path, "-m", "seed=0,1", "epochs=100000", "hydra.sweep.dir=runs") as process:
        wait_until(lambda: logs_with(tmp_path, "epoch 2:"))
        process.send_signal(interruption)
        output, _ = process.communicate(timeout=60)
    assert process.returncode > 0
    assert "2 of 2 jobs did not finish. To go on, run the same command with" in output
    assert [read_status(f).state for f in tmp_path.glob("runs/digits-*")] == ["unfinished"] * 2


@pytest.mark.long
def test_a_killed_parallel_job_costs_no_other_and_none_outlives_the_sweep(tmp_path):
    launcher = ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    with running(tmp_path, "-m", "epochs=100000,100001,1", *launcher) as process:
        wait_until(lambda: len(logs_with(tmp_path, "epoch 2:")) == 2)
        children = psutil.Process(process.pid).children()
        victim, survivor = (child for child in children if "spawn_main" in str(child.cmdline()))
        victim.kill()
        wait_until(lambda: list(tmp_path.rglob("result.json")))
        assert len(logs_with(tmp_path, "killed by SIGKILL")) == 1
        states = sorted(read_status(f).state for f in tmp_path.glob("outputs/*/digits-*"))
        assert states == ["failed", "finished", "unfinished"]
        assert survivor.status() != psutil.STATUS_ZOMBIE
    wait_until(lambda: not survivor.is_running() or survivor.status() == psutil.STATUS_ZOMBIE)


def test_a_small_parallel_sweep_gets_all_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    done = command(tmp_path, "-m", "epochs=0", "hydra/launcher=parallel")
    assert done.returncode == 0
    assert f"threads each: {usable_cores()}" in done.stdout + done.stderr


def test_a_job_waits_for_another_process_in_its_folder(tmp_path, caplog):
    waiting = threading.Thread(target=job, args=[tmp_path, "epochs=0"])
    with locked(tmp_path / ".lock", ""):
        waiting.start()
        wait_until(lambda: "waiting for another process" in caplog.text)
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]
    waiting.join()
    assert read_status(tmp_path).state == "finished"


def test_ranks_share_out_each_batch_and_repeat_no_row():
    rows = Rows(torch.zeros(9, 1), torch.arange(9))
    for whole, *parts in zip(
        Batches(rows, 4, 0), *(Batches(rows, 4, 0, rank, 2) for rank in (0, 1)), strict=True
    ):
        assert sorted(torch.cat([part.labels for part in parts])) == sorted(whole.labels)


# 1,295 training rows: the batches divide unevenly, and the last leaves one rank with no row.
UNEVEN = ["epochs=2", "batch_size=647", "optimizer=sgd", "trainer.accelerator=cpu"]


def assert_equals_a_job_on_one_device(folder, alone):
    two, one = (json.loads((f / "result.json").read_text()) for f in (folder, alone))
    ends = re.findall(r"rank (\d) ends with the weights (\w+)", (folder / "train.log").read_text())
    assert sorted(ends) == [("0", ends[0][1]), ("1", ends[0][1])]
    torch.testing.assert_close(sgai.load(folder).state_dict(), sgai.load(alone).state_dict())
    for field in ("test_accuracy", "val_accuracy", "subspace_accuracy"):
        assert two[field] == one[field]
    for ours, expected in zip(two["history"], one["history"], strict=True):
        assert ours | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, abs=1e-5)
    assert len(list(folder.rglob("events.*"))) == 1


def test_two_ranks_train_as_one_device_does(tmp_path):
    done = command(tmp_path, *UNEVEN, "trainer.devices=2", "hydra.run.dir=two")
    assert (done.returncode, done.stderr) == (0, "")
    job(tmp_path / "one", *UNEVEN)
    assert_equals_a_job_on_one_device(tmp_path / "two", tmp_path / "one")


def test_two_ranks_in_a_sweep_fail_and_finish_job_by_job(tmp_path):
    keys = [*UNEVEN, "protocol=frozen"]
    done = command(
        tmp_path, "-m", *keys, "trainer.devices=2", "beta=1e39,2", "hydra.sweep.dir=runs"
    )
    assert done.returncode == 1
    assert re.search(r"failed .*weights overflow float32", done.stdout)  # on rank 0 alone
    assert len(list(tmp_path.glob("runs/digits-*"))) == 2
    (result,) = tmp_path.rglob("result.json")
    job(tmp_path / "one", *keys)
    assert_equals_a_job_on_one_device(result.parent, tmp_path / "one")


@pytest.mark.parametrize(
    "launch",
    [
        "hydra/launcher=parallel hydra.job.chdir=true",
        "hydra/launcher=parallel trainer.devices=2",
        pytest.param("hydra/launcher=slurm", marks=pytest.mark.slurm),
    ],
)
def test_a_users_own_parts_run_from_the_working_folder(tmp_path, launch):
    write_extending_examples(tmp_path)
    keys = "init=my_init.between_rows readout=my_readout.logistic width=31 epochs=1 data=custom "
    keys += "data._target_=my_data.Moons +data.noise=0.05 trainer.accelerator=cpu"
    on_cluster = [ROOT / "scripts/local-slurm", "run", sys.executable]
    python = on_cluster if "slurm" in launch else [warm_python()]
    line = [*python, "-m", "sgai.train", "-m", *keys.split(), *launch.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (path,) = tmp_path.glob("outputs/*/Moons-my_init.between_rows-*/result.json")
    result = json.loads(path.read_text())
    assert (result["width"], result["config"]["data"]["arguments"]) == (31, {"noise": 0.05})
    assert result["test_accuracy"] > 0.95


@pytest.mark.slurm
def test_a_job_array_gives_the_results_of_a_local_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    sweep = ["-m", "tau=0.8,0.9,0.95"]
    assert command(tmp_path, *sweep, "hydra.sweep.dir=local").returncode == 0
    line = [ROOT / "scripts/local-slurm", "run", sys.executable, "-m", "sgai.train", *sweep]
    line += ["hydra/launcher=slurm", "hydra.launcher.partition=debug", "hydra.sweep.dir=cluster"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    (script,) = tmp_path.glob("cluster/.submitit/*/*_submission.sh")
    assert "--array=0-2" in script.read_text()

    folders = sorted(tmp_path.glob("local/digits-*"))
    assert len(folders) == 3
    for local in folders:
        remote = tmp_path / "cluster" / local.name
        ours, theirs = (json.loads((f / "result.json").read_text()) for f in (local, remote))
        for field in ours.keys() - {"seconds", "history"}:
            assert ours[field] == theirs[field]
        models = [(folder / "model.safetensors").read_bytes() for folder in (local, remote)]
        assert models[0] == models[1]
