"""Real GoBGP and ExaBGP, each peered with BIRD, kept by the collector's own job."""

import asyncio
import re
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import pytest

from floodline_collector.jobs import Wakeup
from floodline_collector.mitigation import jobs
from floodline_collector.mitigation.backends import leftovers
from floodline_collector.mitigation.backends.exabgp import Exabgp
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.checks import check_speaker
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_collector.model.rule import Rule
from floodline_collector.store import open_store
from floodline_training.lab.namespaces import Host, connect
from support.alerting import Hook, Watcher
from support.bgp import MARK, ROUTER, SPEAKER, SPEAKERS, Bird, needs_bgp
from support.lab import needs_namespaces
from support.waiting import wait_for

pytestmark = [needs_namespaces, needs_bgp]

V4, V6 = "203.0.113.77", "2001:db8::77"
TO_4, TO_6 = {"destinations": [f"{V4}/32"]}, {"destinations": [f"{V6}/128"]}
SYN = {"protocol": 6, "destination_port": 443, "tcp_flags": 2, "tcp_flags_mask": 0x17}
# Each rule, with the flows that the router is to get for it.
RULES = [
    (
        {**TO_4, **SYN, "min_length": 40, "max_length": 40},
        [f"dst {V4}/32; proto 6; dport 443; tcp flags 0x2/0x17; length 40"],
    ),
    (
        {**TO_6, **SYN, "min_length": 60, "max_length": 64},
        [f"dst {V6}/128; next header 6; dport 443; tcp flags 0x2/0x17; length 60..64"],
    ),
    (
        {**TO_4, "protocol": 17, "source_port": 123, "min_length": 400},
        [f"dst {V4}/32; proto 17; sport 123; length >= 400"],
    ),
    ({**TO_4, "protocol": 6, "tcp_flags_mask": 0x17}, [f"dst {V4}/32; proto 6; tcp flags 0x0/0x17"]),
    ({**TO_4, "protocol": 1, "icmp_type": 8}, [f"dst {V4}/32; proto 1; icmp type 8"]),
    ({**TO_6, "protocol": 58, "icmp_type": 128}, [f"dst {V6}/128; next header 58; icmp type 128"]),
    (
        {**TO_6, "protocol": 17, "fragments": True},
        [f"dst {V6}/128; next header 17; fragment !!is_fragment || !!first_fragment"],
    ),
    (
        {"destinations": ["203.0.113.128/25"], "protocol": 47, "sources": ["198.18.0.1/32", "198.18.0.2/32"]},
        [f"dst 203.0.113.128/25; src 198.18.0.{host}/32; proto 47" for host in (1, 2)],
    ),
]


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """Both begin at once, since a session takes seconds to come up."""
    with ExitStack() as stack:
        made = {}
        for name, speaker in SPEAKERS.items():
            folder, near, far = tmp_path_factory.mktemp(name), stack.enter_context(Host()), stack.enter_context(Host())
            connect(near, "eth0", far, "eth0")
            near.ip(f"address add {SPEAKER}/24 dev eth0")
            far.ip(f"address add {ROUTER}/24 dev eth0")
            made[name] = Bird(far, folder / "bird"), speaker(near, folder / name)
        yield made


@pytest.fixture(params=SPEAKERS)
def lab(labs, request, monkeypatch):
    monkeypatch.setattr(jobs, "_CHECK_PERIOD", 0.2)
    monkeypatch.setattr(leftovers, "PERIOD", 0.2)
    labs[request.param][0].wait_for_session()
    return labs[request.param]


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path / "floodline.db"))) as store:
        yield store


def settings_for(speaker, **changes):
    sections = {name: {**keys, "flowspec": True} for name, keys in speaker.settings.items()}
    general = {"armed": True, "networks": ["203.0.113.0/24", "2001:db8::/32"], "min_packets_per_second": 1}
    return BanSettings(**general | sections | changes)


@contextmanager
def keeping(store, settings, folder, has_lease=True):
    stop = threading.Event()

    async def run():
        calls = BackendCalls(store, folder / "turns")
        work = jobs.sweep_jobs(settings, calls) + [jobs.ban_job(store, settings, calls, Wakeup())] * has_lease
        tasks = [asyncio.create_task(job.run()) for job in work]
        await asyncio.to_thread(stop.wait)
        for task in tasks:
            task.cancel()
        await calls.finish()

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def add(store, address, rule=None):
    store.bans.add(Ban(address, time.time(), time.time() + 600, rule=rule and Rule(vector="test", **rule)))


def states(store):
    return {ban.state(time.time()) for ban in store.bans.live()}


