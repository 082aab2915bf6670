"""Which interfaces to watch, so that each packet is seen once."""

from collections.abc import Sequence

from floodline_agent.packets.live.links import Address, Link
from floodline_agent.packets.live.settings import MAX_INTERFACES


def choose(links: Sequence[Link], names: Sequence[str]) -> list[Link]:
    """The named interfaces that exist, or with no names those by which traffic enters the machine.

    A bond, bridge or VLAN is left out where an interface under it is watched: it would show the same packets again.
    """
    if names:
        wanted = [link for link in links if link.name in names]
    else:
        wanted = (
            [link for link in links if link.is_hardware or (link.leads_elsewhere and link.is_addressed)]
            or [link for link in links if not link.loopback and link.kind != "dummy" and _is_in_use(link, links)]
            or [link for link in links if link.loopback]
        )
    return [link for link in wanted if not _is_covered(link, links, wanted)][:MAX_INTERFACES]


def _above(link: Link, links: Sequence[Link]) -> list[Link]:
    return [other for other in links if other.index == link.master or other.parent == link.index]


def _is_in_use(link: Link, links: Sequence[Link]) -> bool:
    return link.is_addressed or any(other.is_addressed for other in _above(link, links))


def _is_covered(link: Link, links: Sequence[Link], watched: Sequence[Link]) -> bool:
    below = [other for other in links if other.master == link.index or other.index == link.parent]
    return any(other in watched or _is_covered(other, links, watched) for other in below)


def looks_like_mirror_port(link: Link, links: Sequence[Link]) -> bool:
    return not link.is_addressed and not _above(link, links)


def own_addresses(links: Sequence[Link], watched: Sequence[Link]) -> list[Address]:
    """Of every interface, since a packet for any of them may enter by a watched one."""
    with_loopback = any(link.loopback for link in watched)
    found = (address for link in links for address in link.addresses if with_loopback or not address.is_loopback)
    return sorted(set(found), key=lambda address: (address.is_link_local, address.version, int(address)))


def capacity(link: Link, links: Sequence[Link]) -> float:
    """In bits a second; 0 where it is not known. The members of a bond count together."""
    bonded = any(other.index == link.master and other.kind in ("bond", "team") for other in links)
    members = [other for other in links if other.master == link.master] if bonded else [link]
    return sum(member.bits_per_second() for member in members if member.up)


def describe_protected(protect: Sequence[object], own: Sequence[Address]) -> str:
    return some_of(protect) or (f"its own addresses ({some_of(own)})" if own else "every destination")


def some_of(things: Sequence[object], shown: int = 8) -> str:
    more = len(things) - shown
    return ", ".join(map(str, things[:shown])) + (f" and {more:,} more" if more > 0 else "")
