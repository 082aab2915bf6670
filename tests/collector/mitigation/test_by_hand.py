"""Rules by hand from the command line and the API, carried out by a script that takes JSON; and the hook's trial."""

import json
import time

import httpx
import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.store.reports import Delivery
from support.alerting import VICTIM, Hook
from support.fleet import Collector, attack_report
from support.waiting import wait_for


@pytest.fixture(scope="module")
def hook(tmp_path_factory):
    return Hook(tmp_path_factory.mktemp("hook"))


@pytest.fixture(scope="module")
def collector(hook):
    """Its minimums are too high for it to act by itself on the attack that it has."""
    bans = (
        f'[bans]\nhook = "{hook.path}"\nhook_input = "json"\nhook_filters = true\narmed = true\n'
        'networks = ["203.0.113.0/24"]\nmin_packets_per_second = 1e9\nfilter_min_packets_per_second = 1e9\n'
    )
    report = attack_report()
    syn = {"protocol": 6, "tcp_flags": 2, "tcp_flags_mask": 0x17, "min_length": 40, "max_length": 40}
    report.packets[0].targets[0].fingerprint.matches.add(**syn, attack_share=1, normal_share=0)
    with Collector(hook.folder / "collector", bans) as collector, collector.store() as store:
        store.reports.add([Delivery("edge", "epoch", 0, report)])
        wait_for(store.incidents.open_ones, "the incident")
        yield collector


@pytest.fixture
def bans(collector, hook, monkeypatch):
    monkeypatch.setattr("floodline_collector.cli.response.bans._WAIT_FOR_HOOK", 60)
    hook.first_runs(":")
    hook.input.write_text("")
    return lambda line: CliRunner().invoke(main, ["bans", *line.split(), "--config", str(collector.config)])


def test_a_script_is_given_the_rule_and_the_whole_incident(bans, hook):
    assert "has no rule in force" in bans("withdraw 1").stderr
    assert "no safe rule for ack-flood" in bans("apply 1 --vector ack-flood").stderr
    assert f"{VICTIM} is filtered for TCP SYN, 40 bytes until" in bans("apply 1 --for 1h").stderr
    listed = bans("list").stdout.splitlines()[-2:]
    assert (listed[0].split()[:2], listed[1].strip()) == ([VICTIM, "filtered"], "rule for syn-flood: TCP SYN, 40 bytes")
    assert "no longer filtered" in bans("withdraw 1").stderr
    assert hook.calls[-2:] == [f"{VICTIM} incoming 50000 {action}" for action in ("filter", "unfilter")]
    placed, lifted = map(json.loads, hook.input.read_text().splitlines())
    assert (placed["action"], lifted["action"], placed["incident"]["vectors"]) == ("filter", "unfilter", ["syn-flood"])
    assert placed["ban"]["rule"]["nftables"] == placed["incident"]["filters"][0]["nftables"]


def test_the_api_applies_lists_and_withdraws(collector):
    with collector.store() as store:
        headers = {"Authorization": f"Bearer {store.access.grant('token', 'alice', time.time(), 600)}"}
    url = f"http://127.0.0.1:{collector.web_port}/api/v1"
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
        assert client.post("/incidents/1/apply-rules", json={"duration": "soon"}).status_code == 400
        for end in ("/incidents/1/withdraw-rules", "/bans/{id}/remove"):
            [rule] = client.post("/incidents/1/apply-rules").json()["bans"]
            assert (rule["by_hand"], rule["rule"]["text"]) == (True, "TCP SYN, 40 bytes")
            wait_for(lambda: client.get("/incidents/1").json()["state"] == "mitigated", "the rule")
            assert client.post(end.format(**rule)).json()["bans"][0]["lifted"] == "an admin removed it"
            wait_for(lambda: client.get("/bans").json()["bans"][-1]["state"] == "ended", "the withdrawal")
        assert client.post(f"/bans/{rule['id']}/remove").status_code == 404
        assert f"asked to lift the rule on {VICTIM} for TCP SYN, 40 bytes" in client.get("/incidents/1").text


def test_a_trial_shows_what_a_script_that_always_exits_with_0_printed(bans, hook):
    hook.first_runs(r'printf "cannot log in\033[2J\n" >&2')
    tried = bans("trial")
    assert tried.exit_code == 0
    assert [line[:15] for line in tried.stdout.splitlines()] == [
        "ban exited with",
        "  cannot log in",
        "unban exited wi",
        "  cannot log in",
    ]
    assert "\033" not in tried.stdout
    assert hook.calls[-2:] == ["192.0.2.254 incoming 0 ban", "192.0.2.254 incoming 0 unban"]
    assert "192.0.2.254" not in bans("list").stdout


def test_a_trial_spares_our_own_addresses_and_names_a_missing_first_line(bans, hook):
    assert "one of your own addresses" in bans(f"trial {VICTIM}").stderr
    hook.path.write_text("exit 0\n")
    tried = bans("trial")
    assert (tried.exit_code, "does not begin with a line such as #!/bin/sh" in tried.stdout) == (1, True)
