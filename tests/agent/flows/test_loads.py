from ipaddress import ip_network

import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.loads import InterfaceLoads
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.spreading import Spreader
from floodline_agent.packets.columns import NetworkSet
from floodline_common.errors import FloodlineError
from floodline_common.settings import load_settings
from support.flows import (
    FRAME,
    NOW,
    ROUTER,
    USUAL_FIELDS,
    decode,
    flow,
    interface_counters,
    message,
    raw_header,
    sflow,
)

INTERFACE = f'[[interfaces]]\nexporter = "{ROUTER}"\nindex = 3\nmegabits = 1000\nname = "uplink"\n'


def settings_of(folder, text):
    (folder / "flows.toml").write_text(f'exporters = "192.0.2.0/24"\n{text}')
    return load_settings(FlowSettings, folder / "flows.toml")


def full(settings, *payloads, protect="203.0.113.0/24"):
    decoder, spreader = FlowDecoder(settings), Spreader()
    loads = InterfaceLoads(decoder.interfaces, NetworkSet([ip_network(protect)]))
    for payload in payloads:
        export = decode(payload, decoder=decoder)
        spreader.add(export.flows, export.samples)
    for rows in spreader.release(NOW + 1):
        loads.feed(rows)
    return {one.name: round(one.share, 2) for one in loads.full(NOW + 1)}


def samples(entered, left, expanded=False):
    """A window's worth of 896 Mbit/s."""
    return sflow(*[raw_header(FRAME, 1418)] * 10, rate=32_000, ports=(entered, entered, left), expanded=expanded)


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("ports", [(3, 4), (4, 3)])
def test_counters_state_the_speed_of_the_way_in_and_the_way_out(expanded, ports):
    counters = interface_counters({3: 1e9, 4: 1e10}, expanded)
    assert full(FlowSettings(), counters, samples(*ports, expanded)) == {f"{ROUTER} interface 3": 0.9}


@pytest.mark.parametrize(
    "counters",
    [
        [],
        [interface_counters({3: 100e6})],
        [interface_counters({3: 1e9}), interface_counters({3: 1e10})],
        [interface_counters({3: 1e9}, agent="192.0.2.9")],
    ],
    ids=["unknown", "a software switch's guess", "made faster", "behind a relay"],
)
def test_a_speed_that_may_be_wrong_makes_nothing_full(counters):
    assert full(FlowSettings(), *counters, samples(3, 4)) == {}


def test_the_settings_win_over_counters_and_only_inbound_traffic_counts(tmp_path):
    settings, exports = settings_of(tmp_path, INTERFACE), (interface_counters({3: 1e10}), samples(3, 4))
    assert full(settings, *exports) == {"uplink": 0.9}
    assert full(settings, *exports, protect="198.18.0.0/24") == {}


def test_a_two_way_record_comes_back_by_its_output(tmp_path):
    fields = (*USUAL_FIELDS, (10, 4), (14, 4), (2, 4, 29305), (1, 8, 29305))
    download = message(fields, (*flow(NOW - 3, NOW + 1), 8, 3, 400_000, 400_000_000))
    assert full(settings_of(tmp_path, INTERFACE), download, protect="198.18.0.0/24") == {"uplink": 0.8}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (INTERFACE * 2, "has the index 3 twice"),
        (INTERFACE.replace(ROUTER, "198.51.100.1"), "not among the exporters"),
        (INTERFACE.replace(ROUTER, "192.0.2.0/24"), "one address"),
    ],
)
def test_a_mistake_in_an_interface_is_named(tmp_path, text, cause):
    with pytest.raises(FloodlineError, match=cause):
        settings_of(tmp_path, text)
