"""Isolated test hosts: network namespaces whose only links lead to each other.

The namespaces have no names, so they cannot clash, and the kernel removes them when their last process ends.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from floodline_common.errors import FloodlineError

# By IP version. All are set aside for documentation or benchmarks, and are routed nowhere.
SERVER = {4: "203.0.113.10", 6: "2001:db8:1::10"}
SERVER_NETWORK = {4: "203.0.113.0/24", 6: "2001:db8:1::/64"}
CLIENT = {4: "198.51.100.2", 6: "2001:db8:2::2"}
PROBER = {4: "198.51.100.4", 6: "2001:db8:2::4"}
CROWD = {4: "198.18.0.0/15", 6: "2001:2::/48"}
"""The client owns every address in these ranges: crowds and forged sources come from here, and replies end there."""

_SERVER_GATEWAY = {4: "203.0.113.1", 6: "2001:db8:1::1"}
_CLIENT_GATEWAY = {4: "198.51.100.1", 6: "2001:db8:2::1"}
_PREFIX_LENGTH = {4: 24, 6: 64}
_CLONE_NEWNET = 0x40000000
_THREAD_NAMESPACE = "/proc/thread-self/ns/net"
# The guard shares the program's process group, so the limit holds even if this process is killed.
_WITH_TIME_LIMIT = '( (sleep "$0"; kill -KILL 0) <&- >&- 2>&- & ); exec "$@"'

_libc = ctypes.CDLL(None, use_errno=True)

Word = str | int | float | Path


def require_programs(*names: str) -> None:
    if missing := [name for name in names if shutil.which(name) is None]:
        raise FloodlineError(f"the lab needs these programs, which are not installed: {', '.join(missing)}")


def _check(status: int) -> None:
    if status:
        raise FloodlineError(f"the lab needs root, to make network namespaces: {os.strerror(ctypes.get_errno())}")


@contextmanager
def _returning_to_this_namespace() -> Iterator[None]:
    home = os.open(_THREAD_NAMESPACE, os.O_RDONLY)
    try:
        yield
    finally:
        if not os.path.samestat(os.fstat(home), Path(_THREAD_NAMESPACE).stat()):
            _check(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


class Host:
    """One test host, with a loopback interface and nothing else. Leaving its `with` block ends its programs."""

    def __init__(self) -> None:
        require_programs("ip", "ethtool")
        self._running: list[subprocess.Popen[Any]] = []
        with _returning_to_this_namespace():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._namespace = os.open(_THREAD_NAMESPACE, os.O_RDONLY)
        self.namespace_path = f"/proc/{os.getpid()}/fd/{self._namespace}"
        for scope in ("all", "default"):
            self.sysctl(f"net.ipv4.conf.{scope}.rp_filter", 0)
            self.sysctl(f"net.ipv6.conf.{scope}.accept_dad", 0)
        self.ip("link set lo up")

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running[::-1]:
            self.stop(process)
        os.close(self._namespace)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread to the host. Sockets, threads and processes made meanwhile stay there."""
        with _returning_to_this_namespace():
            _check(_libc.setns(self._namespace, _CLONE_NEWNET))
            yield

    def start(self, *command: Word, seconds: float, **options: Any) -> subprocess.Popen[Any]:
        """Starts a program, which is killed with its children after `seconds`. The options are Popen's."""
        options.setdefault("stdin", subprocess.DEVNULL)
        with self.entered():
            process = subprocess.Popen(
                ["sh", "-c", _WITH_TIME_LIMIT, str(seconds), *map(str, command)], start_new_session=True, **options
            )
        self._running.append(process)
        return process

    def stop(self, process: subprocess.Popen[Any], grace: float = 10) -> None:
        """Asks a program to end, then kills what is left of it."""
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        if process in self._running:
            self._running.remove(process)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def run(self, *command: Word, seconds: float = 60, check: bool = True, stdin: str = "") -> str:
        """Runs a program to its end and returns its standard output."""
        pipe = subprocess.PIPE
        process = self.start(*command, seconds=seconds, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        try:
            output, errors = process.communicate(stdin)
        finally:
            self.stop(process)
        if check and process.returncode:
            raise FloodlineError(f"{command[0]} ended with status {process.returncode}: {errors.strip()[-500:]}")
        return str(output)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(commands))

    def sysctl(self, key: str, value: Word) -> None:
        """Sets a `net.*` key, for this host alone."""
        with self.entered():
            Path("/proc/sys/net", *key.removeprefix("net.").split(".")).write_text(str(value))

    def read_proc(self, name: str) -> str:
        """The host's own copy of a file in /proc/net."""
        with self.entered():
            return Path("/proc/thread-self/net", name).read_text()

    def own(self, *networks: str) -> None:
        """Lets the host answer for, and send from, every address in the networks."""
        self.sysctl("net.ipv6.ip_nonlocal_bind", 1)
        self.ip(*(f"route add local {network} dev lo" for network in networks))

    def wait_for_port(self, port: int, protocol: str = "tcp", seconds: float = 60) -> None:
        """Waits until a program listens, without sending it anything."""
        deadline = time.monotonic() + seconds
        listening = "0A" if protocol == "tcp" else "07"
        while time.monotonic() < deadline:
            rows = (line.split() for line in (self.read_proc(protocol) + self.read_proc(protocol + "6")).splitlines())
            if any(row[1].endswith(f":{port:04X}") and row[3] == listening for row in rows):
                return
            time.sleep(0.05)
        raise FloodlineError(f"nothing listened on {protocol} port {port} of the test host within {seconds:.0f} s")


