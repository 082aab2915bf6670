"""The job that runs the engine's passes. Every collector on a store runs it, each for its share of the services."""

import asyncio
import time

from floodline_collector.incidents.engine.passes import Engine
from floodline_collector.jobs import Job, Wakeup, together
from floodline_collector.store import Store
from floodline_collector.store.backends.database import FUSION_LEASE
from floodline_proto.reports import QUIET_PERIOD

_THOROUGH_PERIOD = 2.0
# A pass is rung for. This only bounds the delay when a ring from another collector is lost.
_POLL_PERIOD = 0.25
_DEALING_PERIOD = 0.5


def fusion_job(store: Store, engine: Engine, stored: Wakeup, changed: Wakeup) -> Job:
    fused, crowd_turn = Wakeup(), asyncio.Lock()
    reports, crowds = stored.listener(), fused.listener()

    def deal() -> None:
        engine.take_place(*store.database.place_among_holders(FUSION_LEASE), time.time())

    async def keep_dealing() -> None:
        while True:
            await asyncio.sleep(_DEALING_PERIOD)
            await asyncio.to_thread(deal)

    async def urgent() -> None:
        while True:
            await reports.wait(_POLL_PERIOD)
            began = time.monotonic()
            await asyncio.to_thread(engine.fuse_urgent, time.time())
            if engine.has_crowds:
                fused.ring()
            await _rest(began)
            await asyncio.to_thread(engine.hand_over)

    async def crowd() -> None:
        while True:
            await crowds.wait(None)
            began = time.monotonic()
            async with crowd_turn:
                await asyncio.to_thread(engine.crowd_pass, time.time())
            await _rest(began)

    async def thorough() -> None:
        while True:
            # Begun beside a crowd pass, it would record the same victims, and halve the pace of both.
            async with crowd_turn:
                began = time.monotonic()
            await asyncio.to_thread(engine.thorough_pass, time.time())
            await asyncio.sleep(min(max(_THOROUGH_PERIOD, 10 * (time.monotonic() - began)), QUIET_PERIOD / 2))

    async def run() -> None:
        # Bans and alerts hear of an incident as it is committed, and do not wait for the rest of the pass.
        loop = asyncio.get_running_loop()
        engine.on_change = lambda: loop.call_soon_threadsafe(changed.ring)
        # An upgrade or a new config may have mended what failed.
        await asyncio.to_thread(store.unfused.try_all_again)
        await asyncio.to_thread(deal)
        await together(urgent(), crowd(), thorough(), keep_dealing())

    return Job("fusion", run, lease=FUSION_LEASE, shared=True)


async def _rest(began: float) -> None:
    """Resting as long as it worked lets reports gather into batches when there are many."""
    await asyncio.sleep(min(time.monotonic() - began, _POLL_PERIOD))
