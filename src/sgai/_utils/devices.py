"""Chooses a device that works.

# Devices

`trainer.accelerator=auto`, and `device="auto"` in the estimators, take a GPU if a small product
runs on it. Otherwise they warn and use the CPU. A GPU that you ask for by name must work, and so
must those of a job on several ranks.

- **CUDA** does the geometry, the ridge readout, training and scoring. The geometry and the readouts
  switch TF32 off, cuDNN's too, and put your settings back. Deep models are scored 1,024 rows at a
  time, or as many as fit. Each rank embeds on its own GPU. PyPI's torch 2.11 and later need a
  driver for CUDA 13; with an older one, run `pip install 'torch==2.9.*' 'torchvision==0.24.*'`.
- **MPS** does training, scoring and the forward passes of `sgai.initialize`. The geometry and the
  readouts need float64, and stay on the CPU. So does a whole job with `trainer.precision=64-true`.
- `sgai.predict` uses the CPU, but for a backbone.
"""

import warnings
from typing import Any

import torch

from sgai._utils.errors import InputError, first_line

CPU = torch.device("cpu")
NAMES = "cpu, auto, cuda, cuda:N or mps"


def chosen_device(name: Any, index: int | None = None) -> torch.device:
    """`auto` takes a GPU if it works, else the CPU. A GPU asked for by name must work."""
    device = parsed_device(name, index)
    if name == "auto":
        return working_or_cpu(device)
    if fault := fault_of(device):
        raise InputError(f"{device} cannot be used: {fault}")
    return device


def parsed_device(name: Any, index: int | None = None) -> torch.device:
    kind, _, number = str(name).partition(":")
    if name in ("auto", "gpu"):
        kind = "cuda" if name == "gpu" or torch.cuda.device_count() else "cpu"
        kind = "mps" if torch.backends.mps.is_available() else kind
    if kind not in ("cpu", "cuda", "mps") or not (number or "0").isdecimal():
        raise InputError(f"device must be {NAMES}; got {name!r}")
    index = int(number) if number else index
    return torch.device(kind, index) if kind == "cuda" and index is not None else torch.device(kind)


def working_or_cpu(device: torch.device) -> torch.device:
    if fault := fault_of(device):
        warnings.warn(f"using the CPU, as {device} cannot be used: {fault}", stacklevel=2)
        return CPU
    return device


def fault_of(device: torch.device) -> str | None:
    """Runs a kernel: a GPU can be listed although its driver is too old for this torch."""
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "torch finds no Apple GPU"
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).cpu()
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        advice = " Or install torch 2.9, which is built for CUDA 12." * ("too old" in str(error))
        return first_line(error) + advice
    return None


def geometry_device(device: torch.device) -> torch.device:
    """MPS has no float64, and few of the decompositions."""
    return CPU if device.type == "mps" else device
