"""Reads the kernel's counters for this network namespace."""

from pathlib import Path
from typing import Self

from floodline_agent.logs.parse.blocks import OrdinaryShapes
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources import Source
from floodline_agent.logs.symptoms.counters import CounterSignals, parse_netstat
from floodline_proto.v1.conditions_pb2 import Symptom

_NETSTAT = Path("/proc/thread-self/net/netstat")
_SYNCOOKIES = Path("/proc/sys/net/ipv4/tcp_syncookies")
_CONNTRACK = Path("/proc/sys/net/netfilter")


class KernelCounters(Source):
    kind = "kernel"
    gives_lines = vouches = False

    def __init__(self) -> None:
        super().__init__("counters")
        self._signals = CounterSignals()

    @classmethod
    def configured(cls, settings: LogSettings, ordinary: OrdinaryShapes) -> list[Self]:
        return [cls()] if settings.kernel_counters else []

    def measure(self, now: float) -> list[Symptom]:
        try:
            counters = parse_netstat(_NETSTAT.read_text())
        except (OSError, ValueError) as error:
            self.problem = f"cannot read the counters: {error}"
            return []
        self.problem, self.last_record = "", now
        return self._signals.judge(now, counters, _conntrack(), _always_cookies())


def _always_cookies() -> bool:
    """Read each time, since admins change it during a flood."""
    try:
        return _SYNCOOKIES.read_text().strip() == "2"
    except OSError:  # The kernel was built without cookies.
        return False


def _conntrack() -> tuple[int, int] | None:
    try:
        entries, size = (int((_CONNTRACK / f"nf_conntrack_{name}").read_text()) for name in ("count", "max"))
    except (OSError, ValueError):  # The module is not loaded.
        return None
    return entries, size
