from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from floodline_agent.vote import Logs
from floodline_common.inputs import no_progress
from floodline_training.lab.simulated.scenarios import View
from floodline_training.packets.evaluation import evasions, experiments, honest, report
from floodline_training.vote.evaluation import evaluate
from floodline_training.vote.seconds import Second
from support.witness import syn_flood

DESIGN = evasions.Design("UDP", "fixed", 1087, 972, 0, None, 20, 0, False, 0, 4, 0)


@pytest.mark.parametrize("view", [View(), View(sampling=1000), View(sampling=100, flows=True)], ids=str)
@pytest.mark.parametrize(("link", "rate"), [(0, 50_000), (10e9, 50_000), (100e6, 10_000)])
def test_an_evasion_is_50000_packets_a_second_or_80_percent_of_the_link(view, link, rate):
    seconds = 0.5 if view.sampling == 1 else 30
    packets = evasions.traffic_of(replace(DESIGN, link_bits_per_second=link), view, 1, seconds)
    assert packets.weight[packets.dst_port == 1087].sum() / seconds == pytest.approx(rate, rel=0.15)


def test_the_search_counts_what_the_witness_misses(monkeypatch):
    monkeypatch.setattr(evasions, "PACKETS_PER_SECOND", 5)
    attempts = evasions.search(1, 3, None, no_progress)
    assert all(attempt.is_missed for attempt in attempts)
    assert "| flows, both ways | 1 | 1 |" in evasions.as_markdown(attempts)


def test_the_week_has_many_hosts_that_are_quieter_at_night():
    hours = [packets for packets, _ in islice(honest.week(1, 1), 16)]
    assert hours[1].time[0] - hours[0].time[0] == pytest.approx(3600, abs=1)
    hosts = np.unique(hours[15].dst_lo[hours[15].dst_lo >> np.uint64(8) == 0xFFFFCB0071])
    assert 150 < len(hosts) <= honest.HOSTS
    assert np.median([len(hour) for hour in hours[1:6]]) < np.median([len(hour) for hour in hours[11:]])


def test_a_flood_in_the_week_is_counted_once_for_its_hour(monkeypatch):
    monkeypatch.setattr(honest, "week", lambda *_: [(syn_flood(5000, 2), {"203.0.113.10": "a flood"})])
    assert honest.week_table(1, 1, None, no_progress).endswith("| 1 | a flood |")


def test_an_accused_honest_scenario_is_counted_and_named(monkeypatch):
    flood = honest.simulate("syn-flood", 1, View(), 1, rate=20_000)
    monkeypatch.setattr(honest, "honest_scenarios", lambda *_: [replace(flood, vectors=())])
    assert "| packets, both ways | 1 | 1 | 0 | 1 | syn-flood |" in honest.scenarios_table(1, 1, None, no_progress)


def test_scenarios_give_tables_and_plots(monkeypatch, tmp_path):
    monkeypatch.setattr(experiments, "HONEST", ["website"])
    monkeypatch.setattr(experiments, "FLOODS", ["syn-flood"])
    sections = report.scenarios_report(1, 1, None, tmp_path, no_progress)
    assert "| packets 1:1 | 1 of 1 |" in sections["Simulated scenarios"]
    assert (tmp_path / "packets-scores.png").read_bytes().startswith(b"\x89PNG")


def test_the_votes_controls_get_their_best_tuning():
    flood = [Second(True, packets=50_000, logs=Logs.LASTING_SYMPTOMS)] * 5 + [Second(True, packets=50_000)] * 5
    download = [Second(False, packets=8000, megabits=90)] * 10
    *_, constant, rule = evaluate([flood, download])
    assert (constant.recall, constant.false_positive_rate) == (0.5, 0)
    assert (rule.recall, rule.false_positive_rate) == (1, 0) and "10,000 packets" in rule.voter
