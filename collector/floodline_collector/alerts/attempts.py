"""Acts that reach outside the store, which cannot be rolled back: deliveries and hook runs."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from floodline_common.times import MINUTE

Result = TypeVar("Result")

_GRACE = 3


def retry_delay(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 6), MINUTE))


async def finishing(attempt: Coroutine[Any, Any, Result]) -> Result:
    """A stop or a reload lets the attempt finish and be recorded, if that is quick. Cut short, it would be repeated."""
    task = asyncio.create_task(attempt)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.wait_for(task, _GRACE), return_exceptions=True)
        raise
