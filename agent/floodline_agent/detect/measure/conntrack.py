"""A fixed-size memory of conversations: who began each, and what each side has sent since."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, RowKeys, pair_key, slots
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, SEGMENTS, TrafficClass, class_table
from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, is_any, overwrite
from floodline_agent.packets.decode.frames import rows_where
from floodline_common.protocols import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN

SLOT_BITS = 16
PAIR_BITS = 19
FORGET_AFTER = 60
# A conversation that has gone on keeps its slot for this long, so that forged sources cannot sweep it away.
KEEP_FOR = 8
ONGOING_PACKETS = 3
STREAM_PACKETS = 16
STREAM_RATE = 12

# What one side has sent: each is a byte of that side's 32-bit word.
OPENING, ACKNOWLEDGEMENT, DATA, REFUSAL = range(4)
_ANYTHING_BUT_REFUSAL, _ONLY_REFUSAL = 0x00FFFFFF, 0x01000000

_DEED = np.full(CLASS_COUNT, DATA, np.uint8)
_DEED[[TrafficClass.SYN, TrafficClass.SYN_ACK, TrafficClass.RESET]] = OPENING, ACKNOWLEDGEMENT, REFUSAL
_MAY_ANSWER = class_table(TrafficClass.SYN_ACK, TrafficClass.RESET, TrafficClass.REFLECTED)
# How many packets one packet asks for. A receiver of a stream may acknowledge seldom, and a query has few replies.
_ASKS_FOR = np.where(class_table(TrafficClass.REFLECTED), 16, 256).astype(np.float32)
_ICMP_ANSWERS, _ICMPV6_ANSWERS = (0, 3, 11), (1, 2, 3, 129)
_UNREACHABLE, _ICMPV6_UNREACHABLE, _FRAGMENTATION_NEEDED = 3, 1, 4
# Of a larger chunk, only some rows say who has had a connection with whom.
_NOTED_ROWS = 8192
_LONGEST_STEP = 5

Seconds = NDArray[np.int16]


@dataclass(frozen=True, slots=True)
class ConntrackState:
    """What is remembered of some packets' conversations. Where `known` is false the rest is 0."""

    known: NDArray[np.bool_]
    age: NDArray[np.float32]
    packets: NDArray[np.float32]
    replies: NDArray[np.float32]
    # The receiver spoke first.
    asked: NDArray[np.bool_]
    # The sender sent a SYN-ACK, which is all that shows of a host's own handshake where one direction is seen.
    accepted: NDArray[np.bool_]
    # It began well after listening did, so its first packets cannot have been missed for that reason.
    seen_from_start: NDArray[np.bool_]
    # One column for each of OPENING, ACKNOWLEDGEMENT, DATA and REFUSAL.
    sent: NDArray[np.bool_]
    received: NDArray[np.bool_]


def are_delayed_acks(answers: NDArray[np.float32], segments: NDArray[np.float32]) -> NDArray[np.bool_]:
    """A receiver usually acknowledges every second segment, where a host that refuses them resets each one."""
    return answers <= 0.75 * segments


class Recent:
    """The keys that were noted in the last `seconds`, as far as a fixed table holds them."""

    def __init__(self, bits: int, seconds: int) -> None:
        self._bits, self._seconds = bits, seconds
        self._tag = np.zeros(1 << bits, np.uint16)
        self._noted = np.zeros(1 << bits, np.int16)

    def note(self, keys: Keys, seconds: Seconds) -> None:
        slot = slots(keys, self._bits)
        self._tag[slot], self._noted[slot] = keys.astype(np.uint16), seconds

    def holds(self, keys: Keys, now: float) -> NDArray[np.bool_]:
        slot = slots(keys, self._bits)
        is_recent = _seconds_since(_second(now), self._noted.take(slot)) <= self._seconds
        return np.asarray((self._tag.take(slot) == keys.astype(np.uint16)) & is_recent)


