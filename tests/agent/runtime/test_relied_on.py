from floodline_agent.packets.live.links import Link
from floodline_agent.runtime.relied_on import ReliedOn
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
