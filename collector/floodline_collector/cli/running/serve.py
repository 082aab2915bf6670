"""`floodline serve`."""

import asyncio
import gc
import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import click

from floodline_collector.cli.options import config_option, db_option
from floodline_collector.health.watch import tell_of_failed_start
from floodline_collector.runtime.collector import Collector, run_until_stopped
from floodline_collector.settings import read_settings
from floodline_collector.store import Store, open_store
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.web.server import sign_in_link
from floodline_common.commands import log_to_stderr, say
from floodline_common.heap import keep_freed_memory, share_freed_memory


@click.command()
@config_option
@db_option
def serve(config: Path | None, db: str | None) -> None:
    """Run the collector: take agents' reports, follow feeds, raise alerts, and serve the web page.

    SIGHUP reloads the config.
    """
    log_to_stderr()
    # With thousands of streams a full garbage collection stops everything for long, and at the default interval a
    # thorough pass of fusion keeps the urgent one waiting.
    gc.set_threshold(50_000, 20, 20)
    gc.freeze()
    sys.setswitchinterval(0.001)
    keep_freed_memory()
    share_freed_memory()
    settings = read_settings(config, db, to_serve=True)
    settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def run() -> None:
        collector = Collector(store, settings)
        async with collector.running() as url:
            say(f"Storing in {store.database.name}. Agents connect to {', '.join(collector.fleet.addresses)}.")
            say(_way_to_the_page(store, url))
            await run_until_stopped(collector, lambda: read_settings(config, db, to_serve=True))

    try:
        with closing(open_store(settings.database)) as store:
            asyncio.run(run())
    except StoreUnavailable as error:
        # Somebody who starts it by hand reads the error.
        if "NOTIFY_SOCKET" in os.environ:
            asyncio.run(tell_of_failed_start(settings, str(error)))
        raise


def _way_to_the_page(store: Store, url: str) -> str:
    # More people may read the journal than may use the page.
    in_journal = "JOURNAL_STREAM" in os.environ and "NOTIFY_SOCKET" in os.environ
    # On a full disk the collector must still come up, to say that it is blind.
    with suppress(StoreUnavailable):
        if not in_journal and all(grant.kind == "link" for grant in store.access.all(time.time())):
            return f"Sign in to the page, once, within a day: {sign_in_link(store, url)}"
    return f"The page is at {url}; `floodline access link` prints a link that signs in."
