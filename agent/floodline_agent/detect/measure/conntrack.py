"""A fixed-size memory of conversations: who began each, and what each side has sent since."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, RowKeys, pair_key, slots
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, TrafficClass
from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, is_any
from floodline_common.protocols import ICMP, RST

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
_MAY_ANSWER = np.zeros(CLASS_COUNT, bool)
_MAY_ANSWER[[TrafficClass.SYN_ACK, TrafficClass.RESET, TrafficClass.REFLECTED]] = True
_ICMP_ANSWERS, _ICMPV6_ANSWERS = (0, 3, 11), (1, 2, 3, 129)
_UNREACHABLE, _ICMPV6_UNREACHABLE, _FRAGMENTATION_NEEDED = 3, 1, 4
_REBUFF_BITS = 12
# A host sends each peer at most one such message a second.
_REBUFF_LASTS = 3


@dataclass(frozen=True, slots=True)
class ConntrackState:
    """What is remembered of some packets' conversations. Where `known` is false the rest is 0."""

    known: NDArray[np.bool_]
    age: NDArray[np.float32]
    packets: NDArray[np.float32]
    # One column for each of OPENING, ACKNOWLEDGEMENT, DATA and REFUSAL.
    sent: NDArray[np.bool_]
    received: NDArray[np.bool_]


