"""Withdraws the routes that outlive their bans.

Every collector runs this, whichever keeps the bans: after a takeover, only the old keeper may be able to reach the
speaker that has its routes.
"""

import asyncio
import math
import time
from contextlib import suppress

from floodline_collector.jobs import finishing
from floodline_collector.mitigation.backends.speaker import Speaker, SpeakerFault
from floodline_common.boot import steady_time
from floodline_common.times import DAY, MINUTE

PERIOD = 2.0
# A ban's routes are looked for this long after its end, which another collector's clock may have dated.
_LOOK_BACK, _LOOK_BACK_AT_START = MINUTE, DAY
# A search of whole networks is for routes whose store was lost, and is slow in a full table.
_SEARCH_PERIOD, _SEARCH_RETRY = 10 * MINUTE, 30


async def keep_sweeping(speaker: Speaker) -> None:
    """A speaker that cannot be reached is no news here: the bans tell of it, while there are any."""
    settings, bans = speaker.settings, speaker.place.store.bans
    swept, next_search = time.time() - _LOOK_BACK_AT_START, -math.inf
    while True:
        now = time.time()
        with suppress(SpeakerFault):
            recent = await asyncio.to_thread(bans.carried_out_since, min(swept, now) - _LOOK_BACK)
            if over := [ban for ban in recent if ban.ended is not None or ban.is_stuck(now)]:
                await finishing(speaker.sweep(over, ()))
            swept = now
        # An unarmed collector may be on trial beside an armed one, whose routes have the same mark.
        if settings.armed and steady_time() >= next_search:
            next_search = steady_time() + _SEARCH_RETRY
            with suppress(SpeakerFault):
                await finishing(speaker.sweep((), settings.networks))
                next_search = steady_time() + _SEARCH_PERIOD
        await asyncio.sleep(PERIOD)
