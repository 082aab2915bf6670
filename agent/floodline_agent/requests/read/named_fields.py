"""Formats that name their fields: JSON, logfmt, and W3C logs with a `#Fields` header."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import NODEFAULT, Raw, Struct, defstruct, json
from msgspec import field as struct_field

from floodline_agent.requests.columns import ABSENT
from floodline_agent.requests.read.layout import Layout, Pattern, Request, Row

Path = tuple[str, ...]

# Each field's usual names, the best first, in lower case and without punctuation. They are those of nginx's variables,
# Caddy, Traefik, Envoy, Cloudflare, Google's and Elastic's schemas, and the W3C.
_NAMES = {
    "stamp": "ts time timestamp timeiso8601 timelocal starttime startutc edgestarttimestamp datetime startedat msec t",
    "date": "date",
    "client": "remoteaddr remoteip clientip clienthost clientaddr cip sourceip remoteaddress downstreamremoteaddress"
    " realipremoteaddr clientaddress remotehost remote client srcip ip addr fwd",
    "forwarded": "httpxforwardedfor xforwardedfor csxforwardedfor requestxforwardedfor forwardedfor xff"
    " httpcfconnectingip cfconnectingip httpxrealip xrealip",
    "host": "xhostheader clientrequesthost requesthost httphost vhost authority host cshost urldomain servername",
    "method": "requestmethod clientrequestmethod method csmethod httpmethod httprequestmethod verb",
    "target": "requesturi clientrequesturi urloriginal requesturl requestpath uri url path csuristem urlpath httppath"
    " clientrequestpath csuri",
    "request": "request requestline httprequest",
    "query": "args querystring csuriquery urlquery query",
    "status": "status edgeresponsestatus downstreamstatus responsecode statuscode scstatus httpstatus responsestatus"
    " httpstatuscode httpresponsestatuscode responsestatuscode response code",
    "size": "bodybytessent edgeresponsebytes downstreamcontentsize bytessent scbytes responsesize size bytes",
    "referrer": "httpreferer httpreferrer clientrequestreferer requestreferer csreferer csreferrer referer referrer",
    "agent": "httpuseragent clientrequestuseragent requestuseragent csuseragent useragentoriginal useragent agent ua",
    "seconds": "requesttime",
    "milliseconds": "durationms requesttimems responsetimems latencyms edgetimetofirstbytems responsetime",
    "microseconds": "durationus requesttimeus",
    "nanoseconds": "durationns eventduration",
    "duration": "duration timetaken latency elapsed service",
}
_MEANINGS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
# A line has these only if its request had.
_HEADERS = {"referrer": "Referer", "agent": "User-Agent", "forwarded": "X-Forwarded-For"}
_MOST_KEYS, _LONGEST_KEY, _DEEPEST = 200, 64, 3
_PAIR = re.compile(r'(?<!\S)([\w.@-]++)=(?:"((?:[^"\\]++|\\.)*+)"|(\S*+))')
_W3C_VALUES = {
    "date": r"\d{4}-\d\d-\d\d",
    "stamp": r"\d\d:\d\d:\d\d(?:\.\d+)?",
    "status": r"\d{1,3}|-",
    "method": r"[A-Z_-]++",
}


def field_named(name: str) -> tuple[str, int] | None:
    """The field that goes by this name, and how far down its names this one is."""
    return _MEANINGS.get(re.sub(r"[^a-z0-9]", "", name.lower()))


class _Keyed(Layout):
    """Lines with just these keys. Only the values at `paths` are decoded."""

    def __init__(self, keys: frozenset[str], paths: Mapping[str, Path], is_json: bool) -> None:
        # CloudFront's JSON has the fields of its W3C log.
        super().__init__(list(paths), is_w3c="date" in paths)
        wanted = [*paths.values(), ("logger",)] if "logger" in keys else list(paths.values())
        self._decode = json.Decoder(_struct(wanted, keys)).decode
        self._values = attrgetter(*(".".join(map(_attribute, path)) for path in wanted))
        self._is_json, self._has_logger = is_json, "logger" in keys

    def rows(self, lines: Sequence[str]) -> list[Row | None]:
        return list(map(self.row, lines if self._is_json else map(_pairs, lines)))

    def row(self, line: str | Mapping[str, Any]) -> Row | None:
        """Of a line of JSON, or of fields that are already parsed."""
        try:
            values = self._values(self._decode(line if isinstance(line, str) else json.encode(line)))
        except (ValueError, RecursionError):
            return None
        texts = [(value if type(value) is str else _as_text(value)) or ABSENT for value in values]
        # Caddy's error log has the request too, and words that are worth classifying.
        return None if self._has_logger and "error" in texts.pop() else tuple(texts)


def _struct(paths: Sequence[Path], keys: Set[str] = frozenset()) -> type[Struct]:
    """If `keys` are given, an object must have those and no others."""
    firsts = sorted({path[0] for path in paths})
    fields: list[Any] = [(_attribute(key), Raw, struct_field(name=key)) for key in keys - set(firsts)]
    for key in firsts:
        deeper = [path[1:] for path in paths if path[0] == key and path[1:]]
        kind: Any = _struct(deeper) if deeper else Any
        default = NODEFAULT if keys else kind() if deeper else None
        fields.append((_attribute(key), kind, struct_field(name=key, default=default)))
    return defstruct("Fields", fields, kw_only=True, frozen=True, forbid_unknown_fields=bool(keys))


def _attribute(key: str) -> str:
    return f"key_{key.encode().hex()}"


def read_named(line: str) -> Request | None:
    """A line of JSON or logfmt that has a request and its status."""
    is_json = line[:1] == "{"
    fields = json_object(line) if is_json else _pairs(line)
    return request_in(fields, is_json) if fields else None


def request_in(fields: Mapping[str, Any], is_json: bool = True) -> Request | None:
    if len(fields) > _MOST_KEYS or max(map(len, fields), default=0) > _LONGEST_KEY:
        return None
    layout = _layout(frozenset(fields), tuple(path for path in _leaves(fields, ()) if _meaning(path)), is_json)
    row = layout and layout.row(fields)
    return Request(layout, row) if layout and row and row[0].isdecimal() and len(row[0]) <= 3 else None


@lru_cache(64)
def _layout(keys: frozenset[str], leaves: tuple[Path, ...], is_json: bool) -> _Keyed | None:
    best: dict[str, tuple[int, Path]] = {}
    for path in leaves:
        field, rank = _meaning(path) or ("", 0)
        best[field] = min((rank, path), best.get(field, (rank, path)))
    paths = {field: best[field][1] for field in sorted(best, key=lambda field: field != "status")}
    asks = paths.keys() & {"method", "target", "request"}
    # Programs log a status and a path for much besides requests.
    if "status" not in paths:
        return None
    is_plainly_one = len(asks) > 1 or "request" in asks
    if not (is_plainly_one or (asks and is_json and paths["status"][-1].lower() not in ("code", "response"))):
        return None
    if (agent := paths.get("agent", ()))[-2:-1] == ("headers",):
        for field, header in _HEADERS.items():
            paths.setdefault(field, (*agent[:-1], header.lower() if agent[-1].islower() else header))
    if "x-edge-location" not in keys and (date := paths.pop("date", None)):
        paths.setdefault("stamp", date)
    if "client" not in paths and "forwarded" in paths:
        paths["client"] = paths.pop("forwarded")
    if (
        len(paths.get("request", ())) == 1
        and paths.get("target", ("",))[-1] in ("uri", "path")
        and "query" not in paths
    ):
        del paths["target"]  # nginx's $uri has lost its query.
    if paths.get("duration") == ("Duration",):  # Traefik
        paths["nanoseconds"] = paths.pop("duration")
    try:
        return _Keyed(keys, paths, is_json)
    except ValueError:  # A key has a quote or a control character in it.
        return None


def _leaves(fields: Mapping[str, Any], above: Path) -> Iterator[Path]:
    for key, value in fields.items():
        if not isinstance(value, dict):
            yield (*above, key[:_LONGEST_KEY])
        elif len(above) < _DEEPEST and len(value) <= _MOST_KEYS:
            yield from _leaves(value, (*above, key[:_LONGEST_KEY]))


@lru_cache(1024)
def _meaning(path: Path) -> tuple[str, int] | None:
    if any("headers" in key.lower() for key in path[:-1]):
        # A client names its headers as it likes, and must not pass one off as the status or its own address.
        known = {header.lower(): field for field, header in _HEADERS.items()}
        return (known[path[-1].lower()], 100) if path[-1].lower() in known and "resp" not in path[-2] else None
    if whole := field_named("".join(path)):
        return whole
    last = field_named(path[-1])
    return last and (last[0], last[1] + 100 * len(path))


def _as_text(value: object) -> str:
    if type(value) is list:
        return ", ".join([item for item in value if type(item) is str])
    if type(value) is float and value >= 100 and value.is_integer():  # A status or a time that has been through pandas.
        return str(int(value))
    return "" if value is None or type(value) is dict else str(value)


def json_object(line: str) -> dict[str, Any] | None:
    try:
        fields = json.decode(line)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def _pairs(line: str) -> dict[str, str]:
    # The first of a name counts, since a client's text may follow.
    return {key: quoted or bare for key, quoted, bare in reversed(_PAIR.findall(line))}


@lru_cache(16)
def w3c_layout(header: str) -> Layout | None:
    """From what follows `#Fields:`. None if those are not the fields of requests."""
    names = header.split()[:_MOST_KEYS]
    best: dict[str, tuple[int, int]] = {}
    for place, name in enumerate(names):
        if meaning := field_named(name):
            best[meaning[0]] = min((meaning[1], place), best.get(meaning[0], (meaning[1], place)))
    if not best.keys() >= {"date", "stamp", "status", "target"}:
        return None
    fields = {place: field for field, (_, place) in best.items()}
    value = r"[^\t\r\n]*+" if "x-edge-location" in names else r'"[^"]*+"|\S++'
    parts = (
        f"(?P<{fields[place]}>{_W3C_VALUES.get(fields[place], value)})" if place in fields else f"(?:{value})"
        for place in range(max(fields) + 1)
    )
    return Pattern(r"[ \t]".join(parts) + r"(?!\S)", is_w3c=True)
