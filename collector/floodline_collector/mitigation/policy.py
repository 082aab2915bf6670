"""Which addresses may be banned, and for which attacks."""

from ipaddress import IPv4Address, IPv6Address

from floodline_collector.incidents.describe import ranked_vectors
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import Finding, Rate
from floodline_collector.model.incident import Incident
from floodline_common.text import printable
from floodline_common.times import MINUTE, format_duration, format_time

RECENT = 10
"""Evidence speaks of now for this long, beyond its source's usual delay. Reports come each second, but may queue."""
LONGEST_DELAY = 3 * MINUTE
"""Flow records come a minute or two late. Later ones say too little of now."""
# Agents report at different moments, so the sum for the newest second or two may lack some of them.
_NEWEST_SECONDS = 3

NEVER_BANNED = "it is on the never-ban list"
NOT_ARMED = "the hook is not armed"
TOO_LATE = "its evidence came too late to show that the flood goes on"

Address = IPv4Address | IPv6Address


def newest_rates(finding: Finding, settings: BanSettings) -> list[Rate]:
    """The last word on an inbound attack on one address that has lasted long enough; of anything else, nothing."""
    if finding.kind != "attack" or finding.outbound or finding.traffic is None or "/" in finding.target:
        return []
    if finding.end - finding.start < settings.min_duration:
        return []
    latest = finding.traffic.latest
    newest = max(map(due_at, latest), default=0)
    return [rate for rate in latest if due_at(rate) > newest - _NEWEST_SECONDS]


def due_at(rate: Rate) -> float:
    """When its source would have reported it, at that source's usual pace."""
    return rate.second + 1 + rate.delay


def weight(rate: Rate, settings: BanSettings) -> float:
    """How many times the minimum it is. With no minimum, one packet a second stands for it."""
    pairs = (
        (rate.packets_per_second, settings.min_packets_per_second),
        (rate.bits_per_second, settings.min_bits_per_second),
    )
    return max((value / minimum for value, minimum in pairs if minimum), default=rate.packets_per_second)


def why_not_now(rate: Rate, now: float) -> str | None:
    """Why a rate cannot be taken for the present one."""
    if rate.delay > LONGEST_DELAY:
        return f"its flows are exported more than {format_duration(LONGEST_DELAY)} late"
    if rate.second > now + RECENT:
        return "its evidence is dated ahead of the collector's clock"
    return TOO_LATE if now > due_at(rate) + RECENT else None


def why_barred(address: Address, settings: BanSettings) -> str | None:
    if any(address in network for network in settings.never):
        return NEVER_BANNED
    if settings.networks and not any(address in network for network in settings.networks):
        return "it is outside the listed networks"
    return None


def no_slot(settings: BanSettings) -> str:
    return f"max_bans ({settings.max_bans}) is reached"


def ban_for(incident: Incident, rate: Rate, settings: BanSettings, now: float) -> Ban:
    finding, traffic = incident.finding, incident.finding.traffic
    assert traffic
    total_bits = max(traffic.total_bits_per_second, traffic.bits_per_second)
    total_packets = max(traffic.total_packets_per_second, traffic.packets_per_second)
    # These names are FastNetMon's, for scripts that pick lines out.
    details = {
        "IP": finding.target,
        "Attack type": " ".join(ranked_vectors(finding)) or "unknown",
        "Peak attack power": f"{traffic.packets_per_second:.0f} packets per second",
        "Attack direction": "incoming",
        "Total incoming traffic": f"{total_bits / 1e6:.0f} mbps",
        "Total incoming pps": f"{total_packets:.0f} packets per second",
        "Floodline incident": incident.id,
        "Start": format_time(finding.start),
    }
    return Ban(
        finding.target,
        start=now,
        until=now + settings.duration,
        packets_per_second=round(min(rate.packets_per_second, 1e15)),
        details="".join(f"{name}: {printable(str(value))}\n" for name, value in details.items()),
        incident=incident.id,
        service=finding.service,
    )
