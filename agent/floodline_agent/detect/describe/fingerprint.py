"""Describes an attack: its vectors, ports, sizes and sources."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.filter_rule import suggest
from floodline_agent.detect.describe.vectors import tally, vector_shares
from floodline_agent.detect.measure.hashing import Keys
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.packets.columns import LATER_FRAGMENT, address_text
from floodline_common.protocols import TCP, UDP
from floodline_proto.matches import VECTORS_WITH_RULES
from floodline_proto.v1.packets_pb2 import Fingerprint, Share

_LISTED = 5
_SMALLEST_SHARE = 0.02
_SIZE_EDGES = np.array([0, 64, 128, 256, 512, 1024, 1400, 1501, 65536])
_SKETCH_SIZE = 1024


class SourceCount:
    """Counts distinct sources by their smallest hashes: exact up to 1,024, and to about 3% beyond."""

    def __init__(self) -> None:
        self._smallest = np.zeros(0, np.uint64)

    @property
    def is_exact(self) -> bool:
        return len(self._smallest) < _SKETCH_SIZE

    @property
    def bound(self) -> np.uint64:
        """Hashes above this change nothing."""
        return np.uint64(np.iinfo(np.uint64).max if self.is_exact else self._smallest[-1])

    def add(self, sources: Keys) -> None:
        if len(sources):
            merged = np.sort(np.concatenate((self._smallest, sources)))
            self._smallest = merged[np.concatenate(([True], merged[1:] != merged[:-1]))][:_SKETCH_SIZE]

    def estimate(self) -> int:
        if self.is_exact:
            return len(self._smallest)
        return min(round((_SKETCH_SIZE - 1) * 2.0**64 / float(self.bound)), 2**32 - 1)


def fingerprint(
    vectors: Mapping[str, Rows], normal: Rows, listed: Mapping[str, Sequence[str]] | None = None
) -> Fingerprint:
    """Everything but the count of sources, which takes more than one window. `listed` is each rule's sources so far."""
    attack = join(list(vectors.values()))
    total = float(attack["weight"].sum())
    shares = vector_shares(vectors, total)
    protocol = attack["protocol"]
    ported = select(attack, ((protocol == TCP) | (protocol == UDP)) & (attack["fragment"] != LATER_FRAGMENT))
    return Fingerprint(
        vectors=[Share(name=name, share=share) for share, name in shares],
        source_ports=_top(ported["src_port"], ported, total, lambda row: str(row["src_port"])),
        destination_ports=_top(ported["dst_port"], ported, total, lambda row: str(row["dst_port"])),
        sizes=_sizes(attack, total),
        top_sources=_top(attack["source"], attack, total, lambda row: address_text(row["src_hi"], row["src_lo"])),
        matches=[
            suggest(name, vectors[name], attack, normal, (listed or {}).get(name, ()))
            for _, name in shares[:VECTORS_WITH_RULES]
        ],
    )


def _top(values: NDArray[np.generic], rows: Rows, total: float, name: Callable[[np.void], str]) -> list[Share]:
    """The commonest values. One that the sample holds only once is no commoner than the many that it missed."""
    if not len(rows):
        return []
    examples, shares = tally(values, rows["weight"])
    scale = float(rows["weight"].sum()) / total
    return [
        Share(name=name(rows[row]), share=share * scale)
        for row, share in zip(examples[:_LISTED], shares, strict=False)
        if share >= _SMALLEST_SHARE or np.count_nonzero(values == values[row]) > 1
    ]


def _sizes(rows: Rows, total: float) -> list[Share]:
    """Exact lengths where a few make up the attack, and ranges otherwise."""
    exact = _top(rows["length"], rows, total, lambda row: str(row["length"]))
    if sum(size.share for size in exact) >= 0.8:
        return exact
    shares = np.bincount(np.searchsorted(_SIZE_EDGES, rows["length"], side="right") - 1, rows["weight"]) / total
    return [
        Share(name=f"{_SIZE_EDGES[index]}-{_SIZE_EDGES[index + 1] - 1}", share=shares[index])
        for index in np.argsort(-shares, kind="stable")[:_LISTED]
        if shares[index] > 0
    ]
