"""Filter first, blackhole last: agents' reports through fusion to the bans and rules that are stored."""

import itertools
from contextlib import closing
from dataclasses import replace

import pytest

from floodline_collector.incidents.actions import Admin
from floodline_collector.incidents.engine import Engine
from floodline_collector.mitigation import by_hand
from floodline_collector.mitigation.filters import TAKES_EFFECT
from floodline_collector.mitigation.harm import HARMFUL, LASTING, SETTLE
from floodline_collector.mitigation.policy import NO_BLACKHOLES
from floodline_collector.mitigation.reconcile import Reviewer
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.clock import Moment
from floodline_collector.model.http_flood import HttpFlood
from floodline_collector.model.service import Service
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_common.errors import FloodlineError
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN
from floodline_proto.v1.report_pb2 import Report
from support.alerting import VICTIM, Watcher
from support.fleet import attack_report

NTP = "ntp-amplification", {"protocol": 17, "source_port": 123, "min_length": 468, "max_length": 468}
PING = "icmp-flood", {"protocol": 1, "icmp_type": 8}
# It would stop every new connection.
SYN = "syn-flood", {"protocol": 6, "destination_port": 80, "tcp_flags": 2, "tcp_flags_mask": 0x17}
NTP_RULE, PING_RULE, BLACKHOLE = "UDP from port 123, 468 bytes", "ICMP type 8", "None"
FILTER_SHOP = {"services": ["shop"], "actions": ["filter"]}
SERVICES = [
    Service(name="shop", networks=["203.0.113.0/25"]),
    Service(name="mail", networks=["203.0.113.192/26"]),
    Service(),
]


class Scene:
    """A collector whose speaker takes whatever it is given, unless `fault` is set."""

    def __init__(self, store, **changes):
        self.store, self.now, self.fault = store, 1_800_000_000.0, None
        self._engine, self._numbers = Engine(store, SERVICES, CollectorSettings().vote), itertools.count()
        self.configure(**changes)

    def configure(self, **changes):
        general = {"armed": True, "networks": ["203.0.113.0/24"], "min_packets_per_second": 10_000, "duration": 600}
        self.settings = BanSettings(**general | {"gobgp": {"flowspec": True}} | changes)
        self.config = CollectorSettings(service=SERVICES, bans=self.settings)
        self._reviewer = Reviewer(self.store, self.settings, "here", SERVICES)

    def run(self, *vectors, seconds=1, rate=50_000, shares=None, target=VICTIM, local=False, harm=None):
        """Returns what is then in force."""
        for _ in range(seconds):
            self.now += 1
            report = Report()
            if vectors:
                report = attack_report(self.now, target)
                window = report.packets[0].targets[0]
                window.packets_per_second, window.bits_per_second, window.local = rate, rate * 468 * 8, local
                window.fingerprint.Clear()
                for (name, match), share in zip(vectors, shares or [1], strict=True):
                    window.fingerprint.vectors.add(name=name, share=share)
                    window.fingerprint.matches.add(**{"attack_share": share, "normal_share": 0, **match})
            if harm:
                report.conditions.add(
                    start=self.now - 1, end=self.now, state=harm, speaks_for=[VICTIM], witness="probes"
                )
            report.sequence = next(self._numbers)
            self.store.reports.add([Delivery("edge", "epoch", 0, report)])
            self._engine.fuse_urgent(self.now)
            self._engine.hand_over()
            self.review()
        return self.in_force()

    def review(self):
        bans, moment = self.store.bans, Moment(self.now, self.now - 1e9)
        self._reviewer.review(moment)
        for ban in bans.live():
            if not ban.is_wanted(self.now):
                bans.mark_ended(ban, self.now)
            elif ban.rule and ban.fault != self.fault:
                bans.mark_fault(ban, self.fault)
            elif not ban.fault:
                bans.mark_placed(ban)
        self._reviewer.review(moment)

    def in_force(self):
        return sorted(str(ban.rule) for ban in self.store.bans.live() if ban.state(self.now) == "banned")

    def withheld(self):
        return [(str(ban.rule), ban.withheld) for ban in self.store.bans.since(0) if ban.withheld]

    @property
    def incident(self):
        return next(one for one in self.store.incidents.open_ones() if one.finding.kind == "attack")


