"""The simulated hour's access log."""

import random
import string
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from floodline_collector.demo import script
from floodline_common.times import HOUR

_PAGES = ("/", "/", "/sale", "/basket", "/search?q=kettle", "/search?q=boots", *(f"/item/{n}" for n in range(14)))
_ASSETS = ("/app.css", "/app.js", "/logo.svg", "/photo.jpg")
_BROWSERS = (
    *(f"Mozilla/5.0 (X11; Linux x86_64; rv:{n}.0) Gecko/20100101 Firefox/{n}.0" for n in range(128, 134)),
    *(
        f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/{n}.0 Safari/537.36"
        for n in range(126, 134)
    ),
)
_BOTS, _BOT_REQUESTS_PER_SECOND = 400, 300
# Pages that are opened each second.
_USUAL, _IN_PROMOTION = 1.2, 5


class _Request(NamedTuple):
    client: str
    target: str
    browser: str
    referrer: str = "-"


def write_access_log(path: Path, start: int, chance: random.Random) -> None:
    """In the combined format, with the site before it and the request's time after it."""
    with path.open("w") as file:
        for second in range(HOUR):
            stamp = f"{datetime.fromtimestamp(start + second, UTC):%d/%b/%Y:%H:%M:%S %z}"
            requests = [*_shoppers(second, chance), *_bots(second, chance)]
            chance.shuffle(requests)
            for client, target, browser, referrer in requests:
                seconds = script.latency(second) * chance.uniform(0.6, 1.5)
                request = f'"GET {target} HTTP/2.0" 200 {chance.randrange(900, 40_000)}'
                line = f'{client} - - [{stamp}] {request} "{referrer}" "{browser}"'
                file.write(f"{script.SITE}:443 {line} {seconds:.3f}\n")


def _shoppers(second: int, chance: random.Random) -> Iterator[_Request]:
    """Those whose connections are dropped never reach the log."""
    rate = _IN_PROMOTION if script.PROMOTION.holds(second) else _USUAL
    for _ in range(int(rate * script.share_served(second) + chance.random())):
        client, page = f"198.18.{chance.randrange(200)}.{chance.randrange(1, 255)}", chance.choice(_PAGES)
        yield _Request(client, page, browser := chance.choice(_BROWSERS))
        for asset in chance.sample(_ASSETS, chance.randrange(2, 5)):
            yield _Request(client, asset, browser, f"https://{script.SITE}{page}")


def _bots(second: int, chance: random.Random) -> Iterator[_Request]:
    for _ in range(_BOT_REQUESTS_PER_SECOND if script.HTTP_FLOOD.holds(second) else 0):
        bot, word = chance.randrange(_BOTS), "".join(chance.choices(string.ascii_lowercase, k=9))
        yield _Request(f"198.19.{bot % 97}.{1 + bot // 2}", f"/search?q={word}", _BROWSERS[-1 - bot % 2])
