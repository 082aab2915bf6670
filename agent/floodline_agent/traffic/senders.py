"""Who sends each attack, with counts and times, for an abuse report."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.judge import Judgement
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, SEGMENTS, TrafficClass, class_table
from floodline_agent.detect.measure.windows import Chunk
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import NetworkSet, Packets, is_any
from floodline_agent.traffic.index import MISSING, AddressIndex, Halves
from floodline_proto.traffic import MOST_SOURCES, SOURCE, packed_parts, seldom_repeat
from floodline_proto.v1.report_pb2 import Report

MOST_LISTS = 8
"""So many attacks at a time have a list, of up to 1 MB each."""

_FULL, _ROWS_AT_ONCE = MOST_SOURCES * 5 // 4, 4096
# Seconds since the last verdict: until packets no longer count, and until the attack is over.
_LULL, _OVER = 2.0, 30.0
# A list is sent each time that its attack has lasted twice as long, within these seconds.
_SOONEST, _LATEST = 5.0, 300.0
# The link may be full, so before the end only the heaviest are sent: this many, or so many for each second of waiting.
_FEWEST_SENT, _SENT_A_SECOND = 100, MOST_SOURCES / _LATEST
# Forged sources teach nothing, so few are looked at.
_FORGED_ONE_IN = 31
# Of more senders than a list holds, the counts cannot be whole anyway. In a heavy flood they are then estimates.
_CROWDED_ONE_IN = 15
# Each batch then overfills the table, and making room takes as long for a few rows as for many.
_CROWDED_ROWS_AT_ONCE = 16384


# In these classes honest clients cannot be told by kind, only by how little they send beside the attackers.
_SHARED = SEGMENTS | class_table(
    TrafficClass.UDP, TrafficClass.UDP_STREAM, TrafficClass.DNS_QUERY, TrafficClass.GAME_QUERY
)
_LEAST_SHARE_OF_AN_ATTACKER = 0.01
_SEGMENT_CLASSES = tuple(np.flatnonzero(SEGMENTS).tolist())
_QUESTIONS = class_table(TrafficClass.UDP, TrafficClass.DNS_QUERY, TrafficClass.REFLECTED, TrafficClass.SYN)

_ENTRY = np.dtype(
    [
        *((name, "f8") for name in ("packets", "bytes")),
        *((name, SOURCE[name]) for name in ("first", "last", "source_port", "destination_port", "protocol")),
        # Its packets that only an honest peer exchanges with the target.
        ("honest", "f4"),
    ],
    align=True,
)
_End = tuple[Halves, Halves]


class _Sent(NamedTuple):
    """Columns of an attack's packets."""

    time: NDArray[np.float64]
    src_hi: Halves
    src_lo: Halves
    weight: NDArray[np.float32]
    length: NDArray[np.uint16]
    protocol: NDArray[np.uint8]
    src_port: NDArray[np.uint16]
    dst_port: NDArray[np.uint16]


