"""Makes one real program on the client look like many senders, all of them in the range that the client owns."""

import random
from ipaddress import ip_network

from floodline_training.lab.namespaces import CLIENT, CROWD, Host

FORGER = "198.51.100.3"
"""After `forge_sources`, a packet sent from this address leaves with a forged one: `hping3 -a FORGER`."""


def crowd_addresses(version: int, count: int, rng: random.Random, *, forged: bool = False) -> list[str]:
    """Distinct addresses. Real clients have the lower half of CROWD, and forged sources the upper."""
    half = list(ip_network(CROWD[version]).subnets())[forged]
    offsets: dict[int, None] = {}
    while len(offsets) < count:
        offsets[rng.randrange(1, half.num_addresses - 1)] = None
    return [str(half[offset]) for offset in offsets]


def _as_map(addresses: list[str]) -> str:
    entries = ", ".join(f"{index} : {address}" for index, address in enumerate(addresses))
    return f"mod {len(addresses)} map {{ {entries} }}"


def forge_sources(client: Host, count: int = 2000, seed: int = 0) -> None:
    """Gives FORGER's packets any of `count` IPv4 sources. Replies are dropped, as if nobody were there."""
    addresses = crowd_addresses(4, count, random.Random(seed), forged=True)
    forged_half = list(ip_network(CROWD[4]).subnets())[1]
    rules = f"""
        table ip forge {{
            chain out {{
                type filter hook output priority raw
                ip saddr {FORGER} ip saddr set numgen random {_as_map(addresses)}
            }}
            chain in {{
                type filter hook prerouting priority raw
                ip daddr {forged_half} drop
            }}
        }}
    """
    client.run("nft", "-f", "-", stdin=rules)


def spread_connections(client: Host, version: int, count: int, seed: int = 0) -> None:
    """Gives each new connection from CLIENT the next of `count` addresses. The connections work as before."""
    family = "ip" if version == 4 else "ip6"
    addresses = crowd_addresses(version, count, random.Random(seed))
    rules = f"""
        table {family} spread {{
            chain out {{
                type nat hook postrouting priority srcnat
                {family} saddr {CLIENT[version]} meta l4proto {{ tcp, udp }} snat to numgen inc {_as_map(addresses)}
            }}
        }}
    """
    client.run("nft", "-f", "-", stdin=rules)
