"""How the number of regions grows with depth and with width, in random networks."""

from typing import NamedTuple

import numpy as np

from sgai.tropical.bounds import region_bound
from sgai.tropical.examples import random_network
from sgai.tropical.plane_regions import linear_regions

N_NETWORKS = 5
SERIES = {
    "hidden layers of 16 units": {depth: [16] * depth for depth in (1, 2, 3, 4, 6, 8)},
    "units in each of 2 hidden layers": {width: [width] * 2 for width in (4, 8, 16, 32, 64, 128)},
}


class Count(NamedTuple):
    size: int
    mean: float
    least: int
    most: int
    bound: int


def region_growth(seed: int) -> dict[str, list[Count]]:
    def count(size: int, widths: list[int]) -> Count:
        found = [len(linear_regions(random_network(widths, seed + i))) for i in range(N_NETWORKS)]
        return Count(size, float(np.mean(found)), min(found), max(found), region_bound(widths))

    return {
        name: [count(size, [2, *hidden, 1]) for size, hidden in series.items()]
        for name, series in SERIES.items()
    }
