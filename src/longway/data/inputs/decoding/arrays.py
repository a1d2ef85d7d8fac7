"""Reading `.npy` files, and arrays and tensors that are in memory."""

import math
import os
import tokenize
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.errors import DataError

ARRAY_VALUES = 2**26


def is_npy(value: object) -> bool:
    return isinstance(value, os.PathLike) and os.fspath(value).lower().endswith(".npy")


def as_tensor(value: Any) -> Tensor:
    """An item in memory, on the CPU, with its own shape and type."""
    if isinstance(value, Tensor):
        return value.cpu()
    try:
        return torch.tensor(np.asarray(value).copy())
    except (TypeError, ValueError):
        raise DataError("must be a tensor or an array of numbers.") from None


def as_array(value: Any) -> NDArray[Any]:
    """The numbers of a `.npy` file or of an item in memory. Pickled objects are refused."""
    if isinstance(value, os.PathLike):
        try:
            array = np.load(value, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError):
            raise DataError("is not a whole .npy file of plain numbers.") from None
    else:
        tensor = as_tensor(value).detach()
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise DataError("does not hold an array of real numbers.")
    if not 0 < math.prod(array.shape) <= ARRAY_VALUES:
        raise DataError(f"must hold from 1 to {ARRAY_VALUES:,} numbers.")
    return np.array(array, array.dtype.newbyteorder("="))


def arranged(array: NDArray[Any]) -> NDArray[Any]:
    """Less any axes of length 1. Two axes get a channel, and a few channels come first."""
    array = np.atleast_1d(array.squeeze())
    if array.ndim == 3 and array.shape[2] <= 4 < array.shape[0]:
        return array.transpose(2, 0, 1)
    return array[None] if array.ndim == 2 else array


def finite(array: NDArray[Any]) -> Tensor:
    """In single precision."""
    tensor = torch.from_numpy(np.ascontiguousarray(array)).float()
    if not tensor.isfinite().all():
        raise DataError("holds NaN or infinity.")
    return tensor
