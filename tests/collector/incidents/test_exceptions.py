"""An exception covers what was ruled on, and no more."""

from dataclasses import replace

import pytest

from floodline_collector.incidents import actions
from floodline_collector.incidents.actions import Admin
from floodline_common.times import DAY
from support.evidence import T0, VICTIM, Feeder, flood

OTHER = "192.0.2.8"


def except_for_a_day(store, incident, now=T0):
    Admin(store, "alice", now).perform(incident.id, "false-alarm", {"except_for": "1d"})


def test_an_exception_is_capped_by_the_attack_s_own_rate(store):
    [incident] = Feeder(store).feed(flood(T0, rate=300))
    beside_a_download = incident.finding.traffic.model_copy(
        update={"total_packets_per_second": 80_000, "total_bits_per_second": 1e9}
    )
    except_for_a_day(
        store, replace(incident, finding=incident.finding.model_copy(update={"traffic": beside_a_download}))
    )
    [held] = store.exceptions.active(T0)
    assert (held.incident, held.target, held.vector, held.expires) == (incident.id, VICTIM, "syn-flood", T0 + DAY)
    assert (held.max_packets_per_second, held.max_bits_per_second) == (450, 450 * 480)


def test_the_latest_ruling_on_a_target_and_vector_holds(store):
    first, second = Feeder(store).feed(flood(T0, rate=2000), flood(T0 + 3600, rate=300))
    except_for_a_day(store, first)
    except_for_a_day(store, second)
    assert [(e.incident, e.max_packets_per_second) for e in store.exceptions.active(T0)] == [(second.id, 450)]


def test_marking_an_incident_real_ends_its_exceptions_and_no_others(store):
    first, second = Feeder(store).feed(flood(T0), flood(T0 + 1, vector="udp-flood"), flood(T0 + 2, OTHER))
    except_for_a_day(store, first)
    except_for_a_day(store, second)
    assert len(store.exceptions.active(T0)) == 3
    Admin(store, "alice", T0).perform(first.id, "real", {})
    assert [held.target for held in store.exceptions.active(T0)] == [OTHER]


@pytest.mark.parametrize("marked", [1, 2, 3])
def test_an_exception_follows_its_incident_through_merges(store, marked):
    feeder = Feeder(store)
    for start in (T0, T0 + 500, T0 + 1000):
        feeder.feed(flood(start))
    except_for_a_day(store, actions.find(store, 3))
    feeder.feed(flood(T0 + 750))
    [merged] = feeder.feed(flood(T0 + 250))
    assert [held.incident for held in store.exceptions.of_incident(merged.id, T0)] == [3]
    Admin(store, "alice", T0).perform(actions.find(store, marked).id, "real", {})
    assert store.exceptions.active(T0) == []


def test_expired_exceptions_are_deleted(store):
    first, second = Feeder(store).feed(flood(T0), flood(T0 + 1, OTHER))
    except_for_a_day(store, first)
    except_for_a_day(store, second, now=T0 + 60)
    assert [held.target for held in store.exceptions.active(T0 + DAY)] == [OTHER]
    store.exceptions.expire(T0 + DAY)
    assert [held.target for held in store.exceptions.active(0)] == [OTHER]


@pytest.mark.parametrize("exception_id", [0, -1, 7, 10**30])
def test_removing_what_is_not_there_is_refused(store, exception_id):
    assert Admin(store, "alice", T0).remove_exception(exception_id) is None


def test_each_direction_has_its_own_exception(store):
    for incident in Feeder(store).feed(flood(T0, rate=2000), flood(T0 + 1, rate=300, outbound=True)):
        except_for_a_day(store, incident)
    assert [(held.outbound, held.max_packets_per_second) for held in store.exceptions.active(T0)] == [
        (False, 3000),
        (True, 450),
    ]
