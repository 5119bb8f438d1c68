"""EmbeddingClassifier's time and memory by the classes and the length, each in its own process."""

import resource
import subprocess
import sys

import numpy as np
from measuring import seconds_of

from sgai import EmbeddingClassifier

ROWS = 50  # of each class


def measure(n_classes: int, length: int) -> None:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_classes, ROWS, length), np.float32)
    X += 0.15 * random.standard_normal((n_classes, 1, length), np.float32)
    rows = X.reshape(-1, length), np.arange(n_classes).repeat(ROWS)
    seconds = seconds_of(lambda: EmbeddingClassifier().fit(*rows))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    print(f"| {n_classes:,} | {length:,} | {seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*map(int, sys.argv[1:]))
    else:
        print("| Classes | Length | Fit, s | Peak memory, GB |", flush=True)
        for size in ("10 768", "100 768", "1000 768", "10000 768", "20 384", "20 3072", "100 3072"):
            subprocess.run([sys.executable, __file__, *size.split()], check=True)
