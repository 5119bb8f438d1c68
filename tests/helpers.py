"""Small data sets, and ways to run a job, that several test files share."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from fork_server import warm_python
from hydra import compose, initialize_config_module
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from lightning.pytorch import Trainer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.data.builtin import read_digits
from sgai.data.datamodule import TensorDataModule
from sgai.data.tables.frames import FrameEncoder
from sgai.experiments.config import checked_config
from sgai.experiments.keys import GROUPS
from sgai.experiments.run import run_job
from sgai.methods.base import TrainingSet
from sgai.methods.table import method_of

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
    return (
        method_of(options)
        .fit(TrainingSet(source, Target.numbered(torch.tensor(y))))
        .network.export()
    )


def logits(network, X):
    return network(torch.tensor(X, dtype=torch.float32)).detach().numpy()


def encode_frame(frame, plan):
    return FrameEncoder(plan).encode(frame)


def loader(X, y, **options):
    rows = TensorDataset(torch.tensor(X, dtype=torch.float32), torch.tensor(y))
    return DataLoader(rows, **{"batch_size": 32} | options)


def digits_datamodule():
    return TensorDataModule(read_digits(), val_fraction=0.1, batch_size=128, seed=0)


def quiet_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    defaults = {"accelerator": "cpu", "enable_model_summary": False, "max_epochs": 2}
    return Trainer(**quiet | defaults | options)


@cache
def composed_groups(groups):
    with initialize_config_module("sgai.conf", version_base="1.3"):
        return pickle.dumps(compose("train", ["trainer.accelerator=cpu", *groups]))


def config_of(*overrides):
    """As Hydra composes it, which takes as long as a small job. So groups are composed once."""
    groups = tuple(text for text in overrides if text.partition("=")[0] in GROUPS)
    config = pickle.loads(composed_groups(groups))
    values = OverridesParser.create().parse_overrides([t for t in overrides if t not in groups])
    ConfigLoaderImpl._apply_overrides_to_config(values, config)
    return checked_config(config)


def job(folder, *overrides):
    """Runs one job in this process, from the real configs."""
    folder.mkdir(parents=True, exist_ok=True)
    return run_job(config_of(*overrides), folder)


def command(cwd, *arguments, module="sgai.train", python=None):
    """python -m MODULE, forked from a warm process unless `python` names an interpreter."""
    return subprocess.run(
        [python or warm_python(), "-m", module, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )


@contextmanager
def running(cwd, *arguments):
    """python -m sgai.train in a real process, for signals. Leaving the block kills it."""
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


def pictures_in(folder):
    """The tags of a job's pictures in TensorBoard."""
    return sorted(EventAccumulator(str(folder)).Reload().Tags()["images"])


def holds_all_of(found, stored):
    """Whether `found` has each of the stored values, at any depth. A migration may add others."""
    if isinstance(stored, dict):
        return all(key in found and holds_all_of(found[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds_all_of, found, stored))
    return found == stored


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_extending_examples(folder):
    """The guide's blocks that begin with a file's name, as a comment."""
    for code in code_blocks("studies.md", "python"):
        if code.startswith("# my_"):
            (folder / code.split()[1]).write_text(code)


def guide_as_script(page):
    """One Python program that runs a page's blocks in order. Those named as files are not run."""
    steps = ["import subprocess"]
    text = (ROOT / "docs" / page).read_text()
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            steps.append(f"subprocess.run(['sh', '-ec', {code!r}], check=True)")
        elif not code.startswith("# my_"):
            steps.append(code)
    return "\n".join(steps)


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
