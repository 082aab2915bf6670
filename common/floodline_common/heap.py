"""glibc's allocator, which by default suits short programs better than long ones. Any other is left as it is."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Or each batch's arrays would go back to the kernel, and faulting them in again doubles the cost of a packet."""
    _set(_TRIM_THRESHOLD, 16 << 20)
    _set(_MMAP_THRESHOLD, 1 << 20)


def share_freed_memory() -> None:
    """Or each thread of a pool would come to keep as much as the largest job ever took."""
    _set(_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    """After work that is done once, and freed far more than it kept."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _set(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)
