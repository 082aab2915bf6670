import math

import numpy as np
import pytest

from floodline_agent.flows.timing.calendar import Calendar

ENTRY = np.dtype([("next", "f8"), ("number", "i8")])


def filled(seed, span):
    rng, calendar, entries = np.random.default_rng(seed), Calendar(ENTRY, 0.25), np.zeros(3000, ENTRY)
    entries["next"], entries["number"] = rng.random(len(entries)) * span, np.arange(len(entries))
    for part in np.array_split(entries, 7):
        calendar.add(part)
    return calendar, entries


@pytest.mark.parametrize("span", [0.1, 60, 4e9])
def test_each_entry_comes_out_once_and_no_later_than_it_is_due(span):
    calendar, entries = filled(1, span)
    taken = []
    for end in np.linspace(0, span, 40):
        due = calendar.take_before(end)
        taken += due["number"].tolist()
        assert (due["next"] < end + 0.25).all()
        assert set(entries["number"][entries["next"] < end].tolist()) <= set(taken)
        assert len(calendar) == len(entries) - len(taken)
    assert sorted(taken) == entries["number"].tolist()
    assert calendar.begins == math.inf


def test_entries_can_be_put_back_while_all_are_taken_in_the_order_of_a_column(monkeypatch):
    monkeypatch.setattr("floodline_agent.flows.timing.calendar._BATCH_BYTES", 1000)
    calendar, entries = filled(2, 60)
    numbers, taken = calendar.column("number"), []
    for batch in calendar.take_all():
        taken += batch["number"].tolist()
        calendar.add(batch[batch["number"] % 2 == 0])
    assert taken == numbers.tolist()
    assert sorted(calendar.take_before(math.inf)["number"].tolist()) == entries["number"][::2].tolist()
