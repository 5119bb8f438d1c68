"""Leaves a user's model as it was found, apart from the layers that were set."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import jit, nn
from torch.backends import mha
from torch.nn.parallel import DistributedDataParallel

from sgai._utils.errors import InputError
from sgai.geometry.receptive_fields import Weighted

Parallel = nn.DataParallel | DistributedDataParallel


def unwrapped(model: Any) -> nn.Module:
    """The module inside torch.compile and DataParallel, which share its weights."""
    if isinstance(model, Parallel):
        return unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return unwrapped(model._orig_mod)
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if isinstance(model, jit.ScriptModule):
        raise InputError("a TorchScript model takes no hooks: initialise it before scripting it")
    if not any(isinstance(module, Weighted) for module in model.modules()):
        raise InputError(f"{type(model).__name__} has no Linear or Conv1d/2d/3d layer to set")
    if any(map(is_sharded, model.modules())):
        raise InputError("the model's weights are sharded: call sgai.initialize before sharding")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InputError("the model is on the meta device: give it real weights first")
    return model


def is_sharded(module: nn.Module) -> bool:
    """By FSDP or tensor parallelism, or by DeepSpeed, which leaves empty weights."""
    own = [p for p in module.parameters(recurse=False) if not nn.parameter.is_lazy(p)]
    if isinstance(module, Weighted) and any(parameter.numel() == 0 for parameter in own):
        return True
    return any(type(parameter).__name__ in ("DTensor", "FlatParameter") for parameter in own)


def seed_of_script(model: nn.Module) -> int:
    """A seed that follows torch.manual_seed, and leaves the global generator where it is.

    Models that were built together meet the generator in the same state, so their random weights
    count too, or an ensemble would get one start. Straight after manual_seed, they do not.
    """
    current = torch.Generator().set_state(torch.get_rng_state())
    just_seeded = torch.Generator().manual_seed(torch.initial_seed())
    seed, first = (
        int(torch.randint(2**32, [], generator=g, device="cpu")) for g in (current, just_seeded)
    )
    for parameter in model.parameters() if seed != first else ():
        if not nn.parameter.is_lazy(parameter):
            values = parameter.detach().flatten()[:4].tolist()
            seed = zlib.crc32(repr(values).encode(), seed)
    return seed


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Sets the flags alone, since an overridden `train` may change more than it restores."""
    modes = {module: module.training for module in model.modules()}
    had_fast_path = mha.get_fastpath_enabled()
    try:
        for module in modes:
            module.training = False
        mha.set_fastpath_enabled(False)  # in eval mode it would skip layers, or nest their inputs
        with without_wrappers(model):
            yield
    finally:
        mha.set_fastpath_enabled(had_fast_path)
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def without_wrappers(model: nn.Module) -> Iterator[None]:
    """For submodules: compiled ones skip new hooks, and DDP's `forward` waits for other ranks."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and this would import it
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in model.modules():
            if isinstance(module, Parallel) and "forward" not in vars(module):
                vars(module)["forward"] = module.module
                stack.callback(vars(module).pop, "forward")
        yield


@contextmanager
def with_batch_statistics(norms: Iterable[nn.Module]) -> Iterator[None]:
    """BatchNorms act as in train mode, but change no statistics and wait for no other rank."""
    with ExitStack() as stack:
        for norm in norms:
            for name in ("running_mean", "running_var"):
                stack.callback(setattr, norm, name, getattr(norm, name))
                setattr(norm, name, None)
        yield


def with_present_defaults() -> Callable[[], AbstractContextManager[None]]:
    """A context with the script's default dtype and device, on which its `forward` may rely."""
    dtype, device = torch.get_default_dtype(), torch.get_default_device()

    @contextmanager
    def context() -> Iterator[None]:
        outer = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            with nullcontext() if device.type == "cpu" else device:
                yield
        finally:
            torch.set_default_dtype(outer)

    return context


@contextmanager
def restored_on_failure(modules: Iterable[nn.Module]) -> Iterator[Callable[[], None]]:
    """Gives a function that restores them at any time."""
    saved = [
        (module, name, tensor, tensor.detach().to("cpu", copy=True))
        for module in modules
        for name, tensor in (*module.named_parameters("", False), *module.named_buffers("", False))
    ]

    def restore() -> None:
        for module, name, tensor, values in saved:
            setattr(module, name, tensor)  # a user's function may have replaced it
            if tensor.shape == values.shape:
                tensor.copy_(values)
            else:
                tensor.data = values.to(tensor.device, copy=True)

    try:
        yield restore
    except BaseException:  # Ctrl-C too
        restore()
        raise
