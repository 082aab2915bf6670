"""A real collector and a real ban script, through crashes, reloads and a clock that is set."""

import os
import signal
import subprocess
import time

import pytest

from floodline_collector.model.ban import Ban
from floodline_collector.store.reports import Delivery
from support.alerting import VICTIM, Hook, receiver
from support.fleet import FLOODLINE, Collector, attack_report
from support.waiting import wait_for


@pytest.fixture
def hook(tmp_path):
    yield (hook := Hook(tmp_path))
    hook.let_go()


def armed_collector(hook, more=""):
    bans = f'[bans]\nhook = "{hook.path}"\narmed = true\nnetworks = ["203.0.113.0/24"]\nmin_packets_per_second = 100\n'
    return Collector(hook.folder / "collector", bans + more)


def report_floods(store, *floods):
    """Each is an address, a rate, and how many seconds ago it was seen."""
    deliveries = []
    for address, rate, ago in floods:
        report = attack_report(time.time() - ago, address)
        report.packets[0].targets[0].packets_per_second = rate
        deliveries.append(Delivery("edge", os.urandom(8).hex(), 0, report))
    store.reports.add(deliveries)


def ban_by_hand(store, address=VICTIM):
    store.bans.add(Ban(address, time.time(), time.time() + 600))


def test_the_heaviest_live_flood_is_banned_and_each_outcome_is_told(hook):
    over, light, heavy = "203.0.113.1", "203.0.113.2", "203.0.113.3"
    with receiver() as webhook:
        more = f'max_bans = 1\n[[alerts.destination]]\nname = "ops"\nwebhook = "{webhook.url}"\nmin_level = "critical"'

        def told():
            return {(alert["target"], alert["ban"]["state"]) for alert in webhook.documents if alert["kind"] == "ban"}

        with armed_collector(hook, more) as collector, collector.store() as store:

            def floods_go_on():
                report_floods(store, (light, 200, 1), (heavy, 900, 0))
                time.sleep(0.3)
                return hook.calls and (light, "withheld") in told()

            report_floods(store, (over, 5000, 100))
            wait_for(lambda: store.bans.since(0), "a verdict on the backlog")
            assert store.bans.live() == []
            wait_for(floods_go_on, "the ban")
            assert hook.calls == [f"{heavy} incoming 900 ban"]
            store.bans.lift(heavy, time.time(), by_hand=True)
            wait_for(lambda: told() >= {(over, "withheld"), (heavy, "placed"), (heavy, "lifted")}, "the alerts")


def test_a_ban_by_hand_fails_if_the_running_collector_is_not_yet_armed(hook):
    with Collector(hook.folder / "collector", f'[bans]\nhook = "{hook.path}"\nnetworks = ["{VICTIM}"]\n') as collector:
        collector.config.write_text(collector.config.read_text() + "\narmed = true\nmin_packets_per_second = 100\n")
        result = subprocess.run([FLOODLINE, "bans", "add", VICTIM, "--config", collector.config], capture_output=True)
    assert result.returncode == 1 and b"not armed. Reload it" in result.stderr
    assert "ban" not in hook.actions


def test_an_unban_waits_for_the_ban_that_a_killed_collector_left_running(hook):
    hook.first_runs(f'[ "$1 $4" = "{VICTIM} ban" ] && hold')
    with armed_collector(hook) as collector, collector.store() as store:
        ban_by_hand(store)
        hook.wait_until_held()
        collector.kill()
        store.bans.lift(VICTIM, time.time(), by_hand=True)
        collector.start()
        # Once another address has been seen to, the unban has had its chance.
        ban_by_hand(store, "203.0.113.99")
        wait_for(lambda: "203.0.113.99 incoming 0 ban" in hook.calls)
        hook.let_go()
        wait_for(lambda: len(hook.calls) == 3)
    assert [call.split()[-1] for call in hook.calls if VICTIM in call] == ["ban", "unban"]


def test_a_reload_leaves_a_slow_script_running_and_refuses_a_hook_that_cannot_run(hook):
    hook.first_runs("hold")
    with armed_collector(hook) as collector, collector.store() as store:
        ban_by_hand(store)
        hook.wait_until_held()
        collector.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "settings reloaded" in collector.log.read_text())
        hook.let_go()
        wait_for(lambda: store.bans.live()[0].placed)
        assert (hook.folder / "held").read_text() == "\n"
        hook.path.chmod(0o644)
        collector.process.send_signal(signal.SIGHUP)
        wait_for(lambda: f"bans.hook: {hook.path} is not executable" in collector.log.read_text())
        assert "the old settings stay in force" in collector.log.read_text()


def test_an_armed_collector_does_not_start_without_its_hook(hook):
    collector = armed_collector(hook)
    hook.path.unlink()
    command = [FLOODLINE, "serve", "--config", collector.config]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1
    assert refused.stderr.endswith(f"{collector.config}: bans.hook: {hook.path}: No such file or directory\n")


def test_a_script_that_fails_every_unban_does_not_use_up_the_slots(hook):
    hook.first_runs('[ "$4" = unban ] && exit 1')
    with armed_collector(hook, "max_bans = 1") as collector, collector.store() as store:
        ban_by_hand(store)
        wait_for(lambda: hook.calls)
        store.bans.lift(VICTIM, time.time(), by_hand=True)
        wait_for(lambda: store.bans.live()[0].problem)
        collector.run("bans", "add", "203.0.113.99")
        wait_for(lambda: len(hook.calls) == 2)


def test_a_ban_made_while_the_clock_was_an_hour_fast_ends_on_time(hook, tmp_path, monkeypatch):
    fast = tmp_path / "fast"
    fast.touch()
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, time\nreal = time.time\ntime.time = lambda: real() + 3600 * os.path.exists({str(fast)!r})\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with armed_collector(hook) as collector, collector.store() as store:
        store.bans.add(Ban(VICTIM, time.time() + 3600, time.time() + 3603))
        wait_for(lambda: hook.calls)
        fast.unlink()
        wait_for(lambda: hook.actions[-1] == "unban", "the unban")
