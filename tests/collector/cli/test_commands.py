"""The commands that read and annotate a store."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from floodline_agent.cli import main as agent_program
from floodline_collector.cli import main
from floodline_common.times import format_time
from floodline_training.cli import main as training_program
from support.evidence import T0, VICTIM, Feeder, calm, flood
from support.fleet import FLOODLINE
from support.web import hostile_incident


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def run(store, store_location):
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [*arguments, "--db", store_location], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke


def test_hostile_text_stays_text_in_the_terminal(run, store):
    hostile_incident(store)
    for command in (["incidents", "list"], ["incidents", "show", "1"], ["timeline"]):
        shown = run(*command)
        assert "[red]x[/red]" in shown
        assert not re.search("[\x1b\u202e]", shown)


def test_acting_on_an_incident(run, store):
    hostile_incident(store)
    run("incidents", "ack", "1")
    run("incidents", "note", "1", "it was the load test")
    assert "--except-for" in run("incidents", "false-alarm", "1")
    shown = run("incidents", "show", "1", "--json")
    assert (shown["state"], shown["ruling"], shown["notes"][0]["text"]) == (
        "ended",
        "false alarm",
        "it was the load test",
    )
    assert shown["acknowledged"]
    assert [left["kind"] for left in run("incidents", "list", "--open", "--json")["incidents"]] == ["overload"]
    assert run("incidents", "show", "9", status=1) == "Error: there is no incident 9\n"


def test_exceptions_are_listed_shown_with_their_incident_and_removed(run, store):
    Feeder(store).feed(flood(T0, rate=300))
    scope = f"SYN flood on {VICTIM} up to 450 packets a second and 216.0 kbit/s"
    assert scope in run("incidents", "false-alarm", "1", "--except-for", "7d")
    assert scope in run("exceptions", "list")
    assert scope in run("incidents", "show", "1")
    [held] = run("exceptions", "list", "--json")["exceptions"]
    assert run("incidents", "show", "1", "--json")["exceptions"] == [held]
    assert run("exceptions", "remove", str(held["id"]), "--json") == held
    assert run("exceptions", "remove", "1", status=1) == "Error: there is no exception 1\n"
    run("incidents", "false-alarm", "1", "--except-for", "7d")
    assert "Exception 2 has ended" in run("incidents", "real", "1")
    assert run("exceptions", "list") == "No exceptions.\n"


def test_an_attack_inside_a_flooded_prefix_is_shown_with_its_own_figures(run, store):
    feeder = Feeder(store)
    feeder.feed(flood(T0, rate=4000, vector="udp-flood"))
    feeder.feed(flood(T0, "192.0.2.0/24", agent="router", rate=90_000, vector="udp-flood"))
    shown = run("incidents", "show", "1", "--json")
    assert (shown["targets"], shown["packets_per_second"], shown["part_of"]) == ([VICTIM], 4000, 2)
    assert "incident 2: UDP flood on 192.0.2.0/24" in run("incidents", "show", "1")
    for command in (["show", "2"], ["list"]):
        assert re.search(f"part of 2 +UDP flood on {VICTIM}, 4,000 packets", run("incidents", *command))


def test_the_timeline_of_an_old_store_shows_what_it_has(run, store):
    [attack] = Feeder(store).feed(flood(T0 - 10**8))
    [service] = run("timeline", "--json")["services"]
    assert max(point["severity"] or 0 for point in service["points"]) == attack.finding.severity
    assert "no data" in run("timeline", "--since", "1h")


def test_following_prints_each_change(store, store_location):
    command = [FLOODLINE, "timeline", "--follow", "--json", "--db", store_location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        try:
            assert json.loads(following.stdout.readline())["services"][0]["incidents"] == []
            hostile_incident(store)
            lines = (following.stdout.readline() for _ in range(20))
            assert any(json.loads(line)["services"][0]["incidents"] for line in lines)
        finally:
            following.kill()


def test_top_and_explain_say_why_nothing_fired(run, store):
    now = time.time()
    Feeder(store).feed(flood(now - 600, a=False), calm(now - 31, rate=700), now=now)
    assert [(t["target"], t["packets_per_second"]) for t in run("top", "--json")["targets"]] == [(VICTIM, 700)]
    assert "neither forest" in run("explain", VICTIM)
    assert "only forest B" in run("explain", VICTIM, "--at", format_time(now - 600))
    assert "nor among the busiest" in run("explain", "192.0.2.200")
    assert "no data" in run("explain", VICTIM, "--at", "2d")


def test_a_token_is_listed_without_its_secret_and_can_be_revoked(run, store):
    token = run("access", "token", "grafana").strip()
    assert store.access.find(token, time.time()).name == "grafana"
    assert "grafana" in run("access", "list")
    assert token not in run("access", "list") + str(store.database.query("SELECT * FROM access"))
    run("access", "revoke", "grafana")
    assert store.access.find(token, time.time()) is None


@pytest.mark.parametrize("program", [main, agent_program, training_program], ids=lambda program: program.name)
def test_every_command_has_help_and_is_in_the_manual(program):
    manual = "".join(page.read_text() for page in (Path(__file__).parents[3] / "docs").rglob("*.md"))
    for name in program.list_commands(None):
        assert CliRunner().invoke(program, [name, "--help"]).exit_code == 0
        assert f"{program.name} {name}" in manual


def test_each_action_bears_the_name_of_who_typed_it_and_is_taken_back(run, store, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "alice")
    Feeder(store).feed(flood(time.time() - 2), now=time.time())
    for command in ("ack 1", "note 1 seen", "false-alarm 1", "ack 1 --undo", "remove-note 1 1", "undo-ruling 1"):
        run("incidents", *command.split())
    incident = store.incidents.get(1)
    assert (incident.is_open, incident.acknowledged, incident.ruling, store.logbook.notes(1)) == (True, None, None, [])
    run("alerts", "silence", "--address", "192.0.2.9/24", "--from", "2h", "--reason", "load test")
    [silence] = store.silences.not_over(0)
    assert (silence.address, round((silence.start - time.time()) / 3600)) == ("192.0.2.0/24", 2)
    run("alerts", "unsilence", str(silence.id))
    assert store.silences.not_over(0) == []
    assert [action.author for action in store.logbook.latest_actions(100)] == ["alice"] * 7
