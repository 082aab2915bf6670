"""Exporters of different paces, from their datagrams to the agent's reports, on a clock that the test turns."""

import math
import time
from collections import Counter, defaultdict
from ipaddress import ip_address

import pytest

from floodline_agent.flows.decode.payloads import Payloads
from floodline_agent.flows.sources import listener
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.watch_flows import FlowWatch
from floodline_agent.settings import load_agent_settings
from support.flows import NOW, TARGET, USUAL_FIELDS, message

PROMPT, LATE = "192.0.2.1", "192.0.2.2"
SAMPLING = 50
CONFIG = f"""
[packets]
protect = ["203.0.113.0/24"]
[flows]
exporters = "192.0.2.0/24"
sampling_rate = {SAMPLING}
"""


class Mailbox:
    """In place of the sockets."""

    oldest_waiting = None

    def __init__(self):
        self.datagrams = []

    def take(self, _):
        taken, self.datagrams = self.datagrams, []
        return {datagram[1]: Payloads.of([datagram]) for datagram in taken}

    def close(self):
        pass


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(seconds, exporters, config="", since=0):
        """`exporters` gives each one's delay, and its records of a second. Each report comes with its second."""
        (tmp_path / "agent.toml").write_text(f'state_dir = "{tmp_path}"\n{CONFIG}{config}')
        settings, mailbox, reports, second = load_agent_settings(tmp_path / "agent.toml"), Mailbox(), [], since
        monkeypatch.setattr(listener, "Receiver", lambda *_: mailbox)
        monkeypatch.setattr(time, "time", lambda: NOW + second)
        reporter = Reporter(settings.uplink, settings.vote, tmp_path)
        reporter.uplink.send = lambda report: reports.append((second, report))
        watch = FlowWatch(settings, reporter, list)
        watch.start()
        for second in range(since, seconds):
            for exporter, (delay, records_of) in exporters.items():
                if (late := delay(second) if callable(delay) else delay) is None:
                    continue
                records = [*chatter(second - late), *records_of(second - late)]
                mailbox.datagrams.append((time.time(), exporter, message(USUAL_FIELDS, *records, exported=time.time())))
            watch.step()
        watch.close()
        reporter.flush()
        reporter.uplink.close()
        return reports

    return run


def packets(second, count, ends):
    """Sampled packets, evenly over a second. `ends` gives addresses, protocol, ports, flags and size for a stranger."""
    for number in range(count):
        serial = (second * count + number) * 7919
        *fields, size = ends(str(ip_address("198.18.0.0") + serial % 100_000), 1024 + serial % 60_000)
        moment = round((NOW + second + number / count) * 1000)
        yield *fields, 1, size, moment, moment


def chatter(second):
    return packets(second, 1, lambda stranger, port: (stranger, "203.0.113.77", 6, port, 443, 27, 400))


def quiet(_):
    return []


def during(start, end, count, ends):
    return lambda second: packets(second, count, ends) if start <= second < end else []


def syns(stranger, port):
    return stranger, TARGET, 6, port, 80, 2, 40


def requests(server, port):
    return TARGET, server, 17, port, 53, 0, 70


def replies(server, port):
    return server, TARGET, 17, 53, port, 0, 1200


def attacks(reports):
    return [
        (second, report, evidence, window)
        for second, report in reports
        for evidence in report.packets
        for window in evidence.targets
        if window.attack
    ]


def peak_by_view(reports):
    peaks = Counter()
    for _, _, evidence, window in attacks(reports):
        peaks[evidence.view] = max(peaks[evidence.view], window.packets_per_second)
    return peaks


@pytest.mark.parametrize("late", [30, 240, 550])
@pytest.mark.parametrize("order", [1, -1])
def test_a_flood_through_a_prompt_exporter_waits_for_no_other(run, late, order):
    exporters = [(PROMPT, (1, during(10, 20, 100, syns))), (LATE, (late, quiet))]
    second, report, *_ = attacks(run(20, dict(exporters[::order])))[0]
    assert second <= 15
    assert report.delay <= 3


def test_a_flood_through_the_late_exporter_is_found_at_its_own_time(run):
    _, report, _, window = attacks(run(20, {PROMPT: (1, quiet), LATE: (240, during(-230, -220, 100, syns))}))[0]
    assert (report.delay, window.first_packet - NOW) == pytest.approx((240, -230), abs=2)


@pytest.mark.parametrize(("other", "views"), [(3, 1), (40, 2)])
def test_a_flood_through_two_exporters_adds_up(run, other, views):
    flood = {PROMPT: (1, during(5, 15, 100, syns)), LATE: (other, during(5, 15, 60, syns))}
    peaks = peak_by_view(run(other + 20, flood))
    # With no name, the collector would take a view for the agent's own interfaces.
    assert "" not in peaks
    assert (len(peaks), peaks.total()) == (views, pytest.approx(160 * SAMPLING, rel=0.1))


@pytest.mark.parametrize(("asking", "answering"), [(40, 1), (1, 40)])
@pytest.mark.parametrize(
    ("protocol", "service", "flags", "sizes"),
    [(17, 53, (0, 0), (70, 1200)), (17, 161, (0, 0), (90, 600)), (6, 443, (2, 18), (60, 60))],
)
def test_replies_to_requests_that_another_exporter_saw_are_no_attack(
    run, asking, answering, protocol, service, flags, sizes
):
    def requests(server, port):
        return TARGET, server, protocol, port, service, flags[0], sizes[0]

    def replies(server, port):
        return server, TARGET, protocol, service, port, flags[1], sizes[1]

    start = -60 if asking > answering else 5
    answers = {PROMPT: (answering, during(start, 60, 60, replies))}
    assert attacks(run(60, answers))
    both = attacks(run(60, {LATE: (asking, during(start, 60, 60, requests)), **answers}))
    assert [window.target for *_, window in both if not window.outbound] == []


