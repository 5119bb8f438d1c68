"""Small data sets, and ways to run a job, that several test files share."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_module
from lightning.pytorch import Trainer
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from sgai.data.builtin.digits import read_digits
from sgai.data.datamodule import TensorDataModule
from sgai.experiments.config import checked_config
from sgai.experiments.run import run_job
from sgai.geometry.source import RowSource
from sgai.models.build import build_network
from sgai.options import Method

ROOT = Path(__file__).parents[1]


def blobs(seed=0, sizes=(60, 80, 50), n_features=12, decay=0.7):
    """Gaussian classes, each with its own mean, axes and falling scales, in shuffled order."""
    random = np.random.default_rng(seed)
    parts = []
    for size in sizes:
        axes, _ = np.linalg.qr(random.normal(size=(n_features, n_features)))
        spread = random.normal(size=(size, n_features)) * decay ** np.arange(n_features)
        parts.append(spread @ axes + random.normal(size=n_features))
    order = random.permutation(sum(sizes))
    return np.concatenate(parts)[order], np.repeat(range(len(sizes)), sizes)[order]


def spheres(random, centres, sizes, spread=1.0):
    """Classes of the same round shape, in shuffled order."""
    y = random.permutation(np.repeat(range(len(centres)), sizes))
    return centres[y] + spread * random.normal(size=(len(y), centres.shape[1])), y


def build(X, y, **options):
    source = RowSource(torch.tensor(X), torch.device("cpu"))
    return build_network(source, torch.tensor(y), range(y.max() + 1), Method(**options))[1].export()


def logits(network, X):
    return network(torch.tensor(X, dtype=torch.float32)).detach().numpy()


def loader(X, y, **options):
    rows = TensorDataset(torch.tensor(X, dtype=torch.float32), torch.tensor(y))
    return DataLoader(rows, **{"batch_size": 32} | options)


def digits_datamodule():
    return TensorDataModule(read_digits(), val_fraction=0.1, batch_size=128, seed=0)


def quiet_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    defaults = {"accelerator": "cpu", "enable_model_summary": False, "max_epochs": 2}
    return Trainer(**quiet | defaults | options)


def config_of(*overrides):
    with initialize_config_module("sgai.conf", version_base="1.3"):
        return checked_config(compose("train", ["trainer.accelerator=cpu", *overrides]))


def job(folder, *overrides):
    """Runs one job in this process, from the real configs."""
    folder.mkdir(parents=True, exist_ok=True)
    return run_job(config_of(*overrides), folder)


def command(cwd, *arguments, module="sgai.train", python=sys.executable):
    return subprocess.run(
        [python, "-m", module, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )


@contextmanager
def running(cwd, *arguments):
    """python -m sgai.train in the background. Leaving the block kills it, if it still runs."""
    line = [sys.executable, "-m", "sgai.train", *arguments]
    # Under `scripts/test &` the shell ignores SIGINT, and the child would inherit that.
    reset = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": reset}
    with subprocess.Popen(line, cwd=cwd, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def logs_with(folder, text):
    return [log for log in folder.rglob("train.log") if text in log.read_text()]


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_extending_examples(folder):
    """Each Python block of that page begins with its file's name, as a comment."""
    for code in code_blocks("extending.md", "python"):
        assert len(code.splitlines()) < 20
        (folder / code.split()[1]).write_text(code)


def real_data_overrides(name):
    if name == "cifar10_jpeg":
        return ["data=folder", f"data.path={os.environ['SGAI_DATA_DIR']}/cifar10-jpeg"]
    return [f"data={name}"]


def image_tree(root, classes=("cat", "dog"), mode="RGB", counts=(("train", 8), ("test", 3))):
    """Writes 6×4 PNG files, and returns each one's pixels by path."""
    random = np.random.default_rng(0)
    pixels = {}
    for split, count in counts:
        for k, name in enumerate(classes):
            (root / split / name).mkdir(parents=True)
            for i in range(count):
                path = root / split / name / f"{i}.png"
                shape = (4, 6, 3) if mode == "RGB" else (4, 6)
                pixels[path] = (random.integers(100, size=shape) + 70 * k).astype(np.uint8)
                Image.fromarray(pixels[path]).save(path)
    return pixels


def same_weights(first, second):
    a, b = first.state_dict(), second.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
