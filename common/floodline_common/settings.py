"""Strict TOML settings. Each component declares its own section as a `Section`."""

import os
import tomllib
from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from floodline_common.errors import FloodlineError
from floodline_common.times import parse_duration


def _seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _network(value: object) -> IPv4Network | IPv6Network:
    return ip_network(str(value).strip(), strict=False)


Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
Network = Annotated[IPv4Network | IPv6Network, PlainValidator(_network)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


SectionT = TypeVar("SectionT", bound=Section)


def default_state_dir(name: str) -> Path:
    """The folder that systemd gives the unit, or else one of the user's own."""
    user_state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return Path(os.environ.get("STATE_DIRECTORY") or user_state / name)


def checked(model: type[SectionT], values: Mapping[str, object], source: object) -> SectionT:
    """Settings from a file's or a command line's values. Every mistake is reported, by key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistakes = (
            f"{'.'.join(map(str, item['loc']))}: "
            + ("unknown key" if item["type"] == "extra_forbidden" else item["msg"].removeprefix("Value error, "))
            for item in error.errors()
        )
        raise FloodlineError(f"{source}: {'; '.join(mistakes)}") from None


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
