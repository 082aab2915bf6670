"""What a mitigation back end offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban

Action = Literal["ban", "unban"]


class StillBusy(Exception):
    """An earlier call for the address is running. That is no failure, and nothing was done."""


@dataclass
class Backend(ABC):
    # The key or section of [bans] that turns it on.
    name: ClassVar[str]
    settings: BanSettings
    # For files that must outlive the collector. It may not exist yet.
    folder: Path

    @abstractmethod
    async def apply(self, ban: Ban, action: Action) -> str | None:
        """Returns what went wrong, or None. The same call may come again, after a crash or another's failure."""
