"""This machine's interfaces and addresses, from the kernel's routing socket."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

_GET_LINKS, _GET_ADDRESSES, _DUMP_REQUEST, _ERROR, _DONE = 18, 22, 0x301, 2, 3
_LINK_AND_ADDRESS_EVENTS = 0x1 | 0x10 | 0x100
_NAME, _MTU, _PARENT, _MASTER, _INFO, _OTHER_NAMESPACE = 3, 4, 5, 10, 18, 37
_XDP = 43
_KIND, _XDP_ATTACHED = 1, 2
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2
_UP, _LOOPBACK, _CARRIER = 0x1, 0x8, 0x10000
_GET_QUEUES, _QUEUE_COUNTERS, _ROOT_QUEUE = 38, 3, 0xFFFFFFFF
_MESSAGE = struct.Struct("=IHHII")

ROUTER_ADVICE = (
    "this machine forwards packets, but only its own addresses are protected:"
    " list the networks that it routes under [packets] protect"
)

Address = IPv4Address | IPv6Address


@dataclass
class Link:
    index: int
    name: str
    # Such as "bridge", "vlan" or "veth"; empty for most hardware.
    kind: str = ""
    mtu: int = 1500
    up: bool = True
    loopback: bool = False
    # The bridge or bond that it belongs to, and the interface that it is a part of (as a VLAN is); 0 for none.
    master: int = 0
    parent: int = 0
    # Its other end is in another network namespace, as with a container's interface.
    leads_elsewhere: bool = False
    has_xdp_program: bool = False
    addresses: list[Address] = field(default_factory=list)

    @property
    def is_hardware(self) -> bool:
        """A port of a switch chip has the kind "dsa" from Linux 6.1, and none before."""
        return self.kind in ("", "dsa") and not self.loopback

    @property
    def is_addressed(self) -> bool:
        return any(not address.is_link_local for address in self.addresses)

    def bits_per_second(self) -> float:
        """0 where it is not known. Virtual interfaces report speeds that mean nothing."""
        try:
            megabits = int(Path("/sys/class/net", self.name, "speed").read_text()) if self.is_hardware else 0
        except (OSError, ValueError):
            return 0
        return max(megabits, 0) * 1e6


def read_links() -> list[Link]:
    links = {}
    for message in _dump(_GET_LINKS, 16):
        index, flags = struct.unpack_from("=4xiI", message)
        found = _attributes(message[16:])
        mtu, master, parent = (struct.unpack("=I", found.get(key, bytes(4)))[0] for key in (_MTU, _MASTER, _PARENT))
        kind = _text(_attributes(found.get(_INFO, b"")).get(_KIND, b""))
        elsewhere = _OTHER_NAMESPACE in found
        links[index] = Link(
            index,
            _text(found[_NAME]),
            kind,
            mtu,
            up=flags & (_UP | _CARRIER) == _UP | _CARRIER,
            loopback=bool(flags & _LOOPBACK),
            master=master,
            parent=0 if elsewhere or kind == "veth" or parent == index else parent,
            leads_elsewhere=elsewhere,
            has_xdp_program=any(_attributes(found.get(_XDP, b"")).get(_XDP_ATTACHED, b"")),
        )
    for message in _dump(_GET_ADDRESSES, 8):
        family, index = struct.unpack_from("=B3xI", message)
        if family in (socket.AF_INET, socket.AF_INET6) and index in links:
            found = _attributes(message[8:])
            links[index].addresses.append(ip_address(found.get(_LOCAL_ADDRESS) or found[_PEER_ADDRESS]))
    return list(links.values())


def read_queues() -> Iterator[tuple[str, int, int]]:
    """The name of each interface whose queue for leaving packets has dropped any, and its packets sent and dropped."""
    for message in _dump(_GET_QUEUES, 20):
        index, parent = struct.unpack_from("=4xi4xI", message)
        sent, dropped = struct.unpack_from("=8xII", _attributes(message[20:]).get(_QUEUE_COUNTERS, bytes(16)))
        if parent == _ROOT_QUEUE and dropped:
            with suppress(OSError):  # The interface has just gone.
                yield socket.if_indextoname(index), sent, dropped


class LinkEvents:
    """Says whether any interface or address has changed, which spares reading them all again and again."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
        self._socket.bind((0, _LINK_AND_ADDRESS_EVENTS))

    def happened(self) -> bool:
        seen = False
        while True:
            try:
                self._socket.recv(1)
            except BlockingIOError:
                return seen
            except OSError:  # More happened than the socket could hold.
                return True
            seen = True

    def close(self) -> None:
        self._socket.close()


def forwards_packets() -> bool:
    switches = (Path("/proc/sys/net/ipv4/ip_forward"), Path("/proc/sys/net/ipv6/conf/all/forwarding"))
    return any(switch.exists() and switch.read_text().strip() != "0" for switch in switches)


def _dump(request: int, body_size: int) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as channel:
        channel.send(_MESSAGE.pack(_MESSAGE.size + body_size, request, _DUMP_REQUEST, 1, 0) + bytes(body_size))
        while True:
            reply, position = channel.recv(1 << 16), 0
            while position < len(reply):
                size, kind, *_ = _MESSAGE.unpack_from(reply, position)
                if kind in (_ERROR, _DONE):
                    return
                yield reply[position + _MESSAGE.size : position + size]
                position += size + 3 & ~3


def _attributes(data: bytes) -> dict[int, bytes]:
    found, position = {}, 0
    while position + 4 <= len(data):
        size, key = struct.unpack_from("=HH", data, position)
        found[key & 0x3FFF] = data[position + 4 : position + size]
        position += size + 3 & ~3
    return found


def _text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")
