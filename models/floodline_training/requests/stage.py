"""A stretch of a real access log, on which simulated requests are laid."""

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import ABSENT, TEXT_FIELDS, Requests
from floodline_agent.requests.traits import traits_of

T = TypeVar("T")
Times = NDArray[np.float64]

SIMULATED = "simulated"
"""Stands for the size of a simulated request. The size is no feature."""
TOOLS = ("curl/8.5.0", "python-requests/2.31.0", "Go-http-client/1.1", "axios/1.6.0", "ApacheBench/2.3", ABSENT)
APPS = ("Shop/5.1 (iOS 17)", "Shop/5.0 (Android 14)", "okhttp/4.12.0", "Updater/2.3", "Debian APT-HTTP/1.3 (2.6.1)")
CRAWLERS = ("Mozilla/5.0 (compatible; ExampleBot/2.1; +https://search.example/bot)", "ExampleSpider/1.0")
LINKS = ("https://news.example/", "https://t.example/a", "https://social.example/", "android-app://mail", ABSENT)
_SYSTEMS = (
    "Windows NT 10.0; Win64; x64",
    "Macintosh; Intel Mac OS X 10_15_7",
    "X11; Linux x86_64",
    "Linux; Android 14",
)
BROWSERS = tuple(f"Mozilla/5.0 ({system}) Chrome/{version}.0" for version in range(140, 40, -1) for system in _SYSTEMS)


@dataclass
class Log:
    """A real log that holds no flood. Logs of one site are left out of training together."""

    name: str
    site: str
    requests: Requests

    @cached_property
    def is_asset(self) -> NDArray[np.bool_]:
        return traits_of(self.requests, Proxies()).is_asset

    @cached_property
    def pages(self) -> list[str]:
        """The most visited first."""
        return self._served(~self.is_asset)

    @cached_property
    def assets(self) -> list[str]:
        return self._served(self.is_asset) or ["/logo.png"]

    def _served(self, wanted: NDArray[np.bool_]) -> list[str]:
        targets = self.requests[wanted & (self.requests.status == 200)].field("target")
        return [path for path, _ in Counter(one.partition("?")[0] for one in targets if one[:1] == "/").most_common()]


class Stage:
    """Simulated requests begin at `start`, which is a random moment of the log, and go on for `seconds`."""

    def __init__(self, log: Log, chance: np.random.Generator, history: float, seconds: float, speed: float = 1) -> None:
        """`speed` plays the log faster, to stand for a busier site."""
        self.log, self.chance, self.seconds = log, chance, seconds
        times = log.requests.time
        self.start = chance.uniform(min(times[0] + history * speed, times[-1]), times[-1])
        rows = np.arange(*times.searchsorted([self.start - history * speed, self.start + seconds * speed]))
        self.background = log.requests[rows]
        self.background.time = np.floor(self.start + (self.background.time - self.start) / speed)
        self._is_asset = log.is_asset[rows]
        self.history = history

    @property
    def usual_rate(self) -> float:
        return len(self.background) / (self.history + self.seconds)

    def serve_assets_elsewhere(self) -> None:
        self.background, self._is_asset = self.background[~self._is_asset], self._is_asset[~self._is_asset]

    def between(self, low: float, high: float) -> float:
        """Evenly on a log scale."""
        return float(np.exp(self.chance.uniform(np.log(low), np.log(high))))

    def whole(self, low: int, high: int) -> int:
        return int(self.between(low, high + 1))

    def sometimes(self, share: float) -> bool:
        return bool(self.chance.random() < share)

    def one_of(self, options: Sequence[T]) -> T:
        return options[int(self.chance.integers(len(options)))]

    def draw(self, options: Sequence[T], count: int, skew: float = 0) -> list[T]:
        """With a skew, the first options are the likelier."""
        weights = np.arange(1, len(options) + 1) ** -float(skew)
        places = self.chance.choice(len(options), count, p=weights / weights.sum())
        return [options[place] for place in places.tolist()]

    def real(self, count: int) -> Requests:
        """Lines from all over the log."""
        return self.log.requests[self.chance.integers(len(self.log.requests), size=count)]

    def words(
        self, count: int, shortest: int = 6, longest: int = 6, letters: str = string.ascii_lowercase
    ) -> list[str]:
        text = np.frombuffer(letters.encode(), np.uint8)[self.chance.integers(len(letters), size=count * longest)]
        joined, lengths = text.tobytes().decode(), self.chance.integers(shortest, longest + 1, count).tolist()
        return [joined[place * longest :][:length] for place, length in enumerate(lengths)]

    def addresses(self, count: int) -> list[str]:
        """From the range for benchmarks, in which no real log has a client."""
        numbers = self.chance.choice(2**17, count, replace=False).tolist()
        return [f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}" for number in numbers]

    def arrivals(self, rate: float) -> Times:
        return np.sort(
            self.start + self.chance.uniform(0, self.seconds, max(1, self.chance.poisson(rate * self.seconds)))
        )

    def requests(self, times: Times, status: Sequence[int] | int = 200, **fields: Sequence[str] | str) -> Requests:
        text = np.full((len(times), len(TEXT_FIELDS)), "", object)
        for name, values in {"method": "GET", "referrer": ABSENT, "size": SIMULATED, **fields}.items():
            text[:, TEXT_FIELDS.index(name)] = values if isinstance(values, str) else np.array(values, object)
        statuses = np.broadcast_to(np.array(status, np.int16), len(times)).copy()
        requests = Requests(np.floor(times), statuses, np.full(len(times), np.nan, np.float32), text)
        return requests[times < self.start + self.seconds]


def logged_otherwise(requests: Requests, chance: np.random.Generator) -> Requests:
    """As some other server would have logged them: with fewer fields, or from behind a proxy that names no client."""
    text, luck = requests.text.copy(), chance.random()
    if luck < 0.25:
        text[:, TEXT_FIELDS.index("referrer")] = ""
    if luck < 0.07:
        text[:, TEXT_FIELDS.index("agent")] = ""
    if chance.random() < 0.1:
        proxies = np.array([f"10.0.0.{number + 1}" for number in range(chance.integers(1, 4))], object)
        text[:, TEXT_FIELDS.index("client")] = chance.choice(proxies, len(requests))
        text[:, TEXT_FIELDS.index("forwarded")] = ""
    return Requests(requests.time, requests.status, requests.duration, text)
