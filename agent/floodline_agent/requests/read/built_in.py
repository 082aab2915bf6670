"""The formats that are read with no setting."""

import re
from functools import cache

from floodline_agent.requests.read.layout import Layout, Pattern, Request, read_as
from floodline_agent.requests.read.named_fields import read_named, w3c_layout

_ADDRESS = r"(?:\d++\.\d++\.\d++\.\d++|(?=[\da-fA-F:]*::|(?:\w+:){7})[\w:.]++)"
# A line must begin as an access log's does, or a client could forge a failed request inside some other message.
_CLIENT = rf"(?P<client>[\w-]++(?:\.[\w-]++)++(?::\d+)?|\[?{_ADDRESS}(?:\]:\d+)?|localhost|unix:|-)"
_STAMP = r"(?P<stamp>\d[^\]]{15,40}+)\] "
_STATUS = r"(?P<status>\d{3}|0|-1?)"
_REQUEST_LINE = r'(?:(?P<method>[A-Z]{3,16}+) (?P<target>[^ "]*+))?[^"]*+'
_REFERRER, _AGENT = r'"(?P<referrer>[^"]*+)"', r'"(?P<agent>[^"]*+)"'
# Servers add fields of their own to the combined format. A quoted one may be a client's, and is passed over whole.
_FIELDS = r'(?: (?:[^ "]*+"[^"]*+"|[^ "]++)){0,16}?'
_FORWARDED = rf'(?:(?={_FIELDS} (?:\w+=)?"(?P<forwarded>(?:[^",]*+, ?+)*+{_ADDRESS})"))?'
_DURATION = rf'(?:{_FIELDS} (?:(?:rt|request_time)[=:]"?)?(?P<duration>\d++(?:\.\d{{3}}|ms))(?![^\s"]))?'

# Common and combined, with or without a virtual host, as nginx, Apache and Traefik write them.
_COMBINED = (
    rf'(?:(?P<host>[^ "]++)(?<!,) (?![-\[])(?={_ADDRESS}[ ,]|localhost |unix: ))?(?:[\w.:]++, ){{0,16}}+{_CLIENT} '
    rf'(?:[^"\[]*+\[){{1,8}}?{_STAMP}[^"\[]{{0,80}}+"{_REQUEST_LINE}" {_STATUS}(?!\S)'
    rf"(?: (?P<size>\d++|-)(?: {_REFERRER} {_AGENT})?(?:(?= ){_FORWARDED}{_DURATION})?)?"
)
_HAPROXY = (
    rf"{_CLIENT} \[{_STAMP}\S++ \S++ (?:[-+]?\d++/){{4}}\+?(?P<milliseconds>\d++) {_STATUS}(?!\S)"
    rf'(?: \+?(?P<size>\d++)[^"]*+"{_REQUEST_LINE})?'
)
# Istio puts three more fields before the sizes.
_ENVOY = (
    rf'\[{_STAMP}"{_REQUEST_LINE}" {_STATUS}(?!\S)(?: \S++(?: \S++ \S++ "[^"]*+")? \d++ (?P<size>\d++)'
    rf' (?P<milliseconds>\d++) \S++ "(?:[^",]*+, ?+)*+(?P<client>[^"]*+)" {_AGENT} "[^"]*+" "(?P<host>[^"]*+)")?'
)
_UWSGI = (
    r"\[pid: \d++\|app: [^\]]++\] (?P<client>\S*+) [^\[]*+\[(?P<stamp>[^\]]++)\] (?P<method>\S++) (?P<target>\S++)"
    r" => generated (?P<size>\d++) bytes in"
    r" (?:(?P<milliseconds>\d++) msecs|(?P<microseconds>\d++) micros)"
    r"[^(]*+\(HTTP/[\d.]++ (?P<status>\d{3})\)"
)
# A proxy host's log has the cache's and the back end's status first.
_NGINX_PROXY_MANAGER = (
    rf'\[{_STAMP}(?:[^ "]++ ){{0,12}}?(?P<status>\d{{3}}) - (?P<method>\S*+) https? (?P<host>\S*+) "(?P<target>[^"]*+)"'
    rf' \[Client (?P<client>[^\]]++)\] \[Length (?P<size>\d++)\][^"]*+{_AGENT} {_REFERRER}'
)
# The classic load balancer's lines lack the first field.
_AWS_LOAD_BALANCER = (
    r"(?:(?:https?|h2|grpcs|wss?) )?(?P<stamp>\d{4}-\S{15,30}Z) \S++ (?P<client>\S+):\d++ \S++ [-\d.]++"
    r' (?P<seconds>[-\d.]++) [-\d.]++ (?P<status>\d{3}|-) \S++ \d++ (?P<size>\d++) "(?P<method>\S++)'
    rf' (?:\w++://(?P<host>[^/ "]*+))?(?P<target>[^ "]*+)[^"]*+" {_AGENT}'
)
# For an excerpt that has lost its header.
_IIS_FIELDS = (
    "date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) cs(Referer) sc-status"
    " sc-substatus sc-win32-status time-taken"
)
_CLOUDFRONT_FIELDS = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent)"
    " cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header cs-protocol cs-bytes time-taken"
)

# Most lines are no requests, and a glance for a mark spares them the pattern. Each is compiled when first needed.
_BY_MARK = (
    ('" ', _COMBINED),
    ("] [Length ", _NGINX_PROXY_MANAGER),
    (' "', _AWS_LOAD_BALANCER),
    (" [", _HAPROXY),
    (" => generated ", _UWSGI),
    ('] "', _ENVOY),
)
_pattern = cache(Pattern)
_METHODS = ("GET", "POST", "HEAD", "PUT")


def looks_like_a_request(line: str) -> bool:
    """An error log quotes requests too, but no status after them."""
    return (
        any(method in line for method in _METHODS)
        and "request: " not in line
        and bool(_pattern_of_requests().search(line))
    )


@cache
def _pattern_of_requests() -> re.Pattern[str]:
    return re.compile(rf"^(?=.*?\b(?:{'|'.join(_METHODS)})\b)(?=.*?(?<![\w./-])(?<![\d:]:)[2-5]\d\d(?![\w.:/-])).*?/")


def recognise(line: str) -> Request | None:
    """The request in a line of any built-in format, which has no header of syslog's or a container's."""
    if line[:1] == "{" or ("status" in line and "=" in line.partition(" ")[0]):
        return read_named(line)
    for mark, pattern in _BY_MARK:
        if mark in line and (request := read_as(_pattern(pattern), line)):
            return request
    if line[4:5] == "-" and line[19:20] in ("\t", " ") and "/" in line:
        layout: Layout | None = w3c_layout(_CLOUDFRONT_FIELDS if "\t" in line else _IIS_FIELDS)
        return read_as(layout, line) if layout else None
    return None
