"""This machine's addresses. Its logs speak for those, and for the networks that it forwards."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, collapse_addresses

from floodline_agent.packets.live.interfaces import choose, own_addresses
from floodline_agent.packets.live.links import forwards_packets, read_links
from floodline_agent.settings import AgentSettings

MAX_ADDRESSES = 64
MAX_FORWARDED = 192


@dataclass(frozen=True)
class Machine:
    addresses: list[str]
    speaks_for: list[str]


def survey(settings: AgentSettings) -> Machine:
    links = read_links()
    own = own_addresses(links, choose(links, settings.capture.interfaces))
    # A sensor on a mirror port protects networks too, but its own suffering says nothing about them.
    protect = settings.packets.protect if forwards_packets() else ()
    forwarded: list[IPv4Network | IPv6Network] = [
        *collapse_addresses(network for network in protect if network.version == 4),
        *collapse_addresses(network for network in protect if network.version == 6),
    ]
    addresses = [str(address) for address in own if not address.is_link_local][:MAX_ADDRESSES]
    widest = sorted(forwarded, key=lambda network: network.prefixlen)[:MAX_FORWARDED]
    return Machine(addresses, [*addresses, *map(str, widest)])
