"""glibc's allocator, which by default suits short programs better than long ones. Any other is left as it is."""

import ctypes
import time
from collections.abc import Callable

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_SHORTEST_REST, _REST_PER_WORK = 10, 1000


class Chore:
    """Tidying that holds up a service for longer the more it holds, and so is done less often then."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work, self._due = work, 0.0

    def do_if_due(self, now: float) -> None:
        if now >= self._due:
            began = time.thread_time()
            self._work()
            self._due = now + max(_SHORTEST_REST, _REST_PER_WORK * (time.thread_time() - began))


def keep_freed_memory(largest: int = 1 << 20) -> None:
    """Or each batch's arrays would go back to the kernel, and faulting them in again doubles the cost of a packet.

    Blocks of more than `largest` bytes still go back at once.
    """
    _set(_TRIM_THRESHOLD, 16 << 20)
    _set(_MMAP_THRESHOLD, largest)


def share_freed_memory() -> None:
    """Or each thread would come to keep as much as the largest job ever took."""
    _set(_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    """By itself glibc gives back only the end of the heap, so a service would stay as large as it ever was."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _set(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)
