"""A real exporter on a router, with the real agent and collector."""

import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from scapy.layers.inet import IP, UDP

from floodline_training.lab.exporter import export
from floodline_training.lab.namespaces import SERVER, SERVER_NETWORK, Host, routed_network
from floodline_training.lab.simulated.scenarios import View, simulate
from floodline_training.lab.sources import FORGER, forge_sources
from support.agents import RunningAgent
from support.fleet import FLOODLINE, Collector, wait_for
from support.flows import USUAL_FIELDS, flow, interface_counters, message, raw_header, sflow, write_exports
from support.lab import needs_namespaces
from support.needs import needs_programs

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
CONFIG = f"""
[packets]
protect = ["{SERVER_NETWORK[4]}"]
[flows]
listen = "127.0.0.1:2055"
exporters = "127.0.0.1"
"""


@contextmanager
def arrivals(host):
    """The times of the TCP packets that reach a host, by the kernel's clock."""
    with host.entered():
        tap = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    so_timestamp, so_rcvbufforce = 29, 33
    tap.setsockopt(socket.SOL_SOCKET, so_timestamp, 1)
    tap.setsockopt(socket.SOL_SOCKET, so_rcvbufforce, 1 << 26)
    times = []
    with tap:
        yield times
        with pytest.raises(BlockingIOError):
            while True:
                _, ((_, _, stamp),), _, _ = tap.recvmsg(1, 64, socket.MSG_DONTWAIT)
                seconds, microseconds = memoryview(stamp).cast("l")
                times.append(seconds + microseconds / 1e6)


@needs_namespaces
@needs_programs("softflowd", "hping3", "iperf3", "nft")
def test_a_download_raises_nothing_and_a_flood_is_measured(tmp_path):
    with routed_network() as network, network.router.entered(), Collector(tmp_path / "collector") as collector:
        client, router = network.client, network.router
        agent = RunningAgent(router, tmp_path / "agent", CONFIG, "--no-packets", "--no-logs")
        collector.enrol("edge", agent.state_dir)

        def stored():
            with collector.store() as store:
                reports = store.reports.between(0, time.time() + 60)
                evidence = [each for heard in reports for each in heard.report.packets]
                return store.incidents.between(0, time.time() + 60), evidence, store.agents.get("edge").health.sources

        with agent:
            options = "-d -N -i wan -v 9 -s 10 -c none -n 127.0.0.1:2055 -t maxlife=3 -t expint=1 -B 16000000"
            router.start("softflowd", *options.split(), f"dst host {SERVER[4]}", seconds=300, **QUIET)
            network.server.start("iperf3", "-s", "-1", seconds=120, **QUIET)
            network.server.wait_for_port(5201)
            client.run("iperf3", "-c", SERVER[4], "-b", "60M", "-t", 10)
            wait_for(lambda: any(each.bits_per_second > 20e6 for each in stored()[1]), "the download to be judged")
            assert stored()[0] == []

            # A running flow is played late, so the download's end would add to the flood's first seconds.
            time.sleep(6)
            forge_sources(client)
            with arrivals(network.server) as times:
                flood = f"hping3 -q -n -S -a {FORGER} -p 80 -i u500 -c 20000 {SERVER[4]}"
                client.run(*flood.split(), check=False, seconds=40)
            wait_for(lambda: any(one.finding.end > times[-1] - 1 for one in stored()[0]), "the whole flood")
            wait_for(lambda: any(source.sampling == 10 for source in stored()[2]), "the exporter's health")
            (incident,), _, _ = stored()
        (listed,) = json.loads(collector.run("incidents", "list", "--json"))["incidents"]

    assert (listed["kind"], listed["targets"], listed["vectors"]) == ("attack", [SERVER[4]], ["syn-flood"])
    quarters = [int(moment * 4) for moment in times]
    counts = [quarters.count(quarter) for quarter in range(quarters[0], quarters[-1] + 1)]
    windows = [sum(counts[start : start + 4]) for start in range(len(counts))]
    # hping3 is not steady, so the true peak depends on which of the four ticks a second is counted from.
    peaks = [max(windows[tick::4]) for tick in range(4)]
    assert 0.9 * min(peaks) <= incident.finding.traffic.packets_per_second <= 1.1 * max(peaks)


