"""What a URL asks for."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from ipaddress import IPv4Network, IPv6Network
from typing import TypeVar
from urllib.parse import unquote, urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from starlette.exceptions import HTTPException
from starlette.requests import Request

from floodline_collector.model.incident import Incident
from floodline_collector.model.search import Search, parse_kind, parse_level, parse_target, parse_vector
from floodline_collector.model.service import typed_network
from floodline_collector.status.services import service_names
from floodline_collector.web.site import Site, site_of
from floodline_common.times import DAY, HOUR, format_time, parse_duration, parse_time

MAX_LISTED = 10_000
SHORTEST_RANGE = 1.0
LONGEST_RANGE = 10 * 365 * DAY
_YEAR_2200 = 7_258_118_400

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    start: float
    end: float
    # It ends at the present, and moves with it.
    live: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def parameters(self) -> dict[str, str]:
        if self.live:
            return {"last": f"{self.seconds:.0f}s"}
        return {"from": format_time(self.start), "to": format_time(self.end)}

    def query(self, service: str) -> str:
        return urlencode({"service": service, **self.parameters()}, safe=":")

    def zoomed(self, factor: float) -> "Range":
        seconds = min(max(round(self.seconds * factor), SHORTEST_RANGE), LONGEST_RANGE)
        end = self.end if self.live else round((self.start + self.end + seconds) / 2)
        return Range(max(0, end - seconds), end, self.live)

    def moved(self, share: float) -> "Range":
        start = max(0, round(self.start + max(1, abs(share) * self.seconds) * (1 if share > 0 else -1)))
        return Range(start, start + self.seconds)

    def later(self, now: float) -> "Range":
        """One that reaches the present follows it."""
        moved = self.moved(0.5)
        return Range(now - self.seconds, now, live=True) if moved.end >= now else moved


def parameter(request: Request, name: str, parse: Callable[[str], T], default: T) -> T:
    text = request.query_params.get(name, "")
    try:
        return parse(text) if text else default
    except ValueError as error:
        raise HTTPException(400, f"{name}: {error}") from None


def count_parameter(request: Request, name: str, default: int, least: int = 1, most: int = MAX_LISTED) -> int:
    return min(max(parameter(request, name, _whole_number, default), least), most)


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,30}", text.strip()):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def network_parameter(request: Request, name: str) -> IPv4Network | IPv6Network | None:
    return parameter(request, name, typed_network, None)


def time_parameter(request: Request, name: str, default: float) -> float:
    moment = parameter(request, name, lambda text: parse_time(text, time.time(), zone_of(request)), default)
    return min(max(moment, 0), _YEAR_2200)


def default_range(site: Site, service: str) -> Range:
    now = time.time()
    start, end = site.store.timeline.default_range([service], now)
    return Range(start, end, live=end == now)


def range_of(request: Request, service: str) -> Range:
    """The time that is asked for.

    - last: A length of time up to now, such as 1h.
    - from: The start, in place of `last`.
    - to: The end. Unset, it is now.
    """
    now = time.time()
    if not any(request.query_params.get(name) for name in ("last", "from", "to")):
        return default_range(site_of(request), service)
    end = time_parameter(request, "to", now)
    start = time_parameter(request, "from", end - parameter(request, "last", parse_duration, float(HOUR)))
    if not SHORTEST_RANGE <= round(end - start, 3) <= LONGEST_RANGE:
        raise HTTPException(400, "A range runs forward, for a second to ten years.")
    return Range(start, end, live=not (request.query_params.get("from") or request.query_params.get("to")))


def search_of(request: Request) -> Search:
    """The incidents that are asked for.

    - from: Only those that lasted until this time or later.
    - to: Only those that began by this time.
    - service: Only this service's.
    - address: On this address, prefix or host name.
    - vector: With this vector, such as syn-flood.
    - level: This or worse: low, medium, high or critical.
    - kind: One of attack, overload and outage.
    - state: `open`, for those that have not ended.
    """
    if (state := request.query_params.get("state") or None) not in (None, "open"):
        raise HTTPException(400, "state: only `open` can be asked for")
    start, end = time_parameter(request, "from", 0), time_parameter(request, "to", math.inf)
    if start > end:
        raise HTTPException(400, "from: it is after `to`")
    return Search(
        start,
        end,
        service_of(request) if request.query_params.get("service") else None,
        parameter(request, "address", parse_target, None),
        parameter(request, "vector", parse_vector, None),
        parameter(request, "level", parse_level, None),
        parameter(request, "kind", parse_kind, None),
        only_open=state is not None,
    )


def zone_of(request: Request) -> tzinfo:
    """The zone of the times that are shown, and of those that are typed without one. The page's script sets it."""
    if request.cookies.get("floodline-clock") != "utc":
        with suppress(ValueError, OSError, ZoneInfoNotFoundError):
            return ZoneInfo(unquote(request.cookies.get("floodline-zone", "UTC")))
    return UTC


def service_of(request: Request) -> str:
    site = site_of(request)
    names = service_names(site.settings, site.store)
    name: str = request.path_params.get("service") or request.query_params.get("service") or names[0]
    if name not in names:
        raise HTTPException(404, f"There is no service {name}.")
    return name


def incident_of(request: Request) -> Incident:
    if (incident := site_of(request).store.incidents.resolve(request.path_params["id"])) is None:
        raise HTTPException(404, f"There is no incident {request.path_params['id']}.")
    return incident
