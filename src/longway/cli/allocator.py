"""Having the C allocator keep the memory that one step frees, for the next."""

import ctypes
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h
_LARGEST_BLOCK, _MOST_KEPT = 32 * 2**20, 512 * 2**20


def keep_freed_memory() -> None:
    """By default glibc gives a step's tensors back to the system, and the next step faults every
    page in again. This sets its thresholds for the whole process, unless the user has.
    """
    chosen = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    if sys.platform != "linux" or chosen or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # musl has none
    # Either call stops glibc from adapting, so the second alone would map every large tensor anew.
    if mallopt is not None and mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK):
        mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
