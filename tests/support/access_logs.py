"""Made-up visits and floods, and the access logs that servers would write of them."""

import random
import string
from datetime import UTC, datetime
from typing import NamedTuple

START = 1_790_000_000
FLOOD_START = START + 120
AGENTS = [f"Mozilla/5.0 (X11; Linux x86_64; rv:{version}.0) Firefox/{version}.0" for version in range(120, 132)]
PAGES, ASSETS = ["/", "/shop", "/cart", "/search", "/help"], ["/app.css", "/app.js", "/logo.png", "/hero.jpg"]
PROXY = "10.0.0.9"


class Hit(NamedTuple):
    time: float
    client: str
    target: str
    status: int = 200
    agent: str = AGENTS[0]
    referrer: str = "-"
    method: str = "GET"
    seconds: float = 0.02
    forwarded: str = "-"
    host: str = "shop.example"

    @property
    def moment(self):
        return datetime.fromtimestamp(int(self.time), UTC)


def combined(hit):
    return (
        f'{hit.client} - - [{hit.moment:%d/%b/%Y:%H:%M:%S} +0000] "{hit.method} {hit.target} HTTP/1.1" {hit.status} 612'
        f' "{hit.referrer}" "{hit.agent}" "{hit.forwarded}" {hit.seconds:.3f}\n'
    )


def with_host(hit):
    return f"{hit.host}:443 {combined(hit)}"


def visits(start=START, seconds=150, rate=0.5, network="192.0", seed=0, **fields):
    """Each visitor loads a page and its assets."""
    chance, hits = random.Random(seed), []
    for number in range(int(seconds * rate)):
        time, client = start + number / rate, f"{network}.{2 + number // 250 % 250}.{1 + number % 250}"
        page = Hit(time, client, chance.choice(PAGES), agent=chance.choice(AGENTS))._replace(**fields)
        assets = (page._replace(target=asset, referrer=f"https://shop.example{page.target}") for asset in ASSETS)
        hits += [page, *assets]
    return hits


def flood(target="/search?q={}", rate=200, seconds=12, bots=60, start=FLOOD_START, **fields):
    """`{}` in the target stands for a random word."""
    chance, hits = random.Random(1), []
    for number in range(rate * seconds):
        bot, word = chance.randrange(bots), "".join(chance.choices(string.ascii_lowercase, k=7))
        client = f"198.18.{bot // 250}.{1 + bot % 250}"
        hit = Hit(start + number / rate, client, target.replace("{}", word), agent=AGENTS[bot % 3])
        hits.append(hit._replace(**fields))
    return hits


def through_proxy(hits):
    return [hit._replace(client=PROXY, forwarded=hit.client) for hit in hits]


def during_the_flood(hits, **fields):
    return [hit._replace(**fields) if hit.time >= FLOOD_START else hit for hit in hits]


def write_log(path, hits, line=combined):
    path.write_text("".join(map(line, sorted(hits, key=lambda hit: hit.time))))
    return path
