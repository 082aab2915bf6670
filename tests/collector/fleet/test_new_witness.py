"""A witness that no source file knows of reaches an incident: pacer, spool, gRPC, validation, store and fusion."""

import time
from contextlib import closing

import pytest

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_agent.vote import VoteSettings
from floodline_collector.fleet.validation import Unusable
from floodline_collector.fusion.fuse import fuse
from floodline_collector.incidents.describe import finding_evidence, incident_summary
from floodline_collector.incidents.detail import Detail
from floodline_collector.incidents.reasons import log_vote, severity_reasons
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import Directory, Service
from floodline_collector.model.signal import PublicSignal
from floodline_collector.store import open_store
from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED, STATE_SUFFERING, Condition, Symptom
from floodline_proto.v1.report_pb2 import Report
from support.evidence import VICTIM, Feeder, flood, ordinary_lines
from support.fleet import ServerThread, clean_report

NOW = int(time.time()) - 10
FLOOD = flood(NOW).report.packets
SILENT = Symptom(program="cage", template="no song", example="no song for 3 s", count=1)


def canary(address=VICTIM, **fields):
    return Condition(**{"start": NOW, "end": NOW + 1, "witness": "canary", "speaks_for": [address], **fields})


@pytest.fixture
def incidents_from(tmp_path):
    with closing(open_store(str(tmp_path / "floodline.db"))) as store, ServerThread(store, tmp_path) as server:
        server.enrol("web1", tmp_path / "agent")

        def send(packets, *conditions):
            pacer = Pacer(VoteSettings())
            with closing(Uplink(UplinkSettings(), tmp_path / "agent")) as uplink:
                uplink.start()
                for report in pacer.add(packets, conditions) + pacer.flush():
                    uplink.send(report)
                assert uplink.flush(60)
            return Feeder(store).feed(now=NOW + 2)

        yield send


def test_its_trouble_is_an_incident_that_names_it(incidents_from):
    [incident] = incidents_from([], canary(state=STATE_SUFFERING, symptoms=[SILENT]))
    summary = incident_summary(incident, NOW)
    assert (summary["kind"], summary["witnesses"], summary["heard"]) == ("overload", ["canary"], ["canary"])
    [reason] = finding_evidence(incident.finding)["symptoms"]
    assert (reason["witness"], reason["example"]) == ("canary", "no song for 3 s")


def test_it_casts_the_third_vote_even_without_a_reason(incidents_from):
    [incident] = incidents_from(flood(NOW, a=False).report.packets, canary(state=STATE_SUFFERING))
    attack = incident.finding
    assert (attack.kind, attack.witnesses, attack.level) == ("attack", ["packets", "canary"], "high")
    assert [log_vote(attack, votes) for votes in attack.votes] == ["symptoms (canary)"]


def test_its_overload_says_that_the_logs_were_heard_too(incidents_from):
    [incident] = incidents_from([], *ordinary_lines(NOW).report.conditions, canary(state=STATE_SUFFERING))
    assert (incident.finding.witnesses, incident.finding.heard) == (["canary"], ("logs", "canary"))


def test_its_calm_is_not_called_no_data(incidents_from):
    [incident] = incidents_from(FLOOD, canary())
    reasons = severity_reasons(Detail(incident, None, [], [], [], [], [], [], [], [], []))
    assert {reason.part: reason.meaning for reason in reasons}["Host"] == "no sign of it"
    assert [log_vote(incident.finding, votes) for votes in incident.finding.votes] == ["abstained"]


def test_an_outage_says_that_it_was_heard():
    heard = [Heard("web1", 0, Report(conditions=[canary()]))]
    alarm = PublicSignal(time=NOW, until=NOW + 60, posts=9, reporters=9, usual_reporters=0, alarm=True)
    [outage] = fuse(heard, {"default": [alarm]}, range(NOW, NOW + 1), Directory([Service()]), VoteSettings()).findings
    assert (outage.kind, outage.heard) == ("outage", ("canary", "posts"))


def test_its_full_link_is_as_severe_as_one_that_the_packets_show(incidents_from):
    full = flood(NOW, "192.0.2.99", link=24e6).report.packets
    full[0].view, full[0].start = "other link", NOW - 40
    full[0].end = full[0].targets[0].last_packet = full[0].targets[0].first_packet = NOW - 39
    one, other = (i.finding for i in incidents_from([*full, *FLOOD], canary(state=STATE_CONGESTED, share=1)))
    assert (one.parts, one.harm) == (other.parts, other.harm)
    assert (one.harm, one.level) == ("link full", "critical")
    assert sorted([one.witnesses, other.witnesses]) == [["packets"], ["packets", "canary"]]


def test_its_calm_is_kept_apart_from_that_of_other_witnesses_and_addresses(incidents_from):
    [incident] = incidents_from(FLOOD, *ordinary_lines(NOW).report.conditions, canary("192.0.2.99"), canary())
    assert (incident.finding.heard, incident.finding.harm) == (("packets", "logs", "canary"), "unknown")


@pytest.mark.parametrize("flaw", [{"state": 99}, {"witness": "<b>"}])
def test_a_condition_that_cannot_be_read_is_refused_with_the_reason(flaw):
    with pytest.raises(Unusable, match="unknown state, or its witness no proper name"):
        clean_report(Report(sequence=1, conditions=[canary(**flaw)]), 0, NOW, 3600)
