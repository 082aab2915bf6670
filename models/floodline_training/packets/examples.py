"""Labelled feature rows, from the same window builder that the agent runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from ipaddress import ip_network
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features.names import COLUMN, FEATURES, WINDOW_FEATURES
from floodline_agent.detect.measure.hashing import row_keys
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.ticks import Ticker
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_agent.detect.measure.windows import Window, WindowBuilder
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_training.lab.simulated.scenarios import NEED_EVERY_PACKET
from floodline_training.lab.simulated.stage import Traffic
from floodline_training.packets.captures import Capture, classes_of_vectors

Labeller = Callable[[Rows, TrafficClass, float], bool | None]
"""Takes a candidate's rows, its class and the window's end. None leaves it out, as neither one nor the other."""

# A class is a flood if this much of it is, and honest if this little is.
_MOSTLY, _HARDLY = 0.6, 0.05
_CRUMBS = 0.3


@dataclass(frozen=True)
class Examples:
    """One row for each candidate in each window."""

    features: NDArray[np.float32]
    is_flood: NDArray[np.bool_]
    # The scenario or capture, which no split may cut through; the network or lab that it is from; what it shows.
    source: NDArray[np.str_]
    origin: NDArray[np.str_]
    family: NDArray[np.str_]
    window: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.is_flood)

    def take(self, rows: NDArray[Any]) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    def at_most(self, count: int) -> "Examples":
        """So many rows of each class and label, evenly spaced, so that a long capture does not outweigh the rest."""
        kinds = self.features[:, COLUMN["traffic_class"]] * 2 + self.is_flood
        each = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        kept = [rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(int))] for rows in each]
        return self.take(np.concatenate(kept)) if kept else self


def pool(parts: Sequence[Examples]) -> Examples:
    return Examples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Examples)))


def windows_of(packets: Packets) -> Iterator[Window]:
    ticker, builder = Ticker(), WindowBuilder(Scope(PacketSettings()))
    for seen in builder.feed(chain(ticker.feed(packets), ticker.finish())):
        if isinstance(seen, Window):
            yield seen


def examples_of(packets: Packets, label: Labeller, source: str, origin: str, family: str) -> Examples:
    features, labels, ends = [], [], []
    for window in windows_of(packets):
        if (candidates := window.candidates) is None:
            continue
        classes = map(TrafficClass, candidates.traffic_class.tolist())
        verdicts = [label(candidates.rows_of(i), traffic_class, window.end) for i, traffic_class in enumerate(classes)]
        heaviest = max((rate for rate, is_flood in zip(candidates.rate, verdicts, strict=True) if is_flood), default=0)
        for index, is_flood in enumerate(verdicts):
            # The crumbs that a flood drops in other classes are no flood by themselves.
            if is_flood is not None and not (is_flood and candidates.rate[index] < _CRUMBS * heaviest):
                features.append(window.features[index])
                labels.append(is_flood)
                ends.append(window.end)
    # With no past, on a link of unknown size.
    table = np.zeros((len(labels), len(FEATURES)), np.float32)
    table[:, : len(WINDOW_FEATURES)] = np.reshape(features, (-1, len(WINDOW_FEATURES)))
    return Examples(
        table,
        np.array(labels, bool),
        np.full(len(labels), source),
        np.full(len(labels), origin),
        np.full(len(labels), family),
        np.array(ends, np.float64),
    )


def label_by_packet(traffic: Traffic, vectors: tuple[str, ...]) -> Labeller:
    """For simulated traffic, where each packet's sender is known."""
    keys = row_keys(traffic.packets.take(traffic.attack))
    attacking = np.append(np.sort(keys.conversation + keys.side), np.iinfo(np.uint64).max).astype(np.uint64)
    # The handshakes and acknowledgements of an attack over real connections are like anybody's.
    only = classes_of_vectors(vectors) if set(vectors) & set(NEED_EVERY_PACKET) else None

    def label(rows: Rows, traffic_class: TrafficClass, end: float) -> bool | None:
        mine = rows["conversation"] + rows["side"]
        share = rows["weight"][attacking[np.searchsorted(attacking, mine)] == mine].sum() / rows["weight"].sum()
        if only is not None and traffic_class not in only:
            return None if traffic_class == TrafficClass.SLOW_REQUEST else False
        return True if share >= _MOSTLY else False if share <= _HARDLY else None

    return label


def label_by_capture(capture: Capture) -> Labeller:
    """For a capture, of which only the target, the vectors and perhaps the times are known."""
    target, classes = NetworkSet([ip_network(capture.target)]), classes_of_vectors(capture.vectors)

    def label(rows: Rows, traffic_class: TrafficClass, end: float) -> bool | None:
        if not capture.vectors or not target.contains(rows["dst_hi"], rows["dst_lo"]).any():
            return False
        if end < capture.start or rows["time"].min() > capture.end + 5:
            return False
        return True if traffic_class in classes and capture.start + 1 < end < capture.end else None

    return label
