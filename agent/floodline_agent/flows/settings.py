"""The [flows] section of the agent's settings."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from floodline_common.settings import Duration, Network, Section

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


Endpoint = Annotated[str, BeforeValidator(str), AfterValidator(_checked_endpoint)]
Rate = Annotated[int, Field(ge=1, le=HIGHEST_SAMPLING)]


class FlowSettings(Section):
    # UDP ports to listen on. Each takes all four formats.
    listen: Annotated[tuple[Endpoint, ...], BeforeValidator(_as_list)] = ()
    # Datagrams from anywhere else are refused.
    exporters: Annotated[tuple[Network, ...], BeforeValidator(_as_list)] = ()
    # 1 in this many packets is sampled, whatever the exporters say.
    sampling_rate: Rate | None = None
    # The same for single exporters, by address or network. This wins over sampling_rate.
    sampling_rates: dict[Network, Rate] = Field(default_factory=dict)
    # The longest that a verdict waits for a slow exporter.
    max_delay: Annotated[Duration, Field(ge=1, le=3600)] = 600

    @model_validator(mode="after")
    def _listens_to_someone(self) -> Self:
        if self.listen and not self.exporters:
            raise ValueError("listen needs exporters, the addresses that may send flows")
        return self

    def sampling_override(self, exporter: str) -> int:
        """0 where the admin has set none."""
        address = ip_address(exporter)
        matches = [(network.prefixlen, rate) for network, rate in self.sampling_rates.items() if address in network]
        return max(matches, default=(0, self.sampling_rate or 0))[1]
