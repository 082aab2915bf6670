"""Every field of a finding says how it joins."""

import pytest

from floodline_collector.model.clients import Clients
from floodline_collector.model.finding import MAX_SYMPTOMS, AgentVotes, Finding, SymptomLine, Traffic, join_symptoms
from floodline_collector.model.joining import join, rules_of


@pytest.mark.parametrize("record", [Finding, Traffic, AgentVotes, Clients])
def test_every_field_has_a_rule(record):
    assert sorted(name for names in rules_of(record).values() for name in names) == sorted(record.model_fields)


def test_a_field_without_a_rule_is_refused():
    class Wider(AgentVotes):
        probes: bool = False

    with pytest.raises(TypeError, match=r"Wider\.probes does not say how it joins"):
        join([Wider(agent="web1"), Wider(agent="web1", probes=True)])


def test_a_noisy_witness_does_not_crowd_out_another():
    noise = [SymptomLine(host="web1", program="app", template=str(n), example="", count=99) for n in range(50)]
    quiet = SymptomLine(host="web1", program="", template="no song", example="", count=1, witness="canary")
    kept = join_symptoms([*noise, quiet])
    assert (len(kept), quiet in kept) == (MAX_SYMPTOMS + 1, True)