@needs_namespaces
def test_a_flood_that_fills_the_link_is_critical_at_once_beside_a_late_exporter(tmp_path):
    config = CONFIG.replace('"127.0.0.1"', '"127.0.0.0/24"') + "[capture]\nlink_megabits = 100"
    with Host() as host, host.entered(), Collector(tmp_path / "collector") as collector:
        agent = RunningAgent(host, tmp_path / "agent", config, "--no-packets", "--no-logs")
        collector.enrol("edge", agent.state_dir)

        def send(exporter, *records):
            with socket.socket(type=socket.SOCK_DGRAM) as channel:
                channel.bind((exporter, 0))
                channel.sendto(message(USUAL_FIELDS, *records, exported=time.time()), ("127.0.0.1", 2055))

        def levels():
            with collector.store() as store:
                return [incident.finding.level for incident in store.incidents.between(0, time.time() + 60)]

        with agent:
            now = time.time()
            send("127.0.0.2", flow(now - 241, now - 240))
            # Ten seconds of 112 Mbit/s from 200 time servers.
            send("127.0.0.1", *(flow(now - 10, now, 1500, f"198.18.0.{n}", 123, 468) for n in range(200)))
            wait_for(lambda: levels() == ["critical"], "a critical incident")


@needs_namespaces
def test_full_interfaces_of_a_switch_and_a_router_are_overloads(tmp_path):
    """Each has a datagram stream that no forest convicts: at 90% of one interface, and at 9% of another."""
    fields, stream = (*USUAL_FIELDS, (10, 4), (14, 4)), {"src": "198.18.0.1", "len": 1344}
    config = CONFIG.replace('"127.0.0.1"', '"127.0.0.0/24"') + "".join(
        f'[[flows.interfaces]]\nexporter = "127.0.0.2"\nindex = {index}\nmegabits = {speed}\nname = "transit-{index}"\n'
        for index, speed in ((1, 200), (2, 2000))
    )
    with Host() as host, host.entered(), Collector(tmp_path / "collector") as collector:
        agent = RunningAgent(host, tmp_path / "agent", config, "--no-packets", "--no-logs")
        collector.enrol("edge", agent.state_dir)
        began = time.time()

        def send(exporter, payload):
            with socket.socket(type=socket.SOCK_DGRAM) as channel:
                channel.bind((exporter, 0))
                channel.sendto(payload, ("127.0.0.1", 2055))

        def incidents():
            nonlocal began
            while began + 0.25 < time.time():
                for port in (1, 2):
                    header = bytes(IP(dst=f"203.0.113.{port}", **stream) / UDP(sport=5004, dport=5004) / b"\x80!ab")
                    samples = [raw_header(header, 1344, 11)] * 20
                    send("127.0.0.1", sflow(*samples, rate=210, ports=(9, 9, port)))
                    source, _, *rest = flow(began, began + 0.25, 4200, port=5004, size=1344)
                    record = source, f"203.0.113.{10 + port}", *rest[:2], 5004, *rest[3:], port, 9
                    send("127.0.0.2", message(fields, record, exported=time.time()))
                began += 0.25
            with collector.store() as store:
                found = store.incidents.between(0, time.time() + 60)
            return len(found) >= 2 and json.loads(collector.run("incidents", "list", "--json"))["incidents"]

        with agent:
            send("127.0.0.1", interface_counters({1: 200e6, 2: 2e9, 9: 1e10}))
            began = time.time()
            listed = wait_for(incidents, "two incidents")
            shown = "".join(collector.run("incidents", "show", str(one["id"])) for one in listed)
    named = sorted((one["kind"], *one["targets"]) for one in listed)
    assert named == [("overload", "127.0.0.1 interface 1"), ("overload", "transit-1")]
    assert set(re.findall(r"most of all to ([\d.]*\d)", shown)) == {"203.0.113.1", "203.0.113.11"}


@needs_programs("softflowd")
@pytest.mark.parametrize(("name", "vectors"), [("ntp-amplification", [["ntp-amplification"]]), ("download", [])])
def test_analyze_reads_a_capture_of_softflowds_exports(tmp_path, name, vectors):
    scenario = simulate(name, 77_001, View(), seconds=8)
    path = write_exports(tmp_path / "flows.pcap", export(scenario.traffic.packets, 10, active_timeout=3), port=9995)
    result = json.loads(subprocess.run([FLOODLINE, "analyze", "--flows", path, "--json"], capture_output=True).stdout)
    assert [incident["vectors"] for incident in result["incidents"]] == vectors
    (summary,) = result["inputs"]
    assert (summary["kind"], summary["skipped"]) == ("flows", 0)
    assert summary["packets"] == pytest.approx(scenario.traffic.packets.weight.sum() / 10, abs=1)
