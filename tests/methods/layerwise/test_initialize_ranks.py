"""`sgai.initialize` in a script that runs on two ranks. They run all the cases in one launch."""

import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from fork_server import warm_python
from networks import Residual, changed, digits, mlp, score
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import sgai
from sgai.methods.layerwise import distributed as sharing

WRAPPERS = {
    "DDP": DistributedDataParallel,
    "DDP in a wrapper": lambda model: nn.DataParallel(DistributedDataParallel(model)),
    "DDP as a part": lambda model: nn.Sequential(DistributedDataParallel(model)),
    "inside DDP": lambda model: DistributedDataParallel(model).module,
    "bare": lambda model: model,
}


def run_rank(rank, folder):
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=100), world_size=2, rank=rank
    )
    torch.manual_seed(rank)
    sharing.CHUNK_BYTES = 4096
    shard, results = tuple(x[rank::2] for x in digits()), {}
    for name, wrap in WRAPPERS.items():
        summary = sgai.initialize(wrap(model := Residual()), shard)
        results[name] = model.state_dict(), str(summary)
    for name in ("DDP", "bare"):
        try:
            sgai.initialize(WRAPPERS[name](Residual()), (shard[0], shard[1] * rank))
        except ValueError as error:
            results[f"failure {name}"] = str(error)
    for only in (0, 1):
        model = mlp(width=40 + only)
        if only == 1:
            sharing.PATIENCE_SECONDS = 0.1
        if rank == only:
            sgai.initialize(model, shard)
        distributed.barrier()
        results[f"only {only}"] = score(model)
    torch.save(results, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    commands = ([warm_python(), __file__, rank, folder] for rank in "01")
    children = [subprocess.Popen(command) for command in commands]
    try:
        assert [child.wait(200) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_all_ranks_get_the_same_start(ranks, wrapper):
    (first, first_summary), (second, second_summary) = (rank[wrapper] for rank in ranks)
    (model := Residual()).load_state_dict(first)
    assert not changed(model, second)
    assert first_summary == second_summary
    assert score(model) > 0.9


@pytest.mark.parametrize("wrapper", ["DDP", "bare"])
def test_all_ranks_learn_of_a_failure(ranks, wrapper):
    assert all("2 or more classes" in rank[f"failure {wrapper}"] for rank in ranks)


@pytest.mark.parametrize("only", [0, 1])
def test_one_rank_may_call_it_alone_on_a_bare_model(ranks, only):
    assert ranks[only][f"only {only}"] > 0.9
    assert ranks[1 - only][f"only {only}"] < 0.5


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