def lift_all(store):
    for ban in store.bans.live():
        store.bans.lift_one(ban, time.time())
    wait_for(lambda: not store.bans.live(), "the withdrawals")


def with_flags_joined(flow):
    """The speakers split a test of TCP flags into different terms."""

    def joined(found):
        tests = [[int(number, 16) for number in term.split("/")] for term in found[0].split(" && ")]
        return "/".join(hex(sum(numbers)) for numbers in zip(*tests, strict=True))

    return re.sub(r"0x[^;]+", joined, flow)


def test_the_router_gets_each_kind_of_route_and_rule_and_loses_it(lab, store, tmp_path):
    router, speaker = lab
    for address in (V4, V6):
        add(store, address)
    for rule, _ in RULES:
        add(store, rule["destinations"][0], rule)
    flows = [flow for _, some in RULES for flow in some]
    with keeping(store, settings_for(speaker), tmp_path):
        wait_for(lambda: states(store) == {"banned"}, "the routes")
        wait_for(lambda: len(router.routes()) == 2 + len(flows), "the router")
        routes = router.routes()
        lift_all(store)
    wait_for(lambda: not router.routes(), "the router to lose them")
    for prefix, hop in ((f"{V4}/32", "192.0.2.1"), (f"{V6}/128", "100::1")):
        attributes = routes.pop(prefix)
        assert f"next_hop: {hop}\n" in attributes
        assert "(65535,666)" in attributes
        assert MARK in attributes
    assert all("(generic, 0x80060000, 0x0)" in one and MARK in one and "666" not in one for one in routes.values())
    assert sorted(with_flags_joined(flow[8:-3]) for flow in routes) == sorted(flows)


def test_routes_come_back_after_a_restart_and_are_not_in_effect_until_then(lab, store, tmp_path):
    router, speaker = lab
    watcher = Watcher(store, kinds=["ban-hook"])
    add(store, V6)
    add(store, V4, RULES[0][0])

    def are_in_effect():
        return states(store) == {"banned"} and len(router.routes()) == 2

    def faults_say(words):
        return all(words in (ban.fault or "") for ban in store.bans.live())

    with keeping(store, settings_for(speaker), tmp_path):
        wait_for(are_in_effect, "the routes")
        router.kill()
        wait_for(lambda: faults_say("has no established peer for IPv"), "the lost peer to show")
        [alert] = watcher.plan(time.time())
        assert alert.summary.startswith(f"Mitigation is not in effect for {V6}, {V4}: ")
        assert {outcome for outcome, _ in check_speaker(settings_for(speaker))} == {"failed"}
        speaker.kill()
        wait_for(lambda: faults_say("cannot be reached"), "the lost speaker to show")
        assert states(store) == {"not in effect"}
        router.start()
        speaker.start()
        wait_for(are_in_effect, "the routes to come back")
        assert [alert.event for alert in watcher.plan(time.time())] == ["close"]
        assert [outcome for outcome, _ in check_speaker(settings_for(speaker))] == ["ok"] * 4
        lift_all(store)
    wait_for(lambda: not router.routes(), "the router to lose them")


def test_a_lost_store_leaves_no_route_of_ours_and_all_of_the_admins(lab, store, tmp_path):
    router, speaker = lab
    theirs = "203.0.113.99"
    speaker.add_by_hand(f"{theirs}/32")
    wait_for(router.routes, "the admin's route")
    before = router.routes()
    for address, rule in ((theirs, None), (V4, None), (V6, RULES[1][0])):
        add(store, address, rule)
    with keeping(store, settings_for(speaker), tmp_path):
        wait_for(lambda: states(store) == {"banned", "not in effect"} and len(router.routes()) == 3, "the routes")
        assert "somebody else's route" in store.bans.live()[0].fault
        store.bans.lift(theirs, time.time())
        wait_for(lambda: len(store.bans.live()) == 2, "the ban to end")
    with closing(open_store(str(tmp_path / "new.db"))) as empty:
        # A collector that is not armed takes back only what its own store asks it to.
        empty.bans.add(Ban("203.0.113.5", time.time() - 2, time.time() - 1, placed=True))
        with keeping(empty, settings_for(speaker, armed=False), tmp_path):
            wait_for(lambda: not empty.bans.live(), "a round")
        assert len(router.routes()) == 3
        with keeping(empty, settings_for(speaker), tmp_path):
            wait_for(lambda: router.routes() == before, "the strays to go")
    speaker.remove_by_hand(f"{theirs}/32")
    wait_for(lambda: not router.routes(), "the admin's route to go")