class Conntrack:
    def __init__(self) -> None:
        size = 1 << SLOT_BITS
        self._tag = np.zeros(size, np.uint32)
        # Whole seconds, which wrap around harmlessly.
        self._born = np.zeros(size, np.int16)
        self._last = np.zeros(size, np.int16)
        self._opener = np.zeros(size, bool)
        # These two have an entry for each side.
        self._deeds = np.zeros(2 * size, np.uint32)
        self._packets = np.zeros(2 * size, np.float32)
        # Who spoke to whom in the last two chunks. Slots can be lost in a flood; this only ever errs towards "yes".
        self._spoke = np.zeros(1 << PAIR_BITS, np.uint8)
        self._chunk = 1
        # Who last told whom that a port is unreachable, and when.
        self._rebuff_tag = np.zeros(1 << _REBUFF_BITS, np.uint32)
        self._rebuffed_at = np.zeros(1 << _REBUFF_BITS, np.int16)

    def sort(self, packets: Packets, keys: RowKeys, classes: NDArray[np.uint8], now: float) -> None:
        """Remember the packets, and move replies and streams to their classes."""
        second = _second(now)
        slot, tag = slots(keys.conversation, SLOT_BITS), keys.conversation.astype(np.uint32)
        known = self._claim(slot, tag, keys.side, second)
        deed, may_answer = _deeds(packets, classes)
        end = slot * 2 + keys.side
        if len(icmp := np.flatnonzero(classes == TrafficClass.ICMP.value)):
            self._note_rebuffs(packets, keys, icmp, second)

        rows = slice(None) if known.all() else np.flatnonzero(known)
        self._last[slot[rows]] = second
        self._deeds.view(np.uint8)[end[rows] * 4 + deed[rows]] = 1
        # A sample counts as one packet: it is no proof that its conversation had more.
        np.add.at(self._packets, end[rows], packets.weight[rows] / max(packets.weight.min(), np.float32(1)))

        heard = self._deeds.take(end ^ 1)
        invited = known & (heard & _ANYTHING_BUT_REFUSAL != 0)
        if invited.any():
            invited &= (may_answer | (self._opener.take(slot) != keys.side)) & (classes != TrafficClass.SYN.value)
        self._chunk, previous = self._chunk % 255 + 1, self._chunk
        speaks = (deed != REFUSAL) & (packets.fragment != LATER_FRAGMENT)
        self._spoke[slots(pair_key(keys.source, keys.destination), PAIR_BITS)[speaks]] = self._chunk
        if len(answers := np.flatnonzero(may_answer & ~invited)):
            spoke = self._spoke[slots(pair_key(keys.destination[answers], keys.source[answers]), PAIR_BITS)]
            invited[answers] = (spoke == self._chunk) | (spoke == previous)

        if (plain := known & ((classes == TrafficClass.TCP.value) | (classes == TrafficClass.UDP.value))).any():
            count = self._packets.take(end)
            age = _seconds_since(second, self._born.take(slot))
            stream = plain & (count >= STREAM_PACKETS) & (count >= np.float32(STREAM_RATE) * age)
            # Segments that draw nothing but resets belong to no connection, however many they are.
            classes[stream & (classes == TrafficClass.TCP.value) & (heard != _ONLY_REFUSAL)] = TrafficClass.TCP_STREAM
            classes[stream & (classes == TrafficClass.UDP.value)] = TrafficClass.UDP_STREAM
        classes[invited] = TrafficClass.UNJUDGED

    def look_up(self, conversation: Keys, side: NDArray[np.bool_], now: float) -> ConntrackState:
        """Takes each row's conversation key and side, and gives one entry for each row."""
        slot = slots(conversation, SLOT_BITS)
        known = self._tag[slot] == conversation.astype(np.uint32)
        end = slot * 2 + side
        sent, received = ((self._deeds[index] * known).view(bool).reshape(-1, 4) for index in (end, end ^ 1))
        age = (_seconds_since(_second(now), self._born[slot]) * known).astype(np.float32)
        return ConntrackState(known, age, self._packets[end] * known, sent, received)

    def were_rebuffed(self, source: Keys, destination: Keys, now: float) -> NDArray[np.bool_]:
        """Whether each destination has just told its source, by ICMP, that nothing listens."""
        pair = pair_key(destination, source)
        slot = slots(pair, _REBUFF_BITS)
        is_recent = _seconds_since(_second(now), self._rebuffed_at[slot]) <= _REBUFF_LASTS
        return np.asarray((self._rebuff_tag[slot] == pair.astype(np.uint32)) & is_recent)

    def _note_rebuffs(self, packets: Packets, keys: RowKeys, icmp: NDArray[np.intp], second: np.int16) -> None:
        kind = np.where(packets.protocol[icmp] == ICMP, _UNREACHABLE, _ICMPV6_UNREACHABLE)
        code = packets.dst_port[icmp]
        rows = icmp[(packets.src_port[icmp] == kind) & ((code != _FRAGMENTATION_NEEDED) | (kind != _UNREACHABLE))]
        pair = pair_key(keys.source[rows], keys.destination[rows])
        slot = slots(pair, _REBUFF_BITS)
        self._rebuff_tag[slot], self._rebuffed_at[slot] = pair.astype(np.uint32), second

    def _claim(
        self, slot: NDArray[np.int64], tag: NDArray[np.uint32], side: NDArray[np.bool_], second: np.int16
    ) -> NDArray[np.bool_]:
        """Give free slots to new conversations. Returns which rows have a slot."""
        idle = _seconds_since(second, self._last.take(slot))
        known: NDArray[np.bool_] = (self._tag.take(slot) == tag) & (idle < FORGET_AFTER)
        if known.all():
            return known
        counts = self._packets.view(np.uint64).take(slot).view(np.float32)
        ongoing = (counts[::2] + counts[1::2] >= ONGOING_PACKETS) & (idle < KEEP_FOR)
        # Backwards, so that where rows share a slot the earliest is written last.
        rows = np.flatnonzero(~(known | ongoing))[::-1]
        taken = slot[rows]
        self._tag[taken] = tag[rows]
        self._opener[taken] = side[rows]
        self._born[taken] = second
        self._deeds.view(np.uint64)[taken] = 0
        self._packets.view(np.uint64)[taken] = 0
        return np.asarray(self._tag.take(slot) == tag)


def _second(now: float) -> np.int16:
    return np.int16(int(now) % (1 << 16) - (1 << 15))


def _seconds_since(second: np.int16, then: NDArray[np.int16]) -> NDArray[np.uint16]:
    """Either way, as time may step back."""
    return np.asarray(np.abs(second - then)).view(np.uint16)


def _deeds(packets: Packets, classes: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """What each packet does in its conversation, and whether it is of a kind that answers another."""
    deed, may_answer = _DEED.take(classes), _MAY_ANSWER.take(classes)
    deed[(classes == TrafficClass.TCP.value) & (packets.payload == 0)] = ACKNOWLEDGEMENT
    may_answer |= packets.fragment == LATER_FRAGMENT
    if (odd := (classes == TrafficClass.RESET.value) & (packets.tcp_flags & RST == 0)).any():
        deed[odd], may_answer[odd] = DATA, False
    if (icmp := classes == TrafficClass.ICMP.value).any():
        kind = packets.src_port
        answer = icmp & np.where(packets.protocol == ICMP, is_any(kind, _ICMP_ANSWERS), is_any(kind, _ICMPV6_ANSWERS))
        deed[answer] = REFUSAL
        may_answer |= answer
    return deed, may_answer
