"""Honest web clients: each comes from its own address, loads a page and its parts, reads, and leaves."""

import asyncio
import random
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from floodline_training.lab.namespaces import SERVER, Host
from floodline_training.lab.sources import crowd_addresses

ASSETS = {"app.js": 14_000, "site.css": 5_000, "logo.png": 2_500, "photo.jpg": 24_000, "icon.svg": 600}
PAGES = ("/", "/news", "/tickets", "/account", "/search")
BROWSERS = (
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148",
)
_MOST_VISITORS = 20_000
_PATIENCE = 6.0
_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


async def _visit(source: str, server: tuple[str, int], rng: random.Random) -> None:
    assets = [f"/static/{name}" for name in (*ASSETS, "favicon.ico")]
    paths = [rng.choice(PAGES), *rng.sample(assets, rng.randint(0, 4))]
    headers = (
        f"Host: shop.example\r\nUser-Agent: {rng.choice(BROWSERS)}\r\nAccept: */*\r\nAccept-Language: en\r\n"
        f"Cookie: visit={rng.randbytes(rng.randint(8, 250)).hex()}\r\n\r\n"
    )
    with suppress(OSError, EOFError):
        reader, writer = await asyncio.wait_for(asyncio.open_connection(*server, local_addr=(source, 0)), _PATIENCE)
        with closing(writer):
            for path in paths:
                writer.write(f"GET {path} HTTP/1.1\r\n{headers}".encode())
                async with asyncio.timeout(_PATIENCE):
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(found[1]) if (found := _CONTENT_LENGTH.search(head)) else 0)
                if head[9:10] == b"5":
                    return
                await asyncio.sleep(rng.uniform(0.01, 0.2))
            await asyncio.sleep(rng.uniform(0, 3))


async def _arrive(
    sources: list[str], server: tuple[str, int], rate: float, ramp: float, seed: int, over: threading.Event
) -> None:
    rng, clock = random.Random(seed), asyncio.get_running_loop().time
    began = due = clock()
    async with asyncio.TaskGroup() as visits:
        for source in sources:
            due += rng.expovariate(rate * min(1.0, 0.1 + (due - began) / ramp))
            await asyncio.sleep(due - clock())
            if over.is_set():
                return
            visits.create_task(_visit(source, server, random.Random(rng.random())))


@contextmanager
def visitors(
    client: Host, version: int, port: int, *, part: int, rate: float, ramp: float, seed: int
) -> Iterator[None]:
    """During the block, new visitors arrive from a part of CROWD, reaching `rate` a second after `ramp` seconds."""
    sources = crowd_addresses(version, part, min(_MOST_VISITORS, round(rate * 300)), random.Random(seed))
    over = threading.Event()

    def browse() -> None:
        with client.entered():
            asyncio.run(_arrive(sources, (SERVER[version], port), rate, ramp, seed, over))

    with ThreadPoolExecutor(1) as pool:
        browsing = pool.submit(browse)
        try:
            yield
        finally:
            over.set()
        browsing.result()
