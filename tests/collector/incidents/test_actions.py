"""Each action bears a name, counts once, and can be taken back."""

import pytest

from floodline_collector.incidents.actions import Admin
from floodline_common.errors import FloodlineError
from support.evidence import T0, Feeder, flood, symptoms


def deeds(store, incident_id=1):
    return [(action.author, action.deed) for action in store.logbook.actions_on(incident_id)]


def test_a_repeated_action_counts_once_and_keeps_its_first_author(store):
    Feeder(store).feed(flood(T0), now=T0 + 1)
    for name, now in (("alice", T0 + 2), ("alice", T0 + 3), ("bob", T0 + 4)):
        for action in ("acknowledge", "real", "note"):
            Admin(store, name, now).perform(1, action, {"text": "seen"})
    assert deeds(store) == [("alice", "acknowledged it"), ("alice", "marked it as real")]
    assert store.incidents.get(1).acknowledged == T0 + 2
    assert [note.author for note in store.logbook.notes(1)] == ["alice", "bob"]
    Admin(store, "bob", T0 + 5).unacknowledge(1)
    assert (store.incidents.get(1).acknowledged, deeds(store)[-1][0]) == (None, "bob")


@pytest.mark.parametrize(("action", "ruling"), [("undo-ruling", None), ("real", "real")])
def test_a_false_alarm_that_is_taken_back_is_open_and_explains_its_overload_again(store, action, ruling):
    [attack] = Feeder(store).feed(flood(T0), symptoms(T0), now=T0 + 1)
    parts = store.incidents.parts(attack.id)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id, except_for=3600)
    assert store.incidents.parts(attack.id) == []
    Admin(store, "bob", T0 + 3).perform(attack.id, action, {})
    again = store.incidents.get(attack.id)
    assert (again.is_open, again.ruling, store.exceptions.active(T0)) == (True, ruling, [])
    assert store.incidents.parts(attack.id) == parts != []
    assert [author for author, _ in deeds(store)] == ["alice", "alice", "bob", "bob"]


def test_taking_back_a_ruling_on_a_flood_that_is_long_over_pages_nobody(store):
    Feeder(store).feed(flood(T0), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(1)
    Admin(store, "alice", T0 + 3600).withdraw_ruling(1)
    assert store.incidents.open_ones() == []


def test_what_was_done_follows_an_incident_into_the_one_that_it_joins(store):
    Feeder(store).feed(flood(T0), flood(T0 + 3600))
    Admin(store, "alice", T0).acknowledge(2)
    store.incidents.join(2, 1)
    assert deeds(store, 1) == [("alice", "acknowledged it")]


@pytest.mark.parametrize("note_id", [1, 0, 10**30])
def test_a_note_is_removed_only_through_its_own_incident(store, note_id):
    Feeder(store).feed(flood(T0), flood(T0 + 3600))
    Admin(store, "alice", T0).add_note(1, "seen")
    with pytest.raises(FloodlineError, match="incident 2 has no note"):
        Admin(store, "bob", T0).remove_note(2, note_id)
    assert len(store.logbook.notes(1)) == 1
