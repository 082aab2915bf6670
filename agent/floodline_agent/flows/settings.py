"""The [flows] section of the agent's settings."""

from collections import Counter
from dataclasses import field
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Annotated

from floodline_common.settings import Before, Duration, Name, Network, Section, above, at_least, at_most

HIGHEST_SAMPLING = 1 << 24


def split_endpoint(text: str) -> tuple[str, int]:
    """The address and port in '2055', ':2055', '192.0.2.1:2055' or '[::1]:2055'. No address means all of them."""
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or (":" in host and not host.startswith("[")):
        raise ValueError(f"{text!r} is not a port or an address with a port, such as 2055 or 192.0.2.1:2055")
    return str(ip_address(host.strip("[]"))) if host else "", int(port)


def _checked_endpoint(text: str) -> str:
    split_endpoint(text)
    return text


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _one_address(network: IPv4Network | IPv6Network) -> IPv4Network | IPv6Network:
    if network.num_addresses > 1:
        raise ValueError("must be one address")
    return network


Endpoint = Annotated[str, Before(str), _checked_endpoint]
Rate = Annotated[int, at_least(1), at_most(HIGHEST_SAMPLING)]


class Interface(Section):
    """An exporter's interface, whose capacity sFlow's counters do not state, or state wrongly."""

    # The address that the exporter sends from.
    exporter: Annotated[Network, _one_address]
    # The interface's SNMP ifIndex.
    index: Annotated[int, at_least(1), at_most(2**31 - 1)]
    # Its capacity, in megabits a second.
    megabits: Annotated[float, above(0)]
    # An overload is reported under this name. Unset, it is made of the exporter and the index.
    name: Name | None = None


class FlowSettings(Section):
    # UDP ports to listen on, such as 2055 or "192.0.2.1:2055". Each takes sFlow, NetFlow 5 and 9, and IPFIX.
    listen: Annotated[tuple[Endpoint, ...], Before(_as_list)] = ()
    # The routers that may send flows. Datagrams from anywhere else are refused.
    exporters: Annotated[tuple[Network, ...], Before(_as_list)] = ()
    # 1 in this many packets is sampled, whatever the exporters say.
    sampling_rate: Rate | None = None
    # The same for single exporters, by address or network. This wins over sampling_rate.
    sampling_rates: dict[Network, Rate] = field(default_factory=dict)
    # The sampling rate for records whose exporter states none.
    default_sampling_rate: Rate | None = None
    # The capacity of the link that the exported traffic comes in by. Unset, it is that under [capture].
    link_megabits: Annotated[float, above(0)] | None = None
    # The longest that a verdict waits for a slow exporter.
    max_delay: Annotated[Duration, at_least(1), at_most(3600)] = 600
    interfaces: tuple[Interface, ...] = ()

    def check(self) -> None:
        if self.listen and not self.exporters:
            raise ValueError("listen needs exporters, the addresses that may send flows")
        for (exporter, index), count in Counter((one.exporter, one.index) for one in self.interfaces).items():
            if count > 1:
                raise ValueError(f"interfaces: {exporter.network_address} has the index {index} twice")
            if not any(exporter.network_address in network for network in self.exporters):
                raise ValueError(f"interfaces: {exporter.network_address} is not among the exporters")

    def sampling_override(self, exporter: str) -> int:
        """0 where the admin has set none."""
        address = ip_address(exporter)
        matches = [(network.prefixlen, rate) for network, rate in self.sampling_rates.items() if address in network]
        return max(matches, default=(0, self.sampling_rate or 0))[1]
