"""Which addresses may be banned, and for which attacks."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, collapse_addresses
from typing import Any

from floodline_collector.incidents.describe import ranked_vectors
from floodline_collector.mitigation.settings import BanSettings, Measure, Policy
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import LEVEL_FLOORS, Finding, Rate
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import Directory, Service, as_network
from floodline_common.text import printable
from floodline_common.times import MINUTE, format_duration, format_time

RECENT = 10
"""Evidence speaks of now for this long, beyond its source's usual delay. Reports come each second, but may queue."""
LONGEST_DELAY = 3 * MINUTE
"""Flow records come a minute or two late. Later ones say too little of now."""
# Agents report at different moments, so the sum for the newest second or two may lack some of them.
_NEWEST_SECONDS = 3
# A ban or rule outlasts the last sight of its flood by this much, or by its duration if that is less.
_TAIL = MINUTE

NEVER_BANNED = "it is on the never-ban list"
NO_BLACKHOLES = "its policy allows no blackhole"
TOO_LATE = "its evidence came too late to show that the flood goes on"

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network


def newest_rates(finding: Finding, policy: Policy) -> list[Rate]:
    """The last word on an inbound flood of packets that is long and severe enough; of anything else, nothing.

    A flood of requests that only an access log shows has no rate here: cutting the site off would finish its work.
    """
    if finding.kind != "attack" or finding.outbound or finding.traffic is None:
        return []
    if finding.end - finding.start < policy.min_duration or finding.severity < LEVEL_FLOORS[policy.min_level]:
        return []
    latest = finding.traffic.latest
    newest = max(map(due_at, latest), default=0)
    return [rate for rate in latest if due_at(rate) > newest - _NEWEST_SECONDS]


def due_at(rate: Rate) -> float:
    """When its source would have reported it, at that source's usual pace."""
    return rate.second + 1 + rate.delay


def weight(rate: Rate, policy: Policy, measure: Measure) -> float:
    """How many times the minimum it is. With no minimum, one packet a second stands for it."""
    pairs = zip((rate.packets_per_second, rate.bits_per_second), policy.minimums(measure), strict=True)
    return max((value / minimum for value, minimum in pairs if minimum), default=rate.packets_per_second)


def why_not_now(rate: Rate, now: float) -> str | None:
    """Why a rate cannot be taken for the present one."""
    if rate.delay > LONGEST_DELAY:
        return f"its flows are exported more than {format_duration(LONGEST_DELAY)} late"
    if rate.second > now + RECENT:
        return "its evidence is dated ahead of the collector's clock"
    return TOO_LATE if now > due_at(rate) + RECENT else None


def why_unarmed(settings: BanSettings) -> str | None:
    if settings.armed:
        return None
    return "bans are not armed" if settings.speakers else "the hook is not armed"


def why_barred(address: Address, service: str | None, settings: BanSettings) -> str | None:
    """Why an address may not be blackholed."""
    if any(address in network for network in settings.never):
        return NEVER_BANNED
    if settings.networks and not any(address in network for network in settings.networks):
        return "it is outside the listed networks"
    return None if "blackhole" in settings.policy_for(as_network(str(address)), service).actions else NO_BLACKHOLES


def filterable(target: str, service: str | None, settings: BanSettings, services: Sequence[Service]) -> list[str]:
    """The parts of an address or prefix that a rule may be put on. A prefix may span several policies and services."""
    whole = as_network(target)
    parts: list[Any] = _inside(whole, settings.networks) if settings.networks else [whole]
    owners = {network: one.name for one in reversed(services) for network in one.networks if network.overlaps(whole)}

    def owner_of(part: Network, otherwise: str | None) -> str | None:
        around = [network for network in owners if network.prefixlen <= part.prefixlen and network.overlaps(part)]
        return owners[max(around, key=lambda n: n.prefixlen)] if around else otherwise

    if any(name == service and network.prefixlen > whole.prefixlen for network, name in owners.items()):
        # Its incident goes by the name of a service that has only a part of it.
        service = owner_of(whole, Directory(services).rest)
    allowed = parts if "filter" in settings.policy_for(whole, service).actions else []
    nested = [network for local in settings.policy for network in local.networks if network.overlaps(whole)]
    for network in sorted((n for n in (*nested, *owners) if n.prefixlen > whole.prefixlen), key=lambda n: n.prefixlen):
        allowed = _without(allowed, network)
        if "filter" in settings.policy_for(network, owner_of(network, service)).actions:
            allowed += _inside(network, parts)
    for network in settings.never:
        allowed = _without(allowed, network)
    return list(map(str, collapse_addresses(allowed)))


# The standard library's types cannot say that two networks which overlap are of one IP version.
def _inside(whole: Network, networks: Iterable[Network]) -> list[Any]:
    return [max(whole, network, key=lambda n: n.prefixlen) for network in networks if network.overlaps(whole)]


def _without(parts: Iterable[Any], hole: Network) -> list[Any]:
    rest = []
    for part in parts:
        if not part.overlaps(hole):
            rest.append(part)
        elif part.prefixlen < hole.prefixlen:
            rest += part.address_exclude(hole)
    return rest


def prolonged(ban: Ban, rate: Rate, policy: Policy, now: float) -> float | None:
    """Its new end, if it would otherwise end too soon after a flood that is still seen."""
    tail = min(policy.duration, _TAIL)
    until = min(due_at(rate), now) + tail
    return until if ban.is_automatic and ban.id and until - ban.until > tail / 10 else None


def no_slot(settings: BanSettings) -> str:
    return f"max_bans ({settings.max_bans}) is reached"


def ban_for(incident: Incident, rate: Rate, duration: float, now: float) -> Ban:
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
        until=now + duration,
        packets_per_second=round(min(rate.packets_per_second, 1e15)),
        details="".join(f"{name}: {printable(str(value))}\n" for name, value in details.items()),
        incident=incident.id,
        service=finding.service,
    )
