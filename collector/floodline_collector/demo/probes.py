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


class SimulatedProbes:
    def __init__(self, start: int, chance: random.Random) -> None:
        self._start, self._chance, self._pacer = start, chance, Pacer(VoteSettings())
        self._sequence = count(1)

    def play(self, seconds: range) -> Iterator[Delivery]:
        """`seconds` are into the hour. Each server is probed in every other one."""
        for second in seconds:
            address, port = (script.WEB_SERVER, 443) if second % 2 else (script.MAIL_SERVER, 25)
            is_web = address == script.WEB_SERVER
            failed = is_web and second // 2 % 4 >= 4 * script.share_served(second)
            typical = script.latency(second) if is_web else script.USUAL_LATENCY
            latency = 0 if failed else typical * self._chance.uniform(0.8, 1.3)
            now = self._start + second + 1
            counts = measured(
                PROBES,
                [address],
                now - 1,
                now,
                tried=1,
                failed=int(failed),
                latency=latency,
                usual_latency=script.USUAL_LATENCY,
                port=port,
                cause=UNANSWERED,
            )
            for report in self._pacer.add(conditions=[counts], now=now):
                report.sequence = next(self._sequence)
                yield Delivery("simulated probes", "", 0, report)
