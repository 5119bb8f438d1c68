"""`experiment=no_gradient_conv` as a whole command: test accuracy, seconds and peak memory.

python scripts/benchmarks/no_gradient_conv.py [--only mnist fashion_mnist cifar10]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import TITLES, data_dir, hardware, now


def row(name: str, folder: str) -> str:
    keys = [f"data={name}", f"cifar10_folder={data_dir() / 'cifar10-jpeg'}", "cache_gb=0"]
    command = [sys.executable, "-m", "sgai.train", "experiment=no_gradient_conv", *keys]
    started = now()
    with subprocess.Popen([*command, f"hydra.sweep.dir={folder}"], stdout=sys.stderr) as job:
        gigabytes = os.wait4(job.pid, 0)[2].ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    seconds = now() - started
    (path,) = Path(folder).glob("*/result.json")
    result = json.loads(path.read_bytes())
    scores = " | ".join(f"{100 * result[f'{split}_accuracy']:.2f}" for split in ("val", "test"))
    return f"| {TITLES[name]} | {scores} | {seconds:.0f} | {gigabytes:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=TITLES, default=list(TITLES))
    names = parser.parse_args().only
    print(f"{hardware()}\n\n| Data | Validation | Test | Seconds | GB |\n|---|---|---|---|---|")
    for name in names:
        with TemporaryDirectory() as folder:
            print(row(name, folder), flush=True)


if __name__ == "__main__":
    main()
