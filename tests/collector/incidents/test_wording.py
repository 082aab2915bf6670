"""What the terminal, the page, the report and JSON say of an incident is what was measured."""

import csv
import html
import io
import json
import re
from dataclasses import replace
from datetime import UTC

import pytest
from rich.console import Console

from floodline_collector.incidents.describe import headline
from floodline_collector.incidents.detail import gather
from floodline_collector.terminal.chart import chart
from floodline_collector.terminal.incidents import show_detail
from floodline_collector.web.charts.chart import draw
from floodline_collector.web.exports.incidents import export_incident
from floodline_collector.web.queries import Range
from support.evidence import T0, VICTIM, Feeder, alarm, calm, flood, ordinary_lines, symptoms

NOW = T0 + 10**6


@pytest.fixture
def store_location():
    return ":memory:"


def printed(show):
    out = Console(file=io.StringIO(), width=300)
    show(out)
    return out.file.getvalue()


def in_the_terminal(store, incident):
    return " ".join(printed(lambda out: show_detail(out, gather(store, incident), NOW)).split())


def in_the_report(store, incident):
    body = export_incident(store, incident, "html", NOW).decode().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def as_json(store, incident):
    return json.loads(export_incident(store, incident, "json", NOW))


everywhere = pytest.mark.parametrize("shown", [in_the_terminal, in_the_report])


def syn_flood_among(total, own=300, **fields):
    return flood(T0, rate=total, attack_packets_per_second=own, attack_bits_per_second=own * 480, **fields)


def quiet_posts(at):
    return alarm(at, reporters=0).model_copy(update={"alarm": False, "strength": 0})


def test_json_and_csv_give_the_attack_and_the_total_apart(store):
    [attack] = Feeder(store).feed(syn_flood_among(80_000))
    rates = {
        "packets_per_second": 300,
        "bits_per_second": 144_000,
        "total_packets_per_second": 80_000,
        "total_bits_per_second": 38_400_000,
    }
    document = as_json(store, attack)
    [row] = csv.DictReader(io.StringIO(export_incident(store, attack, "csv", NOW).decode()))
    for fields in (document, document["traffic"], row):
        assert {name: float(fields[name]) for name in rates} == rates
    assert "latest" not in document["traffic"]


@everywhere
def test_the_attack_leads_and_the_total_stands_apart(store, shown):
    [attack] = Feeder(store).feed(syn_flood_among(80_000))
    assert f"SYN flood on {VICTIM}, 300 packets a second; harm unknown" in shown(store, attack)
    assert "This attack 300 144.0 kbit/s All traffic then 80,000 38.4 Mbit/s" in shown(store, attack)


@pytest.mark.parametrize(
    ("own", "total", "usual", "said"),
    [
        (9000, 9000, 100, "9,000 packets a second, 90 times the usual;"),
        (1500, 2500, 1000, "1,500 packets a second, raising its traffic to 2.5 times the usual;"),
        (300, 80_000, 79_000, "300 packets a second;"),
        (300, 80_000, 1000, "300 packets a second;"),
    ],
    ids=["alone", "beside the usual", "beside a usual download", "beside an unusual download"],
)
def test_times_the_usual_compares_totals_and_blames_the_attack_for_no_honest_surge(store, own, total, usual, said):
    [attack] = Feeder(store).feed(syn_flood_among(total, own, usual_packets_per_second=usual))
    assert said in headline(attack.finding)


def test_a_small_flood_is_not_said_to_fill_a_link_that_another_fills(store):
    both = flood(T0, rate=2_000_000, link=1e9)
    both.report.packets[0].targets.extend(flood(T0, "192.0.2.8", rate=1000).report.packets[0].targets)
    said = {incident.finding.target: headline(incident.finding) for incident in Feeder(store).feed(both)}
    assert said["192.0.2.8"].endswith("1,000 packets a second; the link is full, and this flood reached 480.0 kbit/s")


