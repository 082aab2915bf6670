"""What a try met, from the few packets of it that are followed. A try is a handshake, a request or a DNS query."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.lanes import QUERIES, UNREAD, Rows
from floodline_agent.packets.columns import is_any
from floodline_common.protocols import FIN, RST, SYN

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
NO_OUTCOME = 255

# What a packet does in its conversation. A request needs an answer; other data may have one.
_OPEN, _ACCEPT, _REQUEST, _DATA, _CLIENT_END, _ANSWER, _SERVER_END = (np.uint8(1 << bit) for bit in range(7))
_METHODS = tuple(int.from_bytes(word) for word in (b"GET ", b"POST", b"HEAD", b"PUT "))
_TLS_CIPHER_CHANGE, _TLS_HANDSHAKE, _TLS_DATA = 0x1403, 0x1603, 0x1703
# Smaller records are HTTP/2's housekeeping, or the end of the handshake.
_SMALLEST_TLS_REQUEST = 120
_DNS_RESULT, _SERVFAIL = 0xF, 2
# More segments than retransmission explains are an upload, which is answered when it ends.
MOST_SEGMENTS = 6
# A client that leaves sooner has changed its mind.
_GIVES_UP_AFTER = 0.9
# Sooner than this, a second SYN is the capture's copy of the first.
_SOONEST_REPEAT = 0.2


class Met(NamedTuple):
    """One of each for each try."""

    outcome: NDArray[np.uint8]
    # When the outcome was known.
    time: NDArray[np.float64]
    wait: NDArray[np.float64]
    # From its SYN to its first word; NaN unless both were seen. Packets lost before they came to us show here.
    pause: NDArray[np.float64]
    # It was accepted, and has said nothing in time.
    is_half_open: Mask
    is_open: Mask


def ends_try(acts: NDArray[np.uint8]) -> Mask:
    """A try runs up to the server's next word."""
    return acts >= _ANSWER


def acts_of(rows: Rows, is_dns: Mask, from_client: Mask) -> NDArray[np.uint8]:
    flags, lead, payload = rows["tcp_flags"], rows["lead"], rows["payload"]
    record = lead >> 16
    is_request = is_dns | is_any(lead, _METHODS) | (record == _TLS_HANDSHAKE)
    is_request |= (record == _TLS_DATA) & (payload >= _SMALLEST_TLS_REQUEST)
    acts = np.where(from_client, _CLIENT_END, _SERVER_END) * (flags & (FIN | RST) != 0)
    speaks = (payload > 0) & (flags & RST == 0)
    acts = np.where(speaks, np.where(from_client, np.where(is_request, _REQUEST, _DATA), _ANSWER), acts)
    return np.where(flags & SYN != 0, np.where(from_client, _OPEN, _ACCEPT), acts)


def sets_up_tls(rows: Rows) -> Mask:
    """The server's next word is a hello or a session ticket, whatever becomes of the request."""
    is_tcp: Mask = rows["lane"] != QUERIES
    return is_tcp & is_any(rows["lead"] >> 16, (_TLS_HANDSHAKE, _TLS_CIPHER_CHANGE))


def outcomes_of(
    acts: NDArray[np.uint8],
    times: NDArray[np.float64],
    starts: NDArray[np.intp],
    last: Rows,
    patience: NDArray[np.float64],
    now: float,
) -> Met:
    """`starts` is where each try begins among the packets. `last` is its last packet."""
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
    is_owed = ((did & _REQUEST != 0) | (opened & spoke)) & (segments <= MOST_SEGMENTS) & is_patient
    is_served = answered & (spoke | opened)
    status = last["status"]
    is_error = (status >= 500) | ((last["lane"] == QUERIES) & (last["lead"] & _DNS_RESULT == _SERVFAIL))
    rules = (
        (~is_over, NO_OUTCOME),
        (opened & spoke & ~accepted & ~answered, Outcome.ONE_SIDED),
        (is_owed & (is_late | (left & ~answered)), Outcome.UNANSWERED),
        (is_served & (status == 503), Outcome.TURNED_AWAY),
        (is_served & is_error, Outcome.ERROR),
        (is_served & (status == UNREAD), Outcome.ANSWERED),
        (is_served & ~is_late, Outcome.SERVED),
        (is_owed & closed, Outcome.TURNED_AWAY),
        (opened & ~accepted & ~answered & closed, Outcome.REFUSED),
        (opened & ~spoke & ~left & ~answered & ~closed & is_repeated, Outcome.UNREACHED),
    )
    outcome = np.full(len(starts), NO_OUTCOME, np.uint8)
    for holds, value in reversed(rules):
        outcome[holds] = value
    is_half_open = is_late & accepted & ~(spoke | answered | closed | left)
    time, pause = np.minimum(ended, since + patience), np.where(opened & spoke, first_word - began, np.nan)
    return Met(outcome, time, wait, pause, is_half_open, ~is_over & (spoke | opened))
