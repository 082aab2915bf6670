"""Pairs each try of a client with what it met. A try is a handshake, a request or a DNS query."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.lanes import DNS_PORT, NO_ROWS, QUERIES, UNREAD, Rows
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, address_hash, is_any
from floodline_common.protocols import ACK, FIN, RST, SYN

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class Outcome(IntEnum):
    SERVED = 0
    # A reset met its SYN.
    REFUSED = 1
    # It repeated its SYN, as a real client does and a forged one does not, and got no further.
    UNREACHED = 2
    # Its request had no answer in time.
    UNANSWERED = 3
    # The server closed without an answer, or said 503, as a rate limit does too.
    TURNED_AWAY = 4
    # Any other 5xx, or SERVFAIL.
    ERROR = 5
    # It was answered, with a status that is not known.
    ANSWERED = 6
    # It went on after a handshake whose second half we never saw: the replies take another way.
    ONE_SIDED = 7


FAILURES = range(Outcome.REFUSED, Outcome.ERROR + 1)

# What a packet does in its conversation. A request needs an answer; other data may have one.
_OPEN, _ACCEPT, _REQUEST, _DATA, _CLIENT_END, _ANSWER, _SERVER_END = (np.uint8(1 << bit) for bit in range(7))
_METHODS = tuple(int.from_bytes(word) for word in (b"GET ", b"POST", b"HEAD", b"PUT "))
_TLS_HANDSHAKE, _TLS_DATA = 0x1603, 0x1703
# Smaller records are HTTP/2's housekeeping, or the end of the handshake.
_SMALLEST_TLS_REQUEST = 120
_DNS_REPLY, _DNS_RESULT, _SERVFAIL = 0x8000, 0xF, 2
# More segments than retransmission explains are an upload, which is answered when it ends.
_MOST_SEGMENTS = 6
# A client that leaves sooner has changed its mind.
_GIVES_UP_AFTER = 0.9
# Sooner than this, a second SYN is the capture's copy of the first.
_SOONEST_REPEAT = 0.2
_FIRST_CLIENT_PORT = 1024
_LISTENER_SHIFT = np.uint64(52)
_ODD, _HALF = np.uint64(0xD6E8FEB86659FD93), np.uint64(32)
_NONE = 255


@dataclass(frozen=True, slots=True)
class Tries:
    """One for each try whose outcome has become known."""

    outcome: NDArray[np.uint8]
    time: NDArray[np.float64]
    wait: NDArray[np.float64]
    service: Keys
    # Of the client and the server's address together.
    client: Keys
    # A packet of the try, and whether it was the client's.
    rows: Rows
    from_client: Mask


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
        acts = _acts(rows, is_dns, from_client)
        # Each query is a conversation of its own.
        conversation = sender + receiver + (rows["lead"] >> 16) * is_dns
        order = np.flatnonzero(is_known & (acts != 0))
        if not len(order):
            return None
        order = order[np.lexsort((rows["time"][order], conversation[order]))]
        acts, conversation = acts[order], conversation[order]
        # A try runs up to the server's next word.
        begins = np.ones(len(order), np.bool_)
        begins[1:] = (conversation[1:] != conversation[:-1]) | (acts[:-1] >= _ANSWER)
        starts = np.flatnonzero(begins)
        first, last = order[starts], order[np.append(starts[1:], len(order)) - 1]
        service = np.where(from_client[first], receiver[first], sender[first])
        patience = self._patience(service)
        outcome, time, wait, is_open = _outcomes(acts, rows["time"][order], starts, rows["status"][last], patience, now)
        outcome[is_dns[last] & (outcome == Outcome.SERVED) & (rows["lead"][last] & _DNS_RESULT == _SERVFAIL)] = (
            Outcome.ERROR
        )
        place = np.arange(len(order)) - starts[which := np.cumsum(begins) - 1]
        self.waiting = rows.take(order[is_open[which] & (place <= 2 * _MOST_SEGMENTS)])
        if not len(known := np.flatnonzero(outcome != _NONE)):
            return None
        first = first[known]
        inbound, source, destination = from_client[first], source[first], destination[first]
        client = client_keys(np.where(inbound, source, destination), np.where(inbound, destination, source))
        return Tries(outcome[known], time[known], wait[known], service[known], client, rows.take(first), inbound)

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


def _acts(rows: Rows, is_dns: Mask, from_client: Mask) -> NDArray[np.uint8]:
    flags, lead, payload = rows["tcp_flags"], rows["lead"], rows["payload"]
    record = lead >> 16
    is_request = is_dns | is_any(lead, _METHODS) | (record == _TLS_HANDSHAKE)
    is_request |= (record == _TLS_DATA) & (payload >= _SMALLEST_TLS_REQUEST)
    acts = np.where(from_client, _CLIENT_END, _SERVER_END) * (flags & (FIN | RST) != 0)
    speaks = (payload > 0) & (flags & RST == 0)
    acts = np.where(speaks, np.where(from_client, np.where(is_request, _REQUEST, _DATA), _ANSWER), acts)
    return np.where(flags & SYN != 0, np.where(from_client, _OPEN, _ACCEPT), acts)


def _outcomes(
    acts: NDArray[np.uint8],
    times: NDArray[np.float64],
    starts: NDArray[np.intp],
    status: NDArray[np.uint16],
    patience: NDArray[np.float64],
    now: float,
) -> tuple[NDArray[np.uint8], NDArray[np.float64], NDArray[np.float64], Mask]:
    """For each try: its outcome, when that was known, how long it waited, and whether it is still open."""
    did = np.bitwise_or.reduceat(acts, starts)
    opened, accepted, answered, closed, left = (
        did & act != 0 for act in (_OPEN, _ACCEPT, _ANSWER, _SERVER_END, _CLIENT_END)
    )
    is_talk = acts & (_REQUEST | _DATA) != 0
    segments, began = np.add.reduceat(is_talk, starts, dtype=np.int32), times[starts]
    spoke = segments > 0
    is_repeated = np.maximum.reduceat(times * (acts == _OPEN), starts) - began > _SOONEST_REPEAT
    # A browser connects ahead of need, so the wait starts with the request, unless the handshake had to be repeated.
    first_word = np.minimum.reduceat(np.where(is_talk, times, np.inf), starts)
    since = np.where(spoke & ~is_repeated, first_word, began)
    ended = np.where(answered | closed, np.maximum.reduceat(times, starts), now)
    wait = ended - since
    is_late = wait >= patience
    is_over = answered | closed | is_late
    stayed = np.minimum.reduceat(np.where(acts == _CLIENT_END, times, np.inf), starts) - since
    is_patient = stayed >= _GIVES_UP_AFTER
    is_owed = ((did & _REQUEST != 0) | (opened & spoke)) & (segments <= _MOST_SEGMENTS) & is_patient
    is_served = answered & (spoke | opened)
    rules = (
        (~is_over, _NONE),
        (opened & spoke & ~accepted & ~answered, Outcome.ONE_SIDED),
        (is_owed & (is_late | (left & ~answered)), Outcome.UNANSWERED),
        (is_served & (status == 503), Outcome.TURNED_AWAY),
        (is_served & (status >= 500), Outcome.ERROR),
        (is_served & (status == UNREAD), Outcome.ANSWERED),
        (is_served & ~is_late, Outcome.SERVED),
        (is_owed & closed, Outcome.TURNED_AWAY),
        (opened & ~accepted & ~answered & closed, Outcome.REFUSED),
        (opened & ~spoke & ~left & ~answered & ~closed & is_repeated, Outcome.UNREACHED),
    )
    outcome = np.full(len(starts), _NONE, np.uint8)
    for holds, value in reversed(rules):
        outcome[holds] = value
    return outcome, np.minimum(ended, since + patience), wait, ~is_over & (spoke | opened)


def _end(address: Keys, port: NDArray[np.uint16], is_dns: Mask) -> Keys:
    return _mixed(_mixed(address) + port + is_dns * np.uint64(1 << 16))


def _mixed(keys: Keys) -> Keys:
    mixed: Keys = (keys ^ keys >> _HALF) * _ODD
    return mixed ^ mixed >> _HALF