class _SenderList:
    def __init__(self, target: Target, first_packet: float, allowed: NetworkSet) -> None:
        self.target, self.first_packet, self._allowed = target, first_packet, allowed
        self.classes = np.zeros(CLASS_COUNT, np.bool_)
        self.last_verdict = self.last_packet = self.sent_at = first_packet
        self.has_news = False
        self._index, self._entries = AddressIndex(), np.zeros(0, _ENTRY)
        self._sent: list[_Sent] = []
        self._honest: list[tuple[Halves, Halves, NDArray[np.float32]]] = []
        self._packets, self._repeats, self._strangers = 0.0, 0, 0

    def count(self, chunk: Chunk, classes: NDArray[np.bool_]) -> None:
        packets, target = chunk.packets, self.target.addresses
        is_crowded = self._strangers > _FULL and len(packets) >= 2 * _ROWS_AT_ONCE
        one_in = _FORGED_ONE_IN if self._looks_forged else _CROWDED_ONE_IN if is_crowded else 1
        source, destination = (packets.src_hi, packets.src_lo), (packets.dst_hi, packets.dst_lo)
        inbound = target.contains(*destination)
        rows = one_in * np.flatnonzero(inbound[::one_in])
        mine = classes.take(chunk.classes.take(rows)) & (packets.time.take(rows) >= self.first_packet)
        if self._allowed:
            mine &= ~self._allowed.contains(packets.src_hi.take(rows), packets.src_lo.take(rows))
        if len(rows := rows[mine]):
            columns = [getattr(packets, name).take(rows) for name in _Sent._fields]
            self._sent.append(sent := _Sent(*columns))
            sent.weight[:] *= one_in
            self.last_packet, self.has_news = max(self.last_packet, float(sent.time[-1])), True
        if not (self.classes & SEGMENTS).any():
            # A client's SYN looks like the flood's, but its connection follows.
            self._note_honest(packets, inbound & is_any(chunk.classes, _SEGMENT_CLASSES), source)
        if self.classes[TrafficClass.REFLECTED] or self.classes[TrafficClass.SYN_ACK]:
            # The host's own resolver answers from the port that reflectors do, but it was asked.
            self._note_honest(packets, target.contains(*source) & _QUESTIONS.take(chunk.classes), destination)
        enough = _CROWDED_ROWS_AT_ONCE if self._strangers > _FULL else _ROWS_AT_ONCE
        if sum(len(part[0]) for part in (*self._sent, *self._honest)) >= enough:
            self._enter()

    def reports(self, view: str, now: float, is_final: bool) -> list[Report]:
        self._enter()
        entries = self._entries
        order = np.argsort(-entries["packets"], kind="stable")
        order = order[2 * entries["honest"][order] < entries["packets"][order]]
        if len(order) and (self.classes & _SHARED).any():
            sent = entries["packets"][order]
            typical = sent[sent.cumsum().searchsorted(sent.sum() / 2)]
            order = order[sent >= _LEAST_SHARE_OF_AN_ATTACKER * typical]
        waited = 0 if self._looks_forged else min(now - self.sent_at, _LATEST)
        most = MOST_SOURCES if is_final else max(_FEWEST_SENT, round(waited * _SENT_A_SECOND))
        self.has_news, self.sent_at, order = not is_final and len(order) > most, now, order[:most]
        rows = np.zeros(len(order), SOURCE)
        rows["hi"], rows["lo"] = self._index.hi[order], self._index.lo[order]
        for name in set(SOURCE.names or ()) - {"hi", "lo"}:
            rows[name] = entries[name][order]
        reports = []
        for part, packed in enumerate(packed_parts(rows)):
            reports.append(report := Report())
            sources = report.sources.add(start=self.last_packet, end=self.last_packet, view=view, rows=packed)
            sources.target, sources.first_packet, sources.part = self.target.name, self.first_packet, part
            if not part:
                sources.other_packets = max(self._packets - entries["packets"][order].sum(), 0)
                sources.repeats, sources.strangers = self._repeats, self._strangers
        return reports

    @property
    def _looks_forged(self) -> bool:
        return self._strangers > _FULL and seldom_repeat(self._repeats, self._strangers)

    def _note_honest(self, packets: Packets, honest: NDArray[np.bool_], theirs: _End) -> None:
        if len(rows := np.flatnonzero(honest)):
            self._honest.append((theirs[0].take(rows), theirs[1].take(rows), packets.weight.take(rows)))

    def _enter(self) -> None:
        """Puts what is waiting into the table."""
        if self._sent:
            self._add(_Sent(*map(np.concatenate, zip(*self._sent, strict=True))))
        if self._honest:
            hi, lo, weight = map(np.concatenate, zip(*self._honest, strict=True))
            self._entries["honest"] += np.bincount(self._index.find(hi, lo) + 1, weight, len(self._entries) + 1)[1:]
        self._sent, self._honest = [], []

    def _add(self, sent: _Sent) -> None:
        if len(self._index) > _FULL:
            kept = _heaviest(self._entries["packets"].copy(), MOST_SOURCES)
            self._index.keep(kept)
            self._entries = self._entries.take(kept)
        places, known = self._index.find(sent.src_hi, sent.src_lo), len(self._index)
        if len(new := np.flatnonzero(places == MISSING)):
            firsts, places[new] = self._index.add(sent.src_hi[new], sent.src_lo[new])
            added = np.zeros(len(firsts), _ENTRY)
            added["first"] = sent.time[new[firsts]] - self.first_packet
            self._entries = np.concatenate((self._entries.view(np.uint8), added.view(np.uint8))).view(_ENTRY)
        entries, latest = self._entries, np.full(len(self._entries), MISSING)
        entries["packets"] += np.bincount(places, sent.weight, len(entries))
        entries["bytes"] += np.bincount(places, sent.weight * sent.length, len(entries))
        latest[places] = np.arange(len(places))
        seen = np.flatnonzero(latest != MISSING)
        entries["last"][seen] = sent.time[latest[seen]] - self.first_packet
        entries["protocol"][seen] = sent.protocol[latest[seen]]
        # A later fragment has no ports.
        if len(ported := np.flatnonzero(sent.src_port | sent.dst_port)) < len(places):
            latest[:] = MISSING
            latest[places[ported]] = ported
            seen = np.flatnonzero(latest != MISSING)
        entries["source_port"][seen] = sent.src_port[latest[seen]]
        entries["destination_port"][seen] = sent.dst_port[latest[seen]]
        self._packets += float(sent.weight.sum(dtype=np.float64))
        self._strangers += len(entries) - known
        self._repeats += len(places) - (len(entries) - known)


