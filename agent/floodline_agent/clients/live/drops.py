"""What this machine's kernel drops beside a flood: at an interface, in a queue, or at a UDP socket."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from floodline_agent.clients.review import pressure
from floodline_agent.packets.live.links import read_queues
from floodline_proto.v1.conditions_pb2 import Condition, Symptom

Counters = Mapping[str, tuple[int, int]]
"""For each place, the packets that it has passed and those that it has dropped."""

# Queues drop a few packets to slow TCP down, and interfaces drop what they have no protocol for.
_LEAST_RATE, _LEAST_SHARE = 50, 0.1
_LASTS_AFTER = 3
_MOST_PLACES = 4
_NET = Path("/proc/thread-self/net")


def read_counters() -> Counters:
    counters = {}
    for line in (_NET / "dev").read_text().splitlines()[2:]:
        name, _, numbers = line.strip().rpartition(":")
        _, passed, _, dropped, overrun, *_ = map(int, numbers.split())
        counters[f"interface {name}"] = passed, dropped + overrun
    for name, passed, dropped in read_queues():
        counters[f"the queue of {name}"] = passed, dropped
    names, values = (line.split()[1:] for line in (_NET / "snmp").read_text().splitlines() if line.startswith("Udp:"))
    udp = dict(zip(names, map(int, values), strict=True))
    if (_NET / "snmp6").exists():
        for name, value in map(str.split, (_NET / "snmp6").read_text().splitlines()):
            if name in ("Udp6InDatagrams", "Udp6RcvbufErrors"):
                udp[name.removeprefix("Udp6")] += int(value)
    return counters | {"UDP sockets": (udp["InDatagrams"], udp["RcvbufErrors"])}


class Drops:
    """Drops are pressure, and no proof of harm: they may all be the flood's. Measured clients outrank them."""

    def __init__(self) -> None:
        self._earlier: tuple[float, Counters] | None = None
        self._since: float | None = None

    def judge(self, now: float, counters: Counters, targets: Sequence[str]) -> list[Condition]:
        earlier, self._earlier = self._earlier, (now, counters)
        symptoms = []
        if earlier and 0 < (seconds := now - earlier[0]) < 5:
            for place in counters.keys() & earlier[1].keys():
                passed, dropped = (new - old for new, old in zip(counters[place], earlier[1][place], strict=True))
                if passed >= 0 and dropped >= max(_LEAST_RATE * seconds, _LEAST_SHARE * (passed + dropped)):
                    symptoms.append(_symptom(place, dropped, dropped / (passed + dropped), seconds))
        if not earlier or not symptoms:
            self._since = None
            return []
        self._since = self._since or earlier[0]
        if now - self._since < _LASTS_AFTER:
            return []
        symptoms.sort(key=lambda symptom: -symptom.count)
        return [pressure(targets, earlier[0], now, self._since, symptoms[:_MOST_PLACES])]


def _symptom(place: str, dropped: int, share: float, seconds: float) -> Symptom:
    return Symptom(
        origin=Symptom.ORIGIN_KERNEL_COUNTER,
        program="kernel",
        template=f"packets dropped at {place}",
        example=f"packets dropped at {place}: {dropped / seconds:,.0f} a second, {share:.0%} of all",
        count=min(dropped, 2**32 - 1),
        score=1,
    )
