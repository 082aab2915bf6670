"""Datagrams of any of the four formats in, flows and samples out. Records are decoded a template at a time."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.conversion import Origin, to_flows
from floodline_agent.flows.decode.directions import SIGHT, Copies, Sights, stated_sights
from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import Domain, Exporter, ExporterCache
from floodline_agent.flows.decode.flow_times import Headers, sample_times
from floodline_agent.flows.decode.netflow import NO_UPTIME, Group, NetflowBatch
from floodline_agent.flows.decode.records import (
    COPY,
    ETHERNET,
    NOT_AN_EXPORT,
    RAW_IP,
    RECORD,
    Datagram,
    Export,
    Flows,
    Malformed,
    join_flows,
)
from floodline_agent.flows.decode.sampling import Configured, choose_rates, record_rates
from floodline_agent.flows.decode.sflow import Samples, SflowBatch
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.continuations import Continuations
from floodline_agent.packets.columns import Packets, concatenate
from floodline_agent.packets.decode.batch import decode_frames

Floats = NDArray[np.float64]

SFLOW_MAGIC = b"\0\0\0\x05"
MAGICS = (b"\0\x05", b"\0\x09", b"\0\x0a", SFLOW_MAGIC)
OLD_VERSIONS = {
    **{version.to_bytes(2): f"NetFlow v{version}" for version in (1, 6, 7, 8)},
    **{version.to_bytes(4): f"sFlow v{version}" for version in (2, 4)},
}
# A switch samples frames as the wire carries them. Only a host, whose offloads merge them, samples longer ones.
_JUMBO_FRAME = 10_240
_EGRESS_EXPECTED = 300.0
_LONGEST_FRAME = 1 << 17


class FlowDecoder:
    def __init__(self, settings: FlowSettings, cache: ExporterCache | None = None) -> None:
        self._settings = settings
        self.cache = cache or ExporterCache()
        self._continuations = Continuations()
        self._copies = Copies()

    def decode(self, datagrams: Iterable[Datagram]) -> list[Export]:
        """One Export for each sender. The larger the batch, the less each record costs."""
        by_sender: defaultdict[str, list[Datagram]] = defaultdict(list)
        for datagram in datagrams:
            by_sender[datagram[1]].append(datagram)
        return [self._decode_sender(Export(sender), own) for sender, own in by_sender.items()]

    def _decode_sender(self, export: Export, datagrams: list[Datagram]) -> Export:
        counts, exports = export.counts, [datagram for datagram in datagrams if datagram[2].startswith(MAGICS)]
        if len(exports) < len(datagrams):
            counts.skipped.update(_why_unread(data) for _, _, data in datagrams if not data.startswith(MAGICS))
        if not exports:
            return export
        exporter = self.cache.exporter(export.exporter)
        netflow, sflow = NetflowBatch(self.cache, exporter, counts), SflowBatch(exporter, counts)
        for received, _, data in exports:
            try:
                (netflow if data[1] else sflow).add(received, data)
                counts.datagrams += 1
            except Malformed as fault:
                counts.skipped[f"malformed datagram: {fault}"] += 1
            except struct.error:
                counts.skipped["malformed datagram: cut short"] += 1
        rates = Configured(self._settings.sampling_override(export.exporter), self._settings.default_sampling_rate or 0)
        converter = _Converter(export, rates, self._continuations)
        if sflow:
            converter.add_samples(sflow.read())
        for group in netflow.groups.values():
            converter.add_records(exporter, group)
        converter.finish(exporter, self._copies, exports[-1][0])
        return export


def _why_unread(data: bytes) -> str:
    version = OLD_VERSIONS.get(data[:2]) or OLD_VERSIONS.get(data[:4])
    return f"datagram in {version}, which is not supported" if version else NOT_AN_EXPORT


class _Converter:
    """Gathers one export's flows and samples, each part with where it was metered, if that is told."""

    def __init__(self, export: Export, configured: Configured, continuations: Continuations) -> None:
        self._export, self._configured, self._continuations = export, configured, continuations
        self._flows: list[tuple[Flows, Sights | None]] = []
        self._samples: list[tuple[Packets, Sights | None]] = []

    def add_samples(self, samples: Samples) -> None:
        export, origin = self._export, Origin("", Domain(), self._continuations)
        for link_type, frames, lengths, rows in samples.raw_headers():
            rates = choose_rates(export, len(rows), self._configured, (RECORD, samples.rates[rows]))
            packets, usable = self._decode_frames(link_type, frames, samples.times[rows], lengths, rates)
            self._samples.append((packets, samples.sights.take(rows[usable])))
        for table, rows in samples.summaries():
            times, stated = samples.times[rows], samples.rates[rows]
            rates = choose_rates(export, len(stated), self._configured, (RECORD, stated))
            headers = Headers(times, times, np.zeros_like(times), np.full_like(times, NO_UPTIME), stated)
            flows, usable = to_flows(table, headers, origin, rates, export.counts)
            self._flows.append((flows, samples.sights.take(rows[usable])))

    def add_records(self, exporter: Exporter, group: Group) -> None:
        export, (table, headers), section = self._export, group.read(), group.template.section
        place = group.domain, group.template_id
        rates = record_rates(export, group.rates, place, table, headers.sampling, self._configured)
        export.counts.records += table.count
        if section and not (table.has(Element.PACKETS) and table.has(Element.DESTINATION_V4, Element.DESTINATION_V6)):
            link_type = RAW_IP if section == Element.IP_SECTION else ETHERNET
            sizes = table.floats(Element.FRAME_SIZE, Element.OCTETS)
            packets, rows = self._decode_frames(link_type, table.sections(), sample_times(table, headers), sizes, rates)
            self._samples.append((packets, stated_sights(table, rows)))
        else:
            origin = Origin(f"{export.exporter} {group.domain}", exporter.domain(group.domain), self._continuations)
            flows, rows = to_flows(table, headers, origin, rates, export.counts)
            self._flows.append((flows, stated_sights(table, rows)))

    def finish(self, exporter: Exporter, copies: Copies, now: float) -> None:
        """Puts the flows and samples in the export, with each packet once."""
        export = self._export
        export.flows = flows = join_flows([flows for flows, _ in self._flows])
        export.samples = samples = concatenate([samples for samples, _ in self._samples])
        told = [seen for _, seen in (*self._flows, *self._samples) if seen is not None]
        if exporter.last_egress is None or any(seen["egress"].any() for seen in told):
            exporter.last_egress = now
        # Most exporters report ingress alone, and are spared the search.
        if not told or abs(now - exporter.last_egress) > _EGRESS_EXPECTED:
            return
        if len(flows):
            shares = copies.new_shares(export.exporter, flows, _joined_sights(self._flows))
            flows["packets"] *= shares
            export.flows = flows if shares.all() else flows.compress(shares > 0)
        if len(samples):
            new = copies.new_samples(export.exporter, samples, _joined_sights(self._samples))
            export.samples = samples if new.all() else samples.take(new)
        if dropped := len(flows) + len(samples) - len(export.flows) - len(export.samples):
            export.counts.skipped[COPY] += dropped

    def _decode_frames(
        self, link_type: int, frames: list[bytes], times: Floats, lengths: Floats, rates: Floats
    ) -> tuple[Packets, NDArray[np.intp]]:
        """The IP packets, and which of the frames they are."""
        counts = self._export.counts
        counts.packets += len(frames)
        counts.octets += int(lengths.sum())
        # Without a stated size, the IP header's own length is believed.
        lengths = np.where(lengths, np.minimum(lengths, _LONGEST_FRAME), _JUMBO_FRAME)
        # Each frame's number stands in for its time, to tell which of them are left.
        numbers = np.arange(len(frames))
        packets = decode_frames(frames, link_type, numbers, lengths, rates, counts.skipped, jumbo=_JUMBO_FRAME)
        rows = packets.time.astype(np.intp)
        packets.time = times[rows]
        return packets, rows


def _joined_sights(parts: Sequence[tuple[Sized, Sights | None]]) -> Sights:
    return np.concatenate([np.zeros(len(rows), SIGHT) if seen is None else seen for rows, seen in parts])
