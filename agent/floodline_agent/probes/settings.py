"""`[[probe]]`, in an agent's or a collector's config."""

import re
from dataclasses import field
from functools import lru_cache
from typing import Annotated, NamedTuple
from urllib.parse import quote, urlsplit, urlunsplit

from floodline_common.settings import Duration, IPAddress, Section, at_least, at_most, no_more_than

MAX_PROBES = 64
_PORTS = {"http": 80, "https": 443, "dns": 53, "tcp": None}
# The host is shown, so a query that lacks its ? must not pass for one.
_HOST = re.compile(r"[\w.-]+|[\da-f.]*:[\da-f.:]+(%[\w.-]+)?", re.ASCII)
_FORMS = "must be http://HOST/PATH, https://HOST/PATH, tcp://HOST:PORT or dns://SERVER/NAME"


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int
    # The path and query to get, or the name to look up.
    asks_for: str
    # Without the path and query, which may hold a secret.
    name: str


@lru_cache(maxsize=MAX_PROBES)
def parse_url(url: str) -> Endpoint:
    # Anywhere, since a password with a / or # in it would pass for a host and a path.
    if "@" in url:
        raise ValueError("must hold no user name or password, as a refusal is an answer too; write any other @ as %40")
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or _PORTS.get(parts.scheme)
        if parts.scheme == "dns":
            asks_for = parts.path.strip("/").removesuffix(".").encode("idna").decode()
        else:
            asks_for = quote(urlunsplit(("", "", parts.path or "/", parts.query, "")), safe="%/?=&:@!$'()*+,;[]")
    except ValueError:
        raise ValueError(_FORMS) from None
    is_whole = parts.scheme in _PORTS and _HOST.fullmatch(host) and asks_for and parts.port != 0
    if not is_whole or not port or not asks_for.isprintable() or " " in asks_for:
        raise ValueError(_FORMS)
    if parts.scheme == "dns" and len(asks_for) > 253:
        raise ValueError("the name is longer than DNS allows")
    shown = f"/{asks_for}" if parts.scheme == "dns" else "" if asks_for == "/" else "/…"
    return Endpoint(parts.scheme, host, port, asks_for, f"{parts.scheme}://{parts.netloc}{shown}")


def _usable(url: str) -> str:
    parse_url(url)
    return url


class ProbeSettings(Section):
    # What to ask: http(s)://HOST/PATH, tcp://HOST:PORT or dns://SERVER/NAME.
    url: Annotated[str, no_more_than(2048), _usable] = field(repr=False)
    # The address that it speaks for, where that is not the one that it reaches.
    target: IPAddress | None = None
    # How often it runs while all is well. By default 5s, and 1s for DNS, whose lost queries show nowhere else.
    every: Annotated[Duration, at_least(1), at_most(300)] | None = None
    # With no answer in this time, it has failed. By default 5s, and 2s for DNS.
    timeout: Annotated[Duration, at_least(0.1), at_most(30)] | None = None
    # Whether an https server's certificate has to be valid.
    verify: bool = True

    @property
    def endpoint(self) -> Endpoint:
        return parse_url(self.url)

    @property
    def calm_period(self) -> float:
        return self.every or (1 if self.endpoint.scheme == "dns" else 5)

    @property
    def patience(self) -> float:
        return self.timeout or (2 if self.endpoint.scheme == "dns" else 5)


Probes = Annotated[tuple[ProbeSettings, ...], no_more_than(MAX_PROBES)]
