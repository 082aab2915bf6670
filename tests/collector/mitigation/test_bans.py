import asyncio
import time
from dataclasses import replace
from ipaddress import ip_address

import pytest

from floodline_collector.alerts.jobs import alert_job
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.incidents.actions import Admin
from floodline_collector.jobs import Wakeup, keep_running
from floodline_collector.mitigation import calls as hook_calls
from floodline_collector.mitigation.by_hand import add_ban
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.jobs import ban_job
from floodline_collector.mitigation.policy import TOO_LATE
from floodline_collector.mitigation.reconcile import Reviewer
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.mitigation.slots import WAVE
from floodline_collector.model.clock import Moment
from floodline_collector.model.service import Service
from floodline_collector.settings import CollectorSettings
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_common.errors import FloodlineError
from support.alerting import VICTIM, Hook, finding, receiver
from support.waiting import wait_for

BAN, UNBAN = f"{VICTIM} incoming 50000 ban", f"{VICTIM} incoming 50000 unban"
HOUR = 3600


@pytest.fixture
def hook(tmp_path):
    return Hook(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now, steady = 1_800_000_000.0, 1000.0

        def time(self):
            return self.now

        def read(self, later=0):
            self.now, self.steady = self.now + later, self.steady + later
            return Moment(self.now, self.steady)

    monkeypatch.setattr(hook_calls, "time", clock := Clock())
    return clock


def armed(hook, **changes):
    options = {"armed": True, "networks": ["203.0.113.0/24", "2001:db8::/32"], "min_packets_per_second": 10_000}
    return BanSettings(**{"hook": hook.path, "duration": "10m", **options, **changes})


def add_by_hand(store, settings, address, duration, now):
    add_ban(store, CollectorSettings(bans=settings), address, duration, now)


@pytest.fixture
def step(store, hook, clock):
    """One round of a collector, some seconds later. It starts afresh when its settings change."""
    reviewers = {}

    async def call(settings, due):
        calls = BackendCalls(store, hook.folder / "turns")
        calls.start(settings, due, reviewers[settings].live, clock.now)
        await calls.finish()
        calls.under_way()

    def run(later=0, restarted=False, keeper="here", **changes):
        settings = armed(hook, **changes)
        if restarted or settings not in reviewers:
            reviewers.clear()
            reviewers[settings] = Reviewer(store, settings, keeper)
        asyncio.run(call(settings, reviewers[settings].review(clock.read(later))))
        reviewers[settings].review(clock.read())
        return hook.calls

    return run


def attack_goes_on(store, number, now, rate=50_000):
    incident = store.incidents.get(number)
    revised = finding(now, lasted=now - incident.finding.start, target=incident.finding.target, latest=[rate])
    store.incidents.revise(replace(incident, finding=revised))


def withheld(store):
    return [ban.withheld for ban in store.bans.since(0) if ban.withheld]


def in_force(store):
    return {ban.address for ban in store.bans.live() if ban.placed}


def test_a_ban_lasts_its_time_and_the_incident_reads_mitigated(store, hook, clock, step):
    number = store.incidents.add(finding(clock.now), True)
    assert step() == step(599) == [BAN]
    assert store.incidents.get(number).state(clock.now) == "mitigated"
    assert step(1) == step(1) == [BAN, UNBAN]
    assert store.incidents.get(number).state(clock.now) == "open"
    assert hook.input.read_text().count(f"IP: {VICTIM}\nAttack type: syn-flood\n") == 1


def test_a_second_ban_needs_an_attack_that_is_still_heavy(store, clock, step):
    number = store.incidents.add(finding(clock.now), True)
    step()
    step(600)
    attack_goes_on(store, number, clock.now + 10, rate=500)
    assert step(10) == [BAN, UNBAN]
    attack_goes_on(store, number, clock.now + 10, rate=50_000)
    assert step(10) == [BAN, UNBAN, BAN]


@pytest.mark.parametrize(
    ("latest", "calls"),
    [
        ([50_000, 50_000, 900, 900, 900], []),
        # Of two routers, one has yet to report the newest second.
        ([12_000, 12_000, 6_000], [f"{VICTIM} incoming 12000 ban"]),
        # As the first release stored it.
        ([], []),
    ],
)
def test_a_ban_goes_by_the_rate_now_and_not_by_the_peak(store, clock, step, latest, calls):
    store.incidents.add(finding(clock.now, latest=latest), True)
    assert (step(), withheld(store)) == (calls, [])


@pytest.mark.parametrize(
    ("age", "delay", "reasons"),
    [
        (3, 0, []),
        (25, 0, [TOO_LATE]),
        (100, 0, [TOO_LATE]),
        (125, 122, []),
        (150, 122, [TOO_LATE]),
        (241, 240, ["its flows are exported more than 3 min late"]),
        (-HOUR, 0, ["its evidence is dated ahead of the collector's clock"]),
    ],
)
def test_evidence_that_does_not_speak_of_now_withholds_the_ban_and_says_why(store, clock, step, age, delay, reasons):
    store.incidents.add(finding(clock.now - age, delay=delay), True)
    assert step() == step(1, restarted=True) == ([] if reasons else [BAN])
    assert withheld(store) == reasons


def test_a_late_exporter_does_not_hold_up_a_ban_on_a_prompt_ones_word(store, clock, step):
    prompt, late = finding(clock.now), finding(clock.now - 240, delay=240, rate=90_000)
    traffic = late.traffic.model_copy(update={"latest": late.traffic.latest + prompt.traffic.latest})
    store.incidents.add(prompt.model_copy(update={"traffic": traffic}), True)
    assert step() == [BAN]


def test_a_backlog_that_catches_up_with_a_live_flood_bans(store, clock, step):
    number = store.incidents.add(finding(clock.now - 100), True)
    assert step() == []
    attack_goes_on(store, number, clock.now)
    assert step(1) == [BAN]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_ban_that_was_not_placed_does_not_land_after_its_flood(store, hook, clock, step, restarted):
    store.incidents.add(finding(clock.now), True)
    hook.broken.touch()
    step()
    hook.broken.unlink()
    assert step(30, restarted) == step(1) == [UNBAN]


def test_a_script_that_has_cut_the_flood_off_is_left_to_finish(store, hook, clock):
    store.incidents.add(finding(clock.now), True)
    reviewer = Reviewer(store, armed(hook), "here")
    reviewer.review(clock.read())
    assert reviewer.review(clock.read(25), calling={VICTIM}) == []
    assert store.bans.live()[0].state(clock.now) == "banning"


def test_only_a_heavy_fresh_inbound_attack_on_one_listed_address_is_banned(store, clock, step):
    now = clock.now
    for spared in (
        finding(now, target="203.0.113.0/24"),
        finding(now, target="203.0.113.1", outbound=True),
        finding(now, target="203.0.113.2", rate=9_999),
        finding(now, target="203.0.113.3", kind="overload"),
        finding(now, target="203.0.113.4", lasted=1),
        finding(now - 600, target="203.0.113.5"),
        finding(now, target="203.0.113.53"),
        finding(now, target="198.51.100.1"),
        finding(now, target="", kind="outage"),
    ):
        store.incidents.add(spared, True)
    store.incidents.add(finding(now, target="203.0.113.6"), False)
    store.incidents.add(finding(now - 90, target="2001:db8::7", delay=90), True)
    assert step(never=["203.0.113.53"], min_duration=5) == ["2001:db8::7 incoming 50000 ban"]


def test_an_unarmed_hook_says_once_what_it_would_do(store, clock, step, caplog):
    number = store.incidents.add(finding(clock.now), True)
    assert step(armed=False) == step(1, armed=False) == []
    assert step(30, armed=False, restarted=True) == []
    assert caplog.messages == [f"would ban {VICTIM} for 10 min, but the hook is not armed"]
    assert [ban.state(clock.now) for ban in store.bans.since(0)] == ["withheld"]
    assert store.incidents.get(number).state(clock.now) == "open"


@pytest.mark.parametrize("missing", [{"hook": None}, {"networks": []}, {"min_packets_per_second": None}])
def test_arming_needs_networks_and_a_rate(hook, missing):
    with pytest.raises(ValueError, match="armed needs"):
        BanSettings(**vars(armed(hook)) | missing)


def test_the_cap_holds_for_attacks_and_by_hand(store, hook, clock, step):
    for host in range(4):
        store.incidents.add(finding(clock.now, target=f"203.0.113.{host}"), True)
    step(max_bans=2)
    assert len(step(WAVE, max_bans=2)) == 2
    with pytest.raises(FloodlineError, match="max_bans"):
        add_by_hand(store, armed(hook, max_bans=2), ip_address(VICTIM), 60, clock.now)


@pytest.mark.parametrize("first_heard", [1, 4, 48, 200])
def test_the_heaviest_of_many_victims_get_the_slots_though_the_lightest_are_heard_first(
    store, clock, step, first_heard
):
    victims = [(f"203.0.113.{host}", 15_000 + 250 * host) for host in range(200)]
    for batch in (victims[:first_heard], victims[first_heard:100], victims[max(first_heard, 100) :]):
        with store.database.transaction():
            for address, rate in batch:
                store.incidents.add(finding(clock.now, target=address, rate=rate), True)
        step()
        clock.read(1)
    step()
    calls = step(0.25)
    assert in_force(store) == {address for address, _ in victims[-10:]}
    # A few that come alone are not kept waiting.
    early = first_heard if first_heard <= 5 else 0
    assert (len(calls), withheld(store)) == (10 + 2 * early, ["max_bans (10) is reached"] * (190 - early))


def test_a_slot_that_comes_free_goes_to_the_heaviest_flood_that_goes_on(store, clock, step):
    store.incidents.add(finding(clock.now), True)
    step(max_bans=1)
    step(WAVE, max_bans=1)
    light, heavy, _ = (
        store.incidents.add(finding(clock.now, target=f"203.0.113.{host}", rate=rate), True)
        for host, rate in ((1, 90_000), (2, 20_000), (3, 900_000))
    )
    step(max_bans=1)
    assert step(WAVE, max_bans=1) == [BAN]
    attack_goes_on(store, light, clock.now + 600, 20_000)
    attack_goes_on(store, heavy, clock.now + 600, 90_000)
    step(600, max_bans=1)
    step(WAVE, max_bans=1)
    assert in_force(store) == {"203.0.113.2"}


@pytest.mark.parametrize("hidden_by_its_ban", [False, True])
@pytest.mark.parametrize("others", [1, 3])
def test_a_flood_that_outlasts_its_ban_does_not_lose_the_slot_to_a_lighter_one(
    store, clock, step, hidden_by_its_ban, others
):
    heavy = store.incidents.add(finding(clock.now), True)
    step(max_bans=1)
    step(WAVE, max_bans=1)
    light = [store.incidents.add(finding(clock.now, target=f"203.0.113.{n}"), True) for n in range(others)]
    clock.read(590)
    for age in range(593, 608):
        for number in light:
            attack_goes_on(store, number, clock.now + 1, 11_000)
        if age > 601 or not hidden_by_its_ban:
            attack_goes_on(store, heavy, clock.now + 1)
        calls = step(1, max_bans=1)
    assert in_force(store) == {VICTIM}
    # Only a flood that waits alone, with no heavier one in sight, gets the slot meanwhile.
    assert len(calls) == ((5 if others == 1 else 3) if hidden_by_its_ban else 1)


def test_a_reload_does_not_make_the_last_report_of_a_flood_new(store, clock, step):
    store.incidents.add(finding(clock.now), True)
    step(armed=False)
    assert step(8) == []


def test_a_first_report_that_was_held_up_bans_only_when_another_follows(store, clock, step):
    number = store.incidents.add(finding(clock.now - 8), True)
    assert (step(), withheld(store)) == ([], [TOO_LATE])
    attack_goes_on(store, number, clock.now - 7)
    assert step(1) == [BAN]


def test_a_slot_that_comes_free_just_after_a_flood_has_ended_stays_free(store, hook, clock, step):
    add_by_hand(store, armed(hook), ip_address("203.0.113.1"), 5, clock.now)
    store.incidents.add(finding(clock.now), True)
    for later in (0, 5, 1):
        step(later, max_bans=1)
    assert (hook.actions, withheld(store)) == (["ban", "unban"], ["max_bans (1) is reached"])


def test_a_review_of_thousands_of_floods_asks_the_store_little(store, hook, clock, monkeypatch):
    with store.database.transaction():
        for host in range(2000):
            store.incidents.add(finding(clock.now, target=f"2001:db8::{host + 1}"), True)
    reviewer = Reviewer(store, armed(hook), "here")
    for later in (0, WAVE, 0):
        reviewer.review(clock.read(later))
    queries, query = [], store.database.query
    monkeypatch.setattr(store.database, "query", lambda *arguments: queries.append(arguments) or query(*arguments))
    assert len(reviewer.review(clock.read(1))) == 10
    assert len(queries) < 10


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("error", [HOUR, -HOUR])
def test_a_ban_lasts_its_length_however_the_clock_is_set(store, clock, step, error, restarted):
    clock.now += error
    store.incidents.add(finding(clock.now), True)
    step()
    clock.now -= error
    assert step(599, restarted) == [BAN]
    assert step(2) == [BAN, UNBAN]
    store.incidents.add(finding(clock.now + 1), True)
    assert step(1) == [BAN, UNBAN, BAN]


def test_old_evidence_does_not_become_new_when_the_clock_comes_to_its_date(store, clock, step):
    store.incidents.add(finding(clock.now + HOUR), True)
    assert step() == step(HOUR) == []


def test_a_ban_from_a_fast_collector_has_at_most_its_length_left(store, clock, step):
    store.incidents.add(finding(clock.now), True)
    step()
    clock.now -= HOUR
    assert step(restarted=True, keeper="elsewhere") == [BAN]
    assert step(600) == [BAN, UNBAN]


def test_a_call_that_another_machine_may_be_making_is_given_its_time(store, hook, clock, step):
    store.incidents.add(finding(clock.now), True)
    Reviewer(store, armed(hook), "elsewhere").review(clock.read())
    assert step() == step(29) == []
    assert step(1) == [UNBAN]


def test_a_failing_unban_holds_no_slot_and_bars_no_new_ban(store, hook, clock, step):
    hook.first_runs('[ "$4" = unban ] && exit 1')
    number = store.incidents.add(finding(clock.now), True)
    step(max_bans=1)
    step(600, max_bans=1)
    attack_goes_on(store, number, clock.now + 5)
    assert step(5, max_bans=1) == [BAN, BAN]
    step(600, max_bans=1)
    store.incidents.add(finding(clock.now, target="203.0.113.7"), True)
    assert step(max_bans=1)[2:] == ["203.0.113.7 incoming 50000 ban"]
    hook.first_runs(":")
    assert step(60, max_bans=1)[3:] == [UNBAN]


@pytest.mark.parametrize("error", [StoreUnavailable, KeyError])
def test_a_new_ban_that_fails_holds_up_no_unban(store, clock, step, monkeypatch, error):
    def refuse(*_):
        raise error("the disk is full")

    store.incidents.add(finding(clock.now), True)
    step()
    store.incidents.add(finding(clock.now + 600, target="203.0.113.7"), True)
    monkeypatch.setattr(store.bans, "add", refuse)
    with pytest.raises(error):
        step(600)
    assert store.bans.live() == []


def test_a_false_alarm_lifts_its_ban(store, clock, step):
    number = store.incidents.add(finding(clock.now), True)
    step()
    Admin(store, "alice", clock.now).mark_false_alarm(number)
    assert step(1) == [BAN, UNBAN]


def test_a_removed_ban_is_not_brought_back_by_the_same_attack(store, clock, step):
    number = store.incidents.add(finding(clock.now), True)
    step()
    assert store.bans.lift(VICTIM, clock.now, by_hand=True)
    step(1)
    attack_goes_on(store, number, clock.now + 10, rate=90_000)
    assert step(10) == [BAN, UNBAN]
    assert store.incidents.get(number).state(clock.now) == "open"


def test_a_failed_unban_is_retried_even_after_disarming(store, hook, clock, step):
    store.incidents.add(finding(clock.now), True)
    step()
    hook.broken.touch()
    step(600)
    assert store.bans.live()[0].problem == "unban exited with status 3: no route to the router"
    hook.broken.unlink()
    assert step(0.5) == [BAN]
    assert (step(1, armed=False), store.bans.live()) == ([BAN, UNBAN], [])


def test_the_jobs_ban_and_tell_of_a_hook_that_fails(store, hook):
    async def scenario(webhook):
        changed = Wakeup()
        alerts = AlertSettings(destination=[{"name": "ops", "webhook": webhook.url}])
        calls = BackendCalls(store, hook.folder / "turns")
        jobs = [ban_job(store, armed(hook), calls, changed), alert_job(store, alerts, [Service()], changed)]
        tasks = [asyncio.create_task(keep_running(job, store)) for job in jobs]
        hook.broken.touch()
        add_by_hand(store, armed(hook), ip_address(VICTIM), 600, time.time())
        await asyncio.to_thread(wait_for, lambda: webhook.documents)
        hook.broken.unlink()
        await asyncio.to_thread(wait_for, lambda: len(webhook.documents) == 3)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    with receiver() as webhook:
        asyncio.run(scenario(webhook))
    told = [(document["kind"], document["event"]) for document in webhook.documents]
    assert (told, hook.actions) == ([("ban-hook", "open"), ("ban", "open"), ("ban-hook", "close")], ["ban"])


def test_an_address_that_bears_most_of_a_carpet_is_banned_though_it_is_part_of_it(store, clock, step):
    carpet = store.incidents.add(finding(clock.now, target="203.0.113.0/24"), True)
    store.incidents.set_explained_by(store.incidents.add(finding(clock.now), True), carpet)
    assert step() == [BAN]