@pytest.fixture
def scene():
    with closing(open_store(":memory:")) as store:
        yield Scene(store)


def test_a_safe_rule_comes_first_and_follows_the_vector(store):
    scene = Scene(store)
    assert scene.run(NTP, seconds=2) == [NTP_RULE]
    assert scene.incident.state(scene.now) == "mitigated"
    # The busiest moment, which the incident shows, is still the first vector's.
    assert scene.run(PING, rate=20_000) == [PING_RULE, NTP_RULE]
    assert scene.run(SYN, rate=900) == [PING_RULE, NTP_RULE]
    assert scene.incident.state(scene.now) == "open"
    assert scene.run(SYN, seconds=4) == [PING_RULE, BLACKHOLE, NTP_RULE]
    assert scene.withheld() == []


@pytest.mark.parametrize(
    ("shares", "rate", "in_force"),
    [
        ([0.95, 0.05], 900_000, [NTP_RULE]),
        ([0.7, 0.3], 20_000, [NTP_RULE]),
        ([0.7, 0.3], 50_000, [BLACKHOLE, NTP_RULE]),
        ([0.3, 0.7], 20_000, [BLACKHOLE]),
        ([0.3, 0.7], 2_000, []),
    ],
)
def test_a_blackhole_goes_by_what_the_rules_let_through(scene, shares, rate, in_force):
    assert scene.run(NTP, SYN, shares=shares, rate=rate, seconds=5) == in_force


def test_a_rule_that_would_stop_normal_traffic_is_not_placed_and_the_blackhole_does_not_wait(scene):
    assert scene.run((NTP[0], {**NTP[1], "normal_share": 0.2})) == [BLACKHOLE]


def test_a_wider_rule_takes_the_place_of_a_narrower_one_and_serves_for_it(scene):
    scene.run(NTP)
    wider = NTP[0], {**NTP[1], "min_length": 440}
    assert scene.run(wider) == scene.run(NTP) == ["UDP from port 123, 440 to 468 bytes"]


def test_an_attacker_who_keeps_changing_gets_only_so_many_rules(scene):
    for port in range(1000, 1030):
        in_force = scene.run((NTP[0], {**NTP[1], "source_port": port}))
    assert in_force == [f"UDP from port {port}, 468 bytes" for port in range(1020, 1030)]


def test_past_max_rules_a_rule_is_withheld_and_the_blackhole_stands_in(scene):
    scene.configure(max_rules=1)
    assert scene.run((PING[0], {**PING[1], "sources": ["198.18.0.1", "198.18.0.2"]}), seconds=2) == [BLACKHOLE]
    assert scene.withheld() == [("ICMP type 8, from 2 sources", "max_rules (1) is reached")]


def test_a_carpet_gets_a_rule_that_spares_what_the_config_keeps_out_and_never_a_blackhole(scene):
    scene.configure(never=["203.0.113.0/26"], policy=[{"networks": ["203.0.113.192/26"], "actions": ["blackhole"]}])
    scene.run(NTP, target="203.0.112.0/23")
    [ban] = scene.store.bans.live()
    assert ban.rule.destinations == ("203.0.113.64/26", "203.0.113.128/26")
    assert scene.run(NTP, target="203.0.113.70") == scene.run(SYN, target="203.0.112.0/23", seconds=5) == [NTP_RULE]
    scene.configure(never=["203.0.113.70"])
    assert scene.run() == []


@pytest.mark.parametrize(
    ("spared", "destinations"), [("shop", ("203.0.113.128/25",)), ("mail", ("203.0.113.0/25", "203.0.113.128/26"))]
)
def test_a_carpet_over_several_services_goes_by_the_policy_of_each(scene, spared, destinations):
    scene.configure(policy=[{"services": [spared], "actions": []}, {"networks": ["203.0.113.0/28"], "duration": 60}])
    assert scene.run(NTP, target="203.0.113.0/24", seconds=2) == [NTP_RULE]
    assert [ban.rule.destinations for ban in scene.store.bans.since(0)] == [destinations]


