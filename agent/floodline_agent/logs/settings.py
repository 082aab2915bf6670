"""The `[logs]` section of the agent's settings."""

import logging
from dataclasses import field
from datetime import tzinfo
from typing import Annotated

from floodline_common.settings import Duration, IPAddress, Network, Section, above, at_least, at_most, not_empty
from floodline_common.zones import parse_zone


def _valid_zone(text: str) -> str:
    parse_zone(text)
    return text


def _valid_format(text: str) -> str:
    from floodline_agent.requests.read.format_strings import layout_of

    layout_of(text)
    return text


def _removed(_: bool) -> None:
    logging.getLogger(__name__).warning("logs.send_other_lines has been removed and is ignored: delete that line")


class SyslogSettings(Section):
    """A listener, on UDP and TCP, for routers that cannot run an agent."""

    # The address to listen on. Unset, it is all of them.
    address: IPAddress | None = None
    # A port below 1024 needs CAP_NET_BIND_SERVICE.
    port: Annotated[int, at_least(0), at_most(65535)] = 514
    # Only these may send. Syslog has no other authentication.
    senders: Annotated[tuple[Network, ...], not_empty]
    # A sender's symptoms count for its own address, and for the networks that it forwards, listed here by sender.
    forwards: dict[IPAddress, tuple[Network, ...]] = field(default_factory=dict)


class LogSettings(Section):
    # Whether to follow systemd's journal.
    journal: bool = True
    # A folder of journal files to follow in place of this machine's journal, such as a container's.
    journal_directory: str | None = None
    # Log files to follow, access logs among them, as paths or globs.
    files: tuple[str, ...] = ()
    syslog: SyslogSettings | None = None
    # Whether to watch the kernel's counts of overflowing queues and tables.
    kernel_counters: bool = True
    # The zone of timestamps that state none, such as Europe/Oslo or +02:00.
    timezone: Annotated[str, _valid_zone] | None = None
    # The year of timestamps that state none.
    year: Annotated[int, at_least(1970), at_most(2200)] | None = None
    # Whether 03/04/2027 is in April. Unset, such a date is read only once another has settled it.
    day_first: bool | None = None
    # Symptoms count in the vote once they have gone on for this long.
    lasting_after: Annotated[Duration, at_most(3600)] = 2
    # The share of one core that the model may use in a running agent.
    cpu_budget: Annotated[float, above(0), at_most(1)] = 0.1
    # Lines that hold one of these texts are never symptoms.
    ignore: tuple[Annotated[str, not_empty], ...] = ()
    # The log_format or LogFormat strings of access logs that are in no built-in format.
    formats: tuple[Annotated[str, _valid_format], ...] = ()
    # The proxies whose X-Forwarded-For is believed.
    trusted_proxies: tuple[Network, ...] = ()
    # These clients' requests are neither judged nor counted, such as those of your own load tests.
    allow_clients: tuple[Network, ...] = ()
    # Removed, and ignored with a warning.
    send_other_lines: Annotated[bool, _removed] | None = None

    @property
    def zone(self) -> tzinfo | None:
        return parse_zone(self.timezone) if self.timezone else None
