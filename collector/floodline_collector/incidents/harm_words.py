"""Who is hurt, and what ran out, in words."""

import re
from collections.abc import Iterable
from fractions import Fraction

from floodline_collector.model.clients import Reading
from floodline_collector.model.finding import Finding, SymptomLine
from floodline_common.times import format_duration
from floodline_proto.conditions import PROBES
from floodline_proto.service import DEGRADED_SHARE

# The classifier says that a line is a symptom. These only name its resource, and the first that matches does.
_RESOURCES = {
    "connection tracking entries": r"conntrack|(state|session) (table|limit)|pf states",
    "room for half-open connections": r"syn[ _-]?(cookie|flood|queue)|syns dropped",
    "room in the listen queue": r"listen ?(queue|overflow)|accept queue|backlog",
    "worker connections": r"worker_connections",
    "workers": r"max_?(request)?_?(workers|children|clients|threads)|scoreboard|(worker|thread)s? ?pool|seems busy",
    "file descriptors": r"open files|file descriptors|file-max|emfile",
    "connections": r"too many (connections|clients)|max_?conn|maxstartups|connection (pool|slot|limit)|clients reached",
    "memory": r"memory|\boom\b",
    "disk space": r"no space left|disk (is )?full",
    "local ports": r"assign requested address|(ephemeral|local) ports|port exhaustion",
    "neighbour table entries": r"neighbou?r table",
    "buffers": r"no buffer space|buffers? (is |are )?(full|overflow|overrun)",
}


def what_ran_out(lines: Iterable[SymptomLine]) -> str:
    """Up to two resources; empty if the lines name none."""
    named = set(map(_resource, lines))
    return " and ".join([name for name in _RESOURCES if name in named][:2])


def _resource(line: SymptomLine) -> str:
    return next((name for name, words in _RESOURCES.items() if re.search(words, line.example, re.IGNORECASE)), "")


def who_fails(reading: Reading) -> str:
    """'3 in 4 visitors fail'."""
    who = "probe" if reading.witness == PROBES else "visitor"
    if reading.failed_share <= DEGRADED_SHARE:
        return f"{who}s wait {_wait(reading)}"
    if reading.failed == reading.tried:
        return f"every {who} fails"
    if reading.failed_share > 0.95:
        return f"nearly every {who} fails"
    shares = (Fraction(round(reading.failed_share * whole), whole) for whole in (2, 3, 4, 5, 10))
    share = min((one for one in shares if one < 1), key=lambda one: abs(one - reading.failed_share), default=None)
    failing, among = (share or Fraction(9, 10)).as_integer_ratio()
    return f"{failing} in {among} {who}s {'fails' if failing == 1 else 'fail'}"


def what_fails(reading: Reading) -> str:
    """'port 443 refuses connections'; empty where the failures have nothing in common."""
    return reading.cause and f"{f'port {reading.port}' if reading.port else 'the service'} {reading.cause}"


def harm_and_time(finding: Finding) -> str:
    """Its harm, or 'down for 4 min, degraded for 30 s'."""
    degraded, down = finding.seconds_degraded_and_down
    spent = {"down": round(down), "degraded": round(degraded)}
    return ", ".join(f"{state} for {format_duration(time)}" for state, time in spent.items() if time) or finding.harm


def reading_rows(finding: Finding) -> list[tuple[str, str, str]]:
    """Each observer's worst seconds: where, by whom, and what it met."""
    return [
        (f"{one.host} port {one.port}" if one.port else one.host, f"{one.witness}, by {one.seen_by}", _met(one))
        for one in (finding.clients.readings if finding.clients else ())
    ]


def _met(reading: Reading) -> str:
    if reading.outcome == "served" or not reading.failed:
        counts = f"{reading.tried - reading.failed:,} of {reading.tried:,} served"
        return f"{counts} in {_wait(reading)}" if reading.latency else counts
    return ": ".join(
        filter(None, (f"{reading.failed:,} of {reading.tried:,} failed", reading.cause and f"it {reading.cause}"))
    )


def _wait(reading: Reading) -> str:
    usually = f" (usually {format_duration(reading.usual_latency)})" if reading.usual_latency else ""
    return format_duration(reading.latency) + usually
