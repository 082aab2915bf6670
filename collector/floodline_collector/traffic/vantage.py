"""Makes one count of what several agents saw in a minute, so that a router and the host behind it count once.

The rule is that of `fusion.vantage`, on columns: routers side by side add up, and so do hosts that share an address.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_collector.traffic.rows import Keys, Mask, add_up, key_of, subjects
from floodline_common.times import MINUTE
from floodline_proto.traffic import ADDRESS, COUNT, PACKETS, PREFIX, TOTAL, Rows

FILLED_IN = 0
"""The `agent` of the rows that `hosts_share` makes."""

# The better witness is overruled by one that saw this many times as much, as when a flood is dropped on the way.
_CLEARLY_MORE = 1.25
# Of so few packets a minute, sampled flows may well show several times too many.
_SAMPLING_NOISE = 30_000.0


def seen_once(rows: Rows, minutes: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
    """One row for each subject and minute, and its value in `minutes`."""
    if len(np.unique_counts(key_of(subjects(rows), minutes)).values) == len(rows):
        return rows, minutes

    def keys(*columns: str) -> Keys:
        return key_of(subjects(rows), minutes, *(rows[name] for name in columns))

    # An agent's groups of exporters count side by side. Its interfaces have two counts only if it was restarted.
    rows, places = add_up(rows, key_of(keys("local", "agent"), rows["count"] * rows["exported"]), side_by_side=False)
    minutes = minutes[places]
    rows, places = add_up(rows, keys("local", "agent", "exported"), side_by_side=True)
    minutes = minutes[places]
    rows, places = _either(rows, keys("local", "agent"), rows["exported"] == 0, 0)
    minutes = minutes[places]
    rows, places = add_up(rows, keys("local"), side_by_side=True)
    minutes = minutes[places]
    rows, places = _either(rows, keys(), rows["local"] == 1, _SAMPLING_NOISE)
    rows["seconds"] = rows["seconds"].clip(max=MINUTE)
    return rows, minutes[places]


def _either(rows: Rows, keys: Keys, is_better: Mask, noise: float) -> tuple[Rows, NDArray[np.intp]]:
    """At most two rows have one key, and they tell of the same packets. Each direction is taken from one of them."""
    order = np.lexsort((~is_better, keys))
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = keys[order[1:]] != keys[order[:-1]]
    kept, rivals = rows.take(order[is_first]), rows.take(order[~is_first])
    paired = is_first.cumsum()[~is_first] - 1
    ours, theirs = kept["sums"][paired].sum(axis=3), rivals["sums"].sum(axis=3)
    wins = (theirs > _CLEARLY_MORE * ours).any(axis=2) & (theirs[:, :, PACKETS] > noise * rivals["exported"][:, None])
    pair, direction = np.nonzero(wins)
    for name in ("sums", "peaks"):
        kept[name][paired[pair], direction] = rivals[name][pair, direction]
    return kept, order[is_first]


def hosts_share(rows: Rows) -> Rows:
    """What the total and the prefixes of one minute lack: the agents' own addresses, where no router sees them."""
    is_address = rows["kind"] == ADDRESS
    hosts, routed = (rows.compress(is_address & (rows["local"] == local)) for local in (1, 0))
    if len(hosts) and len(routed):
        hosts = hosts.compress(~np.isin(subjects(hosts), subjects(routed)))
    if not len(hosts):
        return hosts
    # For each length and prefix, who saw traffic in it that was not its own machine's.
    watchers: dict[int, dict[int, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
    prefixes = rows.compress(rows["kind"] == PREFIX)
    named = prefixes[["hi", "lo", "length", "agent", "exported"]].tolist()
    for (hi, lo, length, *watcher), is_busy in zip(named, prefixes["sums"].sum(axis=(1, 2, 3)) > 0, strict=True):
        watchers[length][hi << 64 | lo].update([tuple(watcher)] if is_busy else [])
    places, owners = [], []
    for place, (hi, lo, agent) in enumerate(hosts[["hi", "lo", "agent"]].tolist()):
        lengths = [length for length in watchers if length >= 96 or hi or lo >> 32 != 0xFFFF]
        firsts = ((length, (hi << 64 | lo) >> 128 - length << 128 - length) for length in lengths)
        around = [(length, first) for length, first in firsts if first in watchers[length]]
        if not any(watchers[length][first] - {(agent, 0)} for length, first in around):
            places += [place] * (1 + len(around))
            owners += [(0, 0, TOTAL, 0), *((*divmod(first, 1 << 64), PREFIX, length) for length, first in around)]
    shares = np.zeros(len(owners), COUNT)
    shares[["hi", "lo", "kind", "length"]] = owners or 0
    shares["sums"], shares["peaks"], shares["agent"] = hosts["sums"][places], hosts["peaks"][places], FILLED_IN
    return add_up(shares, subjects(shares), side_by_side=True)[0]
