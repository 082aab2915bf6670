import zlib
from contextlib import closing
from ipaddress import ip_network

import numpy as np
import pytest

from floodline_agent.detect.settings import Link, PacketSettings
from floodline_agent.traffic.meter import TrafficMeter
from floodline_collector.fleet.validation import Unusable
from floodline_collector.store import open_store
from floodline_common.times import DAY, HOUR
from floodline_proto.traffic import COUNT, pack
from support.commands import assert_refused, floodline, floodline_json
from support.fleet import clean_report
from support.traffic import HOST, NETWORK, OUTSIDE, START, counts, deliver, history, mixed, stream

OTHER = "203.0.113.200"


@pytest.fixture
def memory():
    with closing(open_store(":memory:")) as store:
        yield store


def packets_in(store, target=None, **options):
    return history(store, target, **options)["summary"]["in_packets"]


def test_means_and_peaks_in_and_out_by_protocol(store):
    burst = stream(rate=500, start=START + 70, seconds=2, size=100, protocol=17)
    deliver(store, "edge", counts(stream(seconds=150), stream(HOST, OUTSIDE, rate=20, seconds=150), burst))
    for target in (None, HOST, NETWORK, "203.0.113.0/26"):
        points = history(store, target)["points"]
        assert [point["seconds"] for point in points] == [60, 60, 30]
        assert [point["out_bits_per_second"] for point in points] == [160_000] * 3
        assert [point["peak_in_packets_per_second"] for point in points] == [10, 510, 10]
        assert points[1]["protocols"]["udp"]["in_packets_per_second"] == 16.67
    assert store.reports.between(0, 2 * START) == []


