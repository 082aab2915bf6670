"""What a mitigation back end offers."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Action, Ban
from floodline_collector.store import Store


class StillBusy(Exception):
    """The call has to wait for an earlier one, or was overtaken. That is no failure, and nothing was done."""


@dataclass
class Workplace:
    """What a collector's back ends share, from one reload to the next."""

    store: Store
    # For files that must outlive the collector. It may not exist yet.
    folder: Path
    # As of the latest review: what should be in force, and what is owed its `unban`.
    wanted: Sequence[Ban] = ()
    leaving: Sequence[Ban] = ()
    # By the name of a speaker.
    turns: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class Backend(ABC):
    # The key or section of [bans] that turns it on.
    name: ClassVar[str]
    # It can look whether a ban is in effect.
    verifies: ClassVar[bool] = False

    def __init__(self, settings: BanSettings, place: Workplace) -> None:
        self.settings, self.place = settings, place

    @abstractmethod
    def takes(self, ban: Ban) -> bool:
        """Every back end takes blackholes, and some take rules."""

    @abstractmethod
    async def apply(self, ban: Ban, action: Action) -> str | None:
        """Returns what went wrong, or None. The same call may come again after a crash."""

    async def verify(self) -> Mapping[int, str | None]:
        """Put back what has been lost. For the id of each ban that it looked at, why that is not in effect."""
        return {}
