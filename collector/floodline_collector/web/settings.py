"""The `[web]` section of the collector's settings."""

from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from floodline_common.settings import Duration, Section, at_least
from floodline_common.times import DAY
from floodline_proto.addresses import Address, split_address

LINK_LIFETIME = DAY


class WebSettings(Section):
    # Where the page and the API listen. Off loopback it needs TLS. Port 0 picks a free one.
    listen: Address = "127.0.0.1:7470"
    # The DNS names by which browsers reach the page. Addresses and localhost always work.
    hosts: tuple[str, ...] = ()
    # A PEM file with the certificate and its chain.
    tls_certificate: Path | None = None
    # A PEM file with its key.
    tls_key: Path | None = None
    # Set it where a proxy in front has the certificate.
    behind_tls_proxy: bool = False
    # How long a browser stays signed in.
    session_lifetime: Annotated[Duration, at_least(60)] = 30 * DAY

    def check(self) -> None:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("tls_certificate and tls_key go together")
        if not (self.secure or _is_loopback(split_address(self.listen)[0])):
            raise ValueError("listening off loopback needs tls_certificate and tls_key, or behind_tls_proxy = true")

    @property
    def secure(self) -> bool:
        return self.tls_certificate is not None or self.behind_tls_proxy

    def url(self, port: int | None = None) -> str:
        """Where a browser finds the page. `port` is the one that was picked, if `listen` left it open."""
        host, configured_port = split_address(self.listen)
        if self.hosts:
            host = self.hosts[0]
            if self.behind_tls_proxy:
                return f"https://{host}"
        elif host in ("::", "0.0.0.0"):
            host = "localhost"
        scheme = "https" if self.tls_certificate else "http"
        host = f"[{host}]" if ":" in host else host
        return f"{scheme}://{host}:{port or configured_port}"


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
