"""glibc's allocator, which by default suits short programs better than long ones. Any other is left as it is."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Or each batch's arrays would go back to the kernel, and faulting them in again doubles the cost of a packet."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 16 << 20)
        mallopt(_MMAP_THRESHOLD, 1 << 20)


def give_back_freed_memory() -> None:
    """After work that is done once, and freed far more than it kept."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
