"""Leaves a user's model as it was found, apart from the layers that were set."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import jit, nn
from torch.backends import mha
from torch.nn.parallel import DistributedDataParallel

from sgai._utils.errors import InputError
from sgai.geometry.receptive_fields import Weighted


def unwrapped(model: Any) -> nn.Module:
    """The module inside torch.compile and DataParallel, which share its weights."""
    if isinstance(model, nn.DataParallel | DistributedDataParallel):
        return unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return unwrapped(model._orig_mod)
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if isinstance(model, jit.ScriptModule):
        raise InputError("a TorchScript model takes no hooks: initialise it before scripting it")
    if not any(isinstance(module, Weighted) for module in model.modules()):
        raise InputError(f"{type(model).__name__} has no Linear or Conv1d/2d/3d layer to set")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InputError("the model is on the meta device: give it real weights first")
    return model


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Sets the flags alone, since an overridden `train` may change more than it restores."""
    modes = {module: module.training for module in model.modules()}
    had_fast_path = mha.get_fastpath_enabled()
    try:
        for module in modes:
            module.training = False
        mha.set_fastpath_enabled(False)  # in eval mode it would skip layers, or nest their inputs
        yield
    finally:
        mha.set_fastpath_enabled(had_fast_path)
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def restored_on_failure(modules: Iterable[nn.Module]) -> Iterator[None]:
    saved = [
        (module, name, tensor, tensor.detach().to("cpu", copy=True))
        for module in modules
        for name, tensor in (*module.named_parameters("", False), *module.named_buffers("", False))
    ]
    try:
        yield
    except BaseException:  # Ctrl-C too
        for module, name, tensor, values in saved:
            setattr(module, name, tensor)  # a user's function may have replaced it
            if tensor.shape == values.shape:
                tensor.copy_(values)
            else:
                tensor.data = values.to(tensor.device)
        raise
