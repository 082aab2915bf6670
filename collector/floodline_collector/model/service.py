"""Services: names with networks, agents and keywords, and which evidence belongs to which."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated

from floodline_common.settings import Name, Network, Section, above

DEFAULT_SERVICE = "default"
_REMEMBERED = 1 << 16


class Service(Section):
    # Incidents, alerts and metrics bear it.
    name: Name = DEFAULT_SERVICE
    # An attack belongs to the service with the narrowest network that holds its target.
    networks: tuple[Network, ...] = ()
    # The agents whose other evidence belongs to it; `*` is a wildcard.
    agents: tuple[str, ...] = ()
    # Words and handles that mark a post as being about the service.
    keywords: tuple[str, ...] = ()
    # The company's own accounts, whose posts are no reports.
    accounts: tuple[str, ...] = ()
    # How many people follow those accounts, which puts a number of reports in proportion.
    followers: Annotated[int, above(0)] | None = None


@lru_cache(_REMEMBERED)
def as_network(text: str) -> IPv4Network | IPv6Network:
    # An IPv6 zone may hold any text at all.
    return ip_network(text.partition("%")[0], strict=False)


def typed_network(text: str) -> IPv4Network | IPv6Network:
    """An address or a prefix as a person gives it."""
    try:
        return as_network(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not an address or a prefix, such as 192.0.2.7 or 2001:db8::/32") from None


def network_name(network: IPv4Network | IPv6Network) -> str:
    """One address is written without its length, as targets are."""
    return str(network.network_address if network.num_addresses == 1 else network)


class Directory:
    """Gives each target and host one service, so that one attack is one incident."""

    def __init__(self, services: Sequence[Service], owners: Mapping[str, Sequence[str]] | None = None) -> None:
        """`owners` gives the agents that run on each address."""
        self.owners = owners or {}
        self._services = services
        networks = [(network, service.name) for service in services for network in service.networks]
        self._narrowest_first = sorted(networks, key=lambda pair: pair[0].num_addresses)
        # What no service claims goes to the first that claims nothing, so no evidence is ever dropped.
        self.rest = next((s.name for s in services if not s.networks and not s.agents), DEFAULT_SERVICE)
        self.names = list(dict.fromkeys([*(service.name for service in services), self.rest]))
        # Each pass asks about the same agents and addresses.
        self._by_agent = lru_cache(_REMEMBERED)(partial(_service_of_agent, services))
        self._narrowest = lru_cache(_REMEMBERED)(partial(_first_overlap, self._narrowest_first))
        self.checksum = self._checksum()

    def of_target(self, agent: str, target: str) -> str:
        owner = self.owners.get(target, [agent])[-1]
        return self._by_network([target]) or self._by_agent(owner) or self._by_agent(agent) or self.rest

    def of_host(self, agent: str, addresses: Iterable[str]) -> str:
        return self._by_agent(agent) or self._by_network(a for a in addresses if "/" not in a) or self.rest

    def host_at(self, agent: str, address: str) -> str:
        """The name of the agent on an address that `agent` measured; the address itself if none or several are."""
        owners = self.owners.get(address, ())
        return agent if agent in owners else owners[0] if len(owners) == 1 else address

    def _checksum(self) -> int:
        """The same for directories that give everything the same service."""
        claims = [(service.name, service.networks, service.agents) for service in self._services]
        owned = [(address, name) for address, agents in self.owners.items() if (name := self._by_agent(agents[-1]))]
        return int.from_bytes(hashlib.blake2b(repr((claims, sorted(owned))).encode(), digest_size=7).digest())

    def _by_network(self, targets: Iterable[str]) -> str | None:
        networks = self._narrowest_first
        if networks and (place := min(map(self._narrowest, targets), default=len(networks))) < len(networks):
            return networks[place][1]
        return None


def _service_of_agent(services: Sequence[Service], agent: str) -> str | None:
    return next((s.name for s in services for pattern in s.agents if fnmatchcase(agent, pattern)), None)


def _first_overlap(networks: Sequence[tuple[IPv4Network | IPv6Network, str]], target: str) -> int:
    """Past the end if there is none."""
    wanted = as_network(target)
    return next((place for place, (network, _) in enumerate(networks) if network.overlaps(wanted)), len(networks))
