"""Times activation_regions beside regioncam, and from_network. Run it on an idle machine."""

import statistics
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import regioncam
import torch
from measuring import hardware, seconds_of
from tabulate import tabulate
from torch import nn

from sgai.tropical import activation_regions, count_regions, from_network
from sgai.tropical.examples import random_network

SEEDS, REPEATS = range(5), 3


def best_seconds(work: Callable[[], object]) -> float:
    return min(seconds_of(work) for _ in range(REPEATS))


def peer_count(network: nn.Module) -> int:
    peer = regioncam.Regioncam(size=1)
    peer.add(network)
    return peer.num_faces


def beside_regioncam(width: int) -> list[object]:
    rows = []
    for seed in SEEDS:
        network = random_network([2, width, width, width, 1], seed).float()
        ours, theirs = partial(activation_regions, network), partial(peer_count, network)
        rows.append((len(ours()), theirs(), best_seconds(ours), best_seconds(theirs)))
    means = list(map(statistics.mean, zip(*rows, strict=True)))
    return [f"3×{width}", *means, max(row[2] / row[3] for row in rows)]


def conversion(widths: list[int]) -> list[object]:
    rows = []
    points = torch.randn(10_000, widths[0], dtype=torch.float64, generator=torch.manual_seed(0))
    for seed in SEEDS:
        network = random_network(widths, seed)
        error = (from_network(network)(points) - network(points).detach()).abs().max()
        times = (best_seconds(partial(work, network)) for work in (from_network, count_regions))
        rows.append((float(error), *times))
    return ["-".join(map(str, widths)), *map(max, zip(*rows, strict=True))]


if __name__ == "__main__":
    print(f"{hardware()}; regioncam {version('regioncam')}\n")
    headers = ["mean of 5", "regions", "regioncam's", "seconds", "regioncam's", "worst ratio"]
    print(tabulate(map(beside_regioncam, (32, 64, 128)), headers, floatfmt=",.3f"), end="\n\n")
    shapes = [[2, 8, 8, 3], [3, 6, 6, 1], [2, 16, 16, 1]]
    headers = ["worst of 5", "error", "from_network, s", "count_regions, s"]
    print(tabulate(map(conversion, shapes), headers, floatfmt=".2g"))
