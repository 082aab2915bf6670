"""Settings as an admin may see them, and paste them into a bug report. A key with `repr=False` is a secret."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import click

from floodline_common.commands import print_json
from floodline_common.settings import Section

MASK = "***"
# In any other URL, who signs in and the query are where a secret would be.
_SIGN_IN, _QUERY = re.compile(r"(?<=://).*(?=@)"), re.compile(r"(://[^?]*\?).+")


def print_settings(settings: Section, as_json: bool) -> None:
    if as_json:
        print_json({"settings": _shown(settings)})
    else:
        click.echo("\n".join(_toml(_shown(settings))))


def _shown(value: Any, secret: bool = False) -> Any:
    if isinstance(value, Section):
        return {key.name: _shown(getattr(value, key.name), secret or not key.repr) for key in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _shown(item, secret) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_shown(item, secret) for item in value]
    if value is None:
        return None
    if secret:
        return MASK
    if isinstance(value, bool | int | float):
        return value
    return _QUERY.sub(rf"\1{MASK}", _SIGN_IN.sub(MASK, str(value)))


def _toml(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    later: list[str] = []
    for name, value in table.items():
        key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _literal(name)
        if isinstance(value, dict):
            later += ["", f"[{prefix}{key}]", *_toml(value, f"{prefix}{key}.")]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for entry in value:
                later += ["", f"[[{prefix}{key}]]", *_toml(entry, f"{prefix}{key}.")]
        else:
            yield f"# {key} is not set" if value is None else f"{key} = {_literal(value)}"
    yield from later


def _literal(value: object) -> str:
    """TOML takes JSON's numbers, lists and strings, but not its pairs of surrogates."""
    return json.dumps(value, ensure_ascii=False)
