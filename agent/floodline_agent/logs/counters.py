"""Symptoms in the kernel's counters. It prints its SYN-flood warning once per socket, but it counts for ever."""

from collections.abc import Mapping

from floodline_proto.v1.logs_pb2 import Symptom

# A template, and its counter in /proc/net/netstat.
_EVENTS = {
    "SYN cookies sent": "TCPReqQFullDoCookies",
    "SYNs dropped from a full queue": "TCPReqQFullDrop",
    "listen queue overflows": "ListenOverflows",
    "connections aborted for want of memory": "TCPAbortOnMemory",
}
# A busy server overflows now and then with nobody the worse.
_MIN_RATE = 5
_FULL = 0.9


def parse_netstat(text: str) -> dict[str, int]:
    """The TcpExt counters."""
    rows = [line.split()[1:] for line in text.splitlines() if line.startswith("TcpExt:")]
    names, values = rows
    return dict(zip(names, map(int, values), strict=True))


class CounterSignals:
    def __init__(self) -> None:
        self._earlier: tuple[float, Mapping[str, int]] | None = None

    def judge(self, time: float, counters: Mapping[str, int], conntrack: tuple[int, int] | None) -> list[Symptom]:
        """`conntrack` is the table's entries and its size, where the machine has one."""
        symptoms = []
        if self._earlier and time > self._earlier[0]:
            then, earlier = self._earlier
            for template, name in _EVENTS.items():
                count = counters.get(name, 0) - earlier.get(name, 0)
                if (rate := count / max(time - then, 1)) >= _MIN_RATE:
                    symptoms.append(_symptom(template, f"{template}: {rate:,.0f} a second", count))
        self._earlier = (time, counters)
        if conntrack and conntrack[0] >= _FULL * conntrack[1] > 0:
            entries, size = conntrack
            reading = f"conntrack table {entries / size:.0%} full: {entries:,} of {size:,} entries"
            symptoms.append(_symptom("conntrack table nearly full", reading, 1))
        return symptoms


def _symptom(template: str, reading: str, count: int) -> Symptom:
    origin, count = Symptom.ORIGIN_KERNEL_COUNTER, min(count, 2**32 - 1)
    return Symptom(origin=origin, program="kernel", template=template, example=reading, count=count, score=1)
