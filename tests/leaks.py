"""Finds the numbers that a saved object holds."""

import io
import pickle

import numpy as np
import torch


def stored_arrays(thing):
    """Every array in its pickle. For a view, that is all of the storage."""
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                found.append(
                    torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).numpy()
                )
            elif isinstance(value, np.ndarray):
                found.append(value.ravel())

    Collector(io.BytesIO()).dump(thing)
    return [array for array in found if array.dtype.kind == "f" and array.size]


def stored_vectors(thing, length):
    """(n, length)."""
    arrays = [array for array in stored_arrays(thing) if array.size % length == 0]
    return np.concatenate(arrays).reshape(-1, length)
