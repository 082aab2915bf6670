"""The traffic history, from a real interface and from a file."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.utils import wrpcap

from support.commands import floodline, floodline_json
from support.counted_link import counted_link, transfer
from support.lab import needs_namespaces
from support.needs import needs_programs
from support.traffic import HOST, NETWORK, OUTSIDE


@needs_namespaces
@needs_programs("iperf3")
def test_a_links_history_agrees_with_its_interfaces_counters(tmp_path):
    with counted_link(tmp_path, "sampling = 1") as (network, result):
        clients = (
            transfer(network, 5201, "-b", "48M", "-t", 2),
            transfer(network, 5202, "-R", "-b", "8M", "-t", 2, version=6),
        )
        assert [client.wait() for client in clients] == [0, 0]
    assert result["counters"]["in_bytes"] > 10**6
    for name, count in result["counters"].items():
        assert result["history"]["edge"][name] == pytest.approx(count, rel=0.02), name


def test_analysing_a_capture_again_counts_it_once(tmp_path):
    packets = [IP(src=OUTSIDE, dst=HOST) / UDP() / bytes(972), IP(src=HOST, dst=OUTSIDE) / UDP() / bytes(72)]
    packets[0].time, packets[1].time = 1_700_000_041, 1_700_000_042
    wrpcap(str(capture := tmp_path / "a.pcap"), packets, linktype=228)
    for options in ((), ("--protect", NETWORK)):
        assert floodline("analyze", capture, "--db", tmp_path / "db", *options).returncode == 0
    summary = floodline_json("traffic", HOST, "--db", tmp_path / "db")["summary"]
    assert (summary["in_bytes"], summary["out_bytes"]) == (1000, 100)
