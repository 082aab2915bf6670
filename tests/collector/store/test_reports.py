"""Reports go by the collector's clock, whatever an agent's says."""

import pytest

from floodline_collector.runtime.retention import expire
from floodline_collector.store.reports import Delivery
from floodline_collector.store.settings import RetentionSettings
from floodline_common.times import DAY, HOUR
from support.evidence import T0, VICTIM, Feeder, calm, clients, flood, sequences
from support.fleet import attack_report, quiet_report

CLOCK_ERRORS = pytest.mark.parametrize("error", [60 - T0, -100 * DAY, 400 * DAY], ids=["1970", "slow", "fast"])


def deliver(store, report, clock_offset, sequence=1, agent="edge", epoch="e"):
    report.sequence = sequence
    store.reports.add([Delivery(agent, epoch, clock_offset, report)])


@CLOCK_ERRORS
def test_evidence_is_kept_as_long_as_any_other(store, error):
    deliver(store, quiet_report(T0 + error), -error, 1)
    deliver(store, attack_report(T0 + error), -error, 2)
    kept = []
    for days in (0, 6, 9, 89, 92):
        expire(store, RetentionSettings(), T0 + days * DAY)
        kept.append(len(sequences(store, "edge")))
    assert kept == [2, 2, 1, 1, 0]


def test_an_attack_ends_after_a_fast_clock_is_corrected(store):
    feeder = Feeder(store)
    fast = [calm(T0 + HOUR - 30 * n) for n in range(1, 12)] + [flood(T0 + HOUR + n) for n in range(12)]
    [incident] = feeder.feed(*(heard._replace(clock_offset=-HOUR) for heard in fast), now=T0 + 12)
    assert incident.is_open
    [incident] = feeder.feed(*(calm(T0 + 30 * n) for n in range(1, 11)), now=T0 + 330)
    assert not incident.is_open


@CLOCK_ERRORS
@pytest.mark.parametrize("report", [quiet_report, attack_report])
def test_a_report_that_is_sent_again_with_another_offset_is_stored_once(store, report, error):
    for doubt in (0, 0, 0.2, -3 * DAY):
        deliver(store, report(T0 + error), doubt - error)
    store.reports.add([Delivery("edge", "f", doubt - error, report(T0 + error)) for doubt in (0, 5)])
    assert [heard.clock_offset for heard in store.reports.latest("edge")] == [-error, -error]


def test_reports_of_one_moment_are_no_repeats(store):
    for origin in ({}, {"sequence": 2}, {"epoch": "f"}, {"agent": "core"}):
        deliver(store, quiet_report(T0), 0, **origin)
    assert len(store.reports.between(T0, T0)) == 4


@pytest.mark.parametrize("asked", [VICTIM, f"{VICTIM}/32"])
def test_word_of_served_clients_is_found_without_reading_the_fleet(store, asked):
    speakers = {"host": VICTIM, "prober": f"{VICTIM}/32", "proxy": "192.0.2.0/24", "far": "198.51.100.1"}
    Feeder(store).add(calm(T0), *(clients(T0, [0], address, agent=agent)[0] for agent, address in speakers.items()))
    assert {heard.agent for heard in store.reports.of_served([asked], T0, T0 + 1)} == {"host", "prober", "proxy"}
    assert "far" in {heard.agent for heard in store.reports.of_served(["198.51.100.0/24"], T0, T0 + 1)}
