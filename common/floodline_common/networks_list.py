"""Files with one network a line, such as FastNetMon's networks_list and networks_whitelist."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from floodline_common.errors import FloodlineError

MAX_BYTES = 16 << 20
_MISTAKES_SHOWN = 5


def read_networks(path: Path) -> list[IPv4Network | IPv6Network]:
    """Blank lines and what follows a # are ignored. A bare address stands for itself, and host bits are masked."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise FloodlineError(f"{path}: not UTF-8 text") from None
    if len(text) > MAX_BYTES:
        raise FloodlineError(f"{path}: larger than {MAX_BYTES >> 20} MB")
    networks, mistakes = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            try:
                networks.append(ip_network(entry, strict=False))
            except ValueError:
                mistakes.append(f"line {number}: {entry[:60]!r} is not a network such as 192.0.2.0/24")
    if (more := len(mistakes) - _MISTAKES_SHOWN) > 0:
        mistakes[_MISTAKES_SHOWN:] = [f"and {more} more"]
    if mistakes:
        raise FloodlineError(f"{path}: {'; '.join(mistakes)}")
    return networks
