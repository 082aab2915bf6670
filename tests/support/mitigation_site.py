"""A site under attack: a client, a BIRD router, and a server with the agent, the collector and a BGP speaker."""

import json
import random
import socket
import struct
import threading
import time
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

from floodline_training.lab.namespaces import CLIENT, SERVER, SERVER_NETWORK, routed_network
from floodline_training.lab.sources import FORGED, crowd_addresses, crowd_range
from support.agents import RunningAgent
from support.bgp import SPEAKERS, Bird, as_nftables, speaker_section
from support.fleet import Collector
from support.waiting import wait_for

_BURSTS_PER_SECOND = 100
_SOURCES = 2000


def _syn(rng, options=b""):
    header = struct.pack("!HHII", rng.randrange(1024, 65536), 80, rng.getrandbits(32), 0)
    return 6, header + struct.pack("!BBHI", (5 + len(options) // 4) << 4, 2, 512, 0) + options


def _ntp_reply(rng):
    return 17, struct.pack("!HHHH", 123, rng.randrange(1024, 65536), 448, 0) + b"\xd7\x00\x03\x2a" + bytes(436)


FLOODS = {
    "syn": _syn,
    "ntp": _ntp_reply,
    # No header tells these from honest ones, so no rule is safe.
    "ordinary syn": lambda rng: _syn(rng, bytes.fromhex("020405b4 0402080a 00000001 00000000 01030307")),
}


def _packet(source, destination, protocol, segment):
    ends = ip_address(source).packed + ip_address(destination).packed
    if len(ends) == 8:
        return struct.pack("!BBHIBBH", 0x45, 0, 20 + len(segment), 0, 64, protocol, 0) + ends + segment
    return struct.pack("!IHBB", 6 << 28, len(segment), protocol, 64) + ends + segment


class MitigatingSite:
    """A context manager. `bans` is more TOML for [bans]."""

    def __init__(self, folder, speaker, bans="", flowspec=True):
        self._folder, self._speaker, self._bans, self._flowspec = folder, speaker, bans, flowspec

    def __enter__(self):
        with ExitStack() as stack:
            self.network = network = stack.enter_context(routed_network())
            self.router = Bird(network.router, self._folder / "bird")
            self.speaker = SPEAKERS[self._speaker](network.server, self._folder / "speaker")
            networks = json.dumps(list(SERVER_NETWORK.values()))
            bans = f"[bans]\narmed = true\nnetworks = {networks}\nmin_packets_per_second = 500\n{self._bans}\n"
            agent = RunningAgent(network.server, self._folder / "agent", "[logs]\nenabled = false\n")
            with network.server.entered():
                config = bans + speaker_section(self.speaker, self._flowspec)
                self.collector = stack.enter_context(Collector(self._folder / "collector", config))
                self.collector.enrol("web1", agent.state_dir)
                self._web = stack.enter_context(
                    socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)
                )
            self._web.settimeout(30)
            self.agent, self.store = stack.enter_context(agent), stack.enter_context(self.collector.store())
            self.agent.wait_for_log(self.collector.address)
            self.router.wait_for_session()
            # The router has then found its neighbours, which would otherwise hold a flood's first packets up.
            assert all(map(self.is_served, SERVER))
            self._ending = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._ending.close()

    def restart_collector(self):
        self.collector.kill()
        with self.network.server.entered():
            self.collector.start()

    def is_served(self, version):
        """Whether an honest client gets an answer."""
        with (
            self.network.client.entered(),
            socket.create_connection((SERVER[version], 80), 30, (CLIENT[version], 0)) as client,
        ):
            client.sendall(b"GET /\n")
            with self._web.accept()[0] as server:
                server.sendall(server.recv(100))
            return client.recv(100) == b"GET /\n"

    @contextmanager
    def flood(self, kind, version, rate=4000, seconds=90):
        """Gives the time of its first packet. It ends with the block, or after `seconds`."""
        rng, stopped = random.Random(0), threading.Event()
        sources = crowd_addresses(version, FORGED, _SOURCES, rng)
        packets = [_packet(source, SERVER[version], *FLOODS[kind](rng)) for source in sources]
        with self.network.client.entered():
            family = socket.AF_INET if version == 4 else socket.AF_INET6
            channel = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)

        def send():
            for burst in range(int(seconds * _BURSTS_PER_SECOND)):
                for packet in rng.choices(packets, k=rate // _BURSTS_PER_SECOND):
                    channel.sendto(packet, (SERVER[version], 0))
                if stopped.wait(began + (burst + 1) / _BURSTS_PER_SECOND - time.time()):
                    return

        began, sender = time.time(), threading.Thread(target=send)
        with channel:
            sender.start()
            try:
                yield began
            finally:
                stopped.set()
                sender.join()

    def flows(self, version):
        return [route for route in self.router.routes() if route.startswith(f"flow{version}")]

    def share_dropped(self, version):
        """Applies the router's rules with nftables for 2,000 packets of a flood, while an honest client is served."""
        host, forged = self.network.router, f"{'ip' if version == 4 else 'ip6'} saddr {crowd_range(version, FORGED)}"
        rules = "\n".join([f"{forged} counter", *map(as_nftables, self.flows(version)), f"{forged} counter"])
        table = f"table inet edge {{\nchain early {{\ntype filter hook prerouting priority -450\n{rules}\n}}\n}}\n"
        host.run("nft", "-f", "-", stdin=table)

        def counts():
            listed = json.loads(host.run("nft", "-j", "list", "table", "inet", "edge"))["nftables"]
            found = [
                e["counter"]["packets"] for one in listed for e in one.get("rule", {}).get("expr", ()) if "counter" in e
            ]
            return found[0] >= _SOURCES and found

        assert self.is_served(version)
        offered, *_, passed = wait_for(counts, "the flood to meet the rule")
        host.run("nft", "delete", "table", "inet", "edge")
        return 1 - passed / offered