def test_after_a_takeover_the_old_keeper_clears_its_own_speaker_of_what_has_ended(lab, store, tmp_path):
    """Each of the two collectors has a speaker of its own, as it must with ExaBGP."""
    router, old = lab
    add(store, V4)
    add(store, V6, RULES[1][0])
    with Host() as host:
        new = type(old)(host, tmp_path / "speaker")
        with keeping(store, settings_for(old), tmp_path / "old"):
            wait_for(lambda: states(store) == {"banned"} and len(router.routes()) == 2, "the routes")
        with (
            keeping(store, settings_for(new), tmp_path / "new"),
            keeping(store, settings_for(old), tmp_path / "old", has_lease=False),
        ):
            wait_for(lambda: all("no established peer" in (ban.fault or "") for ban in store.bans.live()), "takeover")
            store.bans.lift(V6, time.time())
            wait_for(lambda: list(router.routes()) == [f"{V4}/32"], "the rule to go")
            lift_all(store)
            wait_for(lambda: not router.routes(), "the blackhole to go")


def test_the_next_hop_may_be_the_speaker_itself(lab, store, tmp_path):
    router, speaker = lab
    [(name, keys)] = speaker.settings.items()
    add(store, V4)
    with keeping(store, settings_for(speaker, **{name: {**keys, "next_hop": "0.0.0.0"}}), tmp_path):
        assert f"next_hop: {SPEAKER}\n" in wait_for(router.routes, "the route")[f"{V4}/32"]
        lift_all(store)
    wait_for(lambda: not router.routes(), "the router to lose it")


@pytest.mark.parametrize("lab", ["gobgp"], indirect=True)
def test_a_route_that_stays_after_a_change_of_mark_is_not_called_lifted(lab, store, tmp_path):
    router, speaker = lab
    add(store, V4)
    with keeping(store, settings_for(speaker), tmp_path):
        wait_for(lambda: states(store) == {"banned"}, "the route")
    store.bans.lift(V4, time.time())
    with keeping(store, settings_for(speaker, gobgp={**speaker.settings["gobgp"], "mark": "64512:1"}), tmp_path):
        assert "without our mark" in wait_for(lambda: store.bans.live()[0].problem, "the cause")
        speaker.remove_by_hand(f"{V4}/32")
        lift_all(store)
    wait_for(lambda: not router.routes(), "the router to lose it")


def test_callers_of_exabgp_do_not_take_each_others_answers(labs):
    router, speaker = labs["exabgp"]
    router.wait_for_session()

    async def ask_at_once():
        return await asyncio.gather(*(Exabgp.established(settings_for(speaker)) for _ in range(4)))

    assert list(map(len, asyncio.run(ask_at_once()))) == [4] * 4


def test_an_exabgp_that_lists_no_routes_is_given_none(store, tmp_path):
    class Forgetful(SPEAKERS["exabgp"]):
        more = "adj-rib-out false;"

    with Host() as host:
        speaker = Forgetful(host, tmp_path / "exabgp")
        add(store, V4)
        with keeping(store, settings_for(speaker), tmp_path):
            wait_for(lambda: "adj-rib-out" in (store.bans.live()[0].fault or ""), "the cause")
        assert not store.bans.live()[0].placed


def test_a_family_that_gobgp_lacks_holds_up_no_other(store, tmp_path):
    class OnlyIpv4(SPEAKERS["gobgp"]):
        more = '[[global.afi-safis]]\nconfig.afi-safi-name = "ipv4-unicast"\n'

    with Host() as host:
        speaker = OnlyIpv4(host, tmp_path / "gobgp")
        for address, rule in ((V6, None), (V4, RULES[0][0]), (V4, None)):
            add(store, address, rule)
        with keeping(store, settings_for(speaker), tmp_path):
            wait_for(lambda: all("no established peer" in (ban.fault or "") for ban in store.bans.live()), "a round")
            assert V4 in host.run("gobgp", "global", "rib")
            lift_all(store)
        assert V4 not in host.run("gobgp", "global", "rib")


@pytest.mark.parametrize("lab", ["gobgp"], indirect=True)
def test_a_failing_hook_beside_the_speaker_holds_up_no_route(lab, store, tmp_path):
    router, speaker = lab
    hook = Hook(tmp_path)
    hook.broken.touch()
    add(store, V4)
    with keeping(store, settings_for(speaker, hook=hook.path), tmp_path):
        wait_for(lambda: router.routes() and store.bans.live()[0].problem, "the route")
        assert states(store) == {"banned"}
        store.bans.lift(V4, time.time())
        wait_for(lambda: not router.routes(), "the withdrawal")
        assert states(store) == {"unbanning"}
        hook.broken.unlink()
        lift_all(store)
    assert hook.actions == ["unban"]
