"""One job on two torchrun nodes, both on this machine."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from fork_server import warm_python
from helpers import ROOT, blobs, command, job

import sgai
from sgai._utils.errors import InputError
from sgai.core.ranks import Ranks
from sgai.data.builtin import read_digits
from sgai.data.datamodule import require_same_rows

PROGRAM = ROOT / "tests/experiments/counting_rows.py"


def on_two_nodes(folder, *keys):
    """Each node's status and output."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [warm_python(), "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    # In another time zone, the second node would name another output folder.
    zones, loopback = (
        ["UTC", "XYZ-3"],
        {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {},
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": folder}
    with ExitStack() as stack:
        nodes = []
        for rank, zone in enumerate(zones):
            line = [*torchrun, f"--node-rank={rank}", PROGRAM, *keys]
            node = subprocess.Popen(line, env=os.environ | loopback | {"TZ": zone}, **options)
            nodes.append(stack.enter_context(node))
            stack.callback(node.terminate)
        outputs = [node.communicate(timeout=300)[0] for node in nodes]
    return [node.returncode for node in nodes], outputs


def assert_same_job(folder, alone, rows):
    two, one = (json.loads((f / "result.json").read_text()) for f in (folder, alone))
    for field in ("ranks", "width", "data_fingerprint"):
        assert two[field] == one[field]
    for field in ("test_accuracy", "val_accuracy", "subspace_accuracy", "test_nll"):
        assert two[field] == pytest.approx(one[field], abs=2e-3)
    ours, expected = (sgai.load(f)(torch.tensor(rows).float()).softmax(1) for f in (folder, alone))
    torch.testing.assert_close(ours, expected, atol=5e-3, rtol=0)


def test_two_nodes_equal_one_process_and_each_reads_half_of_the_rows(tmp_path):
    X, y = blobs(sizes=(20_000, 4000, 1000), n_features=10)
    X = X / 3 + np.random.default_rng(0).normal(size=X.shape) * np.linspace(1, 0.1, 10)
    np.save(tmp_path / "X", X.astype("f4")), np.save(tmp_path / "y", y)
    keys = f"data=arrays data.path={tmp_path} readout=ridge refits=1 standardize=true epochs=1 "
    keys = [*keys.split(), "batch_size=1000", "trainer.accelerator=cpu"]
    statuses, outputs = on_two_nodes(tmp_path, *keys, "trainer.num_nodes=2")
    assert statuses == [0, 0], outputs
    assert ["on test" in output for output in outputs] == [True, False]
    (folder,) = tmp_path.glob("outputs/*/*")

    subprocess.run([warm_python(), PROGRAM, *keys, "hydra.run.dir=one"], cwd=tmp_path, check=True)
    assert_same_job(folder, tmp_path / "one", X[:2000])
    alone, *ranks = (json.loads((tmp_path / f"rows-{r}.json").read_text()) for r in ("alone", 0, 1))
    for counts in ranks:
        for step in ("fit", "train", "test"):
            assert counts[step] / alone[step] == pytest.approx(0.5, abs=0.01)


@pytest.mark.long
def test_a_sweep_under_torchrun_shares_every_solver_and_keeps_finished_jobs(tmp_path):
    fixed = ["protocol=zero_epoch", "trainer.accelerator=cpu", "readout=ridge", "components=2"]
    swept = ["solver=auto,svd", "init=sgai,pca", "patches=2", "width=251"]
    keys = ["-m", *fixed, *swept, "trainer.num_nodes=2", "hydra.sweep.dir=runs"]
    statuses, outputs = on_two_nodes(tmp_path, *keys)
    assert statuses == [0, 0], outputs
    folders = list(tmp_path.glob("runs/digits-*"))
    assert len(folders) == 4
    rows = np.random.default_rng(0).random((100, 64)) / 2
    for folder in folders:
        config = json.loads((folder / "result.json").read_text())["config"]
        own = [f"{key}={config[key]}" for key in ("solver", "init", "patches", "width")]
        job(tmp_path / folder.name, *fixed, *own)
        assert_same_job(folder, tmp_path / folder.name, rows)

    (folders[0] / "model.safetensors").unlink()
    statuses, outputs = on_two_nodes(tmp_path, *keys)
    assert statuses == [0, 0], outputs
    assert (outputs[0].count("already finished"), outputs[0].count("is built again")) == (3, 1)


def test_a_job_that_would_wait_for_other_ranks_is_refused(tmp_path, monkeypatch):
    done = command(tmp_path, "trainer.num_nodes=2")
    assert "needs -m with hydra/launcher=slurm, or torchrun --nnodes=2" in done.stderr
    for name, value in {"RANK": "0", "WORLD_SIZE": "6", "LOCAL_WORLD_SIZE": "3"}.items():
        monkeypatch.setenv(name, value)
    assert "set trainer.num_nodes=2 trainer.devices=3" in command(tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_ranks_that_hold_other_rows_are_refused():
    class Second(Ranks):
        def gather(self, value):
            seen.append(value)
            return [seen[0], value]

    seen, dataset = [], read_digits()
    for same in (dataset, read_digits()):
        require_same_rows(same, Second(1, 2))
    stale = replace(dataset, train=replace(dataset.train, stored=dataset.train.stored * 2))
    with pytest.raises(InputError, match="the ranks have read different rows"):
        require_same_rows(stale, Second(1, 2))
