"""Simulated clients of one server, and floods beside them, as packets."""

import random
from ipaddress import ip_address

import numpy as np

from floodline_agent.packets.columns import Packets, address_parts
from floodline_common.protocols import ACK, FIN, PSH, RST, SYN, TCP, UDP
from support.evidence import T0, VICTIM

GET, HTTP = int.from_bytes(b"GET "), int.from_bytes(b"HTTP")
_FIELDS = ("time", "src_hi", "src_lo", "dst_hi", "dst_lo", "src_port", "dst_port", "protocol", "tcp_flags", "payload")


class Site:
    """Times are seconds after T0."""

    def __init__(self, server=VICTIM, seed=1):
        self.server, self.rng, self._rows = server, random.Random(seed), []
        self._server, self._first_stranger = address_parts(server), "2001:2::" if ":" in server else "198.18.0.0"

    def stranger(self):
        return str(ip_address(self._first_stranger) + self.rng.randrange(1, 1 << 17))

    def times(self, start, end, rate):
        return sorted(self.rng.uniform(start, end) for _ in range(round((end - start) * rate)))

    def visit(self, time, client=None, met="answer", port=443, wait=0.01, pause=0):
        """One connection. It meets an "answer", a "refusal", "silence", a "stall" after its request, or a "close"."""
        ends = address_parts(client or self.stranger()), self.rng.randrange(32768, 61000), port, TCP
        self._send(time, True, ends, SYN)
        if met == "refusal":
            self._send(time + 0.0001, False, ends, RST | ACK)
        elif met == "silence":
            self._send(time + 1, True, ends, SYN)
        else:
            self._send(time + 0.0001, False, ends, SYN | ACK)
            time += pause
            self._send(time + 0.02, True, ends, ACK)
            self._send(time + 0.021, True, ends, PSH | ACK, self.rng.randrange(200, 600), GET)
            if met == "answer":
                self._send(time + 0.021 + wait, False, ends, PSH | ACK, 1200, HTTP)
            if met != "stall":
                self._send(time + 0.022 + wait, False, ends, FIN | ACK)
            self._send(time + (3 if met == "stall" else 0.05 + wait), True, ends, FIN | ACK)

    def visits(self, start, end, rate, client=None, **options):
        for time in self.times(start, end, rate):
            self.visit(time, client, **options)

    def loop(self, start, end, client="198.51.100.7", every=0.5, **options):
        """Like curl in a loop."""
        for time in np.arange(start, end, every).tolist():
            self.visit(time, client, **options)

    def queries(self, start, end, rate, clients=(), result=0):
        """From `clients`, or from anybody. A `result` of None is no answer."""
        for time in self.times(start, end, rate):
            client = self.rng.choice(clients) if clients else self.stranger()
            ends, number = (address_parts(client), self.rng.randrange(1024, 65536), 53, UDP), self.rng.getrandbits(16)
            self._send(time, True, ends, 0, 40, number << 16 | 0x0100)
            if result is not None:
                self._send(time + 0.001, False, ends, 0, 90, number << 16 | 0x8180 | result)

    def forged_syns(self, start, end, rate, port=443, reply=SYN | ACK):
        for time in self.times(start, end, rate):
            ends = self._forged(), self.rng.randrange(1024, 65536), port, TCP
            self._send(time, True, ends, SYN)
            if reply:
                self._send(time + 0.0001, False, ends, reply)

    def forged_requests(self, start, end, rate):
        """With no connection, so each meets a reset."""
        for time in self.times(start, end, rate):
            ends = self._forged(), self.rng.randrange(1024, 65536), 443, TCP
            self._send(time, True, ends, PSH | ACK, 300, GET)
            self._send(time + 0.0001, False, ends, RST)

    def forged_sessions(self, start, end, rate):
        """A SYN and then a request with a wrong number, which a stateful firewall drops."""
        for time in self.times(start, end, rate):
            ends = self._forged(), self.rng.randrange(1024, 65536), 443, TCP
            self._send(time, True, ends, SYN)
            self._send(time + 0.0001, False, ends, SYN | ACK)
            self._send(time + 0.002, True, ends, PSH | ACK, 300, GET)

    def forged_udp(self, start, end, rate):
        for time in self.times(start, end, rate):
            ends = self._forged(), self.rng.randrange(1024, 65536), 8000, UDP
            self._send(time, True, ends, 0, 1200, self.rng.getrandbits(32))

    def packets(self, *, replies=True):
        rows = sorted(row for row in self._rows if replies or row[1:3] != self._server)
        packets = Packets.zeros(len(rows))
        for name, column in zip((*_FIELDS, "lead"), zip(*rows, strict=True), strict=True):
            getattr(packets, name)[:] = np.array(column, getattr(packets, name).dtype)
        headers = np.where(packets.protocol == TCP, 32, 8) + (40 if ":" in self.server else 20)
        packets.weight[:], packets.length[:] = 1, packets.payload + headers
        return packets

    def _forged(self):
        hi, lo = address_parts("2001:2::" if ":" in self.server else "198.18.0.0")
        return hi, lo + self.rng.getrandbits(17)

    def _send(self, time, inbound, ends, flags, payload=0, lead=0):
        client, client_port, port, protocol = ends
        way = (*client, *self._server, client_port, port) if inbound else (*self._server, *client, port, client_port)
        self._rows.append((T0 + time, *way, protocol, flags, payload, lead))
