"""Users' numbers as float64 arrays, and such arrays as torch layers."""

from typing import Any

import numpy as np
import torch
from torch import nn

from sgai._utils.errors import InputError, first_line
from sgai._utils.layers import Layer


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
    tensors = (torch.tensor(np.ascontiguousarray(array)) for array in (weight, bias))
    return Layer(*tensors).to_linear(dtype)
