"""Users' numbers as float64 arrays, and such arrays as torch layers."""

from typing import Any

import numpy as np
import torch
from torch import nn

from sgai._utils.errors import InputError, first_line


def float_array(name: str, value: Any, *shape: int | str) -> np.ndarray:
    """A float64 copy. A string in `shape` allows any length, and an empty `shape` any shape."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {first_line(error)}") from error
    fits = all(isinstance(n, str) or n == size for n, size in zip(shape, array.shape, strict=False))
    if shape and not (fits and array.ndim == len(shape)):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{name} must have shape ({wanted}); got {array.shape}")
    return array


def finite_array(name: str, value: Any, *shape: int | str) -> np.ndarray:
    array = float_array(name, value, *shape)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must not hold NaN or infinity")
    return array


def linear_layer(weight: np.ndarray, bias: np.ndarray, dtype: torch.dtype) -> nn.Linear:
    linear = zero_linear(weight.shape[1], len(weight), dtype)
    for parameter, values in zip(linear.parameters(), (weight, bias), strict=True):
        parameter.detach().copy_(torch.tensor(np.ascontiguousarray(values)))
    return linear


def zero_linear(n_inputs: int, n_outputs: int, dtype: torch.dtype = torch.float32) -> nn.Linear:
    """A layer on the CPU, made without drawing from the caller's random generator."""
    linear = nn.Linear(n_inputs, n_outputs, device="meta")
    linear.weight = nn.Parameter(torch.zeros(n_outputs, n_inputs, dtype=dtype, device="cpu"))
    linear.bias = nn.Parameter(torch.zeros(n_outputs, dtype=dtype, device="cpu"))
    return linear
