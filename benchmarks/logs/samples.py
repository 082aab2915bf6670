"""Logs of any length. They repeat real ones from ../shared/data where that exists, and are otherwise simulated."""

import gzip
import json
import random
import re
import string
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.resources import files
from itertools import count, cycle
from pathlib import Path
from typing import NamedTuple

from floodline_common.times import DAY

DATA = Path(__file__).parents[3] / "shared" / "data"
SOURCE = "real" if DATA.is_dir() else "simulated"

_START = 1_790_000_000
_CLF = "%d/%b/%Y:%H:%M:%S %z"
# GoAccess refuses a line with no client.
_REQUEST = re.compile(r'([\w.:]+) (?:- \S+ )?\[(.*?)\] "([A-Z]+ \S+ \S+)" (\d+) (\d+) "(.*?)" "(.*?)"')
_MESSAGE = re.compile(r"\w{3} +\d+ [\d:]{8} \S+ (.*)")


class Hit(NamedTuple):
    client: str
    time: int
    request: str
    status: str
    size: str
    referrer: str
    agent: str


def hits(name: str) -> Iterator[Hit]:
    """A site's day, and then the same again on each next day."""
    day = _real_day(name) if DATA.is_dir() else _simulated_day()
    return (Hit(hit.client, hit.time + days * DAY, *hit[2:]) for days in count() for hit in day)


@cache
def _real_day(name: str) -> list[Hit]:
    time_of = lru_cache(16)(lambda stamp: int(datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").timestamp()))
    with gzip.open(DATA / "access" / f"{name}.log.gz", "rt") as file:
        rows = (found.groups() for found in map(_REQUEST.match, file) if found)
        return [Hit(client, time_of(stamp), *rest) for client, stamp, *rest in rows]


@cache
def _simulated_day() -> list[Hit]:
    """Each visitor loads a page and its assets."""
    chance, day = random.Random(0), list[Hit]()
    for second in sorted(chance.choices(range(DAY), k=40_000)):
        client, page = f"198.18.{chance.randrange(250)}.{chance.randrange(250)}", f"/story/{chance.randrange(900)}"
        agent = f"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/{chance.randrange(120, 140)}.0.0.0"
        for path in (page, "/app.css", "/app.js", "/logo.png", f"{page}.jpg"):
            referrer = "-" if path == page else f"https://shop.example{page}"
            day.append(Hit(client, _START + second, f"GET {path} HTTP/1.1", "200", "6120", referrer, agent))
    return day


@lru_cache(16)
def _stamp(time: int, spelling: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(spelling)


def combined(hit: Hit) -> str:
    client, time, request, status, size, referrer, agent = hit
    return f'{client} - - [{_stamp(time, _CLF)}] "{request}" {status} {size} "{referrer}" "{agent}"\n'


def as_json(hit: Hit) -> str:
    names = "remote_addr", "time_local", "request", "status", "body_bytes_sent", "http_referer", "http_user_agent"
    return json.dumps(dict(zip(names, (hit.client, _stamp(hit.time, _CLF), *hit[2:]), strict=True))) + "\n"


def syslog() -> Iterator[str]:
    """One host's messages at 12 a second, over and over, with other numbers each time."""
    if DATA.is_dir():
        text = (DATA / "logs" / "ordinary" / "hotsos" / "rabbitmq_syslog.log").read_text(errors="replace")
        messages = _MESSAGE.findall(text)
    else:
        text = (files("floodline_training.logs") / "catalogue" / "ordinary_systems.txt").read_text()
        messages = [line for line in text.splitlines() if line and not line.startswith("#")]
    parts = [re.split(r"(\d{3,})", message) for message in messages]
    for number, (*pieces,) in enumerate(cycle(parts)):
        pieces[1::2] = [str(int(digits) + number // len(parts)).zfill(len(digits)) for digits in pieces[1::2]]
        yield f"{_stamp(_START + number // 12, '%b %e %H:%M:%S')} web1 {''.join(pieces)}\n"


def hostile() -> Iterator[str]:
    """Simulated: requests that are like no other, some of 20 kB, and between them messages with no time."""
    chance = random.Random(0)
    for number in count():
        word, client = "".join(chance.choices(string.ascii_lowercase, k=12)), f"2001:db8::{number % 65536:x}"
        hit = Hit(client, _START + number // 100, f"GET /{word}?{word}=1 HTTP/1.1", "404", "0", word, word)
        yield combined(hit._replace(agent=word * 1700) if number % 100 == 0 else hit)
        yield f"worker {number} has nothing to do\n"
