"""What a feed offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import Inbox


class Feed(ABC):
    # Also the name of its section under [social], which it is given as `settings`.
    name: ClassVar[str]

    def __init__(self, settings: Any, inbox: Inbox, services: Sequence[Service]) -> None:
        self._settings, self._inbox, self._services = settings, inbox, services

    @abstractmethod
    async def run(self) -> None:
        """Deliver posts to the inbox for ever, and tell it whether the feed is heard."""
