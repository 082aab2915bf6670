"""A router that meters both directions reports a packet twice: as it enters and as it leaves. It counts once.

Many meter only one interface, or only egress, so a direction alone does not make a record a copy.
"""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, slots
from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.records import Flows, flow_keys
from floodline_agent.flows.decode.templates import Table
from floodline_agent.flows.timing.tables import Seen
from floodline_agent.packets.columns import PRIVATE, Packets, address_hash, is_any, is_ipv4

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

SIGHT = np.dtype([("entered_by", "u4"), ("ingress", "?"), ("egress", "?")], align=True)
"""Where a record's packets were metered, if that is told, and their input interface, or 0 if it tells nothing."""
Sights = NDArray[np.void]

_NO_INTERFACE = (0xFFFF, 0x3FFFFFFF, 0xFFFFFFFF)
_MEMORY = 120
_STEP = 30
_SLOT_BITS = 19


def sights(ingress: Mask, egress: Mask, inputs: NDArray[np.integer], outputs: NDArray[np.integer]) -> Sights:
    found = np.zeros(len(inputs), SIGHT)
    # A probe such as softflowd names one interface as both, and its directions only tell a flow's two halves apart.
    unknown = is_any(inputs, _NO_INTERFACE) | (egress & ((inputs == outputs) | (outputs == 0)))
    found["entered_by"], found["ingress"], found["egress"] = inputs * ~unknown, ingress, egress
    return found


def stated_interfaces(table: Table, rows: NDArray[np.intp]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The input and output of these records. Those from `table.count` on are the second flows of two-way records."""
    inputs, outputs = table.column(Element.INPUT_INTERFACE), table.column(Element.OUTPUT_INTERFACE)
    return np.concatenate((inputs, outputs))[rows], np.concatenate((outputs, inputs))[rows]


def stated_sights(table: Table, rows: NDArray[np.intp]) -> Sights | None:
    if not table.has(Element.DIRECTION):
        return None
    direction, back = table.column(Element.DIRECTION).take(rows, mode="wrap"), rows >= table.count
    return sights(direction == back, direction == ~back, *stated_interfaces(table, rows))


def _steps(times: Floats) -> Iterator[tuple[float, NDArray[np.intp]]]:
    """A batch from a file may span hours. Each half minute of it is weighed by what was known then."""
    for rows in np.split(np.arange(len(times)), np.flatnonzero(np.diff(np.floor(times / _STEP))) + 1):
        if len(rows):
            yield float(times[rows[-1]]) % 2**31, rows


class Copies:
    """Finds the second sights, in tables of a fixed size."""

    def __init__(self) -> None:
        self._metered = Seen(_MEMORY)
        self._keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        # By how many packets a flow's ingress is ahead of its egress, and when the one that is ahead last added any.
        self._leads, self._times = np.zeros((2, 1 << _SLOT_BITS))

    def new_samples(self, exporter: str, samples: Packets, seen: Sights) -> Mask:
        ways = _ways_in(exporter, seen, (samples.src_hi, samples.src_lo), (samples.dst_hi, samples.dst_lo))
        new = np.ones(len(samples), np.bool_)
        for now, rows in _steps(samples.time):
            new[rows] = ~self._met_at_ingress(ways[rows], seen.take(rows), now)
        return new

    def new_shares(self, exporter: str, flows: Flows, seen: Sights) -> Floats:
        """For each flow, the share of its packets that no other record has counted."""
        ways = _ways_in(exporter, seen, (flows["src_hi"], flows["src_lo"]), (flows["dst_hi"], flows["dst_lo"]))
        keys = address_hash(flow_keys(flows), _key_of(exporter))
        packets, shares = flows["packets"] * flows["sampling"], np.ones(len(flows))
        for now, rows in _steps(flows["received"]):
            own = seen.take(rows)
            copy = self._met_at_ingress(ways[rows], own, now)
            shares[rows[copy]] = 0
            rows = rows[~copy & (own["ingress"] | own["egress"])]
            shares[rows] = self._past_the_other_direction(keys[rows], packets[rows], seen["egress"][rows], now)
        return shares

    def _met_at_ingress(self, ways: Keys, seen: Sights, now: float) -> Mask:
        """Which left after entering by an interface that reports its ingress. This holds under sampling too."""
        named = seen["entered_by"] != 0
        self._metered.add(ways[named & seen["ingress"]], now)
        copy: Mask = named & seen["egress"]
        copy[copy] = self._metered.has(ways[copy], now)
        return copy

    def _past_the_other_direction(self, keys: Keys, packets: Floats, egress: Mask, now: float) -> Floats:
        """A flow counts for the greater of its ingress and its egress, whichever is exported first."""
        keys, flow = np.unique(keys, return_inverse=True)
        entered, left = np.bincount(flow, packets * ~egress), np.bincount(flow, packets * egress)
        slot = slots(keys, _SLOT_BITS)
        before = self._leads[slot] * ((self._keys[slot] == keys) & (np.abs(now - self._times[slot]) < _MEMORY))
        lead = before + entered - left
        by_egress = lead < 0
        added = np.where(by_egress, left - np.maximum(before, 0), entered + np.minimum(before, 0)).clip(0)
        self._keys[slot], self._leads[slot] = keys, lead
        self._times[slot[added > 0]] = now
        share = added / np.where(by_egress, left, entered).clip(1e-9)
        return np.where(egress == by_egress[flow], share[flow], 0)


def _key_of(exporter: str) -> Keys:
    return np.array([zlib.crc32(exporter.encode())], np.uint64)


def _ways_in(exporter: str, seen: Sights, source: tuple[Keys, Keys], destination: tuple[Keys, Keys]) -> Keys:
    """An input interface, with the kinds of address. Each IP version has its own meter, and NAT makes a new record."""
    kind = is_ipv4(*destination) * 4 + PRIVATE.contains(*source) * 2 + PRIVATE.contains(*destination)
    way = seen["entered_by"].astype(np.uint64) << np.uint64(3) | kind.astype(np.uint64)
    return address_hash(_key_of(exporter), way)