class Senders:
    """Follows a `PacketWitness`. Only what forest A or a ceiling convicts gets a list, so calm sends no address."""

    def __init__(self, allowed: NetworkSet, view: str) -> None:
        self._allowed, self._view = allowed, view
        self._lists: dict[Target, _SenderList] = {}
        self._judged = 0.0
        self._reports: list[Report] = []

    def saw(self, chunk: Chunk) -> None:
        for senders in self._lists.values():
            if self._judged - senders.last_verdict < _LULL:
                senders.count(chunk, senders.classes)

    def judged(self, judgements: Mapping[Target, Judgement], recent: Iterable[Chunk], now: float) -> None:
        self._judged = now
        self.advance(now)
        for target, judgement in judgements.items():
            if target.outbound or not (judgement.verdicts[0] or judgement.over_ceiling):
                continue
            if target not in self._lists and len(self._lists) < MOST_LISTS:
                # The verdict knows the first packet only from a sample.
                self._lists[target] = _SenderList(target, judgement.first_packet - TICK, self._allowed)
            if senders := self._lists.get(target):
                senders.last_verdict, new = now, _classes_of(judgement) & ~senders.classes
                if new.any():
                    senders.classes |= new
                    for chunk in recent:
                        senders.count(chunk, new)

    def advance(self, now: float) -> None:
        for target, senders in list(self._lists.items()):
            quiet = abs(now - senders.last_verdict)
            wait = min(max(senders.sent_at - senders.first_packet, _SOONEST), _LATEST)
            if senders.has_news and (quiet > _SOONEST or now - senders.sent_at >= wait):
                self._reports += senders.reports(self._view, now, is_final=quiet > _SOONEST)
            if quiet > _OVER:
                del self._lists[target]

    def finish(self) -> None:
        self.advance(np.inf)

    def take_reports(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports


def _heaviest(packets: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Among equals, those that came first."""
    least = np.partition(packets, -count)[-count]
    return np.concatenate((np.flatnonzero(packets > least), np.flatnonzero(packets == least)))[:count]


def _classes_of(judgement: Judgement) -> NDArray[np.bool_]:
    classes = np.zeros(CLASS_COUNT, np.bool_)
    for rows in judgement.vectors.values():
        classes[rows["class"]] = True
    classes[TrafficClass.WEB_REQUEST] |= classes[TrafficClass.SLOW_REQUEST]
    # A conversation moves between these as it goes on, and a flood that is being thinned keeps the first.
    for kin in ([TrafficClass.UDP, TrafficClass.UDP_STREAM], [TrafficClass.TCP, TrafficClass.TCP_STREAM]):
        classes[kin[0]] |= classes[kin[1]]
    return classes
