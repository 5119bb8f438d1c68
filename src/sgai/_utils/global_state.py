"""Context managers that set the libraries' global settings and seeds, and then restore them."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def standard_settings() -> Iterator[None]:
    """The libraries' defaults for dtype, device, autograd, autocast and transformers' output.

    As `@standard_settings()` it decorates a function.
    """
    with ExitStack() as stack:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # the context slows every call of torch
            stack.enter_context(torch.device("cpu"))
        if sklearn := sys.modules.get("sklearn"):  # one that is not imported has its defaults
            stack.enter_context(
                sklearn.config_context(transform_output="default", assume_finite=False)
            )
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators of torch, NumPy and Python, and restores them afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    # Only GPUs that are in use: asking for a generator's state would start CUDA.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
