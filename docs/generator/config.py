"""Config keys: the type, range and default from each key's declaration, and the meaning from the comment above it."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, fields
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from floodline_common.settings import Duration, Limit, Section
from floodline_common.times import DAY, HOUR, MINUTE

from .markdown import as_code, document, one_line, table

_COMMENTED_KEY = re.compile(r"((?:^    # .*\n)+)    (\w+): ", re.MULTILINE)
_WORDS = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Path: "path",
    IPv4Address: "address",
    IPv4Network: "network",
}
_PARSE_DURATION = get_args(Duration)[1]


def page(role: str, settings: type[Section]) -> str:
    return document(
        f"The {role}'s config",
        f"The file is `/etc/floodline/{role}.toml`, unless `--config` names another. It may be empty, and an unknown"
        ' key is an error. A duration is a number of seconds, or text such as `"15m"` or `"7d"`. A network is text such'
        ' as `"203.0.113.0/24"`, or one address.',
        *_tables(settings, ""),
    )


def _tables(section: type[Section], prefix: str) -> Iterator[str]:
    comments, rows, inner = _comments(section), [], []
    for key in fields(section):
        if found := next((part for part in _parts(key.type) if _is_section(part)), None):
            inner.append((key, found))
        elif key.name in comments or _docstring(section):
            rows.append([f"`{key.name}`", comments.get(key.name, ""), _takes(key.type), _default(key)])
        else:
            raise SystemExit(f"{section.__name__}.{key.name} needs a comment above it that says what it means")
    yield table(["Key", "Meaning", "Takes", "Default"], rows)
    for key, found in inner:
        repeats = any(get_origin(part) is tuple for part in _parts(key.type))
        yield f"## `[[{prefix}{key.name}]]`" if repeats else f"## `[{prefix}{key.name}]`"
        when = "It may be repeated." if repeats else "It is off until its table is there." if not key.default else ""
        yield one_line(f"{_docstring(found)} {when}")
        yield from _tables(found, f"{prefix}{key.name}.")


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _docstring(section: type[Section]) -> str:
    """A dataclass without one is given its signature."""
    text = section.__doc__ or ""
    return "" if text.startswith(f"{section.__name__}(") else text


def _comments(section: type[Section]) -> dict[str, str]:
    sources = "".join(inspect.getsource(kind) for kind in reversed(section.__mro__) if _is_section(kind))
    return {key: one_line(lines.replace("    # ", "")) for lines, key in _COMMENTED_KEY.findall(sources)}


def _parts(kind: Any) -> Iterator[Any]:
    yield kind
    for inner in get_args(kind):
        yield from _parts(inner)


def _takes(kind: Any) -> str:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        limits = {step.name: step.value for step in inner if isinstance(step, Limit)}
        if _PARSE_DURATION not in inner:
            return ", ".join([_takes(inner[0]), *_range(limits, "{:.12g}".format)])
        # Any duration is at least 0.
        return ", ".join(["duration", *(words for words in _range(limits, _duration) if words != "from 0s")])
    if origin is Literal:
        return "one of " + as_code(inner)
    if origin is tuple:
        return f"list: {_takes(inner[0])}"
    if origin is dict:
        return f"table: {_takes(inner[0])} = {_takes(inner[1])}"
    return _takes(inner[0]) if inner else _WORDS[kind]


def _range(limits: Mapping[Any, float], shown: Callable[[float], str]) -> Iterator[str]:
    if "gt" in limits:
        yield f"above {shown(limits['gt'])}"
    elif "ge" in limits:
        yield f"from {shown(limits['ge'])}"
    if "le" in limits:
        yield f"up to {shown(limits['le'])}"
    if "max_length" in limits:
        yield f"at most {limits['max_length']:,} long"


def _duration(seconds: float) -> str:
    units = (("d", DAY), ("h", HOUR), ("m", MINUTE))
    unit, size = next(((unit, size) for unit, size in units if seconds and seconds % size == 0), ("s", 1))
    return f"{seconds / size:g}{unit}"


def _default(key: Field[Any]) -> str:
    """One that a function makes is empty, or depends on the machine, and then the key's comment gives it."""
    if key.default is MISSING:
        return "must be given" if key.default_factory is MISSING else ""
    if key.default in (None, (), ""):
        return ""
    value = _duration(key.default) if _PARSE_DURATION in _parts(key.type) else key.default
    return f"`{json.dumps(value, default=str)}`"
