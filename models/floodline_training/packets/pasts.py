"""Gives examples a simulated past and link, for forest B. Playing a day of traffic before each would take months."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features.change import CHANGE_FEATURES, Past, change_features
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_training.packets.examples import Examples


def with_pasts(examples: Examples, seed: int) -> Examples:
    """Each example without a past, and with one. Honest traffic is steady or a surge, and a flood is never steady."""
    rng, count, is_flood = np.random.default_rng(seed), len(examples), examples.is_flood
    packets, bits = (2.0 ** examples.features[:, COLUMN[name]] for name in ("packet_rate", "bit_rate"))

    def between(low: float, high: float) -> NDArray[np.float64]:
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    is_steady = ~is_flood & (rng.random(count) < 0.7)
    # The share of the class that was there before. A flood can also fall on a class that had nothing in it.
    before = np.where(
        is_steady, between(0.4, 2.5), between(1e-3, 0.4) * (rng.random(count) < np.where(is_flood, 0.5, 0.8))
    )
    peak = before * between(1.1, 4)
    # Much of what surges honestly, such as a backup, did so on earlier days too.
    peak = np.where(~is_flood & (rng.random(count) < 0.4), np.maximum(peak, between(0.7, 2)), peak)
    # A site's visitors are strangers, and a surge may come from a few regulars. So may a flood: bots can visit first.
    returning = rng.choice((0, 0.3, 1, 1), count) * rng.uniform(0.7, 1, count)
    regular = returning * np.where(rng.random(count) < 0.5, 1, np.minimum(before, 1))
    known = np.ones(count, bool)
    past = Past(known, known, packets * before, packets * peak, bits * (before + between(1e-3, 3)), regular)
    link_share = np.where(
        rng.random(count) < np.where(is_flood, 0.25, 0.1), rng.uniform(0.7, 1, count), between(1e-4, 0.7)
    )
    link = bits / link_share * (rng.random(count) < 0.65)
    features = examples.features.copy()
    features[:, [COLUMN[name] for name in CHANGE_FEATURES]] = change_features(packets, bits, past, link)
    # A prefix has no past, and an agent that has just started may still know its link.
    bare = examples.features.copy()
    bare[:, COLUMN["link_share"]] = features[:, COLUMN["link_share"]]
    return replace(examples.take(np.tile(np.arange(count), 2)), features=np.concatenate((bare, features)))