@pytest.mark.parametrize(("inbound", "outbound"), [(40, 1), (1, 40)])
def test_datagrams_that_leave_are_no_flood_if_another_exporter_saw_their_peers_speak(run, inbound, outbound):
    def peers(_, port):
        return TARGET, str(ip_address("198.18.0.0") + port % 1000), 17, 9000 + port % 1000, 20_000, 0, 90

    def from_peers(stranger, port):
        target, peer, protocol, own_port, peer_port, *_ = peers(stranger, port)
        return peer, target, protocol, peer_port, own_port, 0, 50

    leaving = {PROMPT: (outbound, during(10, 20, 100, peers))}
    assert attacks(run(outbound + 20, leaving))
    both = attacks(run(outbound + 20, {LATE: (inbound, during(-60, 20, 100, from_peers)), **leaving}))
    assert [window.target for *_, window in both if window.outbound] == []


@pytest.mark.parametrize(("asking", "answering"), [(40, 1), (1, 40)])
def test_a_few_requests_do_not_hide_or_hold_up_reflection(run, asking, answering):
    exporters = {LATE: (asking, during(-60, 60, 1, requests)), PROMPT: (answering, during(10, 20, 200, replies))}
    second, *_, window = attacks(run(answering + 20, exporters))[0]
    assert (window.fingerprint.vectors[0].name, second <= answering + 15) == ("dns-amplification", True)


def test_a_flood_is_not_doubled_when_its_exporter_falls_behind(run):
    def delay(second):
        return 1 if second < 15 else None if second < 54 else 40

    seconds = defaultdict(Counter)
    for _, _, evidence, window in attacks(run(75, {PROMPT: (1, quiet), LATE: (delay, during(5, 30, 100, syns))})):
        for second in range(math.floor(evidence.start), math.ceil(evidence.end)):
            seconds[second] |= Counter({evidence.view: window.packets_per_second})
    assert len(set().union(*seconds.values())) == 2
    assert max(views.total() for views in seconds.values()) == pytest.approx(100 * SAMPLING, rel=0.1)


def test_each_view_has_its_own_usual_traffic_after_a_restart(run, tmp_path):
    def visits(stranger, port):
        return stranger, TARGET, 6, port, 443, 27, 400

    exporters = [(PROMPT, (1, quiet)), (LATE, (40, during(-99, 99, 1, visits)))]
    run(40, dict(exporters))
    assert sorted(path.name for path in tmp_path.glob("usual-*")) == ["usual-flows", "usual-flows-2"]
    restarted = run(50, dict(exporters[::-1]), since=42)
    usual = [
        window.usual_packets_per_second
        for _, report in restarted
        for evidence in report.packets
        for window in evidence.targets
        if window.target == TARGET
    ]
    assert usual == [pytest.approx(SAMPLING, rel=0.2)] * max(len(usual), 1)


@pytest.mark.parametrize("config", ["link_megabits = 50", "[capture]\nenabled = false\nlink_megabits = 50"])
def test_evidence_from_flows_carries_the_link(run, config):
    found = attacks(run(20, {PROMPT: (1, during(5, 15, 100, replies))}, config))
    assert {evidence.link_bits_per_second for _, _, evidence, _ in found} == {50e6}


def served(port):
    """What clients send to a UDP service, and what it answers."""
    return (
        lambda client, own: (client, TARGET, 17, own, port, 0, 90),
        lambda client, own: (TARGET, client, 17, port, own, 0, 900),
    )


def surge(ends, lag=0):
    """A few packets, then many. `lag` is in milliseconds."""

    def records(second):
        for *fields, start, end in packets(second, 60 if second >= 5 else 2, ends):
            yield *fields, start + lag, end + lag

    return records


@pytest.mark.parametrize(("coming", "leaving"), [(20, 1), (1, 20)])
@pytest.mark.parametrize("port", [443, 30120])
def test_a_busy_service_that_answers_by_another_exporter_is_no_attack(run, coming, leaving, port):
    inbound, outbound = served(port)
    assert attacks(run(32, {PROMPT: (coming, surge(inbound)), LATE: (leaving, surge(outbound, lag=2))})) == []


@pytest.mark.parametrize(
    ("flood", "answering", "by"),
    [(syns, LATE, 15), (served(9999)[0], LATE, 15), (served(443)[0], LATE, 35), (served(443)[0], PROMPT, 17)],
    ids=["SYNs", "on another port", "on its own port", "that answers by both"],
)
def test_a_flood_is_found_beside_a_service_that_answers_by_a_late_exporter(run, flood, answering, by):
    inbound, outbound = served(443)

    def prompt(second):
        answers = packets(second, 2 * (answering == PROMPT), outbound)
        return [*packets(second, 2, inbound), *answers, *during(10, 20, 100, flood)(second)]

    assert attacks(run(by, {PROMPT: (1, prompt), LATE: (20, during(-99, 99, 2, outbound))}))
