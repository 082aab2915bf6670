"""Datagrams of any of the four formats in, flows and samples out. Records are decoded a template at a time."""

import struct
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.conversion import Origin, to_flows
from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import Domain, Exporter, ExporterCache
from floodline_agent.flows.decode.flow_times import Headers, sample_times
from floodline_agent.flows.decode.netflow import NO_UPTIME, Group, NetflowBatch
from floodline_agent.flows.decode.records import (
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
from floodline_agent.flows.decode.sampling import choose_rates, record_rates
from floodline_agent.flows.decode.sflow import Samples, SflowBatch
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.continuations import Continuations
from floodline_agent.packets.columns import Packets, concatenate
from floodline_agent.packets.decode import decode_frames

Floats = NDArray[np.float64]

SFLOW_MAGIC = b"\0\0\0\x05"
MAGICS = (b"\0\x05", b"\0\x09", b"\0\x0a", SFLOW_MAGIC)
OLD_VERSIONS = {
    **{version.to_bytes(2): f"NetFlow v{version}" for version in (1, 6, 7, 8)},
    **{version.to_bytes(4): f"sFlow v{version}" for version in (2, 4)},
}
_JUMBO_FRAME = 9216
_LONGEST_FRAME = 1 << 17


class FlowDecoder:
    def __init__(self, settings: FlowSettings, cache: ExporterCache | None = None) -> None:
        self._settings = settings
        self.cache = cache or ExporterCache()
        self._continuations = Continuations()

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
        converter = _Converter(export, self._settings.sampling_override(export.exporter), self._continuations)
        if sflow:
            converter.add_samples(sflow.read())
        for group in netflow.groups.values():
            converter.add_records(exporter, group)
        export.flows, export.samples = join_flows(converter.flows), concatenate(converter.samples)
        return export


def _why_unread(data: bytes) -> str:
    version = OLD_VERSIONS.get(data[:2]) or OLD_VERSIONS.get(data[:4])
    return f"datagram in {version}, which is not supported" if version else NOT_AN_EXPORT


class _Converter:
    """Gathers one export's flows and samples."""

    def __init__(self, export: Export, override: int, continuations: Continuations) -> None:
        self._export, self._override, self._continuations = export, override, continuations
        self.flows: list[Flows] = []
        self.samples: list[Packets] = []

    def add_samples(self, samples: Samples) -> None:
        export, origin = self._export, Origin("", Domain(), self._continuations)
        for link_type, frames, times, lengths, stated in samples.raw_headers():
            rates = choose_rates(export, len(stated), self._override, (RECORD, stated))
            self._add_frames(link_type, frames, times, lengths, rates)
        for table, times, stated in samples.summaries():
            rates = choose_rates(export, len(stated), self._override, (RECORD, stated))
            headers = Headers(times, times, np.zeros_like(times), np.full_like(times, NO_UPTIME), stated)
            self.flows.append(to_flows(table, headers, origin, rates, export.counts))

    def add_records(self, exporter: Exporter, group: Group) -> None:
        export, (table, headers), section = self._export, group.read(), group.template.section
        place = group.domain, group.template_id
        rates = record_rates(export, group.rates, place, table, headers.sampling, self._override)
        export.counts.records += table.count
        if section and not (table.has(Element.PACKETS) and table.has(Element.DESTINATION_V4, Element.DESTINATION_V6)):
            link_type = RAW_IP if section == Element.IP_SECTION else ETHERNET
            sizes = table.floats(Element.FRAME_SIZE, Element.OCTETS)
            self._add_frames(link_type, table.sections(), sample_times(table, headers), sizes, rates)
        else:
            origin = Origin(f"{export.exporter} {group.domain}", exporter.domain(group.domain), self._continuations)
            self.flows.append(to_flows(table, headers, origin, rates, export.counts))

    def _add_frames(self, link_type: int, frames: list[bytes], times: Floats, lengths: Floats, rates: Floats) -> None:
        counts = self._export.counts
        counts.packets += len(frames)
        counts.octets += int(lengths.sum())
        # Without a stated size, the IP header's own length is believed.
        lengths = np.where(lengths, np.minimum(lengths, _LONGEST_FRAME), _JUMBO_FRAME)
        self.samples.append(decode_frames(frames, link_type, times, lengths, rates, counts.skipped))
