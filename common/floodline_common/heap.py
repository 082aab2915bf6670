"""glibc's allocator, which by default suits short programs better than long ones. Any other is left as it is."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def share_one_heap() -> None:
    """Or each thread would get a heap of its own, and in time fill it with the holes of the largest job."""
    _call("mallopt", _ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Or each batch's arrays would go back to the kernel, and faulting them in again doubles the cost of a packet."""
    _call("mallopt", _TRIM_THRESHOLD, 16 << 20)
    _call("mallopt", _MMAP_THRESHOLD, 1 << 20)


def _call(name: str, *values: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*values)
