"""What nobody wants is innocent only while it is light: a scan, clients that retry, backscatter.

Made heavy, each is a flood in a shape that no flood's scene has, and so the forests learn to go by volume there.
"""

from dataclasses import replace

import numpy as np

from floodline_agent.detect.decide.surges import HEAVY
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass
from floodline_training.lab.simulated.volumes import FEW
from floodline_training.packets.examples import Examples

# Scans and backscatter alone bring a large prefix tens of thousands of packets a second.
_HEAVY_ON_A_PREFIX = 4 * HEAVY
_MOST_TIMES_HEAVY = 20
_OF_A_KIND = 300
_IN_ALL = ("packet_rate", "bit_rate", "burst_rate", "pace", "records")
_OF_MORE_SENDERS = ("sources", "conversations")
_OF_FASTER_SENDERS = ("packets_per_source", "pace_per_source", "bits_per_source")


def made_heavy(examples: Examples, seed: int) -> Examples:
    rng, column = np.random.default_rng(seed), dict(zip(COLUMN, examples.features.T, strict=True))
    is_refused = np.maximum(column["refused_share"], column["rebuffed_share"]) > 0.5
    # Silence alone is also what a few one-way feeds get.
    is_unwanted = (column["unwanted_share"] >= 0.9) & (is_refused | (2 ** column["sources"] > FEW))
    # The answers of a real connection may leave by another path.
    is_unwanted &= ~SEGMENTS[column["traffic_class"].astype(int)] | (column["handshake_share"] <= 0.5)
    is_light = (2 ** column["pace"] < HEAVY / 2) & (column["traffic_class"] != TrafficClass.SLOW_REQUEST)
    chosen = examples.take(rng.permutation(np.flatnonzero(is_unwanted & is_light)))
    if not len(chosen):
        return chosen
    each = [np.flatnonzero(chosen.family == family)[:_OF_A_KIND] for family in np.unique(chosen.family)]
    chosen = chosen.take(np.concatenate(each))
    features, count = chosen.features.copy(), len(chosen)
    least = np.where(features[:, COLUMN["is_prefix"]], _HEAVY_ON_A_PREFIX, HEAVY)
    growth = np.log2(least * _MOST_TIMES_HEAVY ** rng.random(count)) - features[:, COLUMN["packet_rate"]]
    are_more = rng.random(count) < 0.5
    for names, rows in ((_IN_ALL, True), (_OF_MORE_SENDERS, are_more), (_OF_FASTER_SENDERS, ~are_more)):
        features[:, [COLUMN[name] for name in names]] += (growth * rows)[:, None]
    return replace(chosen, features=features, is_flood=np.ones(count, bool))
