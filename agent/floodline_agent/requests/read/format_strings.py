"""Reads a log by the format string that its server was given: nginx's `log_format` or Apache's `LogFormat`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from floodline_agent.requests.read.layout import Layout, Pattern
from floodline_agent.requests.read.named_fields import field_named

MAX_LENGTH = 4096

_NGINX_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_APACHE_DIRECTIVE = re.compile(r"%[<>]?!?[\d,]*(?:\{([^}]*)\})?[<>]?(\^t[io]|[a-zA-Z%])")
_NGINX_STATEMENT = re.compile(
    r"(?:log_format\s+\S+\s+(?:escape=\w+\s+)?)?((?:'[^']*'\s*)+);?|log_format\s+\S+\s+(\".*\");?", re.S
)
_APACHE_STATEMENT = re.compile(r'(?i:LogFormat)\s+"(.*)"(?:\s+[\w-]+)?', re.S)

# Apache's directives, by nginx's names for the same.
_APACHE = {
    **{"h": "remote_addr", "a": "remote_addr", "v": "server_name", "V": "host", "m": "request_method", "U": "uri"},
    **{"q": "args", "r": "request", "s": "status", "b": "body_bytes_sent", "B": "body_bytes_sent", "O": "bytes_sent"},
    **{"D": "duration_us", "T": "request_time", "{s}T": "request_time", "{ms}T": "duration_ms", "{us}T": "duration_us"},
    **{"{c}a": "realip_remote_addr", "{sec}t": "msec", "{msec}t": "msec", "{usec}t": "msec"},
}
_STRFTIME = {"b": r"\w{3}", "a": r"\w{3}", "z": r"[+-]\d{4}", "Z": r"\w+", "F": r"[\d-]{10}", "T": r"[\d:]{8}"}
_VALUES = {
    "time_local": r"\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}",
    "time_iso8601": r"\d{4}-\d\d-\d\dT[\d:]{8}(?:Z|[+-]\d\d:\d\d)",
    "msec": r"\d{10,16}(?:\.\d+)?",
    "status": r"\d{3}",
    "is_args": r"\??",
    "scheme": r"https?",
}

# Literal text, or a variable's name with the pattern of its values if that is known.
_Part = str | tuple[str, str | None]


@lru_cache(16)
def layout_of(text: str) -> Layout:
    """Raises a ValueError that says what the format lacks."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a log format has at most {MAX_LENGTH:,} characters")
    text = _unwrapped(text.strip()).replace("\\t", "\t").replace('\\"', '"').removesuffix("\\n")
    parts = [part for part in (_nginx_parts if _NGINX_VARIABLE.search(text) else _apache_parts)(text) if part]
    names = [part[0] for part in parts if isinstance(part, tuple)]
    fields = _fields(names)
    for needed, what in (("stamp", "time ($time_local or %t)"), ("status", "status ($status or %>s)")):
        if needed not in fields.values():
            raise ValueError(f"this log format has no {what}: give the server's own log_format or LogFormat string")
    pattern, may_stretch = "", True
    for part, following in zip(parts, [*parts[1:], ""], strict=True):
        if isinstance(part, str):
            pattern += re.escape(part)
            continue
        name, values = part
        field = fields.pop(name, None)
        if values is None:
            values = _up_to(following, field)
            # One field alone may be of any length: two would let a hostile line take a very long time.
            if field == "agent" and following[:1] == " " and may_stretch:
                values, may_stretch = ".*?", False
        pattern += f"(?P<{field}>{values})" if field else f"(?:{values})"
    return Pattern(pattern + r"\s*$")


def _unwrapped(text: str) -> str:
    """The format alone, where the whole statement was pasted from the server's config."""
    if found := _NGINX_STATEMENT.fullmatch(text):
        return "".join(re.findall(r"'([^']*)'", found[1])) if found[1] else found[2][1:-1]
    return found[1] if (found := _APACHE_STATEMENT.fullmatch(text)) else text


def _nginx_parts(text: str) -> Iterator[_Part]:
    end = 0
    for found in _NGINX_VARIABLE.finditer(text):
        yield text[end : found.start()]
        name, end = found[1] or found[2], found.end()
        yield name, _VALUES.get(name)
    yield text[end:]


def _apache_parts(text: str) -> Iterator[_Part]:
    end = 0
    for found in _APACHE_DIRECTIVE.finditer(text):
        yield text[end : found.start()]
        argument, letter, end = found[1], found[2], found.end()
        name = _APACHE.get(f"{{{argument}}}{letter}" if argument else letter, "")
        if letter == "%":
            yield "%"
        elif letter == "t" and not argument:
            yield from ("[", ("time_local", _VALUES["time_local"]), "]")
        elif letter == "t" and "%" in argument:
            spelling = re.escape(re.sub("^(begin|end):", "", argument))
            yield "time" * bool(re.search("%[ST]", argument)), re.sub("%(.)", _strftime_values, spelling)
        else:
            name = f"http_{argument}" if letter == "i" else name
            yield name, _VALUES.get(name)
    yield text[end:]


def _strftime_values(code: re.Match[str]) -> str:
    return _STRFTIME.get(code[1], r"\d{1,10}")


def _fields(names: list[str]) -> dict[str, str]:
    """The field that each variable fills, where it is the best for one."""
    best: dict[str, tuple[int, str]] = {}
    for name in names:
        if meaning := field_named(name):
            best[meaning[0]] = min((meaning[1], name), best.get(meaning[0], (meaning[1], name)))
    if "request" in best and best.get("target", (0, ""))[1] == "uri":
        del best["target"]  # It has lost its query.
    return {name: field for field, (_, name) in best.items()}


def _up_to(following: _Part, field: str | None) -> str:
    """The values of a variable, which end where what follows it begins."""
    if isinstance(following, tuple):  # As in $host$request_uri and %U%q.
        return r'[^?\s"]*+' if field == "target" else r'[^/\s"]*+'
    if not following:
        return r"[^\r\n]*+"
    if following[0] != " ":
        # An IPv6 address has colons of its own.
        return r"\S*" if following[0] == ":" and field == "client" else f"[^{re.escape(following[0])}]*+"
    # nginx joins the values of several back ends with ", " and " : ".
    return r"\S*+(?: \S++ HTTP/\S++)?" if field == "request" else r"\S*+(?:(?<=,) \S++| : \S++)*+"
