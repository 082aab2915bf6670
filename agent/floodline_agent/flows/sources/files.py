"""Files of exports, for `analyze`.

The files are read more than once: first for their templates and sampling rates, which may come after the data or in
another file, and for how far back each batch of flows reaches. Rows can then be given in order, in bounded memory.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from io import BufferedReader
from itertools import accumulate

from floodline_agent.flows.decode.decoder import MAGICS, OLD_VERSIONS, SFLOW_MAGIC, FlowDecoder
from floodline_agent.flows.decode.exporter_cache import MOST_EXPORTERS, ExporterCache
from floodline_agent.flows.decode.messages import IPFIX, export_time
from floodline_agent.flows.decode.records import NO_TEMPLATE, NOT_AN_EXPORT, NOT_STATED, Counts, Datagram, Export
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.captures import read_datagrams
from floodline_agent.flows.timing.spreading import Spreader, kept_start
from floodline_agent.packets.columns import Packets
from floodline_agent.packets.files.reader import is_capture, read_capture
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Sighting
from floodline_common.text import count_of
from floodline_common.unpacking import BrokenPacking, open_input, plain_file

UNKNOWN_SENDER = "0.0.0.0"
"""Stands for the exporter of a saved payload."""
_BATCH_BYTES = 1 << 20
_LONGEST_DATAGRAM = 0xFFFF
_NOTED_EXPORTERS = 20


def read_flows(tallies: Sequence[InputTally], settings: FlowSettings) -> Iterator[Packets]:
    """The rows of all the files together, in time order: captures of exports, IPFIX files and saved payloads."""
    with ExitStack() as copies:
        for tally in tallies:
            if not tally.path.is_file():
                copies.enter_context(plain_file(tally.path))
        yield from _read_files(tallies, settings)


def _read_files(tallies: Sequence[InputTally], settings: FlowSettings) -> Iterator[Packets]:
    scout = FlowDecoder(settings, ExporterCache(keep_first=True))
    reach, incomplete = _look_ahead(tallies, scout)
    learnt = scout.cache.dump()
    # With more to go by, flows may appear or move.
    if incomplete or scout.cache.knows_a_boot_time():
        reach, _ = _look_ahead(tallies, FlowDecoder(settings, ExporterCache.load(learnt)))
    # After each batch, nothing that is still to come lies before this time.
    safe = [*reversed(list(accumulate(reversed(reach[1:]), min))), math.inf]

    decoder, spreader = FlowDecoder(settings, ExporterCache.load(learnt, foreseen=True)), Spreader()
    accounts = [_Account(tally) for tally in tallies]
    for until, (index, batch) in zip(safe, _merged_batches(tallies), strict=False):
        for export in decoder.decode(batch):
            accounts[index].add(export)
            spreader.add(export.flows, export.samples)
        yield from spreader.release(until)
    for account in accounts:
        account.close()


def _span(export: Export) -> tuple[float, float]:
    flows, times = export.flows, export.samples.time
    first = min(kept_start(flows).min(initial=math.inf), times.min(initial=math.inf))
    return float(first), float(max(flows["end"].max(initial=0), times.max(initial=0)))


def _look_ahead(tallies: Sequence[InputTally], decoder: FlowDecoder) -> tuple[list[float], bool]:
    """The earliest time in each batch, and whether any data lacked its template. Refuses a file of another kind."""
    reach, totals = [], [Counts() for _ in tallies]
    scratch = [
        InputTally(tally.path, "flows", skipped=total.skipped) for tally, total in zip(tallies, totals, strict=True)
    ]
    for index, batch in _merged_batches(scratch):
        exports = decoder.decode(batch)
        reach.append(min(_span(export)[0] for export in exports))
        for export in exports:
            totals[index].add(export.counts)
    for tally, total in zip(tallies, totals, strict=True):
        foreign = total.skipped[NOT_AN_EXPORT]
        if total.datagrams or total.skipped.total() > 2 * foreign:
            continue
        if foreign or next(read_capture(InputTally(tally.path, "packets")), None):
            raise FloodlineError(
                f"{tally.path}: holds no sFlow, NetFlow or IPFIX over UDP; for plain traffic use --pcap"
            )
    return reach, any(total.skipped[NO_TEMPLATE] for total in totals)


def _merged_batches(tallies: Sequence[InputTally]) -> Iterator[tuple[int, list[Datagram]]]:
    def batches(index: int) -> Iterator[tuple[int, list[Datagram]]]:
        batch, size = [], 0
        for datagram in _datagrams(tallies[index]):
            batch.append(datagram)
            if (size := size + len(datagram[2]) + 100) >= _BATCH_BYTES:
                yield index, batch
                batch, size = [], 0
        if batch:
            yield index, batch

    return heapq.merge(*map(batches, range(len(tallies))), key=lambda item: item[1][0][0])


def _datagrams(tally: InputTally) -> Iterator[Datagram]:
    path, head = tally.path, b""
    try:
        with open_input(path, tally.progress) as file:
            head = file.read(4)
            if head[:2] == IPFIX.to_bytes(2):
                yield from _ipfix_messages(head, file, tally)
                return
            payload = head + file.read(_LONGEST_DATAGRAM)
    except BrokenPacking as error:
        if head[:2] == IPFIX.to_bytes(2):
            tally.saw_damage(error.packing)
            return
        # A capture is read up to the damage, and anything else is refused there.
        payload = head = b""
    if version := OLD_VERSIONS.get(head[:2]) or OLD_VERSIONS.get(head):
        raise FloodlineError(f"{path}: {version} is not supported; export sFlow v5, NetFlow v5 or v9, or IPFIX")
    if not head or is_capture(head):
        yield from read_datagrams(tally)
    elif not payload.startswith(MAGICS):
        raise FloodlineError(
            f"{path}: not a pcap of flow exports, an IPFIX or nfcapd file, or a table of flows with a header that names"
            " their times, addresses, protocol, packets and bytes"
        )
    elif len(payload) > _LONGEST_DATAGRAM:
        raise FloodlineError(f"{path}: too long for one datagram; give exports as a pcap or pcapng capture")
    else:
        yield path.stat().st_mtime if head == SFLOW_MAGIC else export_time(payload), UNKNOWN_SENDER, payload


def _ipfix_messages(head: bytes, file: BufferedReader, tally: InputTally) -> Iterator[Datagram]:
    """Messages end to end, which is also the IPFIX file format. `head` is the first four bytes of the first."""
    count = 0
    while head[:2] == IPFIX.to_bytes(2):
        message = head + file.read(max(int.from_bytes(head[2:]) - 4, 12))
        yield export_time(message), UNKNOWN_SENDER, message
        head, count = file.read(4), count + 1
    if head:
        tally.notes.append(Sighting(f"damaged after {count_of(count, 'message')}; analysed up to there"))


class _Account:
    """Fills in one file's tally."""

    def __init__(self, tally: InputTally) -> None:
        self._tally = tally
        tally.totals.update(packets=0, bytes=0)
        self._counts: defaultdict[str, Counts] = defaultdict(Counts)
        self._sampling: defaultdict[str, Counter[tuple[float, str]]] = defaultdict(Counter)
        self._foreign = 0

    def add(self, export: Export) -> None:
        self._foreign += export.counts.skipped.pop(NOT_AN_EXPORT, 0)
        self._tally.records += export.counts.records
        self._tally.skipped += export.counts.skipped
        self._tally.totals["packets"] += export.counts.packets
        self._tally.totals["bytes"] += export.counts.octets
        if len(export.flows) or len(export.samples):
            self._tally.saw_times(*_span(export))
        if export.counts.datagrams and (export.exporter in self._counts or len(self._counts) < MOST_EXPORTERS):
            self._counts[export.exporter].add(export.counts)
            self._sampling[export.exporter].update(dict(export.sampling.most_common(8)))

    def close(self) -> None:
        notes = self._tally.notes
        busiest = sorted(self._counts, key=lambda exporter: -self._counts[exporter].records)
        notes += [self._describe(exporter) for exporter in busiest[:_NOTED_EXPORTERS] if self._counts[exporter].records]
        if early := sum(counts.early_sets for counts in self._counts.values()):
            notes.append(f"{count_of(early, 'data set')} came before the template, and could be read with it")
        if missing := self._tally.skipped[NO_TEMPLATE]:
            notes.append(f"{count_of(missing, 'data set')} had no template: give the capture that holds it as well")
        elif self._counts and not self._tally.records:
            notes.append("holds templates, options or counters, but no flows")
        if UNKNOWN_SENDER in self._counts and self._counts[UNKNOWN_SENDER].redefined:
            notes.append(
                "reuses a template's id for other fields. Saved payloads name no exporter, "
                "so if these come from several, they may be misread: give each exporter's on their own"
            )
        if unsent := sum(counts.unsent for counts in self._counts.values()):
            notes.append(f"the exporter dropped {count_of(unsent, 'sample')}, so true rates were higher")
        if self._foreign:
            notes.append(f"passed over {count_of(self._foreign, 'datagram')} of other traffic")

    def _describe(self, exporter: str) -> str:
        counts = self._counts[exporter]
        rates = (
            f"{origin} (see --sampling-rate)" if origin == NOT_STATED else f"1:{rate:,.0f} from {origin}"
            for (rate, origin), _ in self._sampling[exporter].most_common(4)
        )
        name = "the exporter" if exporter == UNKNOWN_SENDER else exporter
        return (
            f"{name} sent {count_of(counts.records, 'record')} of "
            f"{count_of(counts.packets, 'packet')} and {count_of(counts.octets, 'byte')}; sampling {', '.join(rates)}"
        )
