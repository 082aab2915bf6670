"""Picks the few packets that stand as an attack's evidence, and none of the honest ones in the same class."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.filter_rule import matched
from floodline_agent.detect.measure.hashing import address_key, count_distinct, row_keys
from floodline_agent.detect.measure.sample import Rows, join, rows_of
from floodline_agent.detect.measure.traffic_class import classes_of
from floodline_agent.packets.columns import Packets
from floodline_common.evidence import CAPTURED_BYTES, Frame, evidence_capture
from floodline_proto.v1.packets_pb2 import Match

CAPTURED_PACKETS = 48
_ENOUGH = 16
_FEWEST_REFLECTORS = 20

Find = tuple[Packets, NDArray[np.intp]]


def capture(finds: Iterable[Find], rules: Mapping[str, Match], vectors: Mapping[str, Rows], normal: Rows) -> bytes:
    """A pcap file of some of the found rows; empty where the source has no raw headers. `rules` come largest first."""
    names = [name for place, name in enumerate(rules) if not place or not _is_polled(name, vectors[name])]
    attack = join([vectors[name] for name in names])
    is_regular = np.isin(attack["source"], normal["source"])
    through_proxies = attack["weight"][is_regular].sum() > attack["weight"].sum() / 2
    regulars = normal["source"][:0] if through_proxies else normal["source"]
    sampled, strangers = [], []
    for packets, rows in finds:
        if packets.headers and len(rows):
            sources = address_key(packets.src_hi[rows], packets.src_lo[rows])
            is_stranger = ~np.isin(sources, regulars)
            strangers.append((packets, rows[is_stranger]))
            sampled.append((packets, rows[is_stranger & np.isin(sources, attack["source"])]))
    wanted = [rules[name] for name in names]
    # The attack's sample has been cleared of honest conversations. But in a heavy flood a live source keeps the
    # headers of only some packets, and those may not be the sample's.
    frames = _frames(sampled, wanted)
    if len(frames) < _ENOUGH and sum(len(rows) for _, rows in sampled) >= CAPTURED_PACKETS:
        frames = max(frames, _frames(strangers, wanted), key=len)
    return evidence_capture(frames[:: len(frames) // CAPTURED_PACKETS + 1])


def _is_polled(vector: str, rows: Rows) -> bool:
    """Beside reflection, whose class they share, the replies of a poller's few devices are named as a vector."""
    return vector.endswith("-amplification") and count_distinct(rows["source"]) < _FEWEST_REFLECTORS


def _frames(finds: list[Find], rules: list[Match]) -> list[Frame]:
    """Those that a rule matches, spread evenly over the rows."""
    stride = max(sum(len(rows) for _, rows in finds) // (16 * CAPTURED_PACKETS), 1) | 1
    frames = []
    for packets, found in finds:
        if not len(found):
            continue
        some = packets.take(found[::stride])
        rows = rows_of(some, row_keys(some), classes_of(some), np.arange(len(some)))
        hits = np.flatnonzero(np.any([matched(rule, rows) for rule in rules], axis=0))
        for row, header in zip(hits, some.headers(hits) if some.headers and len(hits) else (), strict=True):
            if header:
                seconds, microseconds = divmod(round(some.time[row] * 1e6), 1_000_000)
                length = int(some.length[row])
                frames.append((seconds % 2**32, microseconds, length, header[: min(CAPTURED_BYTES, length)]))
    return frames
