"""EmbeddingClassifier's time and memory by the number of classes, each in a process of its own."""

import resource
import subprocess
import sys

import numpy as np
from measuring import seconds_of

from sgai import EmbeddingClassifier

ROWS, FEATURES = 50, 768


def measure(n_classes: int) -> None:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_classes, ROWS, FEATURES), np.float32)
    X += 0.15 * random.standard_normal((n_classes, 1, FEATURES), np.float32)
    rows = X.reshape(-1, FEATURES), np.arange(n_classes).repeat(ROWS)
    seconds = seconds_of(lambda: EmbeddingClassifier().fit(*rows))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    print(f"| {n_classes:,} | {seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        print("| Classes | Fit, s | Peak memory, GB |", flush=True)
        for size in ("10", "100", "1000", "10000"):
            subprocess.run([sys.executable, __file__, size], check=True)