@pytest.mark.parametrize("host_protects", [(), (NETWORK,)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_router_and_the_host_behind_it_count_once(memory, order, host_protects):
    elsewhere = "192.0.2.77"
    heard = [
        ("edge", counts(stream(), stream(target=OTHER, rate=5))),
        ("edge2", counts(stream(rate=2))),
        ("web1", counts(stream(rate=12), protect=host_protects, own=[HOST])),
        ("far", counts(stream(target=elsewhere, rate=1), protect=["192.0.2.0/24"], own=[elsewhere])),
    ]
    for agent, reports in heard[::order] * 2:
        deliver(memory, agent, reports)
    found = [packets_in(memory, target) for target in (HOST, NETWORK, "192.0.2.0/24", None)]
    assert found == [720, 1020, 60, 1080]
    assert [(row["address"], row["in_packets"]) for row in history(memory)["top"]] == [
        (HOST, 720),
        (OTHER, 300),
        (elsewhere, 60),
    ]


def test_each_of_many_addresses_and_any_prefix_of_them_is_found(store):
    for first, network in (("10.1.0.0", "10.1.0.0/16"), ("2001:db8::", "2001:db8::/32")):
        deliver(store, first, counts(stream(target=first, rate=50, spread=1000), protect=[network]))
    wanted = {"10.1.3.231": 3, "10.1.1.0/24": 768, "10.0.0.0/8": 3000, "2001:db8::3e7": 3, "2001:db8::10/124": 48}
    assert {target: packets_in(store, target) for target in wanted} == wanted
    found = history(store, "10.1.1.0/24", limit=2)
    assert (found["from_addresses"], found["counts"]["addresses"], found["top"][0]["address"]) == (
        True,
        256,
        "10.1.1.0",
    )


def test_the_host_outranks_samples_unless_a_flood_never_reached_it(memory):
    sampled = stream(rate=1 / 60, weight=1000), stream(start=START + 60, weight=1000)
    deliver(memory, "edge", counts(*sampled, view="flows"))
    deliver(memory, "web1", counts(stream(rate=1, seconds=120), protect=(), own=[HOST]))
    assert [point["in_packets_per_second"] for point in history(memory, HOST)["points"]] == [1, 10_000]


def test_an_agents_exporters_add_up_but_not_with_its_own_interface(memory):
    for view, rate in (("flows", 10), ("flows-2", 5), ("", 14)):
        deliver(memory, "edge", counts(stream(rate=rate), view=view))
    assert [packets_in(memory), packets_in(memory, link="edge/flows")] == [840, 900]


def test_a_named_link_has_the_traffic_of_its_networks(memory):
    branch = Link(name="branch", networks=(ip_network("203.0.113.128/25"),), megabits=10)
    meter = TrafficMeter(PacketSettings(protect=(ip_network(NETWORK),), links=(branch,)))
    deliver(memory, "edge", meter.feed(mixed(stream(), stream(target=OTHER, rate=2))) + meter.finish())
    links = [(one["link"], one["in_packets"], one["capacity_bits_per_second"]) for one in history(memory)["links"]]
    assert (links, packets_in(memory)) == ([("edge", 720, None), ("edge/branch", 120, 1e7)], 720)


def test_a_restart_within_a_minute_loses_nothing_and_fakes_no_peak(memory):
    deliver(memory, "edge", counts(stream(seconds=20)) + counts(stream(start=START + 30, seconds=30)))
    (point,) = history(memory, HOST)["points"]
    assert (point["seconds"], point["in_packets_per_second"], point["peak_in_packets_per_second"]) == (50, 10, 10)


def test_an_agents_wrong_clock_is_corrected(memory):
    deliver(memory, "edge", counts(stream(start=START - DAY)), offset=DAY + 2)
    assert packets_in(memory, seconds=60) == 600


def test_any_range_adds_up_and_old_minutes_live_on_in_coarser_steps(store):
    starts = (START + np.sort(np.random.default_rng(2).choice(200 * 24 * 60, 25, replace=False)) * 60).tolist()
    deliver(store, "edge", counts(*(stream(start=start, rate=1) for start in starts)))
    for start, seconds in ((START, 200 * DAY), (starts[3] - 60, HOUR), (starts[5] + 60, 70 * DAY), (starts[9], DAY)):
        found = history(store, start=start, seconds=seconds)
        first, end = start // found["step"] * found["step"], -(-(start + seconds) // found["step"]) * found["step"]
        expected = 60 * sum(first <= one < end for one in starts)
        assert [found["summary"]["in_packets"], found["top"][0]["in_packets"]] == [expected] * 2
    store.traffic.expire(START + 700 * DAY)
    assert store.database.query("SELECT min(step) FROM traffic") == [(DAY,)]
    deliver(store, "web1", counts(stream(start=starts[0])))
    old = history(store, HOST, start=START, seconds=200 * DAY)
    assert (old["step"], old["summary"]["in_packets"], old["summary"]["peak_in_packets_per_second"]) == (DAY, 1500, 1)
    store.traffic.expire(START + 2200 * DAY)
    assert store.database.query("SELECT count(*) FROM traffic") == [(0,)]


def test_the_95th_percentile_sets_the_top_twentieth_aside(memory):
    # With its Ethernet header, each packet is 1,000 bytes.
    levels = np.random.default_rng(3).permutation(40) + 1
    streams = [
        stream(start=START - HOUR + 300 * at, seconds=300, rate=1, size=986, weight=n) for at, n in enumerate(levels)
    ]
    deliver(memory, "edge", counts(*streams, link=1e6))
    (link,) = history(memory, start=START - DAY, seconds=2 * DAY)["links"]
    assert (link["link"], link["capacity_bits_per_second"], link["p95_in_bits_per_second"]) == ("edge", 1e6, 38 * 8000)
    (link,) = history(memory, link="edge", seconds=600)["links"]
    assert link["p95_in_bits_per_second"] == max(levels[12:14]) * 8000


def test_the_usual_is_not_moved_by_one_bad_day(memory):
    deliver(memory, "edge", counts(*(stream(start=START - n * DAY, weight=100 if n == 2 else 1) for n in range(5))))
    assert history(memory, HOST)["summary"]["usual_in_packets_per_second"] == 10


@pytest.mark.parametrize(
    "rows",
    [b"junk", pack(np.zeros(3, "u1")), zlib.compress(bytes(COUNT.itemsize * 10**5)), pack(np.full(28, np.nan, "f4"))],
    ids=["junk", "part of a row", "bomb", "not a number"],
)
def test_a_damaged_count_is_refused(rows):
    (report,) = counts(stream())
    report.sequence = 1
    assert clean_report(report, 0, START + 60, DAY) == []
    report.traffic[0].rows = rows
    with pytest.raises(Unusable, match="damaged"):
        clean_report(report, 0, START + 60, DAY)


def test_the_command(tmp_path):
    with closing(open_store(db := str(tmp_path / "db"))) as store:
        deliver(store, "edge", counts(stream(start=1_700_000_040), stream(target=OTHER, start=1_700_000_040, rate=1)))
    shown = floodline("traffic", "--db", db).stdout
    assert all(word in shown for word in ("88.0 kbit/s", "edge", NETWORK, OTHER))
    assert floodline_json("traffic", HOST, "--db", db)["points"][0]["in_bits_per_second"] == 80_000
    assert_refused(floodline("traffic", "web1", "--db", db), "not an address")
