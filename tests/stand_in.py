"""A stand-in GPU, on which tensors really lie in main memory. It finds misplaced tensors.

A storage carries a mark that it is "on the device". It shows nothing of speed or of numerics.
"""

import traceback
from contextlib import ExitStack, contextmanager
from itertools import islice
from unittest.mock import patch

import torch
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# MPS lacks these, or has them only for small matrices or in some releases.
NOT_ON_MPS = ("linalg_qr", "_linalg_svd", "_linalg_eigh", "linalg_cholesky_ex")


class WrongDevice(Exception):
    """Not a RuntimeError, which a solver would take as a reason to try the next one."""


# Weak references keep a storage's address from being used again, and do not keep its data.
MARKED = set()


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return StorageWeakRef(tensor.untyped_storage())


def is_marked(tensor):
    return storage_of(tensor) in MARKED


def marked(tensor, is_on_device=True):
    if is_on_device:
        MARKED.add(storage_of(tensor))
    return tensor


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class Operations(TorchDispatchMode):
    """Passes the mark on, and refuses what the real device would."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.on_device, self.target = kind, set(), None
        self.makes_on_device = False  # what a function makes inside follows its arguments

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        inputs = tensors_in(args, kwargs)
        is_on_device = any(map(is_marked, inputs))
        if is_on_device:
            self.check(name, args, kwargs)
            self.on_device.add(name)
        result = operation(*args, **kwargs)
        if name == "copy_":  # the one operation that may cross
            return result
        is_on_device = is_on_device or (self.makes_on_device and not inputs)
        is_on_device = is_on_device if self.target is None else self.target
        for tensor in tensors_in(result) if is_on_device else ():
            self.check_dtype(marked(tensor).dtype, name)
        return result

    def check(self, name, args, kwargs):
        if name == "copy_":
            return self.check_dtype(args[0].dtype, name)
        if name in INDEXING and is_marked(args[0]):  # the indices may lie on the CPU
            args = args[0], *args[2:]
        others = [t for t in tensors_in(args, kwargs) if t.ndim and not is_marked(t)]
        if others or (
            name.endswith("_") and isinstance(args[0], Tensor) and not is_marked(args[0])
        ):
            raise WrongDevice(f"{name} got tensors on {self.kind} and on the CPU")
        if kwargs.get("generator") is not None:
            raise WrongDevice(f"{name} got a CPU generator for a tensor on {self.kind}")
        if self.kind == "mps" and name in NOT_ON_MPS:
            raise WrongDevice(f"MPS has no {name}")

    def check_dtype(self, dtype, name):
        if self.kind == "mps" and dtype == torch.float64:
            raise WrongDevice(f"{name} needs float64, which MPS does not have")


class Functions(TorchFunctionMode):
    """Answers `.device`, and turns each move into a copy that sets or clears the mark."""

    def __init__(self, operations, forgetful):
        super().__init__()
        self.forgetful = forgetful
        self.operations, self.device = operations, torch.device(operations.kind, 0)
        self.svd_drivers = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, *args)
        if name in ("numpy", "__array__") and is_marked(args[0]):
            raise WrongDevice(f"NumPy cannot take a tensor on {self.device}")
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *args, **kwargs)
        if name == "linalg_svd" and is_marked(args[0]):
            self.svd_drivers.append(kwargs.pop("driver", None))
        if name == "__deepcopy__":
            return marked(function(*args, **kwargs), is_marked(args[0]))
        if name in ("new_tensor", "as_tensor", "tensor") and kwargs.get("device") is None:
            kwargs["device"] = self.device_of(args[0]) if isinstance(args[0], Tensor) else None
        if kwargs.get("device") is None or not name.isidentifier() or name == "_parse_to":
            self.operations.makes_on_device = any(map(is_marked, tensors_in(args)))
            try:
                return function(*args, **kwargs)
            finally:
                self.operations.makes_on_device = False
        device = torch.device(kwargs["device"])
        if device.type == "meta":
            return function(*args, **kwargs)
        if device.type != "cpu" and kwargs.get("generator") is not None:
            raise WrongDevice(f"{name} got a CPU generator for a tensor on {device}")
        return self.move("to", function(*args, **kwargs | {"device": CPU}), device)

    def device_of(self, tensor):
        return self.device if is_marked(tensor) else tensor.device

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name == "device":
            return self.device_of(tensor)
        if name in ("is_cuda", "is_mps", "is_cpu"):
            return self.device_of(tensor).type == name[3:]
        return getter(tensor)

    def forgets_move(self):
        """Whether the nearest of sgai's functions on the stack is the one to put a fault into."""
        frames = (frame for frame, _ in traceback.walk_stack(None) if self.forgetful)
        own = (f for f in frames if f.f_globals.get("__name__", "").startswith("sgai."))
        return any(frame.f_code.co_name == self.forgetful for frame in islice(own, 1))

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            args, kwargs = [name], {}
        elif args and isinstance(args[0], Tensor):
            args = [self.device_of(args[0]), args[0].dtype]
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        device, options = (
            device or self.device_of(tensor),
            {"memory_format": layout} if layout else {},
        )
        if device.type == "meta":
            return tensor.to(*args, **kwargs)
        if device.type not in ("cpu", self.device.type) or device.index not in (None, 0):
            raise RuntimeError(f"invalid device ordinal: {device}")
        goes_there, is_there = device.type != "cpu", is_marked(tensor)
        if goes_there or is_there:  # also for a move and a cast in one call (PyTorch 197715)
            self.operations.check_dtype(dtype or tensor.dtype, "to")
        if goes_there and not is_there and self.forgets_move():
            goes_there = False
        self.operations.target = goes_there
        try:
            return tensor.to(dtype or tensor.dtype, copy=copy or goes_there != is_there, **options)
        finally:
            self.operations.target = None


@contextmanager
def stand_in(kind, forgetful=None):
    """Inside, torch and Lightning see one GPU of this kind: "cuda" or "mps".

    What a function of sgai named `forgetful` sends to the GPU stays on the CPU, as by a mistake.
    """
    answers = {
        "torch.cuda.device_count": int(kind == "cuda"),
        "torch.backends.mps.is_available": kind == "mps",
        "torch.cuda.get_device_name": "stand-in",
        "torch.cuda.get_device_capability": (7, 0),
        "torch.cuda.mem_get_info": (2**33, 2**33),
        "torch.cuda.memory_reserved": 0,
        "torch.cuda.memory_allocated": 0,
        "torch.cuda.set_device": None,
    }
    functions = Functions(Operations(kind), forgetful)
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch(name, lambda *_, answer=answer, **__: answer))
        accelerator = CUDAAccelerator if kind == "cuda" else MPSAccelerator
        stack.enter_context(patch.object(accelerator, "is_available", staticmethod(lambda: True)))
        stack.enter_context(patch.object(accelerator, "parse_devices", staticmethod(lambda _: [0])))
        stack.callback(MARKED.clear)
        stack.enter_context(functions.operations)
        yield stack.enter_context(functions)
