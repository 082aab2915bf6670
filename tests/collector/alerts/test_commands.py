"""`floodline alerts` and `floodline bans`."""

import asyncio
import json
import time

import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.jobs import Wakeup
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.jobs import ban_job
from floodline_collector.settings import read_settings
from floodline_common.errors import FloodlineError
from support.alerting import VICTIM, Hook, receiver
from support.waiting import free_port


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "collector.toml").touch()
    return tmp_path / "collector.toml"


@pytest.fixture
def floodline(store, store_location, config):
    return lambda line: CliRunner().invoke(main, [*line.split(), "--config", str(config), "--db", store_location])


def test_a_trial_says_which_destination_failed(floodline, config):
    assert "there is no destination" in floodline("alerts test").stderr
    with receiver() as webhook:
        config.write_text(
            f'[[alerts.destination]]\nname = "down"\nwebhook = "http://127.0.0.1:{free_port()}"\n'
            f'[[alerts.destination]]\nname = "up"\nwebhook = "{webhook.url}"\n'
        )
        both, one = floodline("alerts test"), floodline("alerts test up")
    assert (both.exit_code, one.exit_code, one.stdout) == (1, 0, "up: delivered\n")
    assert "down: not delivered" in both.stdout
    assert [document["event"] for document in webhook.documents] == ["test", "test"]


def test_a_proxy_that_cannot_be_used_fails_the_delivery_and_nothing_more(floodline, config, monkeypatch):
    monkeypatch.setenv("http_proxy", "ftp://127.0.0.1:9")
    config.write_text('[[alerts.destination]]\nname = "ops"\nwebhook = "http://127.0.0.1:9"\n')
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert "ops: not delivered: Unknown scheme for proxy" in floodline("alerts test").stdout


def test_a_heartbeat_url_whose_fault_would_quote_its_password_is_refused(floodline, config):
    config.write_text('[heartbeat]\nurl = "https://me:t0ken/x@127.0.0.1"\n')
    assert "heartbeat.url: must be an http" in floodline("alerts list").stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "exactly one of"),
        ('webhook = "127.0.0.1/t0ken"', "http:// or https://"),
        ('apprise = "nonsense://t0ken"', "Apprise accepts"),
        ('webhook = "http://127.0.0.1"\nheaders = {A = "t0ken\\n"}', "one line"),
    ],
)
def test_a_bad_destination_is_named_without_its_secret(floodline, config, line, cause):
    config.write_text(f'[[alerts.destination]]\nname = "ops"\n{line}\n')
    [message] = floodline("alerts test").stderr.splitlines()
    assert "alerts.destination.0" in message and cause in message and "t0ken" not in message


def test_a_destination_for_a_misspelt_service_is_refused(floodline, config):
    destination = '[[alerts.destination]]\nname = "ops"\nwebhook = "http://127.0.0.1"\nservices = ["Shop"]\n'
    config.write_text(f'[[service]]\nname = "shop"\n{destination}')
    assert "there is no service 'Shop'; there are: shop" in floodline("alerts list").stderr


def test_a_silent_after_that_healthy_agents_would_pass_is_refused(floodline, config):
    config.write_text('[alerts]\nsilent_after = "20s"\n')
    assert "alerts.silent_after" in floodline("alerts list").stderr


def test_a_silence_is_set_listed_and_ended(floodline, store):
    assert "no service 'shop'" in floodline("alerts silence shop").stderr
    floodline("alerts silence --for 2h")
    assert store.silences.of_services(time.time() + 7000).keys() == {"default"}
    assert floodline("alerts list").stdout.startswith("default is silenced until")
    floodline("alerts silence default --for 0")
    assert json.loads(floodline("alerts list --json").stdout) == {"messages": [], "silences": {}, "all_silences": []}


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, 0, "is not a file"),
        ("#!/bin/sh\n", 0o644, "is not executable"),
        ("exit 0\n", 0o755, "does not begin with"),
        ("#!/bin/sh\r\nexit 0\r\n", 0o755, "names an interpreter that cannot be run"),
    ],
)
def test_a_hook_that_cannot_run_stops_only_an_armed_collector(floodline, config, tmp_path, content, mode, cause):
    hook = tmp_path / "hook"
    if content is None:
        hook.mkdir()
    else:
        hook.write_text(content)
        hook.chmod(mode)
    config.write_text(f'[bans]\nhook = "{hook}"\nnetworks = ["203.0.113.0/24"]\nmin_bits_per_second = 1e9\n')
    assert read_settings(config, to_serve=True).bans.hook == hook
    config.write_text(config.read_text() + "armed = true\n")
    with pytest.raises(FloodlineError, match=f"{config}: bans.hook: {hook} {cause}"):
        read_settings(config, to_serve=True)
    assert floodline("bans list").exit_code == 0


def test_bans_by_hand_are_guarded_and_carried_out_by_the_collector(floodline, config, store, tmp_path, monkeypatch):
    monkeypatch.setattr("floodline_collector.cli.response.bans._WAIT_FOR_HOOK", 60)
    hook = Hook(tmp_path)
    config.write_text(
        f'[bans]\nhook = "{hook.path}"\nnetworks = ["203.0.113.0/24"]\nnever = ["203.0.113.1"]\n'
        "min_bits_per_second = 1e9\n"
    )
    assert "not armed" in floodline(f"bans add {VICTIM}").stderr
    config.write_text(config.read_text() + "armed = true\n")
    refused = {"203.0.113.0/24": "not one IP", "203.0.113.1": "never-ban", "198.51.100.1": "outside"}
    assert all(cause in floodline(f"bans add {address}").stderr for address, cause in refused.items())
    assert "has no ban" in floodline(f"bans remove {VICTIM}").stderr

    def admin():
        assert "is banned until" in floodline(f"bans add {VICTIM}/32 --for 1h").stderr
        assert "has a ban already" in floodline(f"bans add {VICTIM}").stderr
        assert floodline("bans list").stdout.split()[:2] == [VICTIM, "banned"]
        assert "no longer banned" in floodline(f"bans remove {VICTIM}").stderr
        floodline(f"bans add {VICTIM}")
        assert "no longer banned" in floodline(f"bans remove {VICTIM} --forget").stderr

    async def beside_a_collector():
        settings = read_settings(config)
        job = ban_job(store, settings.bans, BackendCalls(store, tmp_path / "turns"), Wakeup())
        running = asyncio.create_task(job.run())
        await asyncio.to_thread(admin)
        running.cancel()

    asyncio.run(beside_a_collector())
    assert hook.calls == [f"{VICTIM} incoming 0 {action}" for action in ("ban", "unban", "ban")]
    assert [ban["state"] for ban in json.loads(floodline("bans list --json").stdout)["bans"]] == ["ended", "ended"]
