"""The page alone, for the result of `analyze`."""

import asyncio
from contextlib import suppress

from floodline_agent.vote import VoteSettings
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_collector.web.server import serving, sign_in_link
from floodline_collector.web.settings import WebSettings
from floodline_collector.web.site import Site
from floodline_common.commands import say


def view(store: Store, vote: VoteSettings) -> None:
    """Serve on a free loopback port until Ctrl-C."""
    settings = CollectorSettings(vote=vote, web=WebSettings(listen="127.0.0.1:0"))

    async def run() -> None:
        async with serving(
            Site(store, settings, notice="This is the analysis of files, not a live view.", is_live=False)
        ) as url:
            say(f"Open {sign_in_link(store, url, then='/timeline')} (Ctrl-C ends it)")
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(run())
