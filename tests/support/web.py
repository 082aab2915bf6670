"""The real web server on loopback, over a store that the test fills."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace

import httpx

from floodline_collector.model.signal import QuotedPost, Topic
from floodline_collector.settings import CollectorSettings
from floodline_collector.web.server import serving, sign_in_link
from floodline_collector.web.settings import WebSettings
from floodline_collector.web.site import Site
from support.evidence import Feeder, alarm, flood, symptoms

HOSTILE = '=cmd|"/c calc"!A0 <img src=x onerror="window.owned=1"></style>\x1b[2J [red]x[/red] <!channel> \u202e'


@contextmanager
def served(store, faults=list, settings=None, is_live=True, **web):
    """Gives the page's URL."""
    settings = replace(settings or CollectorSettings(), web=WebSettings(listen="127.0.0.1:0", **web))
    site = Site(store, settings, faults=faults, is_live=is_live)
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(serving(site)), loop).result(60)
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result(60)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def signed_in(store, url, name="admin"):
    with httpx.Client(base_url=url, follow_redirects=True, trust_env=False, timeout=60) as client:
        client.post("/login", data={"token": sign_in_link(store, url, name)}).raise_for_status()
        yield client


def hostile_incident(store):
    """An open attack in which every text that a stranger could write is hostile."""
    now = int(time.time())
    posts = alarm(
        now - 10, examples=[QuotedPost(id="1", time=now - 20, text=HOSTILE)], topics=[Topic(words=[HOSTILE], skl=5)]
    )
    [incident] = Feeder(store).feed(flood(now - 30), symptoms(now - 30, agent=HOSTILE, line=HOSTILE), posts, now=now)
    return incident
