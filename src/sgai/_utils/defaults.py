"""Shields sgai's own work from the global settings of the program that calls it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