@everywhere
@pytest.mark.parametrize(
    ("evidence", "flood_row", "host_row", "users_row"),
    [
        ([symptoms(T0)], "no data", "lasting symptoms", "no data"),
        ([symptoms(T0), calm(T0 - 10)], "none in the packets", "lasting symptoms", "no data"),
        ([alarm(T0)], "no data", "no data", "34 reporters"),
        ([alarm(T0), calm(T0), ordinary_lines(T0)], "none in the packets", "no sign of it", "34 reporters"),
        ([flood(T0)], "50,000 packets/s", "no data", "no data"),
        ([flood(T0), ordinary_lines(T0)], "50,000 packets/s", "no sign of it", "no data"),
        ([flood(T0), quiet_posts(T0)], "50,000 packets/s", "no data", "no sign of it"),
    ],
)
def test_only_a_witness_that_was_heard_is_said_to_be_calm(store, shown, evidence, flood_row, host_row, users_row):
    [incident] = Feeder(store).feed(*evidence)
    for row in (f"Flood {flood_row}", f"Host {host_row}", f"Users {users_row}"):
        assert row in shown(store, incident)


@pytest.mark.parametrize(("evidence", "witness"), [(ordinary_lines(T0), "logs"), (quiet_posts(T0), "posts")])
def test_a_calm_witness_is_heard_but_does_not_make_a_flood_absorbed(store, evidence, witness):
    [attack] = Feeder(store).feed(flood(T0), evidence)
    assert headline(attack.finding).endswith("harm unknown")
    assert as_json(store, attack)["heard"] == ["packets", witness]


@everywhere
def test_an_upgraded_incident_does_not_guess_which_witness_was_calm(store, shown):
    [attack] = Feeder(store).feed(flood(T0), ordinary_lines(T0))
    upgraded = replace(attack, finding=attack.finding.model_copy(update={"heard": ("packets",)}))
    assert "Host not recorded +0 Clients not measured +0 Users not recorded" in shown(store, upgraded)


@everywhere
def test_logs_that_nobody_read_did_not_abstain(store, shown):
    [attack] = Feeder(store).feed(flood(T0))
    assert "abstained" not in shown(store, attack)


@everywhere
def test_where_no_filter_is_safe_it_says_so(store, shown):
    like_the_honest_traffic = flood(T0)
    like_the_honest_traffic.report.packets[0].targets[0].fingerprint.matches[0].normal_share = 0.9
    [attack] = Feeder(store).feed(like_the_honest_traffic)
    document = as_json(store, attack)
    [sentence] = document["why_no_filter"]
    assert document["filters"] == []
    assert "no safe filter" in sentence
    assert sentence in shown(store, attack)


def test_no_row_pairs_the_packet_peak_of_one_flood_with_the_bit_peak_of_another(store):
    large_packets = flood(T0 + 600, rate=10_000)
    large_packets.report.packets[0].bits_per_second = 120e6
    Feeder(store).feed(flood(T0), large_packets)
    rows = {row.name: row.summary for row in draw(store, "default", Range(T0, T0 + 900), UTC).witnesses}
    assert (rows["Packets"], rows["Bits"]) == ("peak 50,000 a second", "peak 120.0 Mbit/s")
    drawing = printed(lambda out: out.print(chart("default", store.timeline.read("default", T0, T0 + 900, 60))))
    assert re.search("^packets .*peak 50,000 a second$", drawing, re.MULTILINE)
    assert re.search("^new topics ·", drawing, re.MULTILINE)


@everywhere
def test_an_overload_under_an_attack_keeps_its_figures_and_each_points_to_the_other(store, shown):
    [attack] = Feeder(store).feed(flood(T0), symptoms(T0))
    [overload] = store.incidents.parts(attack.id)
    assert re.search(f"art of incident {attack.id} ?: SYN flood", shown(store, overload))
    assert f"Flood see incident {attack.id}" in shown(store, overload)
    assert "Overload on web1" in shown(store, attack)
    assert as_json(store, overload)["part_of"] == attack.id
    [part] = as_json(store, attack)["explains"]
    assert (part["id"], part["severity"]) == (overload.id, overload.finding.severity)
