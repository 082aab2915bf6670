"""The simulated hour's probes, as a collector that ran them would have stored them."""

import random
from collections.abc import Iterator
from itertools import count

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.demo import script
from floodline_collector.store.reports import Delivery
from floodline_proto.conditions import PROBES
from floodline_proto.service import UNANSWERED, measured

_USUAL_LATENCY = 0.03


class SimulatedProbes:
    def __init__(self, start: int, chance: random.Random) -> None:
        self._start, self._chance, self._pacer = start, chance, Pacer(VoteSettings())
        self._sequence = count(1)

    def play(self, seconds: range) -> Iterator[Delivery]:
        """`seconds` are into the hour. Each server is probed in every other one."""
        for second in seconds:
            address, port = (script.WEB_SERVER, 443) if second % 2 else (script.MAIL_SERVER, 25)
            suffers = address == script.WEB_SERVER and script.SUFFERING.start <= second < script.SUFFERING.end
            # While the web server suffers, one probe in four gets through, and slowly.
            failed = suffers and second % 8 != 1
            latency = 0 if failed else _USUAL_LATENCY * self._chance.uniform(0.8, 1.3) * (25 if suffers else 1)
            now = self._start + second + 1
            counts = measured(
                PROBES,
                [address],
                now - 1,
                now,
                tried=1,
                failed=int(failed),
                latency=latency,
                usual_latency=_USUAL_LATENCY,
                port=port,
                cause=UNANSWERED,
            )
            for report in self._pacer.add(conditions=[counts], now=now):
                report.sequence = next(self._sequence)
                yield Delivery("simulated probes", "", 0, report)
