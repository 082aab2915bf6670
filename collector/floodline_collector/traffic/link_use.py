"""Each link's five-minute means, a day to a row, and the 95th percentile by which transit is billed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from floodline_collector.store import Store
from floodline_common.times import DAY, MINUTE
from floodline_proto.traffic import BITS, Rows

STEP = 5 * MINUTE
# Bits a second in and out, and NaN for no data.
_DAY = np.dtype(("<f4", (DAY // STEP, 2)))
_LINKS_AT_ONCE = 500


class Percentile(NamedTuple):
    in_bits_per_second: float
    out_bits_per_second: float


def note(store: Store, frames: Mapping[int, Rows]) -> None:
    """Takes the links' rows of frames of STEP, by their start."""
    for day in {start // DAY for start in frames}:
        of_day = {start: rows for start, rows in frames.items() if start // DAY == day}
        links = sorted({link for rows in of_day.values() for link in rows["lo"].tolist()})
        means = np.full((len(links), *_DAY.shape), np.nan, _DAY.base)
        places = {link: place for place, link in enumerate(links)}
        for link, _, body in _stored(store, links, day, day):
            means[places[link]] = np.frombuffer(body, _DAY)
        for start, rows in of_day.items():
            rates = rows["sums"][:, :, BITS].sum(axis=2) / rows["seconds"][:, None]
            means[[places[link] for link in rows["lo"].tolist()], start % DAY // STEP] = rates
        # Reports wait for the store meanwhile.
        for some in _in_batches(links):
            store.traffic.replace_link_days([(link, day, means[places[link]].tobytes()) for link in some])


def percentiles(store: Store, links: Sequence[int], start: int, end: int) -> dict[int, Percentile]:
    """The highest mean that is left once the top 5% are set aside, for each link with data in the range."""
    first, last = start // DAY, (end - 1) // DAY
    days = defaultdict(list)
    for link, day, body in _stored(store, links, first, last):
        skipped, stop = max(start - day * DAY, 0) // STEP, -(-(end - day * DAY) // STEP)
        days[link].append(body[skipped * 2 * _DAY.base.itemsize : stop * 2 * _DAY.base.itemsize])
    found = {}
    for link, bodies in days.items():
        # NaN sorts last.
        means = np.sort(np.frombuffer(b"".join(bodies), _DAY.base).reshape(-1, 2).T.copy())
        if known := int(np.count_nonzero(~np.isnan(means[0]))):
            found[link] = Percentile(*means[:, known - known // 20 - 1].tolist())
    return found


def _stored(store: Store, links: Sequence[int], first: int, last: int) -> list[tuple[int, int, bytes]]:
    return [row for some in _in_batches(links) for row in store.traffic.link_days(some, first, last)]


def _in_batches(links: Sequence[int]) -> list[Sequence[int]]:
    return [links[place : place + _LINKS_AT_ONCE] for place in range(0, len(links), _LINKS_AT_ONCE)]
