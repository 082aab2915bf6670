import html
from contextlib import closing

from click.testing import CliRunner

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.cli import main
from floodline_collector.incidents.describe import headline, incident_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.mitigation.policy import newest_rates
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import as_network
from floodline_collector.status.explain import explain
from floodline_collector.store import open_store
from floodline_collector.web.exports.incidents import export_incident
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import Share
from floodline_proto.v1.requests_pb2 import RequestEvidence, RequestFingerprint, RequestFlood, RequestMatch
from support.evidence import T0, VICTIM, Feeder, calm, clients, flood


def requests(seconds=20, speaks_for=(VICTIM,), rate=300, packets=(), **described):
    """The reports of an agent whose access log shows a flood."""
    pacer = Pacer(VoteSettings())
    reports = pacer.add(packets=packets)
    for second in range(seconds):
        fingerprint = RequestFingerprint(requests=rate * second, paths=[Share(name="/a", share=1)], **described)
        one = RequestFlood(since=T0, requests_per_second=rate, score=0.9, fingerprint=fingerprint)
        evidence = RequestEvidence(requests_per_second=rate + 2, floods=[one])
        times = {"start": T0 + second, "end": T0 + second + 1}
        reports += pacer.add(
            conditions=[Condition(witness="requests", speaks_for=speaks_for, requests=evidence, **times)]
        )
    return [Heard("web1", 0, report) for report in reports + pacer.flush()]


def test_a_flood_of_requests_is_an_attack_that_is_never_banned(store):
    [incident] = Feeder(store).feed(*requests(60, rate=10**6), *clients(T0, [10] * 60, witness="requests"))
    finding = incident.finding
    assert (finding.kind, finding.vectors, finding.witnesses) == ("attack", ("http-flood",), ["requests"])
    assert (finding.target, finding.level) == (VICTIM, "critical")
    assert newest_rates(finding, BanSettings().policy_for(as_network(VICTIM), "default")) == []
    assert max(point.requests_per_second or 0 for point in store.timeline.read("default", T0, T0 + 60)) == 10**6 + 2


def test_explain_does_not_call_it_a_lull(store):
    Feeder(store).feed(*requests())
    assert "flood of requests: incident 1" in explain(store, as_network(VICTIM), T0 + 10, VoteSettings()).verdict


def test_closing_it_as_a_false_alarm_suggests_no_exception_which_it_cannot_have(tmp_path):
    with closing(open_store(db := str(tmp_path / "floodline.db"))) as store:
        Feeder(store).feed(*requests())
    result = CliRunner().invoke(main, ["incidents", "false-alarm", "1", "--db", db])
    assert result.stderr == "Incident 1 is closed as a false alarm.\n"


def test_it_is_absorbed_while_other_visitors_are_served(store):
    [incident] = Feeder(store).feed(*requests(client_count=60), *clients(T0, [0] * 20, witness="requests"))
    words = f"HTTP flood on {VICTIM}, 300 requests a second for /a from 60 clients; absorbed, with clients served"
    assert (headline(incident.finding), incident.finding.level) == (words, "low")


def test_packets_and_requests_make_one_incident_on_the_address_that_has_the_packets(store):
    in_requests = requests(speaks_for=["192.0.2.1", VICTIM], packets=calm(T0 - 30).report.packets)
    in_packets = [flood(T0 + second, a=False, vector="http-flood") for second in range(20)]
    feeder = Feeder(store)
    assert feeder.feed(*in_packets) == []
    [incident] = feeder.feed(*in_requests)
    assert (incident.finding.target, incident.finding.witnesses) == (VICTIM, ["packets", "requests"])


def test_a_log_file_takes_its_target_from_a_capture_of_the_same_time(store):
    in_file = requests(speaks_for=["0.0.0.0/0", "::/0"], proxies=["10.0.0.9"])
    [incident] = Feeder(store).feed(*in_file, flood(T0 + 10, vector="http-flood"))
    assert incident_summary(incident, T0)["targets"] == [VICTIM]
    detail = gather(store, incident)
    assert detail.filters == [] and "comes through 10.0.0.9" in detail.why_no_filter[0]


def test_its_rules_keep_their_lines_on_the_page(store):
    match = RequestMatch(methods=["GET"], paths=["/a"], attack_share=1, normal_share=0)
    [incident] = Feeder(store).feed(*requests(speaks_for=["0.0.0.0/0"], matches=[match]))
    [rule] = gather(store, incident).http_rules
    page = html.unescape(export_incident(store, incident, "html", T0).decode())
    assert [text.strip() in page for _, text in rule.forms if "\n" in text.strip()] == [True, True]
    assert "the site came under" in page
