"""Services: names with networks, agents and keywords, and which evidence belongs to which."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated

from floodline_common.settings import Name, Network, Section, above

DEFAULT_SERVICE = "default"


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


@lru_cache(maxsize=1 << 16)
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
        self._owners = owners or {}
        self._services = services
        networks = [(network, service.name) for service in services for network in service.networks]
        self._narrowest_first = sorted(networks, key=lambda pair: pair[0].num_addresses)
        # What no service claims goes to the first that claims nothing, so no evidence is ever dropped.
        self.rest = next((s.name for s in services if not s.networks and not s.agents), DEFAULT_SERVICE)

    def of_target(self, agent: str, target: str) -> str:
        owner = self._owners.get(target, [agent])[-1]
        return self._by_network([target]) or self._by_agent(owner) or self._by_agent(agent) or self.rest

    def of_host(self, agent: str, addresses: Iterable[str]) -> str:
        return self._by_agent(agent) or self._by_network(a for a in addresses if "/" not in a) or self.rest

    def host_at(self, agent: str, address: str) -> str:
        """The name of the agent on an address that `agent` measured; the address itself if none or several are."""
        owners = self._owners.get(address, ())
        return agent if agent in owners else owners[0] if len(owners) == 1 else address

    def _by_agent(self, agent: str) -> str | None:
        return next((s.name for s in self._services for pattern in s.agents if fnmatchcase(agent, pattern)), None)

    def _by_network(self, targets: Iterable[str]) -> str | None:
        if not self._narrowest_first:
            return None
        wanted = [as_network(target) for target in targets]
        return next((name for network, name in self._narrowest_first if any(map(network.overlaps, wanted))), None)
