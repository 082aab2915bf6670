"""Pairs each try of a client with what it met."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.lanes import DNS_PORT, NO_ROWS, QUERIES, Rows
from floodline_agent.clients.outcomes import (
    MOST_SEGMENTS,
    NO_OUTCOME,
    Mask,
    Met,
    acts_of,
    ends_try,
    outcomes_of,
    sets_up_tls,
)
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, address_hash
from floodline_common.protocols import ACK, SYN

Keys = NDArray[np.uint64]


_FIRST_CLIENT_PORT = 1024
_DNS_REPLY = 0x8000
_HALF_OPEN_SHIFT, _LONGEST_PAUSE = np.uint64(50), 15
_LISTENER_SHIFT = np.uint64(52)
_ODD, _HALF = np.uint64(0xD6E8FEB86659FD93), np.uint64(32)


@dataclass(frozen=True, slots=True)
class Tries:
    """One for each try whose outcome has become known."""

    outcome: NDArray[np.uint8]
    time: NDArray[np.float64]
    wait: NDArray[np.float64]
    pause: NDArray[np.float64]
    service: Keys
    # Of the client and the server's address together.
    client: Keys
    # A packet of the try, and whether it was the client's.
    rows: Rows
    from_client: Mask
    is_tls_set_up: Mask

    def between(self, start: float, end: float) -> "Tries | None":
        """Those whose outcome became known then, if any did."""
        if len(own := np.flatnonzero((self.time >= start) & (self.time < end))) == len(self.time):
            return self
        return Tries(*(getattr(self, field.name).take(own) for field in fields(self))) if len(own) else None


def client_keys(client: Keys, server: Keys) -> Keys:
    """Takes the `address_hash` of each."""
    return _mixed(_mixed(client) + server)


class Exchanges:
    def __init__(self, settings: PacketSettings, patience: Callable[[Keys], NDArray[np.float64]]) -> None:
        """`patience` gives the seconds after which a try at each service has failed."""
        self.protected = NetworkSet(settings.protect)
        self._left_alone = NetworkSet(settings.allow_sources), NetworkSet(settings.allow_targets)
        # The packets of the tries that are still open.
        self.waiting = NO_ROWS
        self._patience = patience
        self._listeners = np.zeros(1 << 64 - int(_LISTENER_SHIFT), np.uint64)
        self._half_open = np.zeros(1 << 64 - int(_HALF_OPEN_SHIFT), np.uint64)

    def settle(self, rows: Rows, now: float) -> Tries | None:
        """`rows` begins with what was waiting."""
        self.waiting = NO_ROWS
        is_dns = rows["lane"] == QUERIES
        source, destination = (address_hash(rows[f"{end}_hi"], rows[f"{end}_lo"]) for end in ("src", "dst"))
        sender, receiver = _end(source, rows["src_port"], is_dns), _end(destination, rows["dst_port"], is_dns)
        from_client, is_known = self._directions(rows, is_dns, sender, receiver)
        if self.protected:
            is_known &= _is_sent_to(self.protected, rows, from_client)
        for networks, is_receiver in zip(self._left_alone, (~from_client, from_client), strict=True):
            if networks:
                is_known &= ~_is_sent_to(networks, rows, is_receiver)
        acts = acts_of(rows, is_dns, from_client)
        # Each query is a conversation of its own.
        conversation = sender + receiver + (rows["lead"] >> 16) * is_dns
        order = np.flatnonzero(is_known & (acts != 0))
        if not len(order):
            return None
        order = order[np.lexsort((rows["time"][order], conversation[order]))]
        acts, conversation = acts[order], conversation[order]
        begins = np.ones(len(order), np.bool_)
        begins[1:] = (conversation[1:] != conversation[:-1]) | ends_try(acts[:-1])
        starts = np.flatnonzero(begins)
        first, last = order[starts], order[np.append(starts[1:], len(order)) - 1]
        service = np.where(from_client[first], receiver[first], sender[first])
        met = outcomes_of(acts, rows["time"][order], starts, rows.take(last), self._patience(service), now)
        self._resume(conversation[starts], rows["time"][first], met)
        place = np.arange(len(order)) - starts[which := np.cumsum(begins) - 1]
        self.waiting = rows.take(order[met.is_open[which] & (place <= 2 * MOST_SEGMENTS)])
        if not len(known := np.flatnonzero(met.outcome != NO_OUTCOME)):
            return None
        first = first[known]
        inbound, source, destination = from_client[first], source[first], destination[first]
        client = client_keys(np.where(inbound, source, destination), np.where(inbound, destination, source))
        timed = met.time[known], met.wait[known], met.pause[known]
        is_set_up = np.logical_or.reduceat((sets_up_tls(rows) & from_client)[order], starts)[known]
        return Tries(met.outcome[known], *timed, service[known], client, rows.take(first), inbound, is_set_up)

    def _resume(self, conversation: Keys, began: NDArray[np.float64], met: Met) -> None:
        """Gives their pause to those that speak long after their handshake. Most that are half open are forged."""
        # The conversation's own bits are added to the time, so that another in its slot is not taken for it.
        slots, stamps = conversation >> _HALF_OPEN_SHIFT, conversation + (began * 1000).astype(np.uint64)
        pause = (stamps - self._half_open[slots]) / 1000
        resumes = (pause < _LONGEST_PAUSE) & (met.outcome != NO_OUTCOME) & ~met.is_half_open
        met.pause[resumes], self._half_open[slots[resumes]] = pause[resumes], 0
        self._half_open[slots[met.is_half_open]] = stamps[met.is_half_open]

    def _directions(self, rows: Rows, is_dns: Mask, sender: Keys, receiver: Keys) -> tuple[Mask, Mask]:
        """Which packets are a client's, and of which that can be told."""
        handshake, src_port, dst_port = rows["tcp_flags"] & (SYN | ACK), rows["src_port"], rows["dst_port"]
        accepting = sender[handshake == SYN | ACK]
        self._listeners[accepting >> _LISTENER_SHIFT] = accepting
        sends, receives = (self._listeners[end >> _LISTENER_SHIFT] == end for end in (sender, receiver))
        # Of a connection that is older than the capture, the server has the lower port.
        from_client = np.where(sends != receives, receives, dst_port < src_port)
        is_known = (sends != receives) | (np.maximum(src_port, dst_port) >= _FIRST_CLIENT_PORT)
        is_syn, is_query = handshake & SYN != 0, rows["lead"] & _DNS_REPLY == 0
        from_client = np.where(is_dns, is_query, np.where(is_syn, handshake == SYN, from_client))
        return from_client, np.where(is_dns, np.where(is_query, dst_port, src_port) == DNS_PORT, is_known | is_syn)


def _is_sent_to(networks: NetworkSet, rows: Rows, forwards: Mask) -> Mask:
    """Or sent from them, where it is not `forwards`."""
    return networks.contains(*(np.where(forwards, rows[f"dst_{half}"], rows[f"src_{half}"]) for half in ("hi", "lo")))


def _end(address: Keys, port: NDArray[np.uint16], is_dns: Mask) -> Keys:
    return _mixed(_mixed(address) + port + is_dns * np.uint64(1 << 16))


def _mixed(keys: Keys) -> Keys:
    mixed: Keys = (keys ^ keys >> _HALF) * _ODD
    return mixed ^ mixed >> _HALF
