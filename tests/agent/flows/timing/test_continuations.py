"""Exporters that give every part of a long flow the same start."""

import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.settings import FlowSettings
from support.flows import FIVE_TUPLE, NOW, USUAL_FIELDS, decode, flow, message

TOTALS = (*FIVE_TUPLE[:6], (86, 8), (85, 8), (152, 8), (153, 8))
# No flags; packets and payload each way; the time of creation and of the event; the event.
FIREWALL = (*FIVE_TUPLE[:5], (298, 8), (231, 8), (299, 8), (232, 8), (152, 8), (323, 8), (233, 1))
PARTS = [(NOW - 180, NOW - 120, 600), (NOW - 120, NOW - 60, 600), (NOW - 60, NOW, 90_000)]


def spans(*exports):
    return [row for export in exports for row in export.flows[["start", "end", "packets"]].tolist()]


def event(kind, end, packets, payload, back=(0, 0)):
    row = flow(NOW - 180, end, protocol=6)
    return (*row[:5], packets, payload, *back, *row[8:], kind)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("fields", "counts"), [(USUAL_FIELDS, (600, 600, 90_000)), (TOTALS, (600, 1200, 91_200))])
def test_each_part_covers_only_what_is_new(fields, counts, together):
    decoder = FlowDecoder(FlowSettings())
    parts = [message(fields, flow(NOW - 180, end, count)) for (_, end, _), count in zip(PARTS, counts, strict=True)]
    exports = [decode(*parts)] if together else [decode(part, decoder=decoder) for part in parts]
    assert spans(*exports) == PARTS
    assert sum(export.counts.packets for export in exports) == sum(counts)
    assert {length for export in exports for length in export.flows["length"]} == {100}


def test_totals_that_did_not_grow_add_nothing():
    export = decode(message(TOTALS, flow(NOW - 180, NOW - 120, 600), flow(NOW - 180, NOW - 120, 600)))
    assert (spans(export), export.counts.skipped) == (PARTS[:1], {"record that repeats an earlier one": 1})


@pytest.mark.parametrize("element", [5, 10])
def test_the_same_connection_in_another_class_or_interface_is_another_flow(element):
    records = (*flow(NOW - 60, NOW - 1, 600), 0), (*flow(NOW - 60, NOW, 600), 1)
    assert decode(message((*USUAL_FIELDS, (element, 1)), *records)).flows["start"].tolist() == [NOW - 60] * 2


def test_a_firewalls_teardown_does_not_count_its_last_update_again():
    events = [event(5, end, packets, 1000 * packets) for _, end, packets in PARTS]
    export = decode(message(FIREWALL, event(1, NOW - 180, 0, 0), *events, event(2, NOW, 90_000, 90_000_000)))
    assert spans(export) == PARTS
    assert export.counts.skipped == {
        "record without packet and byte counts": 1,
        "record that repeats an earlier one": 1,
    }


def test_a_firewall_counts_payload_without_headers():
    flows = decode(message(FIREWALL, event(2, NOW, 3, 0, back=(2, 2000)))).flows
    assert flows[["dst_port", "packets", "length"]].tolist() == [(80, 3, 40), (4000, 2, 1040)]
