"""Datagrams of any of the four formats in, flows and samples out. Records are decoded a template at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.conversion import Origin, to_flows
from floodline_agent.flows.decode.directions import SIGHT, Copies, Sights, stated_interfaces, stated_sights
from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import Domain, Exporter, ExporterCache
from floodline_agent.flows.decode.flow_times import Headers, sample_times
from floodline_agent.flows.decode.interfaces import Interfaces
from floodline_agent.flows.decode.messages import NO_UPTIME
from floodline_agent.flows.decode.netflow import Group, NetflowBatch
from floodline_agent.flows.decode.payloads import Payloads
from floodline_agent.flows.decode.records import COPY, NOT_AN_EXPORT, RECORD, Datagram, Export, Flows, join_flows
from floodline_agent.flows.decode.sampling import Configured, choose_rates, record_rates
from floodline_agent.flows.decode.sflow import Samples, SflowBatch
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.continuations import Continuations
from floodline_agent.packets.columns import Packets, concatenate, is_any
from floodline_agent.packets.decode.batch import decode_layers, finish, usable_rows
from floodline_agent.packets.decode.frames import Frames, Offsets
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.decode.link import LINK_TYPES
from floodline_common.pcap import ETHERNET, RAW_IP

Floats = NDArray[np.float64]
InterfacesOf = Callable[[Offsets], tuple[NDArray[Any], NDArray[Any]]]
"""From records to the ifIndex that each entered by, and the one that it left by."""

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
        self.interfaces = Interfaces(settings.interfaces)

    def decode(self, datagrams: Iterable[Datagram]) -> list[Export]:
        """One Export for each sender. The larger the batch, the less each record costs."""
        by_sender: defaultdict[str, list[Datagram]] = defaultdict(list)
        for sender, run in groupby(datagrams, itemgetter(1)):
            by_sender[sender] += run
        return [self.decode_sender(sender, Payloads.of(own)) for sender, own in by_sender.items()]

    def decode_sender(self, sender: str, payloads: Payloads) -> Export:
        counts = (export := Export(sender)).counts
        version, number = np.divmod(payloads.words(payloads.starts, 1)[0], 1 << 16)
        sizes = payloads.ends - payloads.starts
        is_sflow, is_netflow = (version == 0) & (number == 5) & (sizes >= 4), is_any(version, (5, 9, 10)) & (sizes >= 2)
        if not (is_export := is_sflow | is_netflow).all():
            spans = zip(payloads.starts[~is_export].tolist(), payloads.ends[~is_export].tolist(), strict=True)
            counts.skipped.update(_why_unread(payloads.bytes[start:end]) for start, end in spans)
        if not is_export.any():
            return export
        exporter = self.cache.exporter(export.exporter)
        rates = Configured(self._settings.sampling_override(export.exporter), self._settings.default_sampling_rate or 0)
        converter = _Converter(export, rates, self._continuations, self.interfaces)
        if is_sflow.any():
            sflow = SflowBatch(exporter, payloads.take(is_sflow), counts)
            samples = sflow.read()
            self.interfaces.learn(export.exporter, sflow.agents, sflow.interface_speeds())
            converter.add_samples(samples)
        if is_netflow.any():
            for group in NetflowBatch(self.cache, exporter, payloads.take(is_netflow), counts).read():
                converter.add_records(exporter, group)
        converter.finish(exporter, self._copies, float(payloads.times[is_export][-1]))
        return export


def _why_unread(data: bytes) -> str:
    version = OLD_VERSIONS.get(data[:2]) or OLD_VERSIONS.get(data[:4])
    return f"datagram in {version}, which is not supported" if version else NOT_AN_EXPORT


class _Converter:
    """Gathers one export's flows and samples, each part with where it was metered, if that is told."""

    def __init__(
        self, export: Export, configured: Configured, continuations: Continuations, interfaces: Interfaces
    ) -> None:
        self._export, self._configured, self._continuations = export, configured, continuations
        self._interfaces = interfaces
        self._flows: list[tuple[Flows, Sights | None]] = []
        self._samples: list[tuple[Packets, Sights | None]] = []

    def add_samples(self, samples: Samples) -> None:
        export, origin = self._export, Origin("", Domain(), self._continuations)
        for link_type, frames, lengths, rows in samples.raw_headers():
            rates = choose_rates(export, len(rows), self._configured, (RECORD, samples.rates[rows]))
            packets, usable = self._decode_frames(link_type, frames, samples.times[rows], lengths, rates)
            self._add(packets, samples.interfaces, rows[usable], samples.sights.take(rows[usable]))
        for table, rows in samples.summaries():
            times, stated = samples.times[rows], samples.rates[rows]
            rates = choose_rates(export, len(stated), self._configured, (RECORD, stated))
            headers = Headers(times, times, np.zeros_like(times), np.full_like(times, NO_UPTIME), stated)
            flows, usable = to_flows(table, headers, origin, rates, export.counts)
            self._add(flows, samples.interfaces, rows[usable], samples.sights.take(rows[usable]))

    def add_records(self, exporter: Exporter, group: Group) -> None:
        export, table, headers, section = self._export, group.table, group.headers, group.template.section
        place = group.domain, group.template_id
        rates = record_rates(export, group.rates, place, table, headers.sampling, self._configured)
        export.counts.records += table.count
        if section and not (table.has(Element.PACKETS) and table.has(Element.DESTINATION_V4, Element.DESTINATION_V6)):
            link_type = RAW_IP if section == Element.IP_SECTION else ETHERNET
            sizes = table.floats(Element.FRAME_SIZE, Element.OCTETS)
            packets, rows = self._decode_frames(link_type, table.sections(), sample_times(table, headers), sizes, rates)
            self._add(packets, partial(stated_interfaces, table), rows, stated_sights(table, rows))
        else:
            origin = Origin(f"{export.exporter} {group.domain}", exporter.domain(group.domain), self._continuations)
            flows, rows = to_flows(table, headers, origin, rates, export.counts)
            self._add(flows, partial(stated_interfaces, table), rows, stated_sights(table, rows))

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

    def _add(self, found: Flows | Packets, interfaces_of: InterfacesOf, rows: Offsets, seen: Sights | None) -> None:
        exporter, numbers = self._export.exporter, None
        if self._interfaces.knows(exporter):
            numbers = self._interfaces.numbered(exporter, *interfaces_of(rows))
        if isinstance(found, Packets):
            found.interfaces = numbers
            self._samples.append((found, seen))
        else:
            found["interfaces"] = 0 if numbers is None else numbers
            self._flows.append((found, seen))

    def _decode_frames(
        self, link_type: int, frames: Frames, times: Floats, lengths: Floats, rates: Floats
    ) -> tuple[Packets, NDArray[np.intp]]:
        """The IP packets, and which of the frames they are."""
        counts = self._export.counts
        counts.packets += len(frames)
        counts.octets += int(lengths.sum())
        # Without a stated size, the IP header's own length is believed.
        lengths = np.where(lengths, np.minimum(lengths, _LONGEST_FRAME), _JUMBO_FRAME)
        frames.wire_end = np.maximum(frames.captured_end, frames.at + lengths.astype(np.intp))
        decoded = decode_layers(*LINK_TYPES[link_type](frames), None)
        packets = usable_rows(decoded, finish(decoded, times, rates, jumbo=_JUMBO_FRAME), counts.skipped)
        return packets, np.flatnonzero(decoded.fault == USABLE)


def _joined_sights(parts: Sequence[tuple[Sized, Sights | None]]) -> Sights:
    each = (np.zeros(len(rows), SIGHT) if seen is None else seen for rows, seen in parts)
    return np.concatenate([seen.view(np.uint8) for seen in each]).view(SIGHT)
