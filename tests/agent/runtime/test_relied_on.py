from floodline_agent.packets.live.links import Link
from floodline_agent.runtime.relied_on import DryMirrors, ReliedOn
from floodline_proto.v1.report_pb2 import SourceHealth

ETH0, SPARE, LOOPBACK = Link(2, "eth0"), Link(3, "eth1", up=False), Link(1, "lo", loopback=True)


def failed(relied_on, *links):
    sources = [SourceHealth(name=link.name, problem="" if link.up else "the link is down") for link in links]
    return [source.name for source in relied_on.review(sources, links) if source.problem and source.required]


def test_a_port_with_no_cable_matters_if_it_is_named_has_worked_or_is_the_only_one():
    assert failed(ReliedOn([]), ETH0, SPARE) == []
    assert failed(ReliedOn(["eth0", "eth1"]), ETH0, SPARE) == failed(ReliedOn([]), SPARE) == ["eth1"]
    relied_on = ReliedOn([])
    failed(relied_on, ETH0, Link(3, "eth1"))
    assert failed(relied_on, ETH0, SPARE) == ["eth1"]


def test_an_interface_that_vanishes_is_missed_until_it_or_its_like_is_back():
    relied_on = ReliedOn([])
    assert failed(relied_on, LOOPBACK) + failed(relied_on, ETH0) == []
    assert failed(relied_on, LOOPBACK) == ["eth0"]
    assert failed(relied_on, ETH0) + failed(relied_on, Link(2, "wan0")) == []
    assert failed(relied_on, Link(9, "docker0", kind="bridge")) == ["wan0"]


def dry_minutes(rates, mirrors):
    dry, minutes = DryMirrors(), []
    for minute, rate in enumerate(rates):
        source = SourceHealth(kind="interface", name="eth0", records_per_second=rate)
        dry.mark([source], mirrors, minute * 60)
        minutes += [minute] * bool(source.problem)
    return minutes


def test_a_busy_mirror_port_that_runs_dry_fails_until_traffic_is_back():
    assert dry_minutes([5000, 0, 0.5, 0.5, 0, 20, 0], [ETH0]) == [3, 4]


def test_a_quiet_night_a_mirror_never_busy_and_a_hosts_own_port_are_not_dry():
    assert dry_minutes([5000, 2, 2, 2, 2], [ETH0]) == dry_minutes([20, 0, 0, 0, 0], [ETH0]) == []
    assert dry_minutes([5000, 0, 0, 0, 0], []) == []
