"""Clients that ask at a steady pace and note what they met. They share no code with Floodline's own measures."""

import asyncio
import random
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from floodline_training.lab.namespaces import SERVER, Host
from floodline_training.lab.recorded.servers import NAMES, ZONE
from floodline_training.lab.recorded.visitors import BROWSERS, PAGES

TIMEOUT = 3.0
_MOST_REQUESTS = 5000

Ask = Callable[[str, random.Random], Awaitable[bool]]
Result = tuple[float, bool]
"""When a request began, and whether it was served within TIMEOUT."""


async def load_page(source: str, rng: random.Random) -> bool:
    reader, writer = await asyncio.open_connection(SERVER[4], 80, local_addr=(source, 0))
    with closing(writer):
        headers = f"Host: {ZONE}\r\nUser-Agent: {rng.choice(BROWSERS)}\r\nConnection: close"
        writer.write(f"GET {rng.choice(PAGES)} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        return (await reader.read())[9:12] == b"200"


async def look_up(source: str, rng: random.Random) -> bool:
    name = b"".join(bytes([len(label)]) + label.encode() for label in rng.choice(NAMES).split("."))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as channel:
        channel.bind((source, 0))
        channel.connect((SERVER[4], 53))
        channel.send(rng.randbytes(2) + b"\1\0\0\1" + bytes(6) + name + b"\0\0\1\0\1")
        return (await asyncio.get_running_loop().sock_recv(channel, 4096))[3] & 0xF == 0


async def _note(request: Awaitable[bool], results: list[Result]) -> None:
    began = time.time()
    try:
        results.append((began, await asyncio.wait_for(request, TIMEOUT)))
    except OSError:
        results.append((began, False))


@contextmanager
def asking(client: Host, ask: Ask, sources: Sequence[str], rate: float, seed: int) -> Iterator[list[Result]]:
    """During the block, requests start at about `rate` a second, whether or not the last has ended."""
    rng, over = random.Random(seed), threading.Event()
    results: list[Result] = []

    async def keep_asking() -> None:
        async with asyncio.TaskGroup() as requests:
            for _ in range(_MOST_REQUESTS):
                await asyncio.sleep(rng.expovariate(rate))
                if over.is_set():
                    return
                requests.create_task(_note(ask(rng.choice(sources), rng), results))

    def run() -> None:
        with client.entered():
            asyncio.run(keep_asking())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield results
        finally:
            over.set()
        running.result()
