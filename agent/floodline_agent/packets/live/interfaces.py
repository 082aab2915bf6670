"""Which interfaces to watch, so that each packet is seen once."""

from collections.abc import Sequence

from floodline_agent.packets.live.links import Address, Link
from floodline_agent.packets.live.settings import MAX_INTERFACES


def choose(links: Sequence[Link], names: Sequence[str]) -> list[Link]:
    """The named interfaces that exist, or with no names those by which traffic enters the machine.

    A bond, bridge or VLAN is left out where an interface under it is watched: it would show the same packets again.
    A virtual function or a switch chip's conduit gives way to the interfaces over it.
    """
    partial = _partial_views(links)
    if names:
        wanted = [link for link in links if link.name in names]
        needless = partial & {lower.index for link in wanted for lower in _below(link, links)}
        wanted = [link for link in wanted if link.index not in needless]
    else:
        whole = [link for link in links if link.index not in partial]
        wanted = (
            [link for link in whole if link.is_hardware or (link.leads_elsewhere and link.is_addressed)]
            or [link for link in whole if not link.loopback and link.kind != "dummy" and _is_in_use(link, links)]
            or [link for link in whole if link.loopback]
        )
    return [link for link in wanted if not any(lower in wanted for lower in _below(link, links))][:MAX_INTERFACES]


def _partial_views(links: Sequence[Link]) -> set[int]:
    """The interfaces that show only a part of the traffic over them, or none of it in a form that can be read.

    Azure hands SYNs to the synthetic interface, past the virtual function under it. A conduit's frames are tagged in
    the switch chip's own way. Either lies under hardware, as no other interface does.
    """
    return {lower.index for link in links if link.is_hardware for lower in _below(link, links)}


def _above(link: Link, links: Sequence[Link]) -> list[Link]:
    return [other for other in links if other.index == link.master or other.parent == link.index]


def _is_in_use(link: Link, links: Sequence[Link]) -> bool:
    return link.is_addressed or any(other.is_addressed for other in _above(link, links))


def _below(link: Link, links: Sequence[Link]) -> list[Link]:
    """At any depth. They can form a ring, as a tunnel does with a VRF that it is bound to and a member of."""
    found = [link]
    for upper in found:
        next_down = (other for other in links if other.master == upper.index or other.index == upper.parent)
        found += [other for other in next_down if other not in found]
    return found[1:]


def looks_like_mirror_port(link: Link, links: Sequence[Link]) -> bool:
    return not link.is_addressed and not _above(link, links)


def own_addresses(links: Sequence[Link], watched: Sequence[Link]) -> list[Address]:
    """Of every interface, since a packet for any of them may enter by a watched one."""
    with_loopback = any(link.loopback for link in watched)
    found = (address for link in links for address in link.addresses if with_loopback or not address.is_loopback)
    return sorted(set(found), key=lambda address: (address.is_link_local, address.version, int(address)))


def is_bonded(link: Link, links: Sequence[Link]) -> bool:
    return any(other.index == link.master and other.kind in ("bond", "team") for other in links)


def capacity(link: Link, links: Sequence[Link]) -> float:
    """In bits a second; 0 where it is not known. The members of a bond count together."""
    members = [other for other in links if other.master == link.master] if is_bonded(link, links) else [link]
    return sum(member.bits_per_second() for member in members if member.up)


def describe_protected(protect: Sequence[object], own: Sequence[Address]) -> str:
    return some_of(protect) or (f"its own addresses ({some_of(own)})" if own else "every destination")


def some_of(things: Sequence[object], shown: int = 8) -> str:
    more = len(things) - shown
    return ", ".join(map(str, things[:shown])) + (f" and {more:,} more" if more > 0 else "")
