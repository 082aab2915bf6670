"""Strict TOML settings, checked by pydantic. Each component declares its own section as a `Section`.

A key's annotation says what it takes. In `Annotated`, a `Before` turns what was typed into that, and a plain function
then checks the value, and returns it or raises ValueError. The comment above a key is its entry in the reference.
"""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, TypeVar, dataclass_transform, get_args, get_origin

import pydantic.dataclasses
from annotated_types import Ge, Gt, Le, MaxLen
from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainValidator, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from floodline_common.errors import FloodlineError
from floodline_common.times import parse_duration

Before = BeforeValidator
above, at_least, at_most, no_more_than = Gt, Ge, Le, MaxLen

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)
# By pydantic's type of error. None repeats the value, which may be a secret.
_WORDS = {
    "missing": "must be given",
    "unexpected_keyword_argument": "unknown key",
    "value_error": "{error}",
    "greater_than": "must be more than {gt:,.12g}",
    "greater_than_equal": "must be at least {ge:,.12g}",
    "less_than_equal": "must be at most {le:,.12g}",
    "too_long": "takes at most {max_length} entries",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list, in square brackets",
    **dict.fromkeys(["int_type", "int_parsing", "int_parsing_size", "int_from_float"], "must be a whole number"),
    **dict.fromkeys(["float_type", "float_parsing", "finite_number"], "must be a number"),
    **dict.fromkeys(["string_type", "path_type"], "must be text in quotes"),
    **dict.fromkeys(["dict_type", "dataclass_type"], "must be a table of keys and values"),
}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Section:
    """A frozen dataclass that converts and checks its values, so that none with a mistake can exist."""

    def __init_subclass__(cls) -> None:
        cls.__annotations__ = {key: _tightened(kind) for key, kind in cls.__annotations__.items()}
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=_CONFIG)

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raises ValueError if the keys, each right on its own, do not go together."""


def _tightened(kind: Any) -> Any:
    """As it stands, pydantic would take 1 for true and true for 1, and pass over a plain function."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        steps = [AfterValidator(step) if callable(step) else step for step in inner[1:]]
        return Annotated[_tightened(inner[0]), *steps]
    if origin in (tuple, dict):
        return origin[*map(_tightened, inner)]
    if NoneType in inner:
        return _tightened(inner[0]) | None
    if kind in (int, float):
        return Annotated[kind, Before(_number)]
    return pydantic.StrictBool if kind is bool else kind


def _number(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if isinstance(value, bool) else value


def _in_words(mistake: ErrorDetails) -> str:
    key = ".".join(str(part) for part in mistake["loc"] if part != "[key]")
    if mistake["type"] == "literal_error":
        words = "must be one of " + ", ".join(re.findall("'(.*?)'", mistake["ctx"]["expected"]))
    else:
        words = _WORDS.get(mistake["type"], "is not valid").format_map(mistake.get("ctx", {}))
    return f"{key}: {words}" if key else words


def _requiring(holds: Callable[[Any], object], otherwise: str) -> Callable[[Any], Any]:
    def check(value: object) -> object:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return check


not_empty = _requiring(len, "must not be empty")


def matching(pattern: str, description: str) -> Callable[[str], str]:
    return _requiring(lambda text: re.fullmatch(pattern, text), f"must be {description}")


Duration = Annotated[
    float, Before(lambda value: parse_duration(value) if isinstance(value, str) else value), at_least(0)
]
Network = Annotated[
    IPv4Network | IPv6Network, PlainValidator(lambda value: ip_network(str(value).strip(), strict=False))
]
IPAddress = Annotated[IPv4Address | IPv6Address, PlainValidator(lambda value: ip_address(str(value).strip()))]
Name = Annotated[str, matching(r"\w[\w .-]{0,63}", "up to 64 letters, digits, spaces, dots and dashes")]

SectionT = TypeVar("SectionT", bound=Section)


def default_state_dir(name: str) -> Path:
    """The folder that systemd gives the unit, or else one of the user's own."""
    user_state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return Path(os.environ.get("STATE_DIRECTORY") or user_state / name)


def checked(model: type[SectionT], values: Mapping[str, object], source: object) -> SectionT:
    """Settings from a file's or a command line's values. Every mistake is reported, by key."""
    try:
        return TypeAdapter(model).validate_python(dict(values))
    except ValidationError as error:
        raise FloodlineError(f"{source}: {'; '.join(map(_in_words, error.errors()))}") from None


def load_settings(model: type[SectionT], path: Path | None) -> SectionT:
    """The settings in a file, or the defaults without one."""
    if path is None:
        return model()
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FloodlineError(f"{path}: not valid TOML: {error}") from None
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    return checked(model, values, path)