class Conntrack:
    def __init__(self) -> None:
        size = 1 << SLOT_BITS
        self._tag = np.zeros(size, np.uint32)
        # Whole seconds, which wrap around harmlessly.
        self._born = np.zeros(size, np.int16)
        self._last = np.zeros(size, np.int16)
        self._opener = np.zeros(size, bool)
        self._accepted = np.zeros(size, bool)
        # These three have an entry for each side.
        self._invites_ack = np.zeros(2 * size, bool)
        self._deeds = np.zeros(2 * size, np.uint32)
        self._packets = np.zeros(2 * size, np.float32)
        # Who spoke to whom in the last two chunks. Slots can be lost in a flood; this only ever errs towards "yes".
        self._spoke = np.zeros(1 << PAIR_BITS, np.uint8)
        self._chunk = 1
        # Pairs of a host and the peer that it told of a closed port, which it does at most once a second.
        self.rebuffs = Recent(bits=12, seconds=3)
        # Pairs of a host and the peer to which it sent segments of a connection.
        self.clients = Recent(bits=16, seconds=600)
        # The addresses whose own packets are seen here, so that their silence means something.
        self.senders = Recent(bits=16, seconds=FORGET_AFTER)
        self._listening_since = self._latest = -np.inf

    def sort(self, packets: Packets, keys: RowKeys, classes: NDArray[np.uint8], now: float) -> None:
        """Remember the packets, and move replies and streams to their classes."""
        second, first = _seconds(packets.time, now), float(packets.time[0])
        if min(abs(now - self._latest), abs(first - self._latest)) > FORGET_AFTER:
            self._listening_since = first
        self._latest = now
        slot, tag = slots(keys.conversation, SLOT_BITS), keys.conversation.astype(np.uint32)
        known = self._claim(slot, tag, keys.side, second)
        deed, may_answer = _deeds(packets, classes)
        end = slot * 2 + keys.side
        if len(icmp := np.flatnonzero(classes == TrafficClass.ICMP.value)):
            self._note_rebuffs(packets, keys, icmp, second)

        known_end = end[rows := rows_where(known)]
        self._last[known_end >> 1] = second[rows]
        self._deeds.view(np.uint8)[known_end * 4 + deed[rows]] = 1
        if packets.from_flows:
            self._note_aborts(known_end, packets.tcp_flags[rows])
        if (accepts := known & (classes == TrafficClass.SYN_ACK.value)).any():
            self._accepted[slot[accepts]] = True
            # A client may try again from the same port, so the later of a refusal and an acceptance stands.
            turns = np.flatnonzero(accepts | (known & (deed == REFUSAL)))
            self._deeds.view(np.uint8)[end[turns] * 4 + REFUSAL] = ~accepts[turns]
        # A sample counts as one packet: it is no proof that its conversation had more.
        np.add.at(self._packets, known_end, packets.weight[rows] / max(packets.weight.min(), np.float32(1)))

        heard = self._deeds.take(other_end := end ^ 1)
        invited = known & (heard & _ANYTHING_BUT_REFUSAL != 0)
        count = self._packets.take(end)
        if (answered := invited.copy()).any():
            # A service's port makes no reply of a packet whose sender began the conversation.
            is_reply = (may_answer & (classes != TrafficClass.REFLECTED.value)) | (self._opener.take(slot) != keys.side)
            invited &= is_reply & (classes != TrafficClass.SYN.value)
            invited &= count <= _ASKS_FOR.take(classes) * self._packets.take(other_end)
        self._chunk, previous = self._chunk % 255 + 1, self._chunk
        speaks = (deed != REFUSAL) & (packets.fragment != LATER_FRAGMENT)
        pairs, few = pair_key(keys.source, keys.destination), slice(None, None, len(packets) // _NOTED_ROWS * 2 + 1)
        for cells in _pair_slots(pairs[rows_where(speaks)]):
            self._spoke[cells] = self._chunk
        self.clients.note(pairs[few][rows_where(SEGMENTS.take(classes[few]))], second[-1:])
        self.senders.note(keys.source[few], second[few])
        if len(answers := np.flatnonzero(may_answer & ~answered)):
            spoke = self._spoke.take(_pair_slots(pair_key(keys.destination[answers], keys.source[answers])))
            invited[answers] = ((spoke == self._chunk) | (spoke == previous)).all(axis=0)

        if (plain := known & ((classes == TrafficClass.TCP.value) | (classes == TrafficClass.UDP.value))).any():
            age = _seconds_since(second[-1:], self._born.take(slot))
            stream = plain & (count >= STREAM_PACKETS) & (count >= np.float32(STREAM_RATE) * age)
            # Segments that draw nothing but resets belong to no connection, however many they are.
            is_connection = (classes == TrafficClass.TCP.value) & (heard != _ONLY_REFUSAL)
            overwrite(classes, stream & is_connection, TrafficClass.TCP_STREAM)
            overwrite(classes, stream & (classes == TrafficClass.UDP.value), TrafficClass.UDP_STREAM)
        overwrite(classes, invited, TrafficClass.UNJUDGED)

    def look_up(self, conversation: Keys, side: NDArray[np.bool_], now: float) -> ConntrackState:
        """Takes each row's conversation key and side, and gives one entry for each row."""
        slot = slots(conversation, SLOT_BITS)
        known = self._tag[slot] == conversation.astype(np.uint32)
        end = slot * 2 + side
        sent, received = ((self._deeds[index] * known).view(bool).reshape(-1, 4) for index in (end, end ^ 1))
        age = (_seconds_since(_second(now), self._born[slot]) * known).astype(np.float32)
        asked, is_late = known & (self._opener[slot] != side), known & (now - age > self._listening_since + 2)
        packets, replies = self._packets[end] * known, self._packets[end ^ 1] * known
        return ConntrackState(
            known, age, packets, replies, asked, self._accepted[slot] & known, is_late, sent, received
        )

    def _note_aborts(self, ends: NDArray[np.int64], flags: NDArray[np.uint8]) -> None:
        """Finds the sides whose flow records show that they acknowledged before they reset.

        A reset has ACK set only if it meets a SYN, or another segment without ACK (RFC 9293, 3.10.7.1).
        """
        self._invites_ack[ends[np.flatnonzero(flags & (SYN | ACK) != ACK)]] = True
        resets = np.flatnonzero(flags & (RST | ACK) == RST | ACK)
        ends, deeds = ends[resets], self._deeds.view(bool).reshape(-1, 4)
        had_segments = deeds[ends ^ 1, ACKNOWLEDGEMENT] | deeds[ends ^ 1, DATA]
        was_connected = (flags[resets] & (SYN | PSH | FIN) != 0) | ~self._invites_ack[ends ^ 1]
        deeds[ends[had_segments & was_connected], ACKNOWLEDGEMENT] = True

    def _note_rebuffs(self, packets: Packets, keys: RowKeys, icmp: NDArray[np.intp], second: Seconds) -> None:
        protocol = packets.protocol[icmp]
        is_too_large = (protocol == ICMP) & (packets.dst_port[icmp] == _FRAGMENTATION_NEEDED)
        rows = icmp[are_unreachables(protocol, packets.src_port[icmp]) & ~is_too_large]
        self.rebuffs.note(pair_key(keys.source[rows], keys.destination[rows]), second[rows])

    def _claim(
        self, slot: NDArray[np.int64], tag: NDArray[np.uint32], side: NDArray[np.bool_], second: Seconds
    ) -> NDArray[np.bool_]:
        """Give free slots to new conversations. Returns which rows have a slot."""
        idle = _seconds_since(second, self._last.take(slot))
        known: NDArray[np.bool_] = (self._tag.take(slot) == tag) & (idle < FORGET_AFTER)
        if known.all():
            return known
        rows = np.flatnonzero(~known)
        counts = self._packets.view(np.uint64).take(slot.take(rows)).view(np.float32)
        ongoing = (counts[::2] + counts[1::2] >= ONGOING_PACKETS) & (idle.take(rows) < KEEP_FOR)
        # Backwards, so that where rows share a slot the earliest is written last.
        rows = rows[rows_where(~ongoing)][::-1]
        taken = slot[rows]
        self._tag[taken] = tag[rows]
        self._opener[taken] = side[rows]
        self._born[taken] = second[rows]
        self._accepted[taken] = False
        self._invites_ack.view(np.uint16)[taken] = 0
        self._deeds.view(np.uint64)[taken] = 0
        self._packets.view(np.uint64)[taken] = 0
        return np.asarray(self._tag.take(slot) == tag)


def are_unreachables(protocol: NDArray[np.uint8], kind: NDArray[np.uint16]) -> NDArray[np.bool_]:
    return np.asarray(
        ((protocol == ICMP) & (kind == _UNREACHABLE)) | ((protocol == ICMPV6) & (kind == _ICMPV6_UNREACHABLE))
    )


def _pair_slots(pairs: Keys) -> list[NDArray[np.int64]]:
    """Two for each. With one, a flood in a thousand would share it with others' traffic and pass for replies."""
    return [slots(pairs, PAIR_BITS), slots(pairs << np.uint64(PAIR_BITS), PAIR_BITS)]


def _second(now: float) -> np.int16:
    return np.int16(int(now) % (1 << 16) - (1 << 15))


def _seconds(times: NDArray[np.float64], now: float) -> Seconds:
    """Of each packet. Those of an ordinary step all count as having come now."""
    if now - times[0] <= _LONGEST_STEP:
        return np.full(len(times), _second(now))
    return _second(now) - (now - times).clip(0, 1 << 14).astype(np.int16)


def _seconds_since(second: np.int16 | Seconds, then: NDArray[np.int16]) -> NDArray[np.uint16]:
    """Either way, as time may step back."""
    return np.asarray(np.abs(second - then)).view(np.uint16)


def _deeds(packets: Packets, classes: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """What each packet does in its conversation, and whether it is of a kind that answers another."""
    deed, may_answer = _DEED.take(classes), _MAY_ANSWER.take(classes)
    overwrite(deed, (classes == TrafficClass.TCP.value) & (packets.payload == 0), ACKNOWLEDGEMENT)
    may_answer |= packets.fragment == LATER_FRAGMENT
    if (odd := (classes == TrafficClass.RESET.value) & (packets.tcp_flags & RST == 0)).any():
        deed[odd], may_answer[odd] = DATA, False
    if (icmp := classes == TrafficClass.ICMP.value).any():
        kind = packets.src_port
        answer = icmp & np.where(packets.protocol == ICMP, is_any(kind, _ICMP_ANSWERS), is_any(kind, _ICMPV6_ANSWERS))
        deed[answer] = REFUSAL
        may_answer |= answer
    return deed, may_answer
