"""Who sent a request, where proxies stand between the clients and the server."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from floodline_common.networks import PRIVATE_NETWORKS

Network = IPv4Network | IPv6Network

# As Cloudflare publishes them. A server that logs one of these as its client has not been told to look behind it.
_CLOUDFLARE = (
    "173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 108.162.192.0/18 190.93.240.0/20"
    " 188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 104.24.0.0/14 172.64.0.0/13"
    " 131.0.72.0/22 2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 2405:8100::/32 2a06:98c0::/29"
    " 2c0f:f248::/32"
)
_ALWAYS_PROXIES = tuple(map(ip_network, _CLOUDFLARE.split()))
_INSIDE = (*PRIVATE_NETWORKS, ip_network("127.0.0.1"), ip_network("::1"))
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([\d.]+):\d+")
_LONGEST, _MOST_HOPS = 64, 16


@lru_cache(4096)
def address_in(text: str) -> IPv4Address | IPv6Address | None:
    if found := _WITH_PORT.fullmatch(text):
        text = found[1] or found[2]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(4096)
def is_cdn(client: str) -> bool:
    return _is_among(address_in(client), _ALWAYS_PROXIES)


def is_inside(client: str) -> bool:
    return _is_among(address_in(client), _INSIDE)


def neighbourhood(client: str) -> bytes:
    """Its /24, or its /48. Empty for a private address, or for what is none."""
    address = address_in(client)
    if address is None or address.is_loopback or is_inside(client):
        return b""
    return address.packed[: 3 if address.version == 4 else 6]


def _is_among(address: IPv4Address | IPv6Address | None, networks: Sequence[Network]) -> bool:
    return address is not None and any(address in network for network in networks)


def _bare(text: str) -> str:
    """Without a port. Most are bare IPv4 addresses, which need no parsing."""
    text = text.rpartition(",")[2].strip()[:_LONGEST]
    if ":" not in text:
        return text
    # Ports seldom come twice, so only what stands before one is worth remembering.
    if text.count(":") == 1 and address_in(bare := text.partition(":")[0]):
        return bare
    # HAProxy writes an IPv6 client's port with no brackets.
    return str(address_in(text) or address_in(text.rpartition(":")[0]) or text)


class Proxies:
    def __init__(self, trusted: Sequence[Network] = (), allowed: Sequence[Network] = ()) -> None:
        self.trusted, self.allowed = tuple(trusted), tuple(allowed)
        self.is_trusted = lru_cache(4096)(self._is_trusted)

    def _is_trusted(self, client: str) -> bool:
        return bool(self.trusted) and _is_among(address_in(client), self.trusted)

    def are_trusted(self, peers: Sequence[str]) -> list[bool]:
        return [self.is_trusted(_bare(peer)) for peer in peers] if self.trusted else [False] * len(peers)

    def are_allowed(self, peers: Sequence[str], forwarded: Sequence[str]) -> list[bool]:
        clients = self.senders(peers, forwarded)[0]
        allowed = {client: _is_among(address_in(client), self.allowed) for client in set(clients)}
        return [allowed[client] for client in clients]

    def senders(self, peers: Sequence[str], forwarded: Sequence[str]) -> tuple[list[str], list[str]]:
        """Each request's client, as far as can be believed, and whom that client says it speaks for, if anybody."""
        bare = {peer: _bare(peer) for peer in set(peers)}
        clients = [bare[peer] for peer in peers]
        claimed = [""] * len(clients)
        for place, chain in enumerate(forwarded):
            if len(chain) > 1 and chain != clients[place]:
                clients[place], claimed[place] = self._follow(clients[place], chain)
        return clients, claimed

    def _follow(self, client: str, chain: str) -> tuple[str, str]:
        """Each proxy adds its own client at the end. What stands before a stranger's address, the stranger wrote."""
        hops = chain.rsplit(",", _MOST_HOPS)
        while hops and self.is_trusted(client) and address_in(hop := _bare(hops[-1])):
            client = hop
            hops.pop()
        claimed = _bare(hops[-1]) if hops else ""
        return client, claimed if claimed != client else ""
