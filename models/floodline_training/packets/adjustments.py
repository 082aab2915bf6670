"""Drops the examples that a forest could not tell apart, and varies those that scenes play in only one way."""

from dataclasses import replace

import numpy as np

from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass
from floodline_training.lab.simulated.volumes import BOT, FEW
from floodline_training.packets.examples import Examples, pool
from floodline_training.packets.faster import made_heavy
from floodline_training.packets.pasts import with_pasts
from floodline_training.packets.scenes.heavy import PAST_ANY_FEED

_HAMMERING_CONNECTIONS = 100
_LARGEST_SCAN = 8000
_OLDEST = 3
_POLLED_AT_ONCE = 500
_FOLLOWED = (
    *("opened_share", "new_share", "retry_share", "answered_share", "refused_share", "ignored_share"),
    *("replies_per_packet", "conversation_age", "conversation_packets"),
)


def for_forest_a(examples: Examples, seed: int) -> Examples:
    return _without_pollers(_for_both(examples, seed))


def for_forest_b(examples: Examples, seed: int) -> Examples:
    return with_pasts(_with_hammering_as_floods(_for_both(examples, seed)), seed)


def _for_both(examples: Examples, seed: int) -> Examples:
    examples = _with_full_tables(_without_age(_with_connected_bots(_without_first_probes(examples))))
    return pool([examples, made_heavy(examples, seed)])


def _without_first_probes(examples: Examples) -> Examples:
    """The first window of one machine's flood to ever-changing ports holds no more than a fast scan does."""
    packets, sources, ports = (
        2 ** examples.features[:, COLUMN[name]] for name in ("packet_rate", "sources", "destination_ports")
    )
    is_probe = examples.features[:, COLUMN["traffic_class"]] <= TrafficClass.TCP
    return examples.take(~(examples.is_flood & is_probe & (sources < 1.5) & (ports > 100) & (packets < _LARGEST_SCAN)))


def _without_pollers(examples: Examples) -> Examples:
    """Where its questions are not seen, only a past tells a busy poller from reflection, and forest A reads none."""
    two_way, sources = (examples.features[:, COLUMN[name]] for name in ("two_way_share", "sources"))
    return examples.take(~((examples.family == "fleet-poller") & (two_way == 0) & (2**sources > _POLLED_AT_ONCE)))


def _without_age(examples: Examples) -> Examples:
    """Any sender can wait, so the forests must not learn that a conversation of more than a few seconds is honest."""
    features = examples.features.copy()
    are_packets = features[:, COLUMN["traffic_class"]] != TrafficClass.SLOW_REQUEST
    ages = features[:, COLUMN["conversation_age"]]
    ages[are_packets] = np.minimum(ages[are_packets], _OLDEST)
    return replace(examples, features=features)


def _with_full_tables(examples: Examples) -> Examples:
    """Among thousands of victims no room is left to follow a conversation. Sampled SYNs can be judged without."""
    features = examples.features.copy()
    are_syns = features[:, COLUMN["traffic_class"]] == TrafficClass.SYN
    rows = np.flatnonzero(are_syns & (features[:, COLUMN["packets_per_record"]] >= 1))[::8]
    features[rows[:, None], [COLUMN[name] for name in _FOLLOWED]] = 0
    return replace(examples, features=features)


def _with_connected_bots(examples: Examples) -> Examples:
    """A bot with an address of its own can open a connection first, as a speed test does. That must not excuse it."""
    column = {name: examples.features[:, number] for name, number in COLUMN.items()}
    are_bots = examples.is_flood & (2 ** column["packets_per_source"] >= 2 * BOT)
    are_bots &= ~SEGMENTS[column["traffic_class"].astype(int)]
    are_bots &= (2 ** column["sources"] > FEW) | (
        (column["full_size_share"] < 0.5) & (2 ** column["packet_rate"] >= PAST_ANY_FEED)
    )
    features = examples.features.copy()
    features[np.flatnonzero(are_bots)[::6], COLUMN["client_share"]] = 1
    return replace(examples, features=features)


def _with_hammering_as_floods(examples: Examples) -> Examples:
    """B's verdict counts only beside symptoms, and a load test of a hundred connections that hurts is a flood."""
    traffic_class, conversations, handshakes = (
        examples.features[:, COLUMN[name]] for name in ("traffic_class", "conversations", "handshake_share")
    )
    are_many = 2**conversations >= _HAMMERING_CONNECTIONS
    hammers = (traffic_class == TrafficClass.WEB_REQUEST) & are_many & (handshakes >= 0)
    return replace(examples, is_flood=examples.is_flood | (hammers & (examples.family == "load-test")))