def connect(first: Host, first_interface: str, second: Host, second_interface: str, *, offloads: bool = False) -> None:
    """Joins two hosts with a cable. Without offloads, a capture shows packets as a wire would carry them."""
    first.ip(f"link add name {first_interface} type veth peer name {second_interface} netns {second.namespace_path}")
    for host, interface in ((first, first_interface), (second, second_interface)):
        if not offloads:
            host.run("ethtool", "-K", interface, "tso", "off", "gso", "off", "gro", "off", "tx", "off")
        host.ip(f"link set {interface} up")


@dataclass(frozen=True)
class Network:
    """The client has CLIENT and all of CROWD, and the server has SERVER; each calls its interface eth0."""

    client: Host
    server: Host


@dataclass(frozen=True)
class RoutedNetwork(Network):
    """The router's `wan` leads to the client, and its `lan` to the server."""

    router: Host


@dataclass(frozen=True)
class ProvidedNetwork(RoutedNetwork):
    """The provider's `site` leads to the router: shape it to choke the link upstream. The prober has PROBER."""

    provider: Host
    prober: Host


def _address(host: Host, interface: str, addresses: dict[int, str]) -> None:
    host.ip(*(f"address add {addresses[v]}/{_PREFIX_LENGTH[v]} dev {interface}" for v in (4, 6)))


def _route(host: Host, interface: str, gateways: dict[int, str], *destinations: dict[int, str]) -> None:
    host.ip(*(f"route add {to[v]} via {gateways[v]} dev {interface} onlink" for to in destinations for v in (4, 6)))


def _ends(stack: ExitStack) -> tuple[Host, Host]:
    server, client = stack.enter_context(Host()), stack.enter_context(Host())
    client.own(*CROWD.values())
    return client, server


@contextmanager
def direct_network(*, offloads: bool = False) -> Iterator[Network]:
    """A client and a server on one cable. Neither has a default route."""
    with ExitStack() as stack:
        client, server = _ends(stack)
        connect(client, "eth0", server, "eth0", offloads=offloads)
        _address(client, "eth0", CLIENT)
        _address(server, "eth0", SERVER)
        _route(client, "eth0", SERVER, SERVER_NETWORK)
        _route(server, "eth0", CLIENT, CLIENT, CROWD)
        yield Network(client, server)


def _routed(stack: ExitStack, offloads: bool, outside: Host | None = None) -> RoutedNetwork:
    router = stack.enter_context(Host())
    client, server = _ends(stack)
    router.sysctl("net.ipv4.ip_forward", 1)
    router.sysctl("net.ipv6.conf.all.forwarding", 1)
    if outside:
        connect(client, "eth0", outside, "client", offloads=offloads)
        connect(router, "wan", outside, "site", offloads=offloads)
    else:
        connect(client, "eth0", router, "wan", offloads=offloads)
    connect(server, "eth0", router, "lan", offloads=offloads)
    _address(client, "eth0", CLIENT)
    _address(server, "eth0", SERVER)
    _address(router, "wan", _CLIENT_GATEWAY)
    _address(router, "lan", _SERVER_GATEWAY)
    _route(client, "eth0", _CLIENT_GATEWAY, SERVER_NETWORK)
    _route(server, "eth0", _SERVER_GATEWAY, CLIENT, CROWD)
    _route(router, "wan", CLIENT, CROWD)
    return RoutedNetwork(client, server, router)


@contextmanager
def routed_network(*, offloads: bool = False) -> Iterator[RoutedNetwork]:
    """A client and a server with a router between them. None has a default route."""
    with ExitStack() as stack:
        yield _routed(stack, offloads)


@contextmanager
def provided_network() -> Iterator[ProvidedNetwork]:
    """A routed network with a provider's switch in front of the router. None has a default route."""
    with ExitStack() as stack:
        provider, prober = stack.enter_context(Host()), stack.enter_context(Host())
        network = _routed(stack, False, provider)
        connect(prober, "eth0", provider, "prober")
        ports = (f"link set {port} master switch" for port in ("client", "site", "prober"))
        provider.ip("link add switch type bridge", *ports, "link set switch up")
        _address(prober, "eth0", PROBER)
        _route(prober, "eth0", _CLIENT_GATEWAY, SERVER_NETWORK)
        _route(network.server, "eth0", _SERVER_GATEWAY, PROBER)
        yield ProvidedNetwork(network.client, network.server, network.router, provider, prober)
