"""Each interface has a link of its own."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline_agent.packets.columns import NetworkSet
from floodline_agent.packets.live.capacity import Capacity
from floodline_agent.packets.live.links import Link
from support.witness import syn_flood

SPEEDS = {"eth0": 1e9, "eth1": 10e9, "eth2": 1e9, "eth3": 1e9, "virtual": 0}
LINKS = [
    *(Link(index, name) for index, name in ((1, "eth0"), (2, "eth1"), (3, "virtual"))),
    *(Link(4, "eth2", master=6), Link(5, "eth3", master=6), Link(6, "bond0", kind="bond")),
]


@pytest.mark.parametrize(
    ("interfaces", "protected", "total"),
    [
        ([1], "203.0.113.0/24", 1e9),
        ([1, 2], "203.0.113.0/24", 2e9),
        ([4, 5], "203.0.113.0/24", 2e9),
        ([3], "203.0.113.0/24", 0),
        ([1], "192.0.2.0/24", 10e9),
    ],
    ids=["by the slow one", "half by each", "by a bond", "by one of unknown speed", "leaving"],
)
def test_the_fullest_link_sets_the_capacity(monkeypatch, interfaces, protected, total):
    monkeypatch.setattr(Link, "bits_per_second", lambda link: SPEEDS[link.name])
    capacity, packets = Capacity(LINKS[:5], LINKS), syn_flood(300, 1).take(slice(200))
    capacity.count(packets, np.resize(interfaces, 200), NetworkSet([ip_network(protected)]))
    assert capacity.bits_per_second == pytest.approx(total)
