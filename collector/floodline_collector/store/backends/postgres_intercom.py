"""How the collectors on one PostgreSQL wake each other: LISTEN and NOTIFY."""

import secrets
from collections.abc import AsyncIterator

from floodline_collector.store.backends.postgres_server import Server


class NotifyIntercom:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._channel = f"floodline_{abs(server.lock_key('intercom'))}"
        self._speaker = secrets.token_hex(8)

    def tell(self, topic: str) -> None:
        with self._server.plain_errors(), self._server.borrow() as connection:
            connection.execute("SELECT pg_notify(%s, %s)", (self._channel, f"{self._speaker} {topic}"))

    async def topics(self) -> AsyncIterator[str]:
        with self._server.plain_errors():
            async with await self._server.connect_async() as connection:
                await connection.execute(f"LISTEN {self._channel}")
                async for notice in connection.notifies():
                    speaker, _, topic = notice.payload.partition(" ")
                    if speaker != self._speaker:
                        yield topic
