"""Strict TOML settings. Each component declares its own section as a `Section`.

A key's annotation says what it takes. In `Annotated`, a `Before` turns what was typed into that, and a plain function
then checks the value, and returns it or raises ValueError. The comment above a key is its entry in the reference.

pydantic-core does the checking. pydantic would only write the schemas, and cost an agent 8 MB and each start 0.1 s.
"""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

from pydantic_core import CoreConfig, ErrorDetails, SchemaValidator, ValidationError
from pydantic_core import core_schema as schemas

from floodline_common.errors import FloodlineError
from floodline_common.times import parse_duration

_CONFIG = CoreConfig(allow_inf_nan=False, hide_input_in_errors=True)
# By pydantic's type of error. None repeats the value, which may be a secret.
_WORDS = {
    "missing": "must be given",
    "extra_forbidden": "unknown key",
    "value_error": "{error}",
    "greater_than": "must be more than {gt:,.12g}",
    "greater_than_equal": "must be at least {ge:,.12g}",
    "less_than_equal": "must be at most {le:,.12g}",
    "too_long": "takes at most {max_length} entries",
    "bool_type": "must be true or false",
    "string_type": "must be text in quotes",
    "dict_type": "must be a table of keys and values",
    "tuple_type": "must be a list, in square brackets",
    **dict.fromkeys(["int_type", "int_parsing", "int_parsing_size", "int_from_float"], "must be a whole number"),
    **dict.fromkeys(["float_type", "float_parsing", "finite_number"], "must be a number"),
}


@dataclass(frozen=True)
class Before:
    convert: Callable[[Any], object]


@dataclass(frozen=True)
class Limit:
    name: Literal["gt", "ge", "le", "max_length"]
    value: float


above, at_least, at_most = partial(Limit, "gt"), partial(Limit, "ge"), partial(Limit, "le")
no_more_than = partial(Limit, "max_length")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, init=False)
class Section:
    """A frozen dataclass that converts and checks its values, so that none with a mistake can exist."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, init=False)

    def __init__(self, /, **values: object) -> None:
        vars(self).update(_validator(fields(self)).validate_python(values))
        self.check()

    def check(self) -> None:
        """Raises ValueError if the keys, each right on its own, do not go together."""


@cache
def _validator(declared: tuple[Field[Any], ...]) -> SchemaValidator:
    keys = {}
    for key in declared:
        schema = _schema(key.type)
        if key.default is not MISSING:
            schema = schemas.with_default_schema(schema, default=key.default)
        elif key.default_factory is not MISSING:
            schema = schemas.with_default_schema(schema, default_factory=key.default_factory)
        keys[key.name] = schemas.typed_dict_field(schema)
    return SchemaValidator(schemas.typed_dict_schema(keys, extra_behavior="forbid", config=_CONFIG), _CONFIG)


def _schema(kind: Any, **limits: Any) -> schemas.CoreSchema:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        schema = _schema(inner[0], **{step.name: step.value for step in inner if isinstance(step, Limit)})
        for step in inner[1:]:
            if isinstance(step, Before):
                schema = schemas.no_info_before_validator_function(step.convert, schema)
            elif callable(step):
                schema = schemas.no_info_after_validator_function(step, schema)
        return schema
    if NoneType in inner:
        return schemas.nullable_schema(_schema(inner[0], **limits))
    if origin is Literal:
        return schemas.literal_schema(list(inner))
    if origin is tuple:
        return schemas.tuple_variable_schema(_schema(inner[0]), **limits)
    if origin is dict:
        return schemas.dict_schema(*map(_schema, inner))
    if kind in (int, float):
        number = schemas.int_schema(**limits) if kind is int else schemas.float_schema(**limits)
        return schemas.no_info_before_validator_function(_number, number)
    if kind is bool:
        return schemas.bool_schema(strict=True)
    if kind is str:
        return schemas.str_schema(**limits)
    if kind is Path:
        return _made_from(schemas.str_schema(), Path, Path)
    if isinstance(kind, type) and issubclass(kind, Section):
        return _made_from(schemas.dict_schema(), kind, lambda values: kind(**values))
    return schemas.is_instance_schema(inner)


def _made_from(typed: schemas.CoreSchema, kind: type, make: Callable[[Any], object]) -> schemas.CoreSchema:
    return schemas.no_info_wrap_validator_function(
        lambda value, check: value if isinstance(value, kind) else make(check(value)), typed
    )


def _number(value: object) -> object:
    """As it stands, pydantic-core would take true for 1."""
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
Network = Annotated[IPv4Network | IPv6Network, Before(lambda value: ip_network(str(value).strip(), strict=False))]
IPAddress = Annotated[IPv4Address | IPv6Address, Before(lambda value: ip_address(str(value).strip()))]
Name = Annotated[str, matching(r"\w[\w .-]{0,63}", "up to 64 letters, digits, spaces, dots and dashes")]

SectionT = TypeVar("SectionT", bound=Section)


def default_state_dir(name: str) -> Path:
    """The folder that systemd gives the unit, or else one of the user's own."""
    user_state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return Path(os.environ.get("STATE_DIRECTORY") or user_state / name)


def checked(model: type[SectionT], values: Mapping[str, object], source: object) -> SectionT:
    """Settings from a file's or a command line's values. Every mistake is reported, by key."""
    try:
        settings: SectionT = SchemaValidator(_schema(model)).validate_python(dict(values))
    except ValidationError as error:
        raise FloodlineError(f"{source}: {'; '.join(map(_in_words, error.errors()))}") from None
    return settings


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
