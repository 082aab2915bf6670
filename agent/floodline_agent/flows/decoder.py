"""Datagrams of any of the four formats in, flows and samples out. Records are decoded a template at a time."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

import numpy as np

from floodline_agent.flows.conversion import to_flows
from floodline_agent.flows.elements import Element
from floodline_agent.flows.flow_times import Headers
from floodline_agent.flows.memory import DomainKey, Exporter, Memory
from floodline_agent.flows.netflow import DataSet, split_datagram, table_of
from floodline_agent.flows.records import (
    ETHERNET,
    NOT_AN_EXPORT,
    RAW_IP,
    RECORD,
    Datagram,
    Export,
    Malformed,
    Sample,
    no_flows,
)
from floodline_agent.flows.sampling import choose_rates, record_rates
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sflow import split_sflow
from floodline_agent.flows.templates import Template
from floodline_agent.packets.columns import concatenate
from floodline_agent.packets.decode import decode_frames

SFLOW_MAGIC = b"\0\0\0\x05"
MAGICS = (b"\0\x05", b"\0\x09", b"\0\x0a", SFLOW_MAGIC)
_OLD_VERSIONS = (b"\0\x01", b"\0\x07", b"\0\x08", b"\0\0\0\x02", b"\0\0\0\x04")
_JUMBO_FRAME = 9216
_LONGEST_FRAME = 1 << 17


class FlowDecoder:
    def __init__(self, settings: FlowSettings, memory: Memory | None = None) -> None:
        self._settings = settings
        self.memory = memory or Memory()

    def decode(self, datagrams: Iterable[Datagram]) -> list[Export]:
        """One Export for each sender. The larger the batch, the less each record costs."""
        by_sender: defaultdict[str, list[Datagram]] = defaultdict(list)
        for datagram in datagrams:
            by_sender[datagram[1]].append(datagram)
        return [self._decode_sender(sender, own) for sender, own in by_sender.items()]

    def _decode_sender(self, sender: str, datagrams: list[Datagram]) -> Export:
        export, exporter = Export(sender), None
        counts = export.counts
        data_sets: defaultdict[tuple[DomainKey, Template], list[DataSet]] = defaultdict(list)
        samples: list[Sample] = []
        for received, _, data in datagrams:
            if not data.startswith(MAGICS):
                old = data.startswith(_OLD_VERSIONS)
                counts.skipped["unsupported version of NetFlow or sFlow" if old else NOT_AN_EXPORT] += 1
                continue
            exporter = exporter or self.memory.exporter(sender)
            try:
                if data[1]:
                    for each in split_datagram(self.memory, exporter, counts, received, data):
                        if each.records:
                            data_sets[each.domain, each.template].append(each)
                else:
                    samples += split_sflow(exporter, counts, received, data)
                counts.datagrams += 1
            except Malformed as fault:
                counts.skipped[f"malformed datagram: {fault}"] += 1
            except struct.error:
                counts.skipped["malformed datagram: cut short"] += 1
        if exporter:
            self._convert(export, exporter, data_sets.values(), samples)
        return export

    def _convert(
        self, export: Export, exporter: Exporter, groups: Iterable[list[DataSet]], samples: list[Sample]
    ) -> None:
        override, counts = self._settings.sampling_override(export.exporter), export.counts
        flows, parts = [no_flows()], []

        def decode_samples(frames: list[bytes], link_type: int, *columns: np.ndarray) -> None:
            times, lengths, rates = columns
            counts.packets += len(frames)
            counts.octets += int(lengths.sum())
            # Without a stated size, the IP header's own length is believed.
            lengths = np.where(lengths, np.minimum(lengths, _LONGEST_FRAME), _JUMBO_FRAME)
            parts.append(decode_frames(frames, link_type, times, lengths, rates, counts.skipped))

        for link_type in (ETHERNET, RAW_IP):
            if not (own := [sample for sample in samples if sample[0] == link_type]):
                continue
            times, lengths, stated = (np.fromiter(map(itemgetter(field), own), np.float64) for field in (2, 3, 4))
            rates = choose_rates(export, len(own), override, (RECORD, stated))
            decode_samples([sample[1] for sample in own], link_type, times, lengths, rates)
        for group in groups:
            domain, template, table = group[0].domain, group[0].template, table_of(group)
            by_set = np.array([each.header for each in group], np.float64).T
            headers = Headers(*np.repeat(by_set, [each.records for each in group], axis=1))
            rates = record_rates(export, exporter, domain, table, headers.sampling, override)
            counts.records += table.count
            if not template.section or table.has(Element.PACKETS):
                flows.append(to_flows(table, headers, exporter.domain(domain), rates, counts))
                continue
            sections = [section for each in group for section in each.sections]
            sizes = table.floats(Element.FRAME_SIZE, Element.OCTETS)
            link_type = RAW_IP if template.section == Element.IP_SECTION else ETHERNET
            decode_samples(sections, link_type, headers.received, sizes, rates)
        export.flows, export.samples = np.concatenate(flows), concatenate(parts)
