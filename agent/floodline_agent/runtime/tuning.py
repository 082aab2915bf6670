"""Process-wide settings that suit a long-running agent."""

import ctypes
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call it before numpy is imported."""
    # BLAS would start a thread and a buffer for each core, and the agent multiplies no matrices.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # numpy gives up the interpreter's lock in nearly every call. At the default of 5 ms, a thread that is busy with a
    # log flood would hold up a verdict by that much hundreds of times over.
    sys.setswitchinterval(0.0001)
    # glibc would hand each batch's arrays back to the kernel, and faulting them in again doubles the cost of a packet.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 16 << 20)
        mallopt(_MMAP_THRESHOLD, 1 << 20)
        mallopt(_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Loading a model leaves megabytes of holes in the heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
