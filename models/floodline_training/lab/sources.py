"""Makes one real program on the client look like many senders, all of them in the range that the client owns."""

import random
from ipaddress import IPv4Network, IPv6Network, ip_network

from floodline_training.lab.namespaces import CLIENT, CROWD, Host

FORGER = "198.51.100.3"
"""After `forge_sources`, a packet sent from this address leaves with a forged one: `hping3 -a FORGER`."""

# CROWD is cut into quarters, so that a capture tells the usual clients from those of an event.
USUAL, EVENT, FORGED = 0, 1, 2


def crowd_range(version: int, part: int) -> IPv4Network | IPv6Network:
    parts: list[IPv4Network | IPv6Network] = list(ip_network(CROWD[version]).subnets(2))
    return parts[part]


def crowd_addresses(version: int, part: int, count: int, rng: random.Random) -> list[str]:
    """Distinct addresses, up to 32,766 of them."""
    network = crowd_range(version, part)
    offsets = rng.sample(range(1, min(network.num_addresses, 2**62) - 1), count)
    stride = max(1, network.num_addresses // 2**62)
    return [str(network[offset * stride + rng.randrange(stride)]) for offset in offsets]


def _as_map(addresses: list[str]) -> str:
    entries = ", ".join(f"{index} : {address}" for index, address in enumerate(addresses))
    return f"mod {len(addresses)} map {{ {entries} }}"


def forge_sources(client: Host, count: int = 2000, seed: int = 0) -> None:
    """Gives FORGER's packets any of `count` IPv4 sources. Replies are dropped, as if nobody were there."""
    addresses = crowd_addresses(4, FORGED, count, random.Random(seed))
    rules = f"""
        table ip forge {{
            chain out {{
                type filter hook output priority raw
                ip saddr {FORGER} ip saddr set numgen random {_as_map(addresses)}
            }}
            chain in {{
                type filter hook prerouting priority raw
                ip daddr {crowd_range(4, FORGED)} drop
            }}
        }}
    """
    client.run("nft", "-f", "-", stdin=rules)


def spread_connections(client: Host, version: int, count: int, seed: int = 0) -> None:
    """Gives each new connection from CLIENT the next of `count` addresses. The connections work as before."""
    family = "ip" if version == 4 else "ip6"
    addresses = crowd_addresses(version, EVENT, count, random.Random(seed))
    rules = f"""
        table {family} spread {{
            chain out {{
                type nat hook postrouting priority srcnat
                {family} saddr {CLIENT[version]} meta l4proto {{ tcp, udp }} snat to numgen inc {_as_map(addresses)}
            }}
        }}
    """
    client.run("nft", "-f", "-", stdin=rules)
