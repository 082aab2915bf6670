"""One probe: where it goes, how it last fared, and its usual latency."""

import asyncio
import math
import socket
import time
from collections import deque
from statistics import median

from floodline_agent.probes.exchanges import NO_HTTP, NO_TLS, UNTRUSTED, Answer, Untried, ask
from floodline_agent.probes.settings import ProbeSettings
from floodline_common.times import MINUTE
from floodline_proto.service import SLOW_FACTOR, SLOW_SECONDS, UNANSWERED, is_slow

_MAX_ADDRESSES = 4
_LATENCIES_KEPT = 100
# TCP sends a lost packet again after this many seconds, at the soonest.
_ONE_LOSS = 0.2


class Probe:
    def __init__(self, settings: ProbeSettings) -> None:
        self.settings = settings
        # The address that last answered, or else the first that its name has.
        self.address = ""
        self._addresses: list[str] = []
        self._resolved = self._learnt = -math.inf
        self._latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    @property
    def usual_latency(self) -> float:
        return median(self._latencies) if self._latencies else 0

    def is_late(self, seconds: float) -> bool:
        """Not yet slow, but a reason to look closer."""
        return seconds >= (max(_ONE_LOSS, SLOW_FACTOR * self.usual_latency) if self._latencies else SLOW_SECONDS)

    async def run(self) -> Answer:
        """Raises Untried."""
        await self._resolve()
        answer = await self._ask_in_turn()
        if answer.cause == UNTRUSTED and not self._latencies:
            raise Untried("its certificate has never been valid: mend it, or set verify = false")
        if answer.cause in (NO_TLS, NO_HTTP) and not self._latencies:
            raise Untried(f"it {answer.cause}, and always has: check the scheme and port")
        return answer

    def learn(self, latency: float, *, is_calm: bool) -> None:
        """In trouble it learns only once a minute, so that a lasting change becomes the usual, and a flood does not."""
        now = time.monotonic()
        if (is_calm and not is_slow(latency, self.usual_latency)) or now - self._learnt >= MINUTE:
            self._latencies.append(latency)
            self._learnt = now

    async def _ask_in_turn(self) -> Answer:
        """A browser goes on to a name's next address. After a timeout, that waits for the next run."""
        failures, faults = [], []
        for address in list(self._addresses):
            try:
                answer = await ask(self.settings, address)
            except Untried as fault:
                faults.append(fault)
                continue
            if answer.reached:
                self.address = address
                self._addresses.sort(key=lambda one: one != address)
                return answer
            if answer.cause == UNANSWERED:
                self._addresses.sort(key=lambda one: one == address)
                return answer
            failures.append(answer)
        if not failures:
            raise faults[0]
        return min(failures, key=lambda one: one.is_silence)

    async def _resolve(self) -> None:
        """The addresses stay as they were while the resolver fails, as it may in a flood."""
        if self._addresses and time.monotonic() - self._resolved < MINUTE:
            return
        self._resolved, host = time.monotonic(), self.settings.endpoint.host
        try:
            async with asyncio.timeout(self.settings.patience):
                found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            if not self._addresses:
                raise Untried(f"cannot look up {host}: {error.strerror or 'no answer'}") from None
            return
        addresses = sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda one: one != self.address)
        self._addresses = addresses[:_MAX_ADDRESSES]
        self.address = addresses[0]