def test_withdrawing_a_carpets_rule_blackholes_no_address_in_it(scene):
    scene.run(NTP, target="203.0.113.0/24")
    carpet = scene.incident
    assert scene.run(NTP) == [NTP_RULE]
    by_hand.withdraw_rules(scene.store, carpet, None, scene.now)
    for _ in range(5):
        assert scene.run(NTP, target="203.0.113.0/24") == scene.run(NTP) == []


@pytest.mark.parametrize(("vector", "kept"), [(NTP, NTP_RULE), (SYN, BLACKHOLE)])
def test_a_mitigation_is_kept_while_its_flood_is_seen_and_then_ends(scene, vector, kept):
    scene.configure(duration=10)
    assert scene.run(vector, seconds=25) == scene.run(seconds=8) == [kept]
    assert scene.run(seconds=2) == []
    assert len(scene.store.bans.since(0)) == 1


def test_a_short_rule_comes_back_only_on_evidence_from_after_its_end(scene):
    scene.configure(duration=2)
    scene.run(NTP)
    assert (scene.run(seconds=3), len(scene.store.bans.since(0))) == ([], 1)
    assert scene.run(NTP) == [NTP_RULE]


@pytest.mark.parametrize(("local", "in_force"), [(False, [NTP_RULE]), (True, [BLACKHOLE, NTP_RULE])])
def test_a_flood_that_still_reaches_its_host_shows_that_the_rule_does_not_hold(scene, local, in_force):
    assert scene.run(NTP, local=local, seconds=TAKES_EFFECT) == [NTP_RULE]
    assert scene.run(NTP, local=local, seconds=6) == in_force


def test_a_rule_that_no_peer_takes_gives_way_to_the_blackhole(scene):
    scene.fault = "gobgp has no established peer for IPv4 FlowSpec"
    assert scene.run(NTP, seconds=5) == [BLACKHOLE]


def test_a_speaker_that_restarts_costs_the_victim_no_blackhole(scene):
    scene.run(NTP)
    scene.fault = "gobgp cannot be reached"
    assert scene.run(NTP, seconds=20) == []
    assert scene.incident.state(scene.now) == "open"
    scene.fault = None
    assert scene.run(NTP, seconds=2) == [NTP_RULE]


@pytest.mark.parametrize(
    ("before", "after", "for_long", "is_withdrawn"),
    [
        (None, STATE_DEGRADED, True, True),
        (STATE_DEGRADED, STATE_DOWN, True, True),
        (STATE_DOWN, STATE_DOWN, True, False),
        (None, STATE_DOWN, False, False),
    ],
)
def test_a_rule_after_which_clients_fare_worse_is_withdrawn_and_told_of(scene, before, after, for_long, is_withdrawn):
    scene.run(seconds=2, harm=before)
    scene.run(NTP, rate=2000, harm=before)
    watcher = Watcher(scene.store, SERVICES, kinds=["ban"])
    watcher.plan(scene.now)
    scene.run(NTP, rate=2000, seconds=SETTLE - 2, harm=after)
    in_force = scene.run(NTP, rate=2000, seconds=LASTING + 6, harm=after if for_long else None)
    assert in_force == ([] if is_withdrawn else [NTP_RULE])
    opened = [alert.summary for alert in watcher.plan(scene.now) if alert.event == "open"]
    assert opened == [f"Filter for {NTP_RULE} withheld from {VICTIM}: {HARMFUL}"] * is_withdrawn
    scene.configure()
    assert scene.run(NTP, rate=2000) == in_force


def test_unarmed_it_says_once_which_rule_it_would_place_and_no_blackhole(scene):
    scene.configure(armed=False)
    scene.run(NTP, seconds=5)
    scene.configure(armed=False)
    assert scene.run(NTP) == scene.run(seconds=6) == []
    assert scene.withheld() == [(NTP_RULE, "bans are not armed")]


