"""Which incidents are wanted. The page, the API and the command line all ask with this."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast, get_args

from floodline_collector.model.finding import LEVEL_FLOORS, Kind, Level
from floodline_collector.model.service import network_name, typed_network


@dataclass(frozen=True)
class Search:
    # Those that overlap this time.
    start: float = 0
    end: float = math.inf
    service: str | None = None
    # An address or a prefix finds the attacks that overlap it. A host's name finds its overloads.
    target: str | None = None
    vector: str | None = None
    # This or worse.
    level: Level | None = None
    kind: Kind | None = None
    only_open: bool = False


def parse_target(text: str) -> str:
    is_name = re.fullmatch(r"[\d.-]*[^\W\d][\w.-]*", text.strip())
    return text.strip() if is_name else network_name(typed_network(text))


def parse_vector(text: str) -> str:
    """As the page writes it, 'SYN flood', or as the JSON does."""
    return "-".join(text.lower().replace("_", " ").split())


def parse_level(text: str) -> Level:
    return cast(Level, _one_of(text, list(LEVEL_FLOORS)[1:]))


def parse_kind(text: str) -> Kind:
    return cast(Kind, _one_of(text, list(get_args(Kind))))


def _one_of(text: str, names: Sequence[str]) -> str:
    if text.strip().lower() not in names:
        raise ValueError(f"{text!r} is not one of {', '.join(names)}")
    return text.strip().lower()
