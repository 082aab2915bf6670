"""Trains forests A and B, each on its own data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.measure.features.change import CHANGE_FEATURES
from floodline_agent.detect.measure.features.names import COLUMN, WINDOW_FEATURES
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass
from floodline_common.inputs import Progress, no_progress
from floodline_models.loader import Manifest
from floodline_training.lab.simulated.volumes import BOT, FEW
from floodline_training.packets.captures import Capture
from floodline_training.packets.corpus import (
    SEEDS_PER_FOREST,
    capture_examples,
    has_exporter,
    simulated_examples,
    split_captures,
)
from floodline_training.packets.examples import Examples, pool
from floodline_training.packets.export import export_forest
from floodline_training.packets.faster import made_heavy
from floodline_training.packets.fitting import find_recipe
from floodline_training.packets.heavy import HEAVY
from floodline_training.packets.lasting import lasting_examples
from floodline_training.packets.pasts import with_pasts

# Beside change, forest B reads only enough to tell an honest surge from one that nobody wanted.
_SHARED_FEATURES = (
    *("traffic_class", "packet_rate", "sources", "conversations", "mean_payload", "destination_ports"),
    *("unwanted_share", "senseless_share", "handshake_share", "client_share", "answering_ratio", "packets_per_record"),
    *("pace_per_source", "conversation_packets", "leads_per_prefix", "payload_variation", "stream_share"),
    *("payload_spread", "retry_share"),
)
OFFERED_FEATURES = (WINDOW_FEATURES, (*_SHARED_FEATURES, *CHANGE_FEATURES))
# The first release's forests read the first so many features, and so the rulings that it stored hold those.
_FIRST_RELEASE_FEATURES = 61
_HAMMERING_CONNECTIONS = 100
_LARGEST_SCAN = 8000
_OLDEST = 3
_POLLED_AT_ONCE = 500
_FOLLOWED = (
    *("opened_share", "new_share", "retry_share", "answered_share", "refused_share", "ignored_share"),
    *("replies_per_packet", "conversation_age", "conversation_packets"),
)
# A ruling is one row, and has to outweigh the simulated floods that resemble it.
_FALSE_ALARM_WEIGHT = 20


@dataclass(frozen=True)
class Material:
    """What a training run draws on."""

    captures: Sequence[Capture]
    seed: int
    rounds: int
    # A folder that keeps the examples between runs.
    cache: Path | None = None

    def examples(self, forest: int, progress: Progress = no_progress) -> Examples:
        # Captures first, so that a bad one is refused before minutes of simulation.
        captures = split_captures(self.captures)[forest]
        real = capture_examples(captures, self.seed, self.cache, lambda share: progress(0.2 * share))
        first_seed = (self.seed * len(FOREST_NAMES) + forest) * SEEDS_PER_FOREST
        # Forest A often decides alone, and has far more features to learn.
        rounds = max(self.rounds // (1 + forest), 1)
        simulated = simulated_examples(first_seed, rounds, self.cache, lambda share: progress(0.2 + 0.4 * share))
        lasting = lasting_examples(first_seed, rounds, self.cache, lambda share: progress(0.6 + 0.4 * share))
        examples = _with_connected_bots(_without_first_probes(pool([simulated, *real, lasting])))
        examples = _with_full_tables(_without_age(examples))
        examples = pool([examples, made_heavy(examples, self.seed)])
        return with_pasts(_with_hammering_as_floods(examples), self.seed) if forest else _without_pollers(examples)


def train_forests(
    material: Material,
    out: Path,
    false_alarms: Sequence[Sequence[float]],
    progress: Sequence[Progress],
    say: Callable[[str], None],
) -> list[Manifest]:
    """`false_alarms` holds the features of attacks that an admin ruled out, as the shipped forest A reads them."""
    if material.captures and not has_exporter():
        say("softflowd is not installed, so the captures' flow records are simulated")
    manifests = []
    for number, name in enumerate(FOREST_NAMES):
        examples = material.examples(number, progress[number])
        say(f"{name}: choosing features and tuning on {len(examples):,} examples")
        recipe = find_recipe(examples, OFFERED_FEATURES[number], material.seed + number)
        examples = pool([examples, _rulings(examples, false_alarms)])
        forest = recipe.fit(examples, material.seed + number)
        notes = {"seed": material.seed, "rounds": material.rounds}
        manifests.append(export_forest(forest, recipe, examples, out / name, notes))
    return manifests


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
        (column["full_size_share"] < 0.5) & (2 ** column["packet_rate"] >= HEAVY)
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


def _rulings(examples: Examples, false_alarms: Sequence[Sequence[float]]) -> Examples:
    """A ruling has only the features that forest A read. The nearest known example lends it the others."""
    lent = [examples.take(np.zeros(0, np.intp))]
    for columns in (Forest(FOREST_NAMES[0]).columns, list(range(_FIRST_RELEASE_FEATURES))) if false_alarms else ():
        known = examples.features[:, columns]
        for row in (np.array(row, np.float32) for row in false_alarms if len(row) == len(columns)):
            nearest = (((known - row) / (known.std(axis=0) + 1e-6)) ** 2).sum(axis=1).argmin()
            lent.append(examples.take(np.full(_FALSE_ALARM_WEIGHT, nearest)))
            lent[-1].features[:, columns], lent[-1].is_flood[:] = row, False
    return pool(lent)