@pytest.mark.parametrize(
    ("policies", "vector", "in_force", "withheld"),
    [
        ([FILTER_SHOP], SYN, [], [NO_BLACKHOLES]),
        ([{"services": ["shop"], "actions": ["blackhole"]}], NTP, [BLACKHOLE], []),
        ([{"services": ["default"], "actions": []}], SYN, [BLACKHOLE], []),
        ([{"services": ["shop"], "min_level": "critical"}], NTP, [], []),
        ([{"services": ["shop"], "filter_min_packets_per_second": 60_000}], NTP, [BLACKHOLE], []),
        # The general minimum in packets does not undo one in bits.
        ([{"networks": ["203.0.113.0/28"], "min_bits_per_second": 1e9}], SYN, [], []),
        # A policy that says nothing of blackholes does not allow one that another forbids.
        ([FILTER_SHOP, {"networks": ["203.0.113.0/24"], "duration": 60}], SYN, [], [NO_BLACKHOLES]),
        ([{"services": ["shop"], "duration": 60}, FILTER_SHOP], SYN, [], [NO_BLACKHOLES]),
        ([{"networks": ["203.0.113.0/24"], "actions": []}, {"networks": [VICTIM]}], SYN, [], [NO_BLACKHOLES]),
        ([FILTER_SHOP, {"networks": [VICTIM], "actions": ["blackhole"]}], SYN, [BLACKHOLE], []),
        ([{"networks": [VICTIM], "min_duration": 60}, {"networks": ["203.0.113.0/28"]}], SYN, [], []),
    ],
)
def test_the_narrowest_policy_decides(scene, policies, vector, in_force, withheld):
    scene.configure(policy=policies)
    assert scene.run(vector, seconds=2) == in_force
    assert [reason for _, reason in scene.withheld()] == withheld


@pytest.mark.parametrize(
    ("bans", "cause"),
    [
        ({"policy": [{"services": ["shpo"]}]}, "no service is named shpo"),
        ({"policy": [{"duration": 60}]}, "either networks or services"),
        ({"gobgp": {"mark": "65535:666"}}, "mark must be"),
        ({"gobgp": {"communities": ["65536:1"]}}, "two numbers"),
        ({"gobgp": {"address": "localhost"}}, "HOST:PORT"),
        ({"exabgp": {"next_hop": "100::1"}}, "next_hop must be"),
        ({"hook": "/bin/true", "hook_filters": True}, "hook_input"),
    ],
)
def test_a_mistake_in_the_config_is_named(bans, cause):
    with pytest.raises(ValueError, match=cause):
        CollectorSettings(bans=bans)


def test_a_rule_for_packets_does_not_mitigate_a_flood_of_requests_beside_them(scene):
    scene.run(NTP)
    both = scene.incident.finding.model_copy(update={"http": HttpFlood(requests_per_second=300)})
    scene.store.incidents.revise(replace(scene.incident, finding=both))
    assert (scene.run(), scene.incident.state(scene.now)) == ([NTP_RULE], "open")


def test_a_rule_that_an_admin_has_withdrawn_at_the_router_does_not_come_back(scene):
    scene.run(NTP, seconds=2)
    [ban] = scene.store.bans.live()
    scene.store.bans.lift(VICTIM, scene.now, by_hand=True)
    scene.store.bans.mark_ended(ban, scene.now)
    assert scene.run(NTP, seconds=5) == []


def test_a_false_alarm_lifts_its_rule(scene):
    scene.run(NTP)
    Admin(scene.store, "alice", scene.now).mark_false_alarm(scene.incident.id)
    assert scene.run() == []


def test_by_hand_a_rule_is_withdrawn_for_good_and_applied_again(scene):
    store = scene.store
    scene.run(NTP, SYN, shares=[0.95, 0.05])
    by_hand.withdraw_rules(store, scene.incident, None, scene.now)
    assert scene.run(NTP, seconds=5) == []
    with pytest.raises(FloodlineError, match="no safe rule for syn-flood"):
        by_hand.apply_rules(store, scene.config, scene.incident, "syn-flood", None, scene.now)
    for _ in range(2):
        [ban] = by_hand.apply_rules(store, scene.config, scene.incident, None, 20, scene.now)
    assert scene.run(NTP, seconds=19) == [NTP_RULE]
    assert scene.run(NTP) == []
    assert [one.id for one in by_hand.bans_of(store, scene.incident)] == [ban.id - 1, ban.id]
